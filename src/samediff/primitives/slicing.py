"""The strided slice, its update, and its transpose: zero padding at the edges and in between."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from samediff.core.dtypes import Array
from samediff.ir.batching import SLICING
from samediff.ir.value import Gradients, Primitive, Value
from samediff.primitives.views import zeros_like
from samediff.shapes.sizes import Size


def _numpy_slices(
    starts: Sequence[int], steps: Sequence[int], shape: Sequence[int]
) -> tuple[slice, ...]:
    """The NumPy index for a strided slice."""
    slices = []
    for start, step, count in zip(starts, steps, shape, strict=True):
        stop = start + step * count
        slices.append(slice(start, stop if stop >= 0 else None, step) if count else slice(0, 0))
    return tuple(slices)


def _strided_slice_reference(
    x: Array, starts: Sequence[int], steps: Sequence[int], shape: Sequence[int]
) -> Array:
    return x[_numpy_slices(starts, steps, shape)]


STRIDED_SLICE = Primitive(
    "strided_slice",
    "view",
    _strided_slice_reference,
    lambda grad, out, x, starts, steps, shape: (pad(grad, starts, steps, x.shape),),
    symbolic_eval=_strided_slice_reference,
    batching=SLICING,
)


def strided_slice(
    x: Value, starts: Sequence[Size], steps: Sequence[int], shape: Sequence[Size]
) -> Value:
    """out[i] = x[starts + i * steps]. The caller must ensure that these are all in bounds."""
    starts, steps, shape = tuple(starts), tuple(steps), tuple(shape)
    if shape == x.shape and all(start == 0 for start in starts) and set(steps) <= {1}:
        return x
    return STRIDED_SLICE.apply((x,), x.dtype, shape, starts=starts, steps=steps, shape=shape)


def narrow(x: Value, axis: int, start: Size, count: Size, step: int = 1) -> Value:
    """A strided slice of `count` elements along one axis."""
    starts: list[Size] = [0] * x.ndim
    steps, shape = [1] * x.ndim, list(x.shape)
    starts[axis], steps[axis], shape[axis] = start, step, count
    return strided_slice(x, starts, steps, shape)


def split(x: Value, axis: int, lengths: Iterable[Size]) -> Iterator[Value]:
    """Consecutive parts of x along one axis."""
    start: Size = 0
    for length in lengths:
        yield narrow(x, axis, start, length)
        start = start + length


def _pad_reference(
    x: Array, starts: Sequence[int], steps: Sequence[int], shape: Sequence[int]
) -> Array:
    result = np.zeros(shape, x.dtype)
    result[_numpy_slices(starts, steps, x.shape)] = x
    return result


PAD = Primitive(
    "pad",
    "custom_lowering",
    _pad_reference,
    lambda grad, out, x, starts, steps, shape: (strided_slice(grad, starts, steps, x.shape),),
    symbolic_eval=_pad_reference,
    accepts_storage_only=True,
    jvp="linear",
    batching=SLICING,
)


def pad(x: Value, starts: Sequence[Size], steps: Sequence[int], shape: Sequence[Size]) -> Value:
    """Zeros of `shape`, except that out[starts + i * steps] = x[i].

    A step above 1 gives interior padding. This is the transpose of `strided_slice`.
    """
    starts, steps, shape = tuple(starts), tuple(steps), tuple(shape)
    return PAD.apply((x,), x.dtype, shape, starts=starts, steps=steps, shape=shape)


def _update_slice_reference(
    x: Array, update: Array, starts: Sequence[int], steps: Sequence[int]
) -> Array:
    result = x.copy()
    result[_numpy_slices(starts, steps, update.shape)] = update
    return result


def _update_slice_vjp(
    grad: Value, out: Value, x: Value, update: Value, starts: Sequence[Size], steps: Sequence[int]
) -> Gradients:
    overwritten = strided_slice(grad, starts, steps, update.shape)
    return update_slice(grad, zeros_like(update), starts, steps), overwritten


UPDATE_SLICE = Primitive(
    "update_slice",
    "custom_lowering",
    _update_slice_reference,
    _update_slice_vjp,
    symbolic_eval=_update_slice_reference,
    overwrites=0,
    accepts_storage_only=True,
    jvp="linear",
    batching=SLICING,
)


def update_slice(x: Value, update: Value, starts: Sequence[Size], steps: Sequence[int]) -> Value:
    """x, except that out[starts + i * steps] = update[i]. These must all be in bounds."""
    starts, steps = tuple(starts), tuple(steps)
    if update.shape == x.shape and all(start == 0 for start in starts) and set(steps) <= {1}:
        return update
    return UPDATE_SLICE.apply((x, update), x.dtype, x.shape, starts=starts, steps=steps)
