"""Local identities. Each takes a value whose inputs are simplified, and may give a better one."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import BOOL, FLOATS, HALVES, INTEGERS
from samediff.core.sizes import Shape
from samediff.primitives.loops import SCAN
from samediff.primitives.reductions import neutral_element
from samediff.primitives.regions import RESULT, inputs_of, of_kind, result
from samediff.primitives.value import Primitive, Value

Rewrite = Callable[[Value], Value | None]

REWRITES: dict[Primitive | None, list[Rewrite]] = {}


def rewrites(*primitives: Primitive | None) -> Callable[[Rewrite], Rewrite]:
    """Register a rewrite for these primitives. None stands for all."""

    def register(rewrite: Rewrite) -> Rewrite:
        for primitive in primitives:
            REWRITES.setdefault(primitive, []).append(rewrite)
        return rewrite

    return register


def _single_source(value: Value) -> Value | None:
    """The one-element value of which `value` is only copies, if there is one."""
    # Once simplified, such a value is at most a broadcast of a reshape, under one new view.
    for _ in range(3):
        if value.primitive.role == "view":
            (value,) = value.inputs
    return value if value.size == 1 else None


def stretch(x: Value, shape: Shape) -> Value:
    """A broadcast within one rank that, unlike `broadcast_to`, is never folded into a constant."""
    return x if x.shape == shape else Value(p.BROADCAST, (x,), x.dtype, shape, {"shape": shape})


def _uniform(value: Value) -> Any:
    """The number that every element is known to be, or None."""
    source = _single_source(value)
    if source is None or source.primitive is not p.CONSTANT:
        return None
    return source.attributes["contents"].item()


@rewrites(None)
def drop_empty(value: Value) -> Value | None:
    """An array without elements needs no computing."""
    if value.inputs and 0 in value.shape and _uniform(value) is None:
        return p.zeros_like(value)
    return None


@rewrites(None)
def fold_constants(value: Value) -> Value | None:
    """f(constants) = constant, for small results that are not copies of one number."""
    if value.primitive.role == "view" and value.size != 1 and _single_source(value) is not None:
        return None
    folded = value.folded()
    return None if folded is value else folded


@rewrites(p.IDENTITY, p.STOP_GRADIENT, p.OWN_GRADIENT)
def erase_marker(value: Value) -> Value:
    """marker(x) = x, once all gradients are taken."""
    return value.inputs[0]


@rewrites(p.RESHAPE, p.TRANSPOSE, p.STRIDED)
def view_of_copies(value: Value) -> Value | None:
    """view(copies of x) = copies of x."""
    source = _single_source(value)
    if source is None or source is value.inputs[0]:
        return None
    return stretch(p.reshape(source, (1,) * value.ndim), value.shape)


@rewrites(p.RESHAPE, p.BROADCAST)
def merge_repeated_view(value: Value) -> Value | None:
    """reshape(reshape(x)) = reshape(x), and the same for broadcast."""
    (inner,) = value.inputs
    if inner.primitive is not value.primitive:
        return None
    return (
        inner.inputs[0] if inner.inputs[0].shape == value.shape else value.with_inputs(inner.inputs)
    )


@rewrites(p.TRANSPOSE)
def merge_transposes(value: Value) -> Value | None:
    """transpose(transpose(x, a), b) = transpose(x, a[b])."""
    (inner,) = value.inputs
    if inner.primitive is not p.TRANSPOSE:
        return None
    first = inner.attributes["axes"]
    return p.transpose(inner.inputs[0], [first[axis] for axis in value.attributes["axes"]])


@rewrites(p.EMBED)
def merge_paddings(value: Value) -> Value | None:
    """pad(pad(x)) = pad(x)."""
    (inner,), outer = value.inputs, value.attributes
    if inner.primitive is not p.EMBED or set(outer["steps"]) != {1}:
        return None
    starts = [a + b for a, b in zip(outer["starts"], inner.attributes["starts"], strict=True)]
    return p.embed(inner.inputs[0], starts, inner.attributes["steps"], value.shape)


@rewrites(p.add.primitive)
def join_padded_neighbours(value: Value) -> Value | None:
    """pad(x) + pad(y) = pad(concat(x + 0, y + 0)), as in the gradient of a split."""
    if any(x.primitive is not p.EMBED or set(x.attributes["steps"]) != {1} for x in value.inputs):
        return None
    for first, second in (value.inputs, value.inputs[::-1]):
        (x,), (y,) = first.inputs, second.inputs
        starts, others = first.attributes["starts"], second.attributes["starts"]
        axes = [i for i in range(x.ndim) if (starts[i], x.shape[i]) != (others[i], y.shape[i])]
        if len(axes) == 1 and starts[axes[0]] + x.shape[axes[0]] == others[axes[0]]:
            parts = [*_parts_plus_zero(x, axes[0]), *_parts_plus_zero(y, axes[0])]
            joined = p.concat(parts, axes[0])
            steps = first.attributes["steps"]
            return (
                joined
                if joined.shape == value.shape
                else p.embed(joined, starts, steps, value.shape)
            )
    return None


def _parts_plus_zero(x: Value, axis: int) -> list[Value]:
    is_joined = x.primitive is p.CONCAT and x.attributes["axis"] == axis and len(x.inputs) < 16
    return [
        part if part.primitive is p.add.primitive and _is_plus_zero(part.inputs[1]) else part + 0
        for part in (x.inputs if is_joined else [x])
    ]


def _is_plus_zero(x: Value) -> bool:
    number = _uniform(x)
    return number == 0 and math.copysign(1, number) > 0


@rewrites(p.CAST)
def drop_idle_cast(value: Value) -> Value | None:
    """cast(x) = x within one dtype, and after a detour through a wider float."""
    (x,) = value.inputs
    if x.dtype == value.dtype:
        return x
    if x.primitive is p.CAST and x.inputs[0].dtype == value.dtype:
        widened = {x.dtype, value.dtype} <= FLOATS and x.dtype.itemsize > value.dtype.itemsize
        return x.inputs[0] if widened else None
    return None


@rewrites(p.mul.primitive, p.div.primitive, p.add.primitive, p.sub.primitive)
def drop_neutral_operand(value: Value) -> Value | None:
    """x * 1 = x / 1 = x. For integers only, x + 0 = x - 0 = x, since -0.0 + 0 is not -0.0."""
    additive = value.primitive in (p.add.primitive, p.sub.primitive)
    if additive and value.dtype not in INTEGERS:
        return None
    x, y = value.inputs
    neutral = 0 if additive else 1
    if _uniform(y) == neutral:
        return x
    commutes = value.primitive in (p.add.primitive, p.mul.primitive)
    return y if commutes and _uniform(x) == neutral else None


@rewrites(p.div.primitive)
def divide_by_power_of_two(value: Value) -> Value | None:
    """x / 2**k = x * 2**-k, exactly."""
    x, y = value.inputs
    divisor = _uniform(y)
    if divisor is None or not 2.0**-14 <= abs(divisor) <= 2.0**14:
        return None
    return x * (1 / divisor) if abs(math.frexp(divisor)[0]) == 0.5 else None


@rewrites(p.power.primitive)
def expand_small_power(value: Value) -> Value | None:
    """x**n as products for n from 0 to 3, and x**-1 = 1 / x."""
    x, y = value.inputs
    exponent = _uniform(y)
    if exponent == 0:
        return p.full(value.shape, 1, value.dtype)
    if exponent == 1:
        return x
    if exponent == 2:
        return x * x
    if exponent == 3 and value.dtype not in HALVES:
        return x * x * x
    return 1 / x if exponent == -1 and value.dtype in FLOATS else None


@rewrites(p.bit_and.primitive, p.bit_or.primitive)
def decide_logic(value: Value) -> Value | None:
    """x and true = x, x and false = false, and the same for `or`."""
    if value.dtype != BOOL:
        return None
    for known, other in (value.inputs, value.inputs[::-1]):
        if (truth := _uniform(known)) is not None:
            return other if truth == (value.primitive is p.bit_and.primitive) else known
    return None


@rewrites(p.SELECT)
def decide_select(value: Value) -> Value | None:
    """select(true, x, y) = x, select(false, x, y) = y and select(c, x, x) = x."""
    condition, x, y = value.inputs
    truth = True if x is y else _uniform(condition)
    return None if truth is None else x if truth else y


@rewrites(None)
def compute_before_broadcast(value: Value) -> Value | None:
    """f(broadcast(x), broadcast(y)) = broadcast(f(x, y)), for an elementwise f."""
    if value.primitive.role != "elementwise":
        return None
    if any(x.primitive is not p.BROADCAST for x in value.inputs):
        return None
    sources = [x.inputs[0] for x in value.inputs]
    shape = tuple(
        1 if all(x.shape[axis] == 1 for x in sources) else size
        for axis, size in enumerate(value.shape)
    )
    # An op that can raise must not start to, where the broadcast would have left nothing.
    if shape == value.shape or can_raise(value):
        return None
    inputs = tuple(stretch(x, shape) for x in sources)
    smaller = Value(value.primitive, inputs, value.dtype, shape, value.attributes)
    return stretch(smaller, value.shape)


_RAISING = {"floor_div", "truncate_div", "floor_mod", "truncate_mod", "pow", "checked"}


def can_raise(value: Value) -> bool:
    return value.primitive.name in _RAISING and value.dtype not in FLOATS and value.dtype != BOOL


@rewrites(RESULT)
def reuse_rows(value: Value) -> Value | None:
    """A scan need not stack a slice, stack one thing twice, or carry a constant."""
    (scan,), label = value.inputs, value.attributes["label"]
    if scan.primitive is not SCAN:
        return None
    (region,) = scan.attributes["regions"]
    row = region.results[label]
    if label[0] == "carry":
        return inputs_of(scan)[label] if row is region.parameters.get(label) else None
    for source, parameter in of_kind("slice", region.parameters).items():
        if parameter is row:
            return inputs_of(scan)[source]
    first = next(x for x, each in region.results.items() if each is row and x[0] != "carry")
    return None if first == label else result(scan, first, value.dtype, value.shape)


@rewrites(p.REDUCE)
def reduce_nothing(value: Value) -> Value | None:
    """A reduction of no elements is its neutral element."""
    if 0 not in value.inputs[0].shape:
        return None
    return p.full(value.shape, neutral_element(value.attributes["kind"], value.dtype), value.dtype)


@rewrites(p.REDUCE)
def reduce_before_transposing(value: Value) -> Value | None:
    """reduce(transpose(x)) = transpose(reduce(x)), which reads x in the order of its memory."""
    (moved,) = value.inputs
    if moved.primitive is not p.TRANSPOSE or moved.attributes["axes"][-1] == moved.ndim - 1:
        return None
    order = moved.attributes["axes"]
    axes = [order[axis] for axis in value.attributes["axes"]]
    return p.transpose(p.reduce(value.attributes["kind"], moved.inputs[0], axes), order)


@rewrites(p.TRANSPOSE)
def transpose_as_reshape(value: Value) -> Value | None:
    """A transpose that moves only axes of size 1 is a reshape, which needs no copy."""
    (x,) = value.inputs
    longer = [axis for axis in value.attributes["axes"] if x.shape[axis] != 1]
    return p.reshape(x, value.shape) if longer == sorted(longer) else None


@rewrites(p.MATMUL)
def degenerate_matmul(value: Value) -> Value | None:
    """One column would leave vector lanes idle. It becomes one row, or else a sum that can fuse."""
    a, b = value.inputs
    if a.shape[-1] == 0:
        return p.zeros_like(value)
    if b.shape[-1] != 1:
        return None
    source = a.inputs[0] if a.primitive is p.TRANSPOSE else a
    if a.ndim == 2 and a.shape[0] != 1 and source.primitive.role not in ("elementwise", "view"):
        return p.swap_last_axes(p.matmul(p.swap_last_axes(b), p.swap_last_axes(a)))
    row = p.broadcast_to(p.swap_last_axes(b), a.shape)
    return p.reduce("sum", a * row, [a.ndim - 1])


@rewrites(p.CONSTANT)
def spread_uniform_constant(value: Value) -> Value | None:
    """A constant that repeats one number is copies of that number."""
    contents = value.attributes["contents"]
    if contents.size < 2 or contents.tobytes() != contents.flat[0].tobytes() * contents.size:
        return None
    return stretch(p.constant(np.full((1,) * value.ndim, contents.flat[0])), value.shape)
