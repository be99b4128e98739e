"""Multiplies quantised and half-float operands as they are stored, and scales the result instead.

    %3 = dequantize %a %sa 0                    %3 = contract %a %b in_bytes
    %4 = dequantize %b %sb 0       becomes      %4 = rescale (cast %3) (%sa * %sb / %sy) 0
    %5 = quantize (matmul %3 %4) %sy %z         %5 = quantize %4 1 %z

Zero points leave the sum by sum((a - za) * (b - zb)) = sum(a * b) - za * sum(b) - zb * sum(a - za).
The integer sums are exact, so this rounds less than the floats would. It also rounds as
onnxruntime's quantised operators do.
"""

from __future__ import annotations

from collections.abc import Sequence

from samediff import primitives as p
from samediff.compiler.passes.algebraic import splat_constant
from samediff.compiler.passes.contractions import as_contraction
from samediff.compiler.passes.narrow_operands import BYTES, Narrow, is_zero, narrow_form, unsigned
from samediff.compiler.passes.rewriting import RewriteSet
from samediff.compiler.passes.simplify import simplify
from samediff.compiler.passes.views import first_along, is_constant_along
from samediff.core.dtypes import FLOAT32, HALVES, INT8, INT32, UINT8
from samediff.ir.traversal import walk
from samediff.ir.value import Value
from samediff.primitives.compiler_only import BYTE_OFFSET, CONTRACT, RESCALE
from samediff.primitives.quantization import DEQUANTIZE, QUANTIZE
from samediff.primitives.views import under_views
from samediff.primitives.windows import WINDOWS
from samediff.shapes import sizes

# A sum of this many products of bytes, and a bias below the second, fit in int32.
_MAX_TERMS, _MAX_BIAS = 1 << 15, 1 << 24
# A sum of this many is exact in float32.
_MAX_FLOAT_TERMS = 256

_UNSIGNED, _PRODUCTS = RewriteSet(), RewriteSet()


def form_narrow_products(outputs: Sequence[Value]) -> list[Value]:
    widened = (x.inputs[0] for x in walk(outputs) if x.primitive in (p.CAST, DEQUANTIZE))
    if not any(x.dtype in BYTES or x.dtype in HALVES for x in widened):
        return list(outputs)
    return simplify(outputs, _UNSIGNED, _PRODUCTS)


@_UNSIGNED.on(DEQUANTIZE)
def as_unsigned_activations(value: Value) -> Value | None:
    """Processors multiply unsigned activations, so only those need to be stored."""
    q, scale, zero = value.inputs
    if q.dtype != INT8 or under_views(q).primitive is not QUANTIZE:
        return None
    return value.with_inputs([unsigned(q), scale, zero + BYTE_OFFSET])


@_PRODUCTS.on(p.MATMUL)
def as_narrow_product(matmul: Value) -> Value | None:
    if narrow_form(matmul.inputs[1]) is None or (contraction := as_contraction(matmul)) is None:
        return None
    product = _Product(contraction)
    a, b = map(narrow_form, product.contraction.inputs)
    if b is None:
        return None
    if a and (exact := product.in_bytes(a, b)) is not None:
        return exact
    is_stored = under_views(b.stored).primitive in (p.PARAMETER, p.CONSTANT)
    return product.widening(b) if is_stored and matmul.dtype == FLOAT32 else None


