"""Convolutions: plain, grouped, depthwise, separable and transposed."""

from __future__ import annotations

from samediff import primitives as p
from samediff.core.dtypes import BOOL, DType
from samediff.core.errors import DTypeError, ShapeError
from samediff.graph_api.registry import op
from samediff.ops.cnn import contraction
from samediff.ops.cnn.layout import Layout
from samediff.ops.cnn.window import Padding, Window, fixed_per_axis
from samediff.ops.promotion import common_type, widen
from samediff.ops.settings import Sizes, read_size
from samediff.primitives import Value
from samediff.shapes import guards
from samediff.shapes.guards import show, show_shape


class _Operands:
    """The inputs of a convolution, in the layout and the working dtype of `contraction`."""

    def __init__(
        self,
        spatial: str,
        x: Value,
        weights: list[Value],
        bias: Value | None,
        data_format: str,
        weights_format: str,
    ) -> None:
        self._layout, self._bias = Layout.of(x, spatial, data_format), bias
        self._dtype: DType = common_type([x, *weights, *([] if bias is None else [bias])])
        if self._dtype == BOOL:
            raise DTypeError("convolution is not defined for bool")
        self.x = self._layout.to_channels_last(self._widened(x))
        self.weights = [self._layout.weights(self._widened(w), weights_format) for w in weights]
        self.image, self.kernel = self._layout.image(x), self.weights[0].shape[:-2]

    def finish(self, result: Value) -> Value:
        """The result with the bias added, in the caller's layout and dtype."""
        if self._bias is not None:
            shape, channels = self._bias.shape, result.shape[-1]
            if not guards.same_shape(shape, (*[1] * (len(shape) - 1), channels)):
                raise ShapeError(
                    f"the bias must have the shape ({show(channels)},), got {show_shape(shape)}"
                )
            result = result + p.reshape(self._widened(self._bias), (channels,))
        return p.cast(self._layout.from_channels_last(result), self._dtype)

    def _widened(self, x: Value) -> Value:
        return widen(p.cast(x, self._dtype))


def _read_groups(groups: Sizes) -> int:
    return fixed_per_axis(read_size(groups, "groups"), 1, "groups")[0]


def _convolve(
    given: _Operands, stride: Sizes, padding: Padding, dilation: Sizes, groups: Sizes
) -> Value:
    window = Window.over(given.image, given.kernel, stride, padding, dilation)
    return given.finish(
        contraction.grouped(given.x, given.weights[0], window, _read_groups(groups))
    )


def _deconvolve(
    given: _Operands,
    stride: Sizes,
    padding: Padding,
    output_padding: Sizes,
    dilation: Sizes,
    groups: Sizes,
) -> Value:
    window = Window.giving(given.image, given.kernel, stride, padding, dilation, output_padding)
    return given.finish(
        contraction.transposed(given.x, given.weights[0], window, _read_groups(groups))
    )


@op("conv1d")
def conv1d(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    stride: Sizes = 1,
    padding: Padding = "valid",
    dilation: Sizes = 1,
    groups: Sizes = 1,
    data_format: str = "NCW",
    weights_format: str = "WIO",
) -> Value:
    """`conv2d` along one axis, of "NCW" or "NWC" sequences."""
    given = _Operands("W", x, [weights], bias, data_format, weights_format)
    return _convolve(given, stride, padding, dilation, groups)


@op("conv2d", tensorflow="Conv2D")
def conv2d(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    stride: Sizes = 1,
    padding: Padding = "valid",
    dilation: Sizes = 1,
    groups: Sizes = 1,
    data_format: str = "NCHW",
    weights_format: str = "HWIO",
) -> Value:
    """The cross-correlation of "NCHW" or "NHWC" images with weights, plus a bias per channel.

    `stride` and `dilation` are one integer, or one for each spatial axis. `padding` adds zeros:
    "valid" none; "same" enough for ceil(size / stride) outputs, the odd one at the end, or with
    "same_lower" at the start; "causal" all at the start, so that no output sees a later input.
    It may also be one amount, or for each axis an amount or a pair (before, after).

    `weights_format` is any order of its letters, such as PyTorch's "OIHW". O counts the output
    channels, and I the input channels of one of the `groups`.
    """
    given = _Operands("HW", x, [weights], bias, data_format, weights_format)
    return _convolve(given, stride, padding, dilation, groups)


