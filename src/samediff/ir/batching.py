"""Batching rules: the axes along which a primitive treats each position on its own.

`vmap` adds such an axis, per-example gradients follow one, and Ray splits a batch along one. The
rules here serve whole families of primitives. The others are beside their primitives.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

from samediff.shapes.sizes import Size

# A `Value`, which is defined in terms of this module.
_Value: TypeAlias = Any
_Same = TypeVar("_Same")


class BatchAxis(NamedTuple):
    """One such axis, by its place in each operand and in the result.

    It is None for an operand that all positions share, and for a result that reduces the axis.
    """

    inputs: tuple[int | None, ...]
    result: int | None


# What an attribute becomes when every operand and the result gain a first axis of `count`.
_SHIFTS: dict[str, Callable[[Any, Size], Any]] = {
    "axis": lambda axis, count: axis + 1,
    "axes": lambda axes, count: tuple(axis + 1 for axis in axes),
    "shape": lambda shape, count: (count, *shape),
    "starts": lambda starts, count: (0, *starts),
    "steps": lambda steps, count: (1, *steps),
    "window_spec": lambda spec, count: ((0, 1), *((axis + 1, step) for axis, step in spec)),
}


@dataclass(frozen=True)
class BatchRule:
    """`axes(value)` lists the batch axes that a value has, and `vectorise` gives it a new one.

    `vectorise(value, count, mapped, *operands)` gets operands that have a new first axis of `count`
    where `mapped` is true. It returns the result with that axis, or None if that takes a loop.
    Without it, all operands are broadcast along the new axis, and `with_batch_axis` applies.
    """

    axes: Callable[[_Value], Iterable[BatchAxis]]
    vectorise: Callable[..., _Value | None] | None = None


def with_batch_axis(value: _Same, count: Size, *operands: _Same) -> _Same:
    """The same operation, on operands that give its result a new first axis."""
    old: _Value = value
    attributes = {k: _SHIFTS[k](x, count) if k in _SHIFTS else x for k, x in old.attributes.items()}
    new: _Same = old.primitive.apply(operands, old.dtype, (count, *old.shape), **attributes)
    return new


def _in_all(value: _Value, axes: Iterable[int]) -> Iterator[BatchAxis]:
    for axis in axes:
        yield BatchAxis(tuple(axis if x.ndim else None for x in value.inputs), axis)


def other_axes(value: _Value) -> Iterator[BatchAxis]:
    """All axes but the `axis` or `axes` that the primitive works along."""
    used = value.attributes.get("axes") or [value.attributes["axis"]]
    return _in_all(
        value, (i for i in range(min(value.ndim, value.inputs[0].ndim)) if i not in used)
    )


def _unsliced_axes(value: _Value) -> Iterator[BatchAxis]:
    ranges = enumerate(zip(value.attributes["starts"], value.attributes["steps"], strict=True))
    return _in_all(value, (axis for axis, (start, step) in ranges if start == 0 and step == 1))


def _axes_of_first(value: _Value) -> Iterator[BatchAxis]:
    shared = (None,) * (len(value.inputs) - 1)
    return (BatchAxis((axis, *shared), axis) for axis in range(value.ndim))


def _vectorise_first(value: _Value, count: Size, mapped: list[bool], *operands: _Value) -> _Value:
    return None if any(mapped[1:]) else with_batch_axis(value, count, *operands)


ELEMENTWISE = BatchRule(lambda value: _in_all(value, range(value.ndim)))
ALONG_AXES = BatchRule(other_axes)
SLICING = BatchRule(_unsliced_axes)
# Each matrix in the last two axes is treated on its own.
MATRICES = BatchRule(lambda value: _in_all(value, range(value.inputs[0].ndim - 2)))
# Each element of the first operand is looked up in the others.
LOOK_UPS = BatchRule(_axes_of_first, _vectorise_first)
