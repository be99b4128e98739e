"""Layout propagation: sinks transposes towards the outputs, until they meet and cancel.

    %1 = transpose %0 axes=[1, 0]
    %2 = exp %1                      becomes    %1 = exp %0
    %3 = transpose %2 axes=[1, 0]

Only a transpose that changes the minor (contiguous) axis is moved, since only that one costs a
strided copy. A network on (batch, channels, height, width) thus stays channels-last in memory from
one convolution to the next.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from samediff import primitives as p
from samediff.compiler.loop_ir.indexing import (
    COPY,
    changes_minor_axis,
    permutation_changes_minor_axis,
)
from samediff.compiler.passes.algebraic import broadcast_view
from samediff.compiler.passes.rewriting import RewriteSet
from samediff.compiler.passes.views import matching_runs
from samediff.primitives import Value
from samediff.primitives.views import inverse_order
from samediff.primitives.windows import OVERLAP_ADD, WINDOWS, overlap_add, windows

LAYOUT = RewriteSet()


def _permuted(items: Sequence[Any], axes: Sequence[int]) -> tuple[Any, ...]:
    return tuple(items[axis] for axis in axes)


def _is_broadcast(x: Value) -> bool:
    return (x.inputs[0] if x.primitive is p.TRANSPOSE else x).primitive is p.BROADCAST


@LAYOUT.on(p.TRANSPOSE)
def transpose_before_broadcast(value: Value) -> Value | None:
    """transpose(broadcast(x)) = broadcast(transpose(x)), where that keeps x's contiguous axis."""
    (wide,), axes = value.inputs, value.attributes["axes"]
    if wide.primitive is not p.BROADCAST or permutation_changes_minor_axis(
        wide.inputs[0].shape, axes
    ):
        return None
    return broadcast_view(p.transpose(wide.inputs[0], axes), value.shape)


@LAYOUT.on(p.BROADCAST)
def broadcast_before_transposing(value: Value) -> Value | None:
    """broadcast(transpose(x)) = transpose(broadcast(x))."""
    (x,) = value.inputs
    if not changes_minor_axis(x):
        return None
    axes = x.attributes["axes"]
    return p.transpose(
        broadcast_view(x.inputs[0], _permuted(value.shape, inverse_order(axes))), axes
    )


@LAYOUT.on()
def compute_before_transposing(value: Value) -> Value | None:
    """f(transpose(x), transpose(y)) = transpose(f(x, y)), for an elementwise f or a concat."""
    if value.primitive.role != "elementwise" and value.primitive is not p.CONCAT:
        return None
    if value.primitive is COPY:
        return None
    whole = [x for x in value.inputs if not _is_broadcast(x)]
    moved = [x for x in whole or value.inputs if changes_minor_axis(x)]
    if not moved or len(moved) < len(whole):
        return None
    axes = moved[0].attributes["axes"]
    back = inverse_order(axes)
    if any(_reorders_after(x, back) for x in whole or value.inputs):
        return None
    inputs = tuple(p.transpose(x, back) for x in value.inputs)
    attributes = value.attributes
    if value.primitive is p.CONCAT:
        attributes = {"axis": axes[attributes["axis"]]}
    inner = Value(value.primitive, inputs, value.dtype, _permuted(value.shape, back), attributes)
    return p.transpose(inner, axes)


def transpose_small_operands_once(value: Value) -> Value | None:
    """f(transpose(broadcast(x))) = f(broadcast(copy(transpose(x)))), so x is reordered only once.

    It would undo `broadcast_before_transposing`, so it runs later, when no transpose can sink.
    """

    def reordered(x: Value) -> Value:
        if not (changes_minor_axis(x) and _is_broadcast(x)):
            return x
        small = p.transpose(x.inputs[0].inputs[0], x.attributes["axes"])
        return broadcast_view(Value(COPY, (small,), small.dtype, small.shape, {}), x.shape)

    inputs = list(map(reordered, value.inputs)) if value.primitive.role == "elementwise" else []
    return value.with_inputs(inputs) if inputs and tuple(inputs) != value.inputs else None


