"""Changes the dtypes of placeholders and stored tensors, or whether stored tensors are trained."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, Literal, TypeAlias

from samediff.core.dtypes import DIFFERENTIABLE, FLOATS, DType, as_dtype
from samediff.core.errors import ArgumentError, DTypeError, UnknownNameError
from samediff.editing.downcasting import converted, without_underflow
from samediff.editing.retyping import retype, with_precision
from samediff.editing.transaction import all_nodes, transaction
from samediff.editing.uses import Uses
from samediff.editing.weights import find_weights
from samediff.graph.graph import Graph, StaticType, Tensor
from samediff.graph_api.variable import Variable, tensor_of

Selection: TypeAlias = Variable | str | Iterable[Variable | str]


def convert_kind(
    graph: Graph, kind: Literal["variable", "constant"], selection: Selection | None
) -> list[Tensor]:
    """Make the selected tensors variables or constants, and return them."""

    def is_eligible(x: Tensor) -> bool:
        return x.array is not None and (kind == "constant" or x.type.dtype in DIFFERENTIABLE)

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
    """See `SameDiff.convert_dtypes`."""
    with transaction(graph) as changes:
        setting = None
        if isinstance(dtypes, Mapping):
            what = "a placeholder, variable or constant"
            wanted = {
                x: as_dtype(dtype)
                for each, dtype in dtypes.items()
                for x in select(graph, [each], lambda x: x.producer is None, what)
            }
        else:
            setting = as_dtype(dtypes)
            if setting not in FLOATS:
                raise DTypeError(f"a dtype for the whole graph must be floating, got {setting}")
            sources = (x for x in graph.tensors.values() if x.producer is None)
            wanted = {
                x: with_precision(x.type.dtype, setting)
                for x in sources
                if x.type.dtype in DIFFERENTIABLE
            }
        _convert_sources(graph, wanted)
        changes.tensors.update(wanted)
        retype(all_nodes(graph), changes, setting, {})


def _convert_sources(graph: Graph, wanted: Mapping[Tensor, DType]) -> None:
    uses, weights = Uses(graph), set(find_weights(graph))
    for tensor, dtype in wanted.items():
        if tensor.kind == "variable" and dtype not in DIFFERENTIABLE:
            raise DTypeError(f"variable {tensor.name!r} must be floating, not {dtype}")
        if (array := tensor.array) is not None:
            what = f"{tensor.kind} {tensor.name!r}"
            result = converted(array, dtype, what)
            if tensor.kind == "constant" and dtype in FLOATS and tensor not in weights:
                result = without_underflow(array, result, uses[tensor], what)
            tensor.array = result
        tensor.type = StaticType(dtype, tensor.type.shape)


def select(
    graph: Graph,
    selection: Selection,
    is_eligible: Callable[[Tensor], bool],
    what: str,
    only_by_name: Container[Tensor] = (),
) -> list[Tensor]:
    """The tensors that Variables, names or glob patterns select, without repeats.

    A Variable or a name must be eligible. A glob pattern selects only its eligible matches, and
    skips those in `only_by_name`. `what` describes the eligible tensors in errors.
    """
    single = isinstance(selection, Variable | str) or not isinstance(selection, Iterable)
    listed: Any = [selection] if single else selection
    found: list[Tensor] = []
    for each in listed:
        if isinstance(each, str) and each not in graph.tensors and any(x in each for x in "*?["):
            matching = (x for x in graph.tensors.values() if fnmatchcase(x.name, each))
            eligible = [x for x in matching if x not in only_by_name and is_eligible(x)]
            if not eligible:
                raise UnknownNameError(f"nothing that matches {each!r} is {what}")
            found += eligible
        else:
            tensor = tensor_of(graph, each)
            if not is_eligible(tensor):
                raise ArgumentError(f"{tensor.name!r} ({tensor.kind}, {tensor.type}) is not {what}")
            found.append(tensor)
    return list(dict.fromkeys(found))
