"""Reads sizes and axes, which may be given as numbers, as tensors or as lists of both."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias, get_args

from samediff import primitives as p
from samediff.core.errors import ArgumentError, ShapeError
from samediff.primitives import Value
from samediff.shapes import guards, shape_env, sizes
from samediff.shapes.sizes import Size, SymbolicSize

Sizes: TypeAlias = Size | Value | Sequence[Size | Value]
Axes: TypeAlias = Sizes | None


def read_sizes(setting: Sizes, what: str) -> list[Size]:
    if isinstance(setting, Value):
        return p.read_sizes(setting)
    if isinstance(setting, list | tuple):
        return [size for item in setting for size in read_sizes(item, what)]
    if isinstance(setting, bool) or not isinstance(setting, int | SymbolicSize):
        hint = "; name the size, or use samediff.size_at" if setting is None else ""
        raise ArgumentError(f"{what} must be made of integers, got {setting!r}{hint}")
    return [setting]


def read_size(setting: Sizes, what: str) -> Size:
    found = read_sizes(setting, what)
    if len(found) != 1:
        raise ArgumentError(f"{what} must be one integer, got {len(found)}")
    return found[0]


def read_sizes_of_rank(setting: Sizes, rank: int, what: str) -> list[Size]:
    """Read `rank` sizes. During inference, a tensor of dynamic length is padded with unknowns."""
    found = read_sizes(setting, what)
    is_dynamic = isinstance(setting, Value) and not isinstance(setting.size, int)
    if is_dynamic and shape_env.current().guessed:
        found += [sizes.unknown() for _ in range(rank - len(found))]
    return found


def read_shape(setting: Sizes) -> list[Size]:
    shape = read_sizes(setting, "the shape")
    if not all(guards.at_most(0, size, assume=True) for size in shape):
        raise ShapeError(f"the shape {guards.show_shape(tuple(shape))} has a negative size")
    return shape


def read_shape_of_rank(shape: Sizes, rank: int) -> list[Size]:
    return read_shape(read_sizes_of_rank(shape, rank, "the shape"))


def read_axes(setting: Axes, rank: int) -> list[int]:
    """Read distinct axes, and make them non-negative. None means all axes."""
    if setting is None:
        return list(range(rank))
    axes = []
    for position, size in enumerate(read_sizes(setting, "the axis")):
        axis = size if isinstance(size, int) else _fed_axis(size, position)
        if not -rank <= axis < rank:
            raise ShapeError(f"axis {axis} is out of range for rank {rank}")
        if axis % rank in axes:
            raise ShapeError(f"axis {axis} is repeated")
        axes.append(axis % rank)
    return axes


def _fed_axis(size: Size, position: int) -> int:
    return guards.concrete(size, guess=shape_env.current().likely_axis + position)


def read_axis(setting: Sizes, rank: int) -> int:
    return read_axes(read_size(setting, "the axis"), rank)[0]


def require_literal(setting: object, literal: object, what: str) -> None:
    """Raise unless the setting is one of the values of a `Literal` type."""
    if setting not in get_args(literal):
        raise ArgumentError(f"{what} must be one of {get_args(literal)}, got {setting!r}")
