"""Reductions over windows: pooling, morphological dilation and local response normalisation.

Args:
    stride: The step between windows: one integer, or one for each spatial axis. By default,
        `kernel_size`.
    ceil_mode: Whether to keep a last window that reaches beyond the padding, unless it would start
        beyond the input.
    count_include_pad: Whether padding counts as zeros in the mean, rather than not at all. What
        `ceil_mode` adds never counts.

Returns:
    One element for each window and channel, laid out as `data_format` says.
"""

from __future__ import annotations

import math
from dataclasses import replace

from samediff import primitives as p
from samediff.core import dtypes
from samediff.core.dtypes import BOOL, FLOAT64, INT32, INT64, Scalar
from samediff.core.errors import ArgumentError
from samediff.graph_api.promotion import promote_to_number, to_float, widen
from samediff.graph_api.registry import op
from samediff.graph_api.settings import Sizes, read_axis
from samediff.ops.cnn.layout import Layout, require_axes, require_channels
from samediff.ops.cnn.window import Padding, Slide, Window, per_axis
from samediff.ops.families import OpFunction, defined_by
from samediff.ops.reductions import detached_max
from samediff.primitives import Value
from samediff.shapes import sizes

_IN_PADDING = dtypes.extremes(INT64)[1]


def _pooling_window(
    layout: Layout,
    x: Value,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Padding,
    dilation: Sizes,
    ceil_mode: bool,
) -> Window:
    kernel = per_axis(kernel_size, len(layout.spatial), "kernel_size")
    stride = kernel if stride is None else stride
    return Window.over(layout.image(x), kernel, stride, padding, dilation, ceil_mode=ceil_mode)


def _image_positions(window: Window, start: int, rank: int) -> Value:
    """For each tap, its row-major position in the image. It broadcasts to windows of this rank."""
    trailing = [1] * (rank - start - 2 * len(window.slides))
    positions = p.reshape(p.iota(sizes.product(window.image)), (*window.image, *trailing))
    return window.view(positions, 0, fill=_IN_PADDING)


def _tap_positions(window: Window, start: int, rank: int) -> Value:
    """For each tap, its int32 position within the window; the greatest int32 in the padding."""
    trailing = [1] * (rank - start - 2 * len(window.slides))
    inside = window.view(p.full((*window.image, *trailing), True, BOOL), 0, fill=False)
    numbers = p.cast(p.iota(sizes.product(window.kernel)), INT32)
    numbers = p.reshape(numbers, (*window.kernel, *[1] * (rank - start - len(window.slides))))
    return numbers if window.padded == window.image else p.select(inside, numbers, _limit(numbers))


def _limit(x: Value) -> Scalar:
    return dtypes.extremes(x.dtype)[1]


def _first_max(taps: Value, highest: Value, places: Value, window: Window, start: int) -> Value:
    wins = p.equal(taps, highest) | ~p.equal(taps, taps)
    places = p.select(wins, places, _limit(places))
    return p.reduce("min", places, window.tap_axes(start))


def _window_max(taps: Value, window: Window, start: int) -> Value:
    """The maximum of each window, keeping the axes. The first maximum takes the gradient."""

    def rule(grad: Value, out: Value, taps: Value) -> tuple[Value]:
        numbers = _tap_positions(window, start, taps.ndim)
        first = _first_max(taps, out, numbers, window, start)
        return (p.select(p.equal(numbers, first), grad, 0),)

    return p.custom_vjp(p.reduce("max", taps, window.tap_axes(start)), [taps], rule)


def _with_padding_inside(slide: Slide) -> Slide:
    return replace(slide, length=slide.padded - slide.overhang, before=0, after=0)


