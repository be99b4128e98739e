"""Primitives that only choose which element is read: index arithmetic in a kernel."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import Array, DType, Scalar
from samediff.core.errors import ShapeError
from samediff.ir.value import Gradients, Primitive, Value
from samediff.shapes import guards, shape_env, sizes
from samediff.shapes.guards import show_shape
from samediff.shapes.sizes import Shape, Size


def _reshape_reference(x: Array, shape: tuple[int, ...]) -> Array:
    return x.reshape(shape)


RESHAPE = Primitive(
    "reshape",
    "view",
    _reshape_reference,
    lambda grad, out, x, shape: (reshape(grad, x.shape),),
    on_sizes=_reshape_reference,
)


def reshape(x: Value, shape: Sequence[Size]) -> Value:
    shape = tuple(shape)
    if shape == x.shape:
        return x
    if not guards.equal(x.size, sizes.product(shape), assume=True):
        raise ShapeError(f"cannot reshape {show_shape(x.shape)} to {show_shape(shape)}")
    return RESHAPE.apply((x,), x.dtype, shape, shape=shape)


TRANSPOSE = Primitive(
    "transpose",
    "view",
    np.transpose,
    lambda grad, out, x, axes: (transpose(grad, np.argsort(axes).tolist()),),
    on_sizes=np.transpose,
)


def transpose(x: Value, axes: Sequence[int]) -> Value:
    """Axis i of the result is axis `axes[i]` of x."""
    if sorted(axes) != list(range(x.ndim)):
        raise ShapeError(f"{tuple(axes)} is not an order of the axes of {show_shape(x.shape)}")
    if list(axes) == sorted(axes):
        return x
    return TRANSPOSE.apply((x,), x.dtype, tuple(x.shape[i] for i in axes), axes=tuple(axes))


def swap_last_axes(x: Value) -> Value:
    return transpose(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def _broadcast_vjp(grad: Value, out: Value, x: Value, shape: Shape) -> Gradients:
    stretched = [axis for axis in range(x.ndim) if x.shape[axis] == 1 and shape[axis] != 1]
    grad = p.reduce("sum", grad, stretched)
    if shape_env.current().is_export:
        for axis in range(x.ndim):
            grad = _sum_to_size(grad, axis, x.shape[axis])
    return (grad,)


def _sum_to_size(x: Value, axis: int, size: Size) -> Value:
    """x, summed along an axis if `size` turns out to be 1 rather than that axis's own."""
    if x.shape[axis] == size:
        return x
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    is_one = sizes.one_if_at_most(size, 1) * sizes.one_if_at_most(1, size)
    copies = is_one * (x.shape[axis] - 1) + 1
    split = (*before, copies, size, *after)
    total = p.reduce("sum", RESHAPE.apply((x,), x.dtype, split, shape=split), [axis])
    return reshape(total, (*before, size, *after))


# Only a literal 1 is stretched, so a symbolic size that turns out to be 1 takes a guard.
# An export has no guards, and may stretch any size that differs from the result's.
BROADCAST = Primitive("broadcast", "view", np.broadcast_to, _broadcast_vjp, np.broadcast_to)


def broadcast_to(x: Value, shape: Sequence[Size]) -> Value:
    shape = tuple(shape)
    if x.shape == shape:
        return x
    padded = (1,) * (len(shape) - x.ndim) + x.shape
    source = [_source_size(have, want) for have, want in zip(padded, shape, strict=False)]
    if x.ndim > len(shape) or None in source:
        raise ShapeError(f"cannot broadcast {show_shape(x.shape)} to {show_shape(shape)}")
    x = reshape(x, [size for size in source if size is not None])
    return x if x.shape == shape else BROADCAST.apply((x,), x.dtype, shape, shape=shape)


def _source_size(have: Size, want: Size) -> Size | None:
    if have in (1, want) or (not isinstance(have, int) and shape_env.current().is_export):
        return have
    if guards.equal(have, want, assume=True):
        return have
    return 1 if guards.equal(have, 1, assume=True) else None


def broadcast(*values: Value) -> list[Value]:
    shape = guards.broadcast_shapes(*(x.shape for x in values))
    return [broadcast_to(x, shape) for x in values]


def full(shape: Sequence[Size], value: Scalar, dtype: DType) -> Value:
    return broadcast_to(p.constant(value, dtype), shape)


def positions_along(length: Size, axis: int, rank: int) -> Value:
    """0 to length - 1 along one axis of an int64 array whose other sizes are 1."""
    return reshape(p.iota(length), [length if i == axis else 1 for i in range(rank)])


def zeros_like(x: Value) -> Value:
    return full(x.shape, 0, x.dtype)


def numpy_slices(
    starts: Sequence[int], steps: Sequence[int], shape: Sequence[int]
) -> tuple[slice, ...]:
    """The NumPy index that picks what `strided` does."""
    slices = []
    for start, step, count in zip(starts, steps, shape, strict=True):
        stop = start + step * count
        slices.append(slice(start, stop if stop >= 0 else None, step) if count else slice(0, 0))
    return tuple(slices)


def _strided_reference(
    x: Array, starts: Sequence[int], steps: Sequence[int], shape: Sequence[int]
) -> Array:
    return x[numpy_slices(starts, steps, shape)]


STRIDED = Primitive(
    "strided",
    "view",
    _strided_reference,
    lambda grad, out, x, starts, steps, shape: (p.embed(grad, starts, steps, x.shape),),
    on_sizes=_strided_reference,
)


def strided(x: Value, starts: Sequence[Size], steps: Sequence[int], shape: Sequence[Size]) -> Value:
    """out[i] = x[starts + i * steps]. The caller sees to it that all of these exist."""
    starts, steps, shape = tuple(starts), tuple(steps), tuple(shape)
    if shape == x.shape and all(start == 0 for start in starts) and set(steps) <= {1}:
        return x
    return STRIDED.apply((x,), x.dtype, shape, starts=starts, steps=steps, shape=shape)


def narrow(x: Value, axis: int, start: Size, count: Size, step: int = 1) -> Value:
    """`strided` along one axis."""
    starts: list[Size] = [0] * x.ndim
    steps, shape = [1] * x.ndim, list(x.shape)
    starts[axis], steps[axis], shape[axis] = start, step, count
    return strided(x, starts, steps, shape)