class _Product:
    def __init__(self, contraction: Value) -> None:
        self.contraction, (a, b) = contraction, contraction.inputs
        self.batch, depth = (contraction.attributes[x] for x in ("batch", "depth"))
        self.a_axes, self.b_axes = range(a.ndim - depth, a.ndim), range(self.batch, b.ndim - 1)
        self.terms = sizes.product(a.shape[-depth:])

    def in_bytes(self, a: Narrow, b: Narrow) -> Value | None:
        is_float = self.contraction.dtype == FLOAT32
        is_long = is_float and sizes.bounds(self.terms)[1] > _MAX_TERMS
        if is_long or not (_is_uniform(a, self.a_axes) and _is_uniform(b, self.b_axes)):
            return None
        left, a_zero = a.stored, _zero_along(a, self.a_axes)
        if left.dtype == INT8:
            left, a_zero = unsigned(left), a_zero + BYTE_OFFSET
        offset = BYTE_OFFSET * (b.stored.dtype == UINT8)
        b_zero = _zero_along(b, self.b_axes) - offset
        attributes = {**self.contraction.attributes, "in_bytes": True}
        total = Value(CONTRACT, (left, b.stored), INT32, self.contraction.shape, attributes)
        terms = p.from_sizes(self.terms, INT32)
        if not is_zero(a_zero):
            sums = p.reduce("sum", p.cast(b.stored, INT32), self.b_axes) - terms * offset
            total = total - self._rows(a_zero) * self._columns(sums)
        if not is_zero(b_zero):
            sums = p.reduce("sum", p.cast(left, INT32), self.a_axes) - terms * a_zero
            total = total - self._columns(b_zero) * self._rows(sums)
        if not is_float:
            return total
        scale = self._rows(_scale_along(a, self.a_axes)) * self._columns(
            _scale_along(b, self.b_axes)
        )
        return _rescale(p.cast(total, FLOAT32), scale, p.constant(0, FLOAT32))

    def widening(self, b: Narrow) -> Value | None:
        """The product of floats and stored weights, which the microkernel widens."""
        a = self.contraction.inputs[0]
        if self.batch:
            return None
        if _is_uniform(b, self.b_axes, any_dtype=True):
            zero, scale = _zero_along(b, self.b_axes), _scale_along(b, self.b_axes)
            total = self.contraction.with_inputs([a, b.stored])
            if not is_zero(zero):
                sums = self._rows(p.reduce("sum", a, self.a_axes))
                total = total - sums * self._columns(p.cast(zero, FLOAT32))
            return total * self._columns(scale)
        # As in a gradient, each step of K has a scale of its own, which goes to the left operand.
        others = [*self.b_axes[:-1], self.b_axes[-1] + 1]
        if not _is_uniform(b, others):
            return None
        zero, scale = (
            p.reshape(x, (x.size,)) for x in (_zero_along(b, others), _scale_along(b, others))
        )
        total = self.contraction.with_inputs([a := _scaled(a, scale), b.stored])
        if is_zero(zero):
            return total
        return total - self._rows(p.reduce("sum", a * p.cast(zero, FLOAT32), self.a_axes))

    def _rows(self, x: Value) -> Value:
        """What is constant along the left operand's K axes, shaped to broadcast to the result."""
        if x.size == 1:
            return p.reshape(x, ())
        return p.reshape(x, (*self.contraction.shape[:-1], 1))

    def _columns(self, x: Value) -> Value:
        ones = (1,) * (self.contraction.ndim - self.batch - 1)
        return p.reshape(x, (*x.shape[: self.batch], *ones, x.shape[-1]))


def _scaled(x: Value, scale: Value) -> Value:
    """x * scale along the last axis. The windows of a convolution stay a view."""
    keeps_last_axis = (
        x.primitive in (WINDOWS, p.RESHAPE, p.PAD) and x.inputs[0].shape[-1:] == x.shape[-1:]
    )
    if x.primitive is WINDOWS:
        keeps_last_axis &= x.attributes["window_spec"][-1] == (x.inputs[0].ndim - 1, 1)
    return x.with_inputs([_scaled(x.inputs[0], scale)]) if keeps_last_axis else x * scale


def _is_uniform(x: Narrow, axes: Sequence[int], *, any_dtype: bool = False) -> bool:
    """Whether x is bytes whose scale and zero point are constant along these axes."""
    is_constant = all(each is None or is_constant_along(each, axes) for each in x[1:])
    return is_constant and (any_dtype or x.stored.dtype in BYTES)


def _zero_along(x: Narrow, axes: Sequence[int]) -> Value:
    return p.full((1,) * x.stored.ndim, 0, INT32) if x.zero is None else first_along(x.zero, axes)


def _scale_along(x: Narrow, axes: Sequence[int]) -> Value:
    ones = (1,) * x.stored.ndim
    return p.full(ones, 1, FLOAT32) if x.scale is None else first_along(x.scale, axes)


def _rescale(total: Value, scale: Value, offset: Value) -> Value:
    inputs = tuple(p.broadcast(total, scale, offset))
    return Value(RESCALE, inputs, FLOAT32, total.shape, {})


@_PRODUCTS.on(p.REDUCE)
def as_depthwise_in_bytes(reduction: Value) -> Value | None:
    """The bytes are summed as floats, which is exact and takes fewer instructions than int32."""
    (terms,), axes = reduction.inputs, reduction.attributes["axes"]
    count = sizes.bounds(sizes.product(terms.shape[axis] for axis in axes))[1]
    is_product = terms.primitive is p.mul.primitive and reduction.attributes["kind"] == "sum"
    if not is_product or count > _MAX_FLOAT_TERMS:
        return None
    x, w = map(narrow_form, terms.inputs)
    if not (x and w and _is_uniform(x, range(terms.ndim)) and _is_uniform(w, axes)):
        return None
    # With no scale, floats are what this rewrite gives.
    if terms.dtype == FLOAT32 and x.scale is None:
        return None
    shared = [axis for axis in range(terms.ndim) if all(_repeats(each, axis) for each in w)]
    weights = p.cast(first_along(w.stored, shared), INT32) - _zero_along(w, shared)
    weights = p.cast(weights, FLOAT32)
    total = p.reduce("sum", p.cast(x.stored, FLOAT32) * weights, axes)
    if not is_zero(zero := _zero_along(x, range(terms.ndim))):
        whole = p.broadcast_to(
            weights, [n if i in axes else weights.shape[i] for i, n in enumerate(terms.shape)]
        )
        total = total - p.cast(zero, FLOAT32) * p.reduce("sum", whole, axes)
    if terms.dtype == INT32:
        return p.cast(total, INT32)
    scale = _scale_along(x, range(terms.ndim)) * _scale_along(w, [*axes, *shared])
    return _rescale(total, scale, p.constant(0, FLOAT32))