def _average_pool(x: Value, window: Window, start: int, count_include_pad: bool) -> Value:
    x = to_float(x)
    counted = window
    if count_include_pad:
        counted = Window([_with_padding_inside(slide) for slide in window.slides])
    trailing = [1] * (x.ndim - start - len(window.slides))
    ones = counted.view(p.full((*counted.image, *trailing), 1, FLOAT64), 0)
    count = p.maximum(p.reduce("sum", ones, window.tap_axes(0)), 1)
    # Only the quotient has to fit x's dtype.
    total = p.reduce("sum", p.cast(window.view(widen(x), start), FLOAT64), window.tap_axes(start))
    return window.drop_taps(p.cast(total / count, x.dtype), start)


def _max_pooling(spatial: str) -> OpFunction:
    def definition(
        x: Value,
        kernel_size: Sizes,
        *,
        stride: Sizes | None = None,
        padding: Padding = "valid",
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        data_format: str = f"NC{spatial}",
    ) -> Value:
        layout = Layout.of(x, spatial, data_format)
        window = _pooling_window(layout, x, kernel_size, stride, padding, dilation, ceil_mode)
        taps = window.view(x, layout.start, fill=dtypes.extremes(x.dtype)[0])
        return window.drop_taps(_window_max(taps, window, layout.start), layout.start)

    return definition


@op("maxpool1d", "max_pooling1d")
@defined_by(_max_pooling("W"))
def max_pooling1d() -> None:
    """`max_pooling2d` along one axis, of "NCW" or "NWC" sequences."""


@op("maxpool2d", "max_pooling2d", tensorflow=("MaxPool", "MaxPoolV2"))
@defined_by(_max_pooling("HW"))
def max_pooling2d() -> None:
    """The maximum of each window of "NCHW" or "NHWC" images, ignoring padding.

    The first maximum or NaN of a window takes the whole gradient.

    Examples:
        >>> images = np.arange(8.0).reshape(1, 1, 2, 4)
        >>> samediff.cnn.max_pooling2d(images, 2)[0, 0]
        array([[5., 7.]])
    """


@op("maxpool3dnew", "max_pooling3d", tensorflow="MaxPool3D")
@defined_by(_max_pooling("DHW"))
def max_pooling3d() -> None:
    """`max_pooling2d` along three axes, of "NCDHW" or "NDHWC" volumes."""


@op("max_pool_with_argmax", tensorflow="MaxPoolWithArgmax")
def max_pool_with_argmax(
    x: Value,
    kernel_size: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = "valid",
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    include_batch_in_index: bool = False,
    data_format: str = "NCHW",
) -> tuple[Value, Value]:
    """`max_pooling2d`, together with the position of each window's first maximum.

    Args:
        include_batch_in_index: Whether positions are in the whole of x, flattened, rather than in
            the flattened example.

    Returns:
        The maxima, and their int64 positions. A window that holds only padding has position -1.
    """
    layout = Layout.of(x, "HW", data_format)
    window = _pooling_window(layout, x, kernel_size, stride, padding, dilation, ceil_mode)
    start = layout.start
    taps = window.view(x, start, fill=dtypes.extremes(x.dtype)[0])
    highest = _window_max(taps, window, start)
    places = _image_positions(window, start, taps.ndim)
    place = window.drop_taps(_first_max(taps, highest, places, window, start), start)
    strides = sizes.row_major_strides(x.shape)
    index = place * p.from_sizes(strides[start + 1])
    for axis in (0, layout.channel_axis) if include_batch_in_index else (layout.channel_axis,):
        along = p.positions_along(x.shape[axis], axis, x.ndim)
        index = index + along * p.from_sizes(strides[axis])
    return window.drop_taps(highest, start), p.select(p.equal(place, _IN_PADDING), -1, index)


def _avg_pooling(spatial: str) -> OpFunction:
    def definition(
        x: Value,
        kernel_size: Sizes,
        *,
        stride: Sizes | None = None,
        padding: Padding = "valid",
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        count_include_pad: bool = False,
        data_format: str = f"NC{spatial}",
    ) -> Value:
        layout = Layout.of(x, spatial, data_format)
        window = _pooling_window(layout, x, kernel_size, stride, padding, dilation, ceil_mode)
        return _average_pool(x, window, layout.start, count_include_pad)

    return definition


