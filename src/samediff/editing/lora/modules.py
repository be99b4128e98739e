"""Adapters as PyTorch holds them: by the path of their module, and with the rank's axis inside."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from samediff.core.dtypes import Array
from samediff.core.errors import GraphError, ShapeError, UnknownNameError
from samediff.editing.downcasting import converted
from samediff.editing.lora.attaching import add_lora, candidates
from samediff.editing.lora.structure import find_adapters
from samediff.editing.lora.weight_updates import WeightRead, find_updates
from samediff.editing.transaction import transaction
from samediff.graph.graph import Graph, Tensor

# What PyTorch's TorchScript exporter calls a weight that it has folded.
_ANONYMOUS = re.compile(r"onnx::\w+")
# Quantisers add to the name of a weight.
_WEIGHT_SUFFIX = re.compile(r"(\.weight(_\w+)?)?(/codes)?$")


class Factors(NamedTuple):
    """`a` is (rank, inputs...) and `b` (outputs, rank), with a 1 for each axis of a window."""

    a: Array
    b: Array
    scale: float


class _Attached(NamedTuple):
    a: Tensor
    b: Tensor
    scale: float
    # Whether each is stored as (inputs..., rank) and (rank, outputs...), and not transposed.
    upright: tuple[bool, bool] = True, True
    is_convolution: bool = False


def _module_of(weight: Tensor, result: Tensor) -> str:
    if weight.alias:
        return weight.name.removesuffix(f".{weight.alias}")
    if not (_ANONYMOUS.fullmatch(weight.name) and result.name.startswith("/")):
        return _WEIGHT_SUFFIX.sub("", weight.name)
    # In "/layers/layers.0/fc/MatMul_output_0", a container's name is repeated by its items.
    path: list[str] = []
    for part in result.name.split("/")[1:-1]:
        path = [*path[:-1], part] if path and part.startswith(path[-1] + ".") else [*path, part]
    return ".".join(path) or weight.name


def _attached(graph: Graph) -> dict[str, _Attached]:
    found: dict[Tensor, tuple[str, _Attached]] = {}
    for x in find_adapters(graph):
        name = _module_of(x.base.weight, x.total.outputs[0])
        upright = not x.down.flipped, not x.up.flipped
        found.setdefault(
            x.down.weight, (name, _Attached(x.down.weight, x.up.weight, x.scale, upright))
        )
    named = candidates(graph)
    for y in find_updates(graph):
        reads = (z for z in named.get(y.weight, ()) if isinstance(z, WeightRead))
        if read := next((z for z in reads if y.total in z.node.inputs), None):
            is_convolution = read.node.definition.name != "einsum"
            each = _Attached(y.a, y.b, y.scale, is_convolution=is_convolution)
            found[y.a] = _module_of(y.weight, read.node.outputs[0]), each
    if len(by_module := dict(found.values())) < len(found):
        raise GraphError("one weight has several adapters, where a module can have only one")
    return by_module


def factors_by_module(graph: Graph) -> dict[str, Factors]:
    found = {}
    with graph.frozen_state():
        for name, each in _attached(graph).items():
            assert each.a.array is not None
            assert each.b.array is not None
            a, b = (
                x if y else x.T
                for x, y in zip((each.a.array, each.b.array), each.upright, strict=True)
            )
            rank = len(b)
            inputs = a.shape[:-1] if each.is_convolution else (math.prod(a.shape[:-1]),)
            a, b = a.reshape(-1, rank).T.reshape(rank, *inputs), b.reshape(rank, -1).T
            found[name] = Factors(a, b.reshape(*b.shape, *[1] * (len(inputs) - 1)), each.scale)
    if not found:
        raise GraphError("the graph has no adapters to save")
    return found


def set_factors(graph: Graph, factors: Mapping[str, Factors]) -> list[Tensor]:
    """Give the modules these adapters. One that a module has already gets the new values."""
    weights: defaultdict[str, dict[Tensor, None]] = defaultdict(dict)
    for result, uses in candidates(graph).items():
        if result.producer is not None and result is not uses[0].weight:
            weights[_module_of(uses[0].weight, result)][uses[0].weight] = None
    modules = {name: _find_module(name, weights) for name in factors}
    with transaction(graph):
        present, missing = _attached(graph), defaultdict[tuple[int, float], list[str]](list)
        for name, module in modules.items():
            if module not in present:
                key = len(factors[name].a), factors[name].scale
                missing[key] += [x.name for x in weights[module]]
        for (rank, scale), names in missing.items():
            add_lora(graph, names, rank, scale * rank, seed=0)
        present = _attached(graph)
        return [x for name, y in modules.items() for x in _assign(present[y], factors[name], name)]


def _find_module(name: str, modules: Mapping[str, object]) -> str:
    """The model may have been exported or tuned inside a wrapper, whose name leads its paths."""
    found = [x for x in modules if x.endswith(f".{name}") or name.endswith(f".{x}")]
    if name not in modules and len(found) != 1:
        problem = f"fits several: {found[:3]}" if found else "is not in the graph"
        raise UnknownNameError(f"the adapter's module {name!r} {problem}")
    return name if name in modules else found[0]


def _assign(attached: _Attached, factors: Factors, name: str) -> list[Tensor]:
    rank = len(factors.a)
    # The graph's own scale stays, so B makes up for any difference.
    b = factors.b.astype(float) * (factors.scale / attached.scale)
    matrices = factors.a.astype(float).reshape(rank, -1).T, b.reshape(len(b), -1).T
    tensors = [attached.a, attached.b]
    for axis, tensor, matrix, upright in zip(
        (-1, 0), tensors, matrices, attached.upright, strict=True
    ):
        assert tensor.array is not None
        shape = tensor.array.shape[:: 1 if upright else -1]
        if matrix.size != math.prod(shape) or not rank == shape[axis] == matrix.shape[axis]:
            shapes = f"{factors.a.shape} and {factors.b.shape}"
            raise ShapeError(f"factors of {shapes} do not fit the module {name!r}, or its adapter")
        values = matrix.reshape(shape) if upright else matrix.T
        tensor.graph.assign(tensor, converted(values, tensor.type.dtype, repr(tensor.name)))
        tensor.graph.updater_state.pop(tensor, None)
        tensor.is_trained = True
    return tensors
