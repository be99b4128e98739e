"""Checks the inputs of a recurrent op, and brings them to its working type."""

from __future__ import annotations

from collections.abc import Sequence

from samediff import primitives as p
from samediff.core import dtypes
from samediff.core.dtypes import INT64, require_integers
from samediff.core.errors import ArgumentError, Failure, OutOfRangeError, ShapeError
from samediff.ops.layers import float_type, widen_as
from samediff.primitives import Value
from samediff.shapes import guards
from samediff.shapes.sizes import Shape, Size

_BAD_LENGTH = Failure(OutOfRangeError, "the length {} is negative, or more than there is room for")


def _with_shape(value: Value, shape: Shape, what: str) -> Value:
    """The value, which must have this shape. Leading axes of size 1 may come before that."""
    padded = (1,) * (value.ndim - len(shape)) + shape
    if not guards.same_shape(value.shape, padded):
        shapes = f"{guards.show_shape(shape)}, got {guards.show_shape(value.shape)}"
        raise ShapeError(f"{what} must have the shape {shapes}")
    return p.reshape(value, shape)


def _broadcast(value: Value, shape: Shape, what: str) -> Value:
    if value.ndim > len(shape):
        value = _with_shape(value, value.shape[-len(shape) :], what)
    try:
        return p.broadcast_to(value, shape)
    except ShapeError:
        shapes = f"{guards.show_shape(shape)}, got {guards.show_shape(value.shape)}"
        raise ShapeError(f"{what} must broadcast to {shapes}") from None


def matrix_shape(weights: Value | None, what: str) -> Shape:
    if weights is None:
        raise ArgumentError(f"{what} must be given")
    if weights.ndim < 2:
        raise ShapeError(f"{what} must be a matrix, got shape {guards.show_shape(weights.shape)}")
    return weights.shape[-2:]


def valid_lengths(lengths: Value, shape: Shape, limit: Size) -> Value:
    """Each sequence's length as int64, broadcast to (..., batch, 1). One beyond `limit` raises."""
    require_integers(lengths.dtype, "lengths")
    wide = _broadcast(p.cast(lengths, INT64), shape[-2:-1], "the lengths")
    wide = p.broadcast_to(p.reshape(wide, shape[-2:]), shape)
    return p.checked(wide, (wide >= 0) & (wide <= p.from_sizes(limit)), _BAD_LENGTH)


def step_mask(lengths: Value | None, time: Size, batch: Size) -> Value | None:
    """A mask of shape (time, batch, 1) that is false in the padding; None if there is none."""
    if lengths is None:
        return None
    return p.reshape(p.iota(time), (time, 1, 1)) < valid_lengths(lengths, (time, batch, 1), time)


def columns(x: Value, units: Size, *widths: int) -> list[Value]:
    """Consecutive parts of the last axis, each a multiple of `units` wide."""
    return list(p.split(x, x.ndim - 1, [units * width for width in widths]))


class Operands:
    """Checks and casts one op's floating inputs. `stacked` prefixes every shape but that of x."""

    def __init__(self, *inputs: Value | None, stacked: Shape = ()) -> None:
        self._dtype = float_type(*inputs)
        self._stacked = stacked

    def step(self, x: Value) -> Value:
        if x.ndim == 0:
            raise ShapeError("x must have the shape (..., features)")
        return widen_as(x, self._dtype)

    def sequence(self, x: Value, batch_first: bool) -> Value:
        """x as (time, batch, features)."""
        if x.ndim != 3:
            axes = "batch, time" if batch_first else "time, batch"
            shapes = f"({axes}, features), got {guards.show_shape(x.shape)}"
            raise ShapeError(f"x must have the shape {shapes}")
        return swap_layout(widen_as(x, self._dtype), batch_first)

    def weights(self, value: Value | None, shape: Shape, what: str) -> Value:
        if value is None:
            raise ArgumentError(f"{what} must be given")
        return _with_shape(widen_as(value, self._dtype), self._stacked + shape, what)

    def bias(self, value: Value | None, size: Size, what: str) -> Value:
        """A vector of weights that are zeros if absent."""
        return self._zeros((size,)) if value is None else self.weights(value, (size,), what)

    def optional(self, value: Value | None, size: Size, what: str) -> Value | None:
        return None if value is None else self.weights(value, (size,), what)

    def state(self, value: Value | None, shape: Shape, what: str) -> Value:
        """A value that broadcasts to the shape, and is zeros if absent."""
        if value is None:
            return self._zeros(shape)
        return _broadcast(widen_as(value, self._dtype), self._stacked + shape, what)

    def results(self, values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(p.cast(value, self._dtype) for value in values)

    def _zeros(self, shape: Shape) -> Value:
        return p.full(self._stacked + shape, 0, dtypes.working_type(self._dtype))


def swap_layout(sequence: Value, batch_first: bool) -> Value:
    """Convert between the time-major layout and the caller's, in either direction."""
    return p.transpose(sequence, (1, 0, *range(2, sequence.ndim))) if batch_first else sequence