@op("avgpool1d", "avg_pooling1d")
@defined_by(_avg_pooling("W"))
def avg_pooling1d() -> None:
    """`avg_pooling2d` along one axis, of "NCW" or "NWC" sequences."""


@op("avgpool2d", "avg_pooling2d", tensorflow="AvgPool")
@defined_by(_avg_pooling("HW"))
def avg_pooling2d() -> None:
    """The mean of each window of "NCHW" or "NHWC" images. Integers give float64.

    A window in which no element counts gives 0.
    """


@op("avgpool3dnew", "avg_pooling3d", tensorflow="AvgPool3D")
@defined_by(_avg_pooling("DHW"))
def avg_pooling3d() -> None:
    """`avg_pooling2d` along three axes, of "NCDHW" or "NDHWC" volumes."""


@op("dilation2d", tensorflow="Dilation2D")
def dilation2d(
    x: Value, weights: Value, *, stride: Sizes = 1, padding: Padding = "valid", dilation: Sizes = 1
) -> Value:
    """Greyscale morphological dilation: the maximum of window + weights, for each window.

    Padding and ties are treated as in `max_pooling2d`.

    Args:
        x: Images of shape (batch, height, width, channels).
        weights: The structuring element, of shape (kH, kW, channels).
        stride: The step between windows: one integer, or one for each spatial axis.

    Returns:
        Images of shape (batch, rows, columns, channels).
    """
    require_axes(x, "NHWC", "the input")
    require_axes(weights, "HWC", "the weights")
    *kernel, channels = weights.shape
    require_channels(x, channels)
    x, weights = promote_to_number(x, weights)
    window = Window.over(x.shape[1:3], kernel, stride, padding, dilation)
    sums = window.view(widen(x), 1) + p.reshape(widen(weights), (*kernel, 1, 1, x.shape[3]))
    inside = _image_positions(window, 1, sums.ndim) < _IN_PADDING
    taps = p.select(inside, sums, dtypes.extremes(sums.dtype)[0])
    return p.cast(window.drop_taps(_window_max(taps, window, 1), 1), x.dtype)


@op("lrn", "local_response_normalization", tensorflow="LRN")
def local_response_normalization(
    x: Value,
    depth_radius: Sizes = 5,
    *,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
    axis: Sizes = 1,
) -> Value:
    """x / (bias + alpha * s) ** beta, where s is the sum of x ** 2 over nearby channels.

    Args:
        x: The input.
        depth_radius: How many channels the sum reaches each way, or a pair (before, after).
        bias: The offset in the divisor.
        alpha: The scale of the sum. ONNX and PyTorch take a mean, so divide their alpha by their
            size.
        beta: The exponent.
        axis: The channel axis.

    Returns:
        A floating tensor in the shape of x.
    """
    if not all(isinstance(setting, int | float) for setting in (bias, alpha, beta)):
        raise ArgumentError(f"bias, alpha and beta must be numbers, got {(bias, alpha, beta)}")
    x = to_float(x)
    along, wide = read_axis(axis, x.ndim), widen(x)
    before, after = per_axis(depth_radius, 2, "depth_radius", least=0)
    length = x.shape[along]
    window = Window([Slide(length, before + 1 + after, 1, 1, before, after, length)])
    taps = window.view(wide, along)
    # Each window is scaled by its largest magnitude, so that its squares cannot overflow.
    largest = detached_max(p.absolute(taps), [along])
    unit = p.select((largest > 1) & (largest < math.inf), largest, 1)
    scaled = taps / unit
    total = window.drop_taps(p.reduce("sum", scaled * scaled, [along]), along)
    unit = window.drop_taps(unit, along)
    factor = p.power(bias / unit / unit + alpha * total, -beta) * p.power(unit, 1 - 2 * beta)
    return p.cast(wide / unit * factor, x.dtype)
