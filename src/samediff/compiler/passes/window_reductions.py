"""Turns depthwise convolutions and pooling into window reductions, which have their own kernel.

    %1: [n, h + 2, w + 2, c] = pad %0
    %2: [n, 3, 3, h, w, c] = windows %1       becomes    %4 = reduce_windows %0 %w
    %3 = mul %2 (broadcast %w)
    %4 = reduce %3 kind=sum axes=[1, 2]

The result keeps the layout that its source has in memory, so neither is padded or transposed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from samediff import primitives as p
from samediff.compiler.fusion.roots import unrolled_terms
from samediff.compiler.loop_ir.indexing import COPY, Position, loop_sizes
from samediff.compiler.passes.algebraic import broadcast_view
from samediff.compiler.passes.rewriting import RewriteSet
from samediff.compiler.passes.simplify import simplify
from samediff.compiler.passes.views import own_position, strides_of, viewed
from samediff.core.dtypes import FLOAT32, FLOAT64, INT8, UINT8, Scalar
from samediff.ir.traversal import walk
from samediff.ir.value import Value
from samediff.primitives.windows import REDUCE_WINDOWS, WINDOWS, WindowSpec, may_overlap
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape

# This bounds a chain of additions, and the work between two polls for Ctrl-C.
_MAX_TAPS = 1024
# Keeps the offsets within a register tile from overflowing.
_MAX_STEP = 1 << 20

_REWRITES = RewriteSet()


def form_window_reductions(outputs: Sequence[Value]) -> list[Value]:
    if not any(x.primitive is p.REDUCE and _operands(x) for x in walk(outputs)):
        return list(outputs)
    return simplify(outputs, _REWRITES)


class _Padded(NamedTuple):
    inside: Value
    starts: Shape
    fill: Scalar


@_REWRITES.on(p.REDUCE)
def as_window_reduction(reduction: Value) -> Value | None:
    if not (operands := _operands(reduction)):
        return None
    (view, *weights), taps = operands, reduction.attributes["axes"]
    source, window_spec = _as_windows(view)
    kept = _kept_in_memory_order(source, view.shape, window_spec, taps)
    padded = _without_padding(source)
    if not kept or max(step for _, step in window_spec) > _MAX_STEP:
        return None
    # A loop fuses with more, and does as well if it loads each element once, in whole vectors.
    is_dense = padded.inside is source and window_spec[kept[-1]][1] == 1 and not weights
    if is_dense and unrolled_terms(reduction) and not may_overlap(window_spec, view.shape):
        return None
    order = [*kept, *taps]
    shape = tuple(view.shape[axis] for axis in order)
    inputs = [padded.inside, *(_laid_out(x, order, kept[-1]) for x in weights)]
    result = REDUCE_WINDOWS.apply(
        tuple(inputs),
        reduction.dtype,
        shape[: len(kept)],
        kind=reduction.attributes["kind"],
        window_spec=tuple(window_spec[axis] for axis in order),
        extents=shape,
        kept=len(kept),
        starts=padded.starts,
        padded=source.shape,
        fill=padded.fill,
        dtype=reduction.dtype,
    )
    return p.reshape(p.transpose(result, np.argsort(kept).tolist()), reduction.shape)


def _operands(reduction: Value) -> list[Value]:
    """The windows that are reduced, and then any weights; or nothing, for another reduction."""
    (terms,), kind = reduction.inputs, reduction.attributes["kind"]
    taps = sizes.product(terms.shape[axis] for axis in reduction.attributes["axes"])
    if not isinstance(taps, int) or taps > _MAX_TAPS or terms.dtype not in (FLOAT32, FLOAT64):
        return []
    choices = [[terms]]
    if terms.primitive is p.CAST and terms.inputs[0].dtype == FLOAT32:
        choices = [[*terms.inputs]]
    elif terms.primitive is p.mul.primitive and kind == "sum":
        x, y = terms.inputs
        is_in_bytes = x.primitive is p.CAST and x.inputs[0].dtype in (INT8, UINT8)
        choices = [[x.inputs[0] if is_in_bytes else x, y], [y, x]]
    for view, *weights in choices:
        if _has_windows(view) and all(_is_shared(x, reduction) for x in weights):
            return [view, *weights]
    return []


def _has_windows(x: Value) -> bool:
    while x.primitive is not WINDOWS and _is_rearranged(x):
        (x,) = x.inputs
    return x.primitive is WINDOWS


def _is_rearranged(x: Value) -> bool:
    """Whether x is a view in which each axis walks at most one axis of its input, from 0."""
    if x.primitive is p.RESHAPE:
        return loop_sizes(x.shape) == loop_sizes(x.inputs[0].shape)
    return x.primitive in (p.TRANSPOSE, p.BROADCAST, WINDOWS)


def _is_shared(weights: Value, reduction: Value) -> bool:
    """Whether several windows have the same weights."""
    pairs = zip(strides_of(weights), reduction.shape, strict=True)
    return any(stride == 0 and size != 1 for stride, size in pairs)


def _as_windows(view: Value) -> tuple[Value, WindowSpec]:
    """A chain of views as the windows of one array. An axis that repeats has a step of 0."""
    source, position = viewed(view, _is_rearranged)
    window_spec = [(0, 0)] * view.ndim
    for axis, at in enumerate(position):
        for own, step in at.strides:
            window_spec[own] = axis, sizes.evaluate(step, {})
    return source, tuple(window_spec)


def _kept_in_memory_order(
    source: Value, shape: Shape, window_spec: WindowSpec, taps: Sequence[int]
) -> list[int]:
    """The result's axes, ending with the one to vectorise; or none, if no axis suits."""
    kept = [axis for axis, size in enumerate(shape) if size != 1 and axis not in taps]
    walked = {window_spec[axis][0]: axis for axis in kept if window_spec[axis][1]}
    repeated = [axis for axis in kept if not window_spec[axis][1]]
    minor = max((axis for axis, size in enumerate(source.shape) if size != 1), default=None)
    tapped = {window_spec[axis][0] for axis in taps if window_spec[axis][1]}
    if len(walked) + len(repeated) < len(kept) or minor not in walked or tapped.isdisjoint(walked):
        return []
    if walked[minor] == max(walked.values()):
        return kept
    ordered = [walked[axis] for axis in sorted(walked)]
    first_sliding = next(i for i, axis in enumerate(ordered) if window_spec[axis][0] in tapped)
    return [*ordered[:first_sliding], *repeated, *ordered[first_sliding:]]


