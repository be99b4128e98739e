"""Convolution in any number of dimensions, as products with windows.

Images here are (batch, spatial..., channels), so that a row of a window is contiguous in memory,
and weights are (spatial..., inputs, outputs).
"""

from __future__ import annotations

from samediff import primitives as p
from samediff.core.errors import ShapeError
from samediff.ops.cnn.layout import require_channels
from samediff.ops.cnn.window import Window
from samediff.primitives import Value
from samediff.shapes import guards, sizes
from samediff.shapes.guards import show
from samediff.shapes.sizes import Size

# Fewer channels than this do not fill the lanes of a vector.
_FEW_CHANNELS = 8


def grouped(x: Value, weights: Value, window: Window, groups: int) -> Value:
    """Grouped convolution: each group of input channels gives its own group of output channels."""
    *kernel, inputs, outputs = weights.shape
    require_channels(x, inputs * groups)
    each = _per_group(outputs, groups, "output")
    if groups > 1 and guards.equal(inputs, 1, assume=False):
        result = depthwise(x, p.reshape(weights, (*kernel, groups, each)), window)
        return p.reshape(result, (*result.shape[:-1], outputs))
    if groups == 1:
        return _dense(x, weights, window)
    depth, output_shape = sizes.product(kernel) * inputs, (x.shape[0], *window.counts)
    matrix = p.reshape(weights, (depth, outputs))
    patches = window.view(_split(x, groups, inputs), 2, taps_last=True)
    rows = p.reshape(patches, (groups, sizes.product(output_shape), depth))
    product = p.matmul(rows, _split(matrix, groups, each))
    return _join(p.reshape(product, (groups, *output_shape, each)))


def _dense(x: Value, weights: Value, window: Window) -> Value:
    def patches(x: Value) -> Value:
        depth = sizes.product(weights.shape[:-1])
        return p.reshape(window.view(x, 1, taps_last=True), (x.shape[0], *window.counts, depth))

    def rule(grad: Value, out: Value, x: Value, weights: Value) -> tuple[Value, Value]:
        assert backward is not None
        flipped = p.swap_last_axes(_flipped(weights))
        weight_grad = p.matmul(p.swap_last_axes(_as_matrix(patches(x))), _as_matrix(grad))
        return _dense(grad, flipped, backward), p.reshape(weight_grad, weights.shape)

    if weights.shape[-1] == 1:
        # One column would leave a matmul's lanes idle, so they run along the window instead.
        products = window.view(x, 1, taps_last=True) * p.reshape(weights, weights.shape[:-1])
        total = p.reduce("sum", products, range(x.ndim - 1, products.ndim))
        result = p.reshape(total, (x.shape[0], *window.counts, 1))
    else:
        result = p.matmul(patches(x), _as_matrix(weights))
    backward = window.mirrored()
    # Without the custom rule, the gradient for x is one product for each tap, added up.
    if backward is None or sizes.bounds(x.shape[-1])[1] < _FEW_CHANNELS:
        return result
    return p.custom_vjp(result, [x, weights], rule)


def _flipped(weights: Value) -> Value:
    """The weights, reversed along each spatial axis."""
    kernel = weights.shape[:-2]
    starts, steps = [taps - 1 for taps in kernel] + [0, 0], [-1] * len(kernel) + [1, 1]
    return p.strided_slice(weights, starts, steps, weights.shape)


def _as_matrix(x: Value) -> Value:
    return p.reshape(x, (sizes.product(x.shape[:-1]), x.shape[-1]))


def depthwise(x: Value, weights: Value, window: Window) -> Value:
    """Depthwise convolution: each input channel gives `outputs` channels of its own."""
    *kernel, channels, multiplier = weights.shape
    require_channels(x, channels)

    def rule(grad: Value, out: Value, x: Value, weights: Value) -> tuple[Value, Value]:
        assert backward is not None
        products = window.view(x, 1) * p.reshape(grad, (x.shape[0], *ones, *grad.shape[1:]))
        weight_grad = p.reduce("sum", products, [0, *window.tap_axes(1 + len(kernel))])
        return depthwise(grad, _flipped(weights), backward), p.reshape(weight_grad, weights.shape)

    ones, taps, backward = [1] * len(kernel), window.view(x, 1), window.mirrored()
    if sizes.bounds(multiplier)[0] >= _FEW_CHANNELS:
        factors = p.reshape(weights, (*kernel, *ones, x.shape[-1], multiplier))
        total = p.reduce("sum", p.reshape(taps, (*taps.shape, 1)) * factors, window.tap_axes(1))
    else:
        # A small multiplier goes first, which leaves the channels to fill the vector lanes.
        factors = p.transpose(weights, (weights.ndim - 1, *range(weights.ndim - 1)))
        factors = p.reshape(factors, (multiplier, 1, *kernel, *ones, x.shape[-1]))
        total = window.drop_taps(p.reduce("sum", taps * factors, window.tap_axes(2)), 2)
        total = p.transpose(total, (*range(1, total.ndim), 0))
    result = p.reshape(total, (x.shape[0], *window.counts, channels * multiplier))
    if backward is None or multiplier != 1:
        return result
    return p.custom_vjp(result, [x, weights], rule)


def transposed(x: Value, weights: Value, window: Window, groups: int) -> Value:
    """Transposed convolution: each position of x adds a window to the result, which has `outputs`
    channels for each group.
    """
    *kernel, inputs, outputs = weights.shape
    require_channels(x, inputs)
    each, output_shape = _per_group(inputs, groups, "input"), x.shape[:-1]
    width = sizes.product(kernel) * outputs
    by_input = p.transpose(weights, (len(kernel), *range(len(kernel)), len(kernel) + 1))
    rows = _split(p.reshape(x, (sizes.product(output_shape), x.shape[-1])), groups, each)
    product = p.matmul(rows, p.reshape(by_input, (groups, each, width)))
    parts = p.reshape(product, (groups, *output_shape, *kernel, outputs))
    return _join(window.add_up(parts, 2, taps_last=True))


def _per_group(channels: Size, groups: int, what: str) -> Size:
    if not guards.equal(channels % groups, 0, assume=True):
        raise ShapeError(f"cannot split {show(channels)} {what} channels into {groups} groups")
    return channels // groups


def _split(x: Value, groups: int, each: Size) -> Value:
    """(..., groups * each) as (groups, ..., each)."""
    last = x.ndim - 1
    return p.transpose(p.reshape(x, (*x.shape[:-1], groups, each)), (last, *range(last), last + 1))


def _join(x: Value) -> Value:
    """The inverse of `_split`."""
    groups, *leading, each = x.shape
    last = x.ndim - 1
    return p.reshape(p.transpose(x, (*range(1, last), 0, last)), (*leading, groups * each))
