"""Algebraic rewrites: exact identities and constant folding. Each opens with its identity.

    %1 = transpose %0 axes=[1, 0]
    %2 = transpose %1 axes=[1, 0]    becomes    %1 = mul %0 %0
    %3 = pow %2 (broadcast 2.0)

None may change a result, so `x + 0.0` stays: it turns -0.0 into 0.0.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from samediff import primitives as p
from samediff.compiler.passes.rewriting import RewriteSet
from samediff.core.dtypes import BOOL, FLOATS, HALVES, INTEGERS
from samediff.ir.regions import RESULT, inputs_of, of_kind, result
from samediff.ir.value import Value
from samediff.primitives.control_flow import SCAN
from samediff.primitives.quantization import DEQUANTIZE
from samediff.primitives.reductions import neutral_element
from samediff.primitives.views import under_reshapes
from samediff.shapes.sizes import Shape

ALGEBRAIC = RewriteSet()


def splat_source(value: Value) -> Value | None:
    """The one-element value that `value` repeats, if it is such a splat."""
    # Once simplified, such a value is at most a broadcast of a reshape, under one new view.
    for _ in range(3):
        if value.primitive.role == "view":
            (value,) = value.inputs
    return value if value.size == 1 else None


def broadcast_view(x: Value, shape: Shape) -> Value:
    """A broadcast within one rank that, unlike `broadcast_to`, is never folded into a constant."""
    return x if x.shape == shape else Value(p.BROADCAST, (x,), x.dtype, shape, {"shape": shape})


def splat_constant(value: Value) -> Any:
    """The number that every element is known to be, or None."""
    source = splat_source(value)
    if source is None or source.primitive is not p.CONSTANT:
        return None
    return source.attributes["known_value"].item()


@ALGEBRAIC.on()
def drop_empty(value: Value) -> Value | None:
    """f(x) = zeros, where the result has no elements."""
    if value.inputs and 0 in value.shape and splat_constant(value) is None:
        return p.zeros_like(value)
    return None


@ALGEBRAIC.on()
def fold_constants(value: Value) -> Value | None:
    """f(constants) = constant, for a small result that is not a splat."""
    if value.primitive.role == "view" and value.size != 1 and splat_source(value) is not None:
        return None
    # Products are yet to be computed from its integers.
    if value.primitive is DEQUANTIZE:
        return None
    folded = value.folded()
    return None if folded is value else folded


@ALGEBRAIC.on(p.IDENTITY, p.STOP_GRADIENT, p.CUSTOM_VJP)
def erase_marker(value: Value) -> Value:
    """marker(x) = x, once all gradients are taken."""
    return value.inputs[0]


@ALGEBRAIC.on(p.RESHAPE, p.TRANSPOSE, p.STRIDED_SLICE)
def view_of_splat(value: Value) -> Value | None:
    """view(splat(x)) = splat(x)."""
    source = splat_source(value)
    if source is None or source is value.inputs[0]:
        return None
    return broadcast_view(p.reshape(source, (1,) * value.ndim), value.shape)


@ALGEBRAIC.on(p.RESHAPE, p.BROADCAST)
def merge_repeated_view(value: Value) -> Value | None:
    """reshape(reshape(x)) = reshape(x), and the same for broadcast."""
    (inner,) = value.inputs
    if inner.primitive is not value.primitive:
        return None
    return (
        inner.inputs[0] if inner.inputs[0].shape == value.shape else value.with_inputs(inner.inputs)
    )


@ALGEBRAIC.on(p.TRANSPOSE)
def merge_transposes(value: Value) -> Value | None:
    """transpose(transpose(x, a), b) = transpose(x, a[b])."""
    (inner,) = value.inputs
    if inner.primitive is not p.TRANSPOSE:
        return None
    first = inner.attributes["axes"]
    return p.transpose(inner.inputs[0], [first[axis] for axis in value.attributes["axes"]])


@ALGEBRAIC.on(p.GATHER)
def gather_of_all(value: Value) -> Value | None:
    """x[0, 1, ..., n - 1] = x."""
    x, indices = value.inputs
    return x if indices.primitive is p.IOTA and value.shape == x.shape else None


@ALGEBRAIC.on(p.PAD)
def merge_paddings(value: Value) -> Value | None:
    """pad(pad(x)) = pad(x)."""
    (inner,), outer = value.inputs, value.attributes
    if inner.primitive is not p.PAD or set(outer["steps"]) != {1}:
        return None
    starts = [a + b for a, b in zip(outer["starts"], inner.attributes["starts"], strict=True)]
    return p.pad(inner.inputs[0], starts, inner.attributes["steps"], value.shape)


@ALGEBRAIC.on(p.add.primitive)
def join_padded_neighbours(value: Value) -> Value | None:
    """pad(x) + pad(y) = pad(concat(x + 0, y + 0)), as in the gradient of a split."""
    if any(x.primitive is not p.PAD or set(x.attributes["steps"]) != {1} for x in value.inputs):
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
                joined if joined.shape == value.shape else p.pad(joined, starts, steps, value.shape)
            )
    return None


def _parts_plus_zero(x: Value, axis: int) -> list[Value]:
    is_joined = x.primitive is p.CONCAT and x.attributes["axis"] == axis and len(x.inputs) < 16
    return [
        part if part.primitive is p.add.primitive and _is_plus_zero(part.inputs[1]) else part + 0
        for part in (x.inputs if is_joined else [x])
    ]


def _is_plus_zero(x: Value) -> bool:
    number = splat_constant(x)
    return number == 0 and math.copysign(1, number) > 0


@ALGEBRAIC.on(p.CONCAT)
def join_columns(value: Value) -> Value | None:
    """concat(x[..., :1], x[..., 1:]) = x, as when the parts of complex numbers are paired again."""
    columns = list(map(under_reshapes, value.inputs))
    if any(x.primitive is not p.STRIDED_SLICE for x in columns):
        return None
    (whole,) = columns[0].inputs
    if value.attributes["axis"] != value.ndim - 1 or whole.shape[-1] != len(columns):
        return None
    for number, (part, x) in enumerate(zip(value.inputs, columns, strict=True)):
        place = {"starts": (0,) * (x.ndim - 1) + (number,), "steps": (1,) * x.ndim}
        is_column = x.attributes == place | {"shape": (*whole.shape[:-1], 1)}
        if x.inputs[0] is not whole or not is_column or part.shape[-1] != 1:
            return None
    return p.respell(whole, value.shape)


@ALGEBRAIC.on(p.CAST)
def drop_redundant_cast(value: Value) -> Value | None:
    """cast(x) = x within one dtype, and after a detour through a wider float."""
    (x,) = value.inputs
    if x.dtype == value.dtype:
        return x
    if x.primitive is p.CAST and x.inputs[0].dtype == value.dtype:
        widened = {x.dtype, value.dtype} <= FLOATS and x.dtype.itemsize > value.dtype.itemsize
        return x.inputs[0] if widened else None
    return None


@ALGEBRAIC.on(p.mul.primitive, p.div.primitive, p.add.primitive, p.sub.primitive)
def drop_neutral_operand(value: Value) -> Value | None:
    """x * 1 = x / 1 = x. For integers only, x + 0 = x - 0 = x, since -0.0 + 0 is not -0.0."""
    additive = value.primitive in (p.add.primitive, p.sub.primitive)
    if additive and value.dtype not in INTEGERS:
        return None
    x, y = value.inputs
    neutral = 0 if additive else 1
    if splat_constant(y) == neutral:
        return x
    commutes = value.primitive in (p.add.primitive, p.mul.primitive)
    return y if commutes and splat_constant(x) == neutral else None


@ALGEBRAIC.on(p.div.primitive)
def divide_by_power_of_two(value: Value) -> Value | None:
    """x / 2**k = x * 2**-k, exactly."""
    x, y = value.inputs
    divisor = splat_constant(y)
    if divisor is None or not 2.0**-14 <= abs(divisor) <= 2.0**14:
        return None
    return x * (1 / divisor) if abs(math.frexp(divisor)[0]) == 0.5 else None


@ALGEBRAIC.on(p.power.primitive)
def expand_small_power(value: Value) -> Value | None:
    """x**n as products for n from 0 to 3, and x**-1 = 1 / x."""
    x, y = value.inputs
    exponent = splat_constant(y)
    if exponent == 0:
        return p.full(value.shape, 1, value.dtype)
    if exponent == 1:
        return x
    if exponent == 2:
        return x * x
    if exponent == 3 and value.dtype not in HALVES:
        return x * x * x
    return 1 / x if exponent == -1 and value.dtype in FLOATS else None


@ALGEBRAIC.on(p.bit_and.primitive, p.bit_or.primitive)
def decide_logic(value: Value) -> Value | None:
    """x and true = x, x and false = false, and the same for `or`."""
    if value.dtype != BOOL:
        return None
    for known, other in (value.inputs, value.inputs[::-1]):
        if (truth := splat_constant(known)) is not None:
            return other if truth == (value.primitive is p.bit_and.primitive) else known
    return None


@ALGEBRAIC.on(p.SELECT)
def decide_select(value: Value) -> Value | None:
    """select(true, x, y) = x, select(false, x, y) = y and select(c, x, x) = x."""
    condition, x, y = value.inputs
    truth = True if x is y else splat_constant(condition)
    return None if truth is None else x if truth else y


@ALGEBRAIC.on()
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
    inputs = tuple(broadcast_view(x, shape) for x in sources)
    smaller = Value(value.primitive, inputs, value.dtype, shape, value.attributes)
    return broadcast_view(smaller, value.shape)


_RAISING = {"floor_div", "truncate_div", "floor_mod", "truncate_mod", "pow", "checked"}


def can_raise(value: Value) -> bool:
    return value.primitive.name in _RAISING and value.dtype not in FLOATS and value.dtype != BOOL


@ALGEBRAIC.on(RESULT)
def forward_scan_results(value: Value) -> Value | None:
    """scan(x) = x where each row is a slice of x, and equal rows are stacked only once."""
    (scan,), label = value.inputs, value.attributes["label"]
    if scan.primitive is not SCAN or label[0] == "carry":
        return None
    (region,) = scan.regions
    row = region.results[label]
    for source, parameter in of_kind("slice", region.parameters).items():
        if parameter is row:
            return inputs_of(scan)[source]
    first = next(x for x, each in region.results.items() if each is row and x[0] != "carry")
    return None if first == label else result(scan, first, value.dtype, value.shape)


@ALGEBRAIC.on(p.REDUCE)
def reduce_nothing(value: Value) -> Value | None:
    """reduce(an empty array) = the neutral element."""
    if 0 not in value.inputs[0].shape:
        return None
    return p.full(value.shape, neutral_element(value.attributes["kind"], value.dtype), value.dtype)


@ALGEBRAIC.on(p.REDUCE)
def reduce_before_transposing(value: Value) -> Value | None:
    """reduce(transpose(x)) = transpose(reduce(x)), which reads x in the order of its memory."""
    (moved,) = value.inputs
    if moved.primitive is not p.TRANSPOSE or moved.attributes["axes"][-1] == moved.ndim - 1:
        return None
    order = moved.attributes["axes"]
    axes = [order[axis] for axis in value.attributes["axes"]]
    return p.transpose(p.reduce(value.attributes["kind"], moved.inputs[0], axes), order)


@ALGEBRAIC.on(p.TRANSPOSE)
def transpose_as_reshape(value: Value) -> Value | None:
    """transpose(x) = reshape(x), if only axes of size 1 move. That needs no copy."""
    (x,) = value.inputs
    longer = [axis for axis in value.attributes["axes"] if x.shape[axis] != 1]
    return p.reshape(x, value.shape) if longer == sorted(longer) else None


@ALGEBRAIC.on(p.MATMUL)
def degenerate_matmul(value: Value) -> Value | None:
    """a @ column = (column.T @ a.T).T or sum(a * column.T), since one column idles SIMD lanes."""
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


@ALGEBRAIC.on(p.CONSTANT)
def constant_as_splat(value: Value) -> Value | None:
    """constant([c, c, c]) = splat(c)."""
    contents = value.attributes["known_value"]
    if contents.size < 2 or contents.tobytes() != contents.flat[0].tobytes() * contents.size:
        return None
    return broadcast_view(p.constant(np.full((1,) * value.ndim, contents.flat[0])), value.shape)