def _without_padding(x: Value) -> _Padded:
    """Look through pad(x), or through select(pad(true), pad(x), fill)."""
    if _is_padded(x):
        return _Padded(x.inputs[0], x.attributes["starts"], 0)
    if x.primitive is p.SELECT:
        mask, padded, fill = x.inputs[0], x.inputs[1], _splat(x.inputs[2])
        if fill is not None and _is_padded(padded) and _marks_inside(mask, padded):
            return _Padded(padded.inputs[0], padded.attributes["starts"], fill)
    return _Padded(x, (0,) * x.ndim, 0)


def _is_padded(x: Value) -> bool:
    return x.primitive is p.PAD and set(x.attributes["steps"]) == {1}


def _splat(x: Value) -> Scalar | None:
    source, _ = viewed(x)
    if source.primitive is not p.CONSTANT or source.size != 1:
        return None
    number: Scalar = source.attributes["known_value"].item()
    return number


def _marks_inside(mask: Value, padded: Value) -> bool:
    """Whether the mask is true just where `padded` has the elements of its input."""
    source, position = viewed(mask)
    if _is_padded(source) and _splat(source.inputs[0]) is True:
        return _borders(source, position) == _borders(padded, own_position(padded))
    return False


def _borders(padded: Value, position: Position) -> set[Any]:
    rows = zip(
        position, padded.attributes["starts"], padded.inputs[0].shape, padded.shape, strict=True
    )
    return {(at, start, length) for at, start, length, size in rows if length != size}


def _laid_out(weights: Value, order: Sequence[int], minor: int) -> Value:
    """The weights with their axes in this order, and a stride of 0 or 1 along `minor`."""
    strides = strides_of(weights)
    others = [axis for axis in range(weights.ndim) if axis not in order]
    shape = tuple(weights.shape[axis] for axis in order)
    if strides[minor] not in (0, 1):
        own = [1 if stride == 0 else n for stride, n in zip(strides, weights.shape, strict=True)]
        compact = p.strided_slice(weights, [0] * weights.ndim, [1] * weights.ndim, own)
        last = [*(axis for axis in range(weights.ndim) if axis != minor), minor]
        moved = p.transpose(compact, last)
        copy = Value(COPY, (moved,), moved.dtype, moved.shape, {})
        weights = broadcast_view(p.transpose(copy, np.argsort(last).tolist()), weights.shape)
    return p.reshape(p.transpose(weights, [*others, *order]), shape)
