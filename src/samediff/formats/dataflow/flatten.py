"""Flattens imported values (tensors, tensor lists and handles) for `cond` and the loops."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from samediff.core.errors import UnsupportedError
from samediff.formats.dataflow.lists import TensorList
from samediff.formats.dataflow.records import Outcome
from samediff.formats.dataflow.stubs import Stubs
from samediff.graph_api.variable import Variable


def flatten_value(value: Any) -> list[Any]:
    """The tensors that a value consists of. An `Opaque` has none."""
    if isinstance(value, TensorList):
        if value.parts is not None:
            return [value.size, value.parts.elements, value.parts.table]
        return [value.size] if value.rows is None else [value.size, value.rows]
    return [value] if isinstance(value, Variable) else []


def unflatten_value(value: Any, tensors: Iterator[Variable]) -> Any:
    """The inverse of `flatten_value`: a value like this one, made of the next `tensors`."""
    if isinstance(value, TensorList):
        size = next(tensors)
        if value.parts is not None:
            parts = replace(value.parts, elements=next(tensors), table=next(tensors))
            return replace(value, size=size, parts=parts)
        return replace(value, size=size, rows=None if value.rows is None else next(tensors))
    return next(tensors) if isinstance(value, Variable) else value


def packed(value: Any, sizes: Any = None) -> Any:
    """A tensor list in packed form, if its element shape is known. Other values pass through."""
    if isinstance(value, TensorList) and (value.is_written or sizes is not None):
        return value.packed(sizes)
    return value


def same_layout(a: Any, b: Any) -> bool:
    """Whether the tensors of one value can stand for those of the other."""
    parts = [x.parts.part if getattr(x, "parts", None) else None for x in (a, b)]
    return len(flatten_value(a)) == len(flatten_value(b)) and parts[0] == parts[1]


def check_same_kind(a: Any, b: Any) -> None:
    """Refuse two values that cannot be alternatives for one branch result or loop variable."""
    if a is not b and not (type(a) is type(b) and isinstance(a, Variable | TensorList)):
        odd = b if isinstance(a, Variable) else a
        raise UnsupportedError(f"a branch or loop cannot choose between {odd} and another value")


def is_tainted(stubs: Stubs, outcome: Outcome) -> bool:
    tensors = [x for value in outcome.values for x in flatten_value(value)]
    return stubs.any_tainted([*outcome.checks, *tensors])
