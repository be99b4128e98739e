"""Imported values, which may be lists and handles, as the tensors that control flow takes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from samediff.core.errors import UnsupportedError
from samediff.formats.dataflow.lists import TensorList
from samediff.formats.dataflow.records import Outcome
from samediff.formats.dataflow.unsupported import StandIns
from samediff.graph_api.variable import Variable


def tensors_of(value: Any) -> list[Any]:
    if isinstance(value, TensorList):
        return [value.size] if value.rows is None else [value.size, value.rows]
    return [value] if isinstance(value, Variable) else []


def refilled(value: Any, tensors: Iterator[Variable]) -> Any:
    if isinstance(value, TensorList):
        return replace(
            value, size=next(tensors), rows=None if value.rows is None else next(tensors)
        )
    return next(tensors) if isinstance(value, Variable) else value


def packed(value: Any, sizes: Any = None) -> Any:
    if isinstance(value, TensorList) and (value.is_written or sizes is not None):
        return value.packed(sizes)
    return value


def check_alike(a: Any, b: Any) -> None:
    if a is not b and not (type(a) is type(b) and isinstance(a, Variable | TensorList)):
        odd = b if isinstance(a, Variable) else a
        raise UnsupportedError(f"a branch or loop cannot choose between {odd} and another value")


def is_affected(stand_ins: StandIns, outcome: Outcome) -> bool:
    return stand_ins.affect([*outcome.checks, *(x for y in outcome.values for x in tensors_of(y))])