@op("conv3dnew", "conv3d", tensorflow="Conv3D")
def conv3d(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    stride: Sizes = 1,
    padding: Padding = "valid",
    dilation: Sizes = 1,
    groups: Sizes = 1,
    data_format: str = "NCDHW",
    weights_format: str = "DHWIO",
) -> Value:
    """`conv2d` along three axes, of "NCDHW" or "NDHWC" volumes."""
    given = _Operands("DHW", x, [weights], bias, data_format, weights_format)
    return _convolve(given, stride, padding, dilation, groups)


@op("depthwise_conv2d", "depth_wise_conv2d", tensorflow="DepthwiseConv2dNative")
def depth_wise_conv2d(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    stride: Sizes = 1,
    padding: Padding = "valid",
    dilation: Sizes = 1,
    data_format: str = "NCHW",
    weights_format: str = "HWIO",
) -> Value:
    """`conv2d` of each of the I channels on its own, giving O neighbouring channels for each."""
    given = _Operands("HW", x, [weights], bias, data_format, weights_format)
    window = Window.over(given.image, given.kernel, stride, padding, dilation)
    return given.finish(contraction.depthwise(given.x, given.weights[0], window))


@op("sconv2d", "separable_conv2d", tensorflow="separable_conv2d")
def separable_conv2d(
    x: Value,
    depth_weights: Value,
    point_weights: Value,
    bias: Value | None = None,
    *,
    stride: Sizes = 1,
    padding: Padding = "valid",
    dilation: Sizes = 1,
    data_format: str = "NCHW",
    weights_format: str = "HWIO",
) -> Value:
    """`depth_wise_conv2d`, then a `conv2d` with `point_weights`, whose kernel is 1 x 1."""
    given = _Operands("HW", x, [depth_weights, point_weights], bias, data_format, weights_format)
    window = Window.over(given.image, given.kernel, stride, padding, dilation)
    spread, mixing = contraction.depthwise(given.x, given.weights[0], window), given.weights[1]
    if not guards.same_shape(mixing.shape[:2], (1, 1)):
        raise ShapeError(f"the pointwise kernel must be 1 x 1, got {show_shape(mixing.shape[:2])}")
    points = Window.over(window.counts, (1, 1), 1, "valid", 1)
    return given.finish(
        contraction.grouped(spread, p.reshape(mixing, (1, 1, *mixing.shape[2:])), points, 1)
    )


@op("deconv1d")
def deconv1d(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    stride: Sizes = 1,
    padding: Padding = "valid",
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: Sizes = 1,
    data_format: str = "NCW",
    weights_format: str = "WOI",
) -> Value:
    """`deconv2d` along one axis, of "NCW" or "NWC" sequences."""
    given = _Operands("W", x, [weights], bias, data_format, weights_format)
    return _deconvolve(given, stride, padding, output_padding, dilation, groups)


@op("deconv2d")
def deconv2d(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    stride: Sizes = 1,
    padding: Padding = "valid",
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: Sizes = 1,
    data_format: str = "NCHW",
    weights_format: str = "HWOI",
) -> Value:
    """Transposed convolution: the gradient of `conv2d` by its input, plus a bias per channel.

    An output size is (size - 1) * stride + (kernel - 1) * dilation + 1, less the `padding`, which
    is cut off. With "same", "same_lower" and "causal" (which cuts at the end) it is size * stride.
    `output_padding` lengthens the end.

    `weights_format` is any order of its letters, such as PyTorch's "IOHW". I counts the channels
    of x, and O the output channels of one of the `groups`.
    """
    given = _Operands("HW", x, [weights], bias, data_format, weights_format)
    return _deconvolve(given, stride, padding, output_padding, dilation, groups)


@op("deconv3d")
def deconv3d(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    stride: Sizes = 1,
    padding: Padding = "valid",
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: Sizes = 1,
    data_format: str = "NCDHW",
    weights_format: str = "DHWOI",
) -> Value:
    """`deconv2d` along three axes, of "NCDHW" or "NDHWC" volumes."""
    given = _Operands("DHW", x, [weights], bias, data_format, weights_format)
    return _deconvolve(given, stride, padding, output_padding, dilation, groups)
