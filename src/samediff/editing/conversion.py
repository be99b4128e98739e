"""Changes the dtype of a graph's sources, or whether they are trained."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, Literal, TypeAlias

import numpy as np

from samediff.core.dtypes import FLOATS, Array, DType, as_dtype
from samediff.core.errors import ArgumentError, DTypeError, UnknownNameError
from samediff.core.graph import Graph, StaticType, Tensor
from samediff.editing.transaction import all_nodes, transaction
from samediff.editing.weights import find_weights
from samediff.ops.variable import Variable, tensor_of
from samediff.runtime.arrays import convert, frozen

Selection: TypeAlias = Variable | str | Iterable[Variable | str]


def convert_kind(
    graph: Graph,
    kind: Literal["variable", "constant"],
    selection: Selection | None,
) -> list[Tensor]:
    """Make the selected tensors of this kind, and give them."""

    def is_eligible(x: Tensor) -> bool:
        return x.array is not None and (kind == "constant" or x.type.dtype in FLOATS)

    if selection is not None:
        what = "a variable or constant" if kind == "constant" else "a floating constant or variable"
        chosen = select(graph, selection, is_eligible, what)
    elif kind == "variable":
        chosen = find_weights(graph)
    else:
        chosen = [x for x in graph.tensors.values() if x.kind == "variable"]
    with transaction(graph) as changes:
        for tensor in chosen:
            tensor.kind = kind
        changes.tensors.update(chosen)
    return chosen


def convert_dtypes(graph: Graph, dtypes: Any) -> None:
    """`dtypes` maps selections to dtypes, or is one dtype for all that is floating."""
    with transaction(graph) as changes:
        if isinstance(dtypes, Mapping):
            what = "a placeholder, variable or constant"
            wanted = {
                x: as_dtype(dtype)
                for each, dtype in dtypes.items()
                for x in _select(graph, each, lambda x: x.producer is None, what)
            }
        else:
            dtype = as_dtype(dtypes)
            if dtype not in FLOATS:
                raise DTypeError(f"a dtype for the whole graph must be floating, got {dtype}")
            sources = (x for x in graph.tensors.values() if x.producer is None)
            wanted = {x: dtype for x in sources if x.type.dtype in FLOATS}
            for node in all_nodes(graph):
                setting = node.arguments.get("dtype")
                if setting is not None and as_dtype(setting) in FLOATS:
                    node.arguments = {**node.arguments, "dtype": dtype}
                    changes.nodes.add(node)
        for tensor, dtype in wanted.items():
            if tensor.kind == "variable" and dtype not in FLOATS:
                raise DTypeError(f"variable {tensor.name!r} must be floating, not {dtype}")
            if tensor.array is not None:
                tensor.array = converted(tensor.array, dtype, f"{tensor.kind} {tensor.name!r}")
            tensor.type = StaticType(dtype, tensor.type.shape)
        changes.tensors.update(wanted)


def converted(array: Array, dtype: DType, what: str) -> Array:
    """Floats are rounded, but may not overflow. Other values must be kept exactly."""
    if array.dtype not in FLOATS or dtype not in FLOATS:
        return frozen(convert(array, dtype, what))
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        lost = np.isfinite(array) & ~np.isfinite(result)
    if lost.any():
        raise DTypeError(f"{what} holds {array[lost].flat[0]}, which overflows {dtype}")
    return frozen(result)


def select(
    graph: Graph, selection: Selection, is_eligible: Callable[[Tensor], bool], what: str
) -> list[Tensor]:
    """What one or more Variables, names or glob patterns stand for, without repeats."""
    single = isinstance(selection, Variable | str) or not isinstance(selection, Iterable)
    listed: Any = [selection] if single else selection
    found = (x for each in listed for x in _select(graph, each, is_eligible, what))
    return list(dict.fromkeys(found))


def _select(
    graph: Graph, selector: Variable | str, is_eligible: Callable[[Tensor], bool], what: str
) -> list[Tensor]:
    """A Variable or a name must be eligible. A glob pattern picks those that are."""
    unknown = isinstance(selector, str) and selector not in graph.tensors
    if isinstance(selector, str) and unknown and any(mark in selector for mark in "*?["):
        found = [x for x in graph.tensors.values() if fnmatchcase(x.name, selector)]
        if not any(map(is_eligible, found)):
            raise UnknownNameError(f"nothing that matches {selector!r} is {what}")
        return list(filter(is_eligible, found))
    tensor = tensor_of(graph, selector)
    if not is_eligible(tensor):
        raise ArgumentError(f"{tensor.name!r} ({tensor.kind}, {tensor.type}) is not {what}")
    return [tensor]