def _reorders_after(x: Value, axes: Sequence[int]) -> bool:
    """Whether transposing x by `axes` would change the minor axis of the array that it views."""
    if x.primitive is p.TRANSPOSE:
        x, axes = x.inputs[0], _permuted(x.attributes["axes"], axes)
    return permutation_changes_minor_axis(
        (x.inputs[0] if x.primitive is p.BROADCAST else x).shape, axes
    )


@LAYOUT.on(p.STRIDED_SLICE, p.PAD)
def slice_before_transposing(value: Value) -> Value | None:
    """slice(transpose(x)) = transpose(slice(x)), and the same for padding."""
    (x,) = value.inputs
    if not changes_minor_axis(x):
        return None
    back = inverse_order(x.attributes["axes"])
    attributes = {name: _permuted(each, back) for name, each in value.attributes.items()}
    inner = Value(value.primitive, x.inputs, value.dtype, attributes["shape"], attributes)
    return p.transpose(inner, x.attributes["axes"])


@LAYOUT.on(p.GATHER)
def gather_before_transposing(value: Value) -> Value | None:
    """gather(transpose(x), indices) = transpose(gather(x, indices)), for a vector of indices."""
    x, indices = value.inputs
    if not changes_minor_axis(x) or indices.ndim != 1:
        return None
    axes = x.attributes["axes"]
    return p.transpose(p.gather(x.inputs[0], indices, axes[value.attributes["axis"]]), axes)


@LAYOUT.on(WINDOWS)
def windows_before_transposing(value: Value) -> Value | None:
    """windows(transpose(x)) = transpose(windows(x)), if they slide along the last axis too."""
    (x,), window_spec = value.inputs, value.attributes["window_spec"]
    if (
        not changes_minor_axis(x)
        or [axis for axis, _ in window_spec].count(window_spec[-1][0]) == 1
    ):
        return None
    moved = [(x.attributes["axes"][axis], step) for axis, step in window_spec]
    order = sorted(range(value.ndim), key=lambda i: moved[i][0] == x.ndim - 1)
    inner = windows(x.inputs[0], _permuted(moved, order), _permuted(value.shape, order))
    return p.transpose(inner, inverse_order(order))


@LAYOUT.on(OVERLAP_ADD)
def overlap_add_before_transposing(value: Value) -> Value | None:
    """overlap_add(transpose(x)) = transpose(overlap_add(x))."""
    (x,) = value.inputs
    if not changes_minor_axis(x):
        return None
    window_spec = _permuted(value.attributes["window_spec"], inverse_order(x.attributes["axes"]))
    order = sorted(range(value.ndim), key=lambda axis: axis == window_spec[-1][0])
    moved = tuple((order.index(axis), step) for axis, step in window_spec)
    return p.transpose(
        overlap_add(x.inputs[0], moved, _permuted(value.shape, order)), inverse_order(order)
    )


@LAYOUT.on(p.RESHAPE)
def reshape_before_transposing(value: Value) -> Value | None:
    """reshape(transpose(x)) = transpose(reshape(x)), if the merged axes are adjacent in memory."""
    (x,) = value.inputs
    if not changes_minor_axis(x) or 0 in x.shape:
        return None
    axes = [axis for axis, size in zip(x.attributes["axes"], x.shape, strict=True) if size != 1]
    places = [sorted(axes).index(axis) for axis in axes]
    runs = matching_runs(tuple(size for size in x.shape if size != 1), value.shape)
    if runs is None or any(b != a + 1 for i, _ in runs for a, b in itertools.pairwise(places[i])):
        return None
    order = [axis for i, made in sorted(runs, key=lambda run: places[run[0]]) for axis in made]
    return p.transpose(p.reshape(x.inputs[0], _permuted(value.shape, order)), inverse_order(order))
