"""Finds a decoder's weights and adapters in its graph, which may have been tuned or edited."""

from __future__ import annotations

from samediff.core.errors import GraphError, UnsupportedError
from samediff.editing.lora.modules import Factors, factors_by_module
from samediff.formats.decoders.builder import EMBEDDING
from samediff.graph.graph import Graph, Tensor

# What `merge_lora` adds to the name of a weight that it has to replace.
_MERGED = "/merged"
_TIED = "the output matrix is tied to the embedding, so its adapter cannot be saved"


def weight_named(graph: Graph, name: str) -> Tensor:
    """The tensor that has the weight's present values: its floats, or its bytes."""
    forms = (graph.tensors.get(name + _MERGED * count) for count in range(8))
    found = [x for x in forms if x is not None]
    if not found:
        raise GraphError(f"the model's graph no longer has the weight {name!r}")
    if len(found) > 1 and name == f"{EMBEDDING}.weight":
        raise UnsupportedError(_TIED)
    return found[-1]


def adapters_of(graph: Graph) -> dict[str, Factors]:
    """The adapters, by the path of their module in transformers."""
    return {x.partition(".weight")[0]: y for x, y in factors_by_module(graph).items()}


def adapters_to_save(graph: Graph) -> dict[str, Factors]:
    if EMBEDDING in (found := adapters_of(graph)):
        raise UnsupportedError(_TIED)
    return found
