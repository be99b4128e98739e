"""Views, and their transposes."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from samediff import primitives as p
from samediff.core.dtypes import INT64
from samediff.formats.onnx.export.calls import like, operator
from samediff.formats.onnx.export.rules.table import rule
from samediff.ir.value import Value
from samediff.primitives.windows import Walks
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape, Size

_BEFORE_THE_START = -(2**63)
# Up to this many taps are added as shifted copies, which runtimes do much faster than a scatter.
_FEW_TAPS = 16


@rule("iota")
def _iota(out: Value, length: Size) -> Value:
    return like(out, "Range", *map(p.from_sizes, (0, length, 1)))


def _added_ones(shorter: Shape, longer: Shape) -> list[int] | None:
    """The axes of size 1 that make one shape of the other, if that is all that differs."""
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


@rule("strided")
def _strided(out: Value, x: Value, starts: Shape, steps: Sequence[int], shape: Shape) -> Value:
    # Forwards and then reversed, since Slice cannot say where an empty run backwards starts.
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


def _spread(x: Value, axis: int, step: int) -> Value:
    """x with step - 1 zeros between neighbours along an axis."""
    before, count, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    rows = p.reshape(x, (*before, count, 1, *after))
    rows = _padded(rows, [0] * rows.ndim, (*before, count, step, *after))
    length = sizes.maximum((count - 1) * step + 1, 0)
    return p.narrow(p.reshape(rows, (*before, count * step, *after)), axis, 0, length)


@rule("embed")
def _embed(out: Value, x: Value, starts: Shape, steps: Sequence[int], shape: Shape) -> Value:
    before = list(map(_least_index, starts, steps, x.shape))
    x = _reversed(x, steps)
    for axis, step in enumerate(steps):
        if abs(step) > 1:
            x = _spread(x, axis, abs(step))
        if step != 1:
            # An empty run may start anywhere.
            before[axis] = sizes.minimum(sizes.maximum(before[axis], 0), shape[axis])
    return _padded(x, before, shape)


def _walkers(walks: Walks, axis: int) -> list[int]:
    return [position for position, walk in enumerate(walks) if walk[0] == axis]


def _positions(steps: Sequence[int], shape: Shape) -> Value:
    """Where along one axis of the whole each element of its windows lies."""
    offsets = (p.positions_along(n, i, len(shape)) * steps[i] for i, n in enumerate(shape))
    return functools.reduce(p.add, offsets, p.constant(0, INT64))


@rule("windows")
def _windows(out: Value, x: Value, walks: Walks, shape: Shape) -> Value:
    order: list[int] = []
    for axis in range(x.ndim):
        walkers, at = _walkers(walks, axis), len(order)
        steps, counts = [walks[i][1] for i in walkers], tuple(shape[i] for i in walkers)
        if len(walkers) == 1:
            x = p.narrow(x, at, 0, counts[0], steps[0])
        else:
            x = p.gather(x, _positions(steps, counts), at)
        order += walkers
    return p.transpose(x, [order.index(i) for i in range(len(order))])


@rule("overlap_add")
def _overlap_add(out: Value, x: Value, walks: Walks, shape: Shape) -> Value:
    groups = [_walkers(walks, axis) for axis in range(len(shape))]
    x = p.transpose(x, [i for walkers in groups for i in walkers])
    for axis, walkers in enumerate(groups):
        x = _added_along(x, axis, [walks[i][1] for i in walkers], shape[axis])
    return x


def _added_along(x: Value, axis: int, steps: list[int], length: Size, start: int = 0) -> Value:
    """One axis of this length, in place of those from `axis` on that walk it."""
    before, after = x.shape[:axis], x.shape[axis + len(steps) :]
    counts, shape = x.shape[axis : axis + len(steps)], (*before, length, *after)
    if len(steps) == 1:
        zeros, ones = [0] * len(after), [1] * len(after)
        return p.embed(x, [*[0] * axis, start, *zeros], [*[1] * axis, *steps, *ones], shape)
    few = [(n, i) for i, n in enumerate(counts) if isinstance(n, int) and 0 < n <= _FEW_TAPS]
    if len(steps) != 2 or not few:
        return p.scatter_add(p.full(shape, 0, x.dtype), _positions(steps, counts), x, axis)
    taps, which = min(few)
    copies = []
    for tap in range(taps):
        part = p.gather(x, p.from_sizes(tap), axis + which)
        copies.append(_added_along(part, axis, [steps[1 - which]], length, tap * steps[which]))
    return functools.reduce(p.add, copies)
