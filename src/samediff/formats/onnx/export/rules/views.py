"""Reshapes, slices, padding and sliding windows."""

from __future__ import annotations

from collections.abc import Sequence

from samediff import primitives as p
from samediff.core.dtypes import DType
from samediff.formats.export.decompositions import overlap_add, update_slice, windows
from samediff.formats.onnx.export.calls import like, operator
from samediff.formats.onnx.export.rules.table import rule
from samediff.ir.value import Value
from samediff.primitives.windows import WindowSpec
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape, Size

_BEFORE_THE_START = -(2**63)
# Up to this many taps are added as shifted copies, which runtimes do much faster than a scatter.
_UNROLLED_TAPS = 16


@rule("iota")
def _iota(out: Value, length: Size) -> Value:
    return like(out, "Range", *map(p.from_sizes, (0, length, 1)))


@rule("undefined")
def _undefined(out: Value, shape: Shape, dtype: DType) -> Value:
    return p.full(shape, 0, dtype)


def _added_ones(shorter: Shape, longer: Shape) -> list[int] | None:
    """The axes of size 1 to insert into `shorter` to get `longer`, or None if none would do."""
    added: list[int] = []
    for axis, size in enumerate(longer):
        if shorter[axis - len(added) :][:1] != (size,):
            added.append(axis)
    fits = len(added) == len(longer) - len(shorter) and all(longer[i] == 1 for i in added)
    return added if fits else None


@rule("reshape")
def _reshape(out: Value, x: Value, shape: Shape) -> Value:
    while x.primitive is p.RESHAPE and x.tensor is None:
        (x,) = x.inputs
    if x.shape == shape:
        return x
    if axes := _added_ones(x.shape, shape):
        return like(out, "Unsqueeze", x, p.from_sizes(axes))
    if axes := _added_ones(shape, x.shape):
        return like(out, "Squeeze", x, p.from_sizes(axes))
    may_be_empty = any(sizes.bounds(size)[0] <= 0 for size in shape)
    return like(out, "Reshape", x, p.from_sizes(shape), allowzero=1 if may_be_empty else None)


@rule("transpose")
def _transpose(out: Value, x: Value, axes: Sequence[int]) -> Value:
    return like(out, "Transpose", x, perm=list(axes))


@rule("concat")
def _concat(out: Value, *parts: Value, axis: int) -> Value:
    return like(out, "Concat", *parts, axis=axis)


def _sliced(x: Value, shape: Shape, cuts: Sequence[tuple[Size, Size, int, int]]) -> Value:
    """Each cut is a start, an end, an axis and a step."""
    columns = map(p.from_sizes, zip(*cuts, strict=True))
    return operator("Slice", [x, *columns], x.dtype, shape) if cuts else x


def _reversed(x: Value, steps: Sequence[int]) -> Value:
    cuts = [(-1, _BEFORE_THE_START, axis, -1) for axis, step in enumerate(steps) if step < 0]
    return _sliced(x, x.shape, cuts)


def _least_index(start: Size, step: int, count: Size) -> Size:
    return start if step > 0 else start + step * (count - 1)


@rule("strided_slice")
def _strided(out: Value, x: Value, starts: Shape, steps: Sequence[int], shape: Shape) -> Value:
    # Forwards and then reversed, since Slice cannot say where an empty backward slice starts.
    cuts = []
    for axis, (start, step, count) in enumerate(zip(starts, steps, shape, strict=True)):
        first = _least_index(start, step, count)
        if (first, abs(step), count) != (0, 1, x.shape[axis]):
            cuts.append((first, first + abs(step) * count, axis, abs(step)))
    return _reversed(_sliced(x, shape, cuts), steps)


def _padded(x: Value, before: Sequence[Size], shape: Shape) -> Value:
    after = [size - start - own for size, start, own in zip(shape, before, x.shape, strict=True)]
    if all(width == 0 for width in (*before, *after)):
        return x
    return operator("Pad", [x, p.from_sizes([*before, *after])], x.dtype, shape)


def _dilated(x: Value, axis: int, step: int) -> Value:
    """x with step - 1 zeros between neighbours along an axis."""
    before, count, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    rows = p.reshape(x, (*before, count, 1, *after))
    rows = _padded(rows, [0] * rows.ndim, (*before, count, step, *after))
    length = sizes.maximum((count - 1) * step + 1, 0)
    return p.narrow(p.reshape(rows, (*before, count * step, *after)), axis, 0, length)


@rule("pad")
def _embed(out: Value, x: Value, starts: Shape, steps: Sequence[int], shape: Shape) -> Value:
    before = list(map(_least_index, starts, steps, x.shape))
    x = _reversed(x, steps)
    for axis, step in enumerate(steps):
        if abs(step) > 1:
            x = _dilated(x, axis, abs(step))
        if step != 1:
            # An empty slice may start anywhere.
            before[axis] = sizes.minimum(sizes.maximum(before[axis], 0), shape[axis])
    return _padded(x, before, shape)


@rule("update_slice")
def _update(out: Value, x: Value, update: Value, starts: Shape, steps: Sequence[int]) -> Value:
    return update_slice(x, update, starts, steps)


@rule("windows")
def _windows(out: Value, x: Value, window_spec: WindowSpec, shape: Shape) -> Value:
    return windows(x, window_spec, shape)


@rule("overlap_add")
def _overlap_add(out: Value, x: Value, window_spec: WindowSpec, shape: Shape) -> Value:
    return overlap_add(x, window_spec, shape, unroll=_UNROLLED_TAPS)
