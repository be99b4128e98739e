"""Keeps the numbers in a graph within range when it is converted to a smaller floating dtype.

An epsilon that would round to 0 becomes the dtype's least positive number. A factor that would
round to 0, or a number that would overflow, has no safe replacement and raises an error.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import FLOATS, Array, DType
from samediff.core.errors import DTypeError, SameDiffError
from samediff.editing.dataflow import op_names
from samediff.editing.uses import Use
from samediff.graph.graph import Definition, Node, Number, Tensor
from samediff.ir.value import Value, next_serial, toposort
from samediff.runtime.arrays import convert, frozen
from samediff.tracing.decompose import (
    Results,
    as_tuple,
    call_definition,
    decompose_node,
    decomposing_with,
)
from samediff.tracing.infer import infer

_SCALING = {"multiply", "divide"}
# For these ops, a bound that overflows to infinity has the same effect as before.
_BOUNDING = op_names("clip_by_value minimum maximum less less_equal greater greater_equal")

_Arguments = Mapping[str, Any]


def converted(array: Array, dtype: DType, what: str) -> Array:
    """`array` in `dtype`. Floats are rounded but must not overflow, and other values are exact."""
    if array.dtype not in FLOATS or dtype not in FLOATS:
        return frozen(convert(array, dtype, what))
    result = _rounded(array, dtype)
    if (lost := np.isfinite(array) & ~np.isfinite(result)).any():
        raise DTypeError(
            f"{what} holds {array[lost].flat[0]}, which overflows {dtype}; assign it a value "
            "that fits, such as -1e4 for a mask, or leave it out of the conversion"
        )
    return frozen(result)


def without_underflow(array: Array, rounded: Array, uses: Sequence[Use], what: str) -> Array:
    """`rounded`, with the least magnitude wherever `array` underflowed. Not for weights."""
    if not (lost := (rounded == 0) & (array != 0)).any():
        return rounded
    if not rounded.any() and any(use.op in _SCALING for use in uses):
        raise DTypeError(
            f"{what} is a factor of {array[lost].flat[0]}, which is 0 in {rounded.dtype}; "
            "leave it out of the conversion"
        )
    least = np.copysign(_least(rounded.dtype), array.astype(np.float64))
    return frozen(np.where(lost, least.astype(rounded.dtype), rounded))


def arguments_in_range(node: Node, inputs: Sequence[Tensor]) -> _Arguments:
    """The node's arguments, adjusted so that no number underflows in the dtypes of `inputs`."""

    def run(arguments: _Arguments) -> Results:
        seen: list[Results] = []

        def watched(**bound: Any) -> Any:
            seen.append(results := node.definition.function(**bound))
            return results

        infer(Definition(node.definition.name, watched), arguments, inputs, node.origin)
        return seen[-1]

    arguments, name = node.arguments, node.outputs[0].name
    dtypes = {x.type.dtype for x in (*inputs, *node.outputs)}
    for key, position, number, dtype in _lost_numbers(node, dtypes, run):
        what = f"{node.definition.name} {name!r} takes {number}"
        if abs(number) > 1:
            raise DTypeError(
                f"{what}, which overflows {dtype}; build it with a number that fits, such as "
                "-1e4 for a mask, or convert to a dtype with a wider range"
            )
        if node.definition.name in _SCALING:
            raise DTypeError(
                f"{what}, which is 0 in {dtype}; convert to a dtype with a wider range"
            )
        arguments = _with_number(arguments, key, position, math.copysign(_least(dtype), number))
    return arguments


def checking_user_op_numbers(owner: Node) -> AbstractContextManager[None]:
    """A context that rejects out-of-range numbers in a user's op, whose code is not editable."""

    def checked(node: Node, inputs: Sequence[Value]) -> Results:
        results = decompose_node(node, inputs)
        dtypes = {x.dtype for x in (*inputs, *as_tuple(results))}
        for *_, number, dtype in _lost_numbers(
            node, dtypes, lambda arguments: call_definition(node.definition, arguments, inputs)
        ):
            raise DTypeError(
                f"the code of {owner.outputs[0].name!r} uses {number}, which {dtype} cannot hold; "
                "make that a parameter of the op, or convert to a dtype with a wider range"
            )
        return results

    return decomposing_with(checked)


def _lost_numbers(
    node: Node, dtypes: set[DType], run: Callable[[_Arguments], Results]
) -> Iterator[tuple[str, int | None, float, DType]]:
    """The numeric arguments that the op rounds to 0 or infinity: key, position, value and dtype.

    Many ops compute in float32 whatever their inputs are. So a number counts as lost only if one
    further out of range decomposes to the same constants.
    """
    floats = sorted(dtypes & FLOATS, key=_least)
    for key, position, number in _numbers(node) if floats else ():
        dtype = floats[-1]
        rounded = float(_rounded(np.array(float(number)), dtype))
        if not number or not math.isfinite(number) or (rounded and math.isfinite(rounded)):
            continue
        if rounded and node.definition.name in _BOUNDING:
            continue
        further = _with_number(node.arguments, key, position, number * 2 if rounded else number / 2)
        try:
            is_lost = _constants(run, node.arguments) == _constants(run, further)
        except SameDiffError:
            continue
        if is_lost:
            yield key, position, number, dtype


def _numbers(node: Node) -> Iterator[tuple[str, int | None, float]]:
    parameters = inspect.signature(node.definition.function).parameters
    defaults = {key: x.default for key, x in parameters.items() if type(x.default) is float}
    for key, argument in {**defaults, **node.arguments}.items():
        items = enumerate(argument) if isinstance(argument, tuple) else [(None, argument)]
        for position, item in items:
            number = item.value if isinstance(item, Number) else item
            if isinstance(item, Number | float) and isinstance(number, int | float):
                yield key, position, number


def _with_number(
    arguments: _Arguments, key: str, position: int | None, number: float
) -> _Arguments:
    items = [arguments.get(key)] if position is None else list(arguments[key])
    index = position or 0
    items[index] = Number(number) if isinstance(items[index], Number) else number
    return {**arguments, key: items[0] if position is None else tuple(items)}


def _constants(run: Callable[[_Arguments], Results], arguments: _Arguments) -> list[bytes]:
    """The constants in an op's decomposition, after any casts and views of them."""
    start = next_serial()
    with decomposing_with(decompose_node):
        made = run(arguments)
    results = [made] if isinstance(made, Value) else list(made)
    known: dict[Value, Array] = {}
    read: list[Value] = []
    for value in toposort(results, since=start):
        moves = value.primitive is p.CAST or value.primitive.role == "view"
        if value.known_value is not None and value.known_value.dtype != object:
            known[value] = value.known_value
        elif moves and value.inputs[0] in known:
            known[value] = _rounded(known[value.inputs[0]], value.dtype)
        else:
            read += value.inputs
    return [known[x].tobytes() for x in (*read, *results) if x in known]


def _rounded(array: Array, dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        return array.astype(dtype)


def _least(dtype: DType) -> float:
    return float(np.nextafter(np.zeros((), dtype), np.ones((), dtype)))
