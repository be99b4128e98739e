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
        rank = len(window.kernel)
        starts, steps = [taps - 1 for taps in window.kernel] + [0, 0], [-1] * rank + [1, 1]
        flipped = p.swap_last_axes(p.strided_slice(weights, starts, steps, weights.shape))
        weight_grad = p.matmul(p.swap_last_axes(_as_matrix(patches(x))), _as_matrix(grad))
        return _dense(grad, flipped, backward), p.reshape(weight_grad, weights.shape)

    result, backward = p.matmul(patches(x), _as_matrix(weights)), window.mirrored()
    # Without the custom rule, the gradient for x is one product for each tap, added up.
    if backward is None or sizes.bounds(x.shape[-1])[1] < _FEW_CHANNELS:
        return result
    return p.custom_vjp(result, [x, weights], rule)


def _as_matrix(x: Value) -> Value:
    return p.reshape(x, (sizes.product(x.shape[:-1]), x.shape[-1]))


def depthwise(x: Value, weights: Value, window: Window) -> Value:
    """Depthwise convolution: each input channel gives `outputs` channels of its own."""
    *kernel, channels, multiplier = weights.shape
    require_channels(x, channels)
    # The multiplier goes first, which leaves the channels to fill the vector lanes.
    factors = p.transpose(weights, (weights.ndim - 1, *range(weights.ndim - 1)))
    factors = p.reshape(factors, (multiplier, 1, *kernel, *[1] * len(kernel), x.shape[-1]))
    products = window.view(x, 1) * factors
    total = window.drop_taps(p.reduce("sum", products, window.tap_axes(2)), 2)
    total = p.transpose(total, (*range(1, total.ndim), 0))
    return p.reshape(total, (*total.shape[:-2], channels * multiplier))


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