def _repeats(x: Value | None, axis: int) -> bool:
    return x is None or is_constant_along(x, [axis])


def _per_column(x: Value) -> Value | None:
    """x as a vector, if it varies along its last axis at most."""
    leading = range(x.ndim - 1)
    if not x.ndim or not is_constant_along(x, leading):
        return None
    row = first_along(x, leading)
    return p.reshape(row, (row.size,))


def _as_rescaled(x: Value) -> tuple[Value, Value, Value] | None:
    """The total, and the scale and the offset of each column."""
    inner = x.inputs[0] if x.primitive is p.RESHAPE else x
    if inner.primitive is not RESCALE or inner.shape[-1:] != x.shape[-1:]:
        return None
    scale, offset = map(_per_column, inner.inputs[1:])
    if scale is None or offset is None:
        return None
    return p.reshape(inner.inputs[0], x.shape), scale, offset


@_PRODUCTS.on(p.add.primitive)
def add_bias_before_scaling(value: Value) -> Value | None:
    """t * s + b * s = (t + b) * s, in the columns where an integer bias has the total's scale."""
    found, bias = _as_rescaled(value.inputs[0]), value.inputs[1]
    if found is None or (row := _per_column(bias)) is None:
        return None
    (total, scale, offset), source = found, under_views(bias)
    if source.primitive is DEQUANTIZE and _is_whole(bias, source) and is_zero(source.inputs[2]):
        steps, own_scale = (p.reshape(x, (source.size,)) for x in source.inputs[:2])
        steps = p.cast(steps, FLOAT32)
        is_alike = p.equal(scale, own_scale) & (p.absolute(steps) < _MAX_BIAS)
        total, row = total + p.select(is_alike, steps, 0), p.select(is_alike, 0, row)
    return _rescale(total, scale, offset + row)


def _is_whole(view: Value, source: Value) -> bool:
    """Whether the view only repeats its source, as a row."""
    while (
        view.primitive in (p.RESHAPE, p.BROADCAST) and view.inputs[0].shape[-1:] == view.shape[-1:]
    ):
        (view,) = view.inputs
    return view is source and source.shape[-1:] == (source.size,)


@_PRODUCTS.on(QUANTIZE)
def requantize(value: Value) -> Value | None:
    """(t * s + o) / sy = t * (s / sy) + o / sy."""
    x, divisor, zero = value.inputs
    if splat_constant(divisor) == 1 or (found := _as_rescaled(x)) is None:
        return None
    if (step := _per_column(divisor)) is None:
        return None
    total, scale, offset = found
    ones = p.full(value.shape, 1, FLOAT32)
    return value.with_inputs([_rescale(total, scale / step, offset / step), ones, zero])


@_PRODUCTS.on(QUANTIZE)
def requantize_sum(value: Value) -> Value | None:
    """(a * sa + b * sb) / sy = a * (sa / sy) + b * (sb / sy), for dequantised terms."""
    total, divisor, zero = value.inputs
    if total.primitive is not p.add.primitive or splat_constant(divisor) == 1:
        return None
    if any(x.primitive is not DEQUANTIZE for x in total.inputs):
        return None
    if any(under_views(x).size != 1 for x in (divisor, *(y.inputs[1] for y in total.inputs))):
        return None
    ones = p.full(value.shape, 1, total.dtype)
    a, b = (x.with_inputs([x.inputs[0], x.inputs[1] / divisor, x.inputs[2]]) for x in total.inputs)
    return value.with_inputs([a + b, ones, zero])


@_PRODUCTS.on(p.GATHER)
def look_up_before_widening(value: Value) -> Value | None:
    """gather(f(table)) = f(gather(table)), for a dequantisation or a cast from fewer bits."""
    table, indices = value.inputs
    is_cast = table.primitive is p.CAST and table.inputs[0].dtype.itemsize < table.dtype.itemsize
    if not is_cast and table.primitive is not DEQUANTIZE:
        return None

    def rows(x: Value) -> Value:
        if (source := under_views(x)).size == 1:
            return p.broadcast_to(p.reshape(source, ()), value.shape)
        return p.gather(x, indices, value.attributes["axis"])

    inputs = tuple(map(rows, table.inputs))
    return Value(table.primitive, inputs, value.dtype, value.shape, table.attributes)
