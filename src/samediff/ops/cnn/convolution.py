"""Convolutions: plain, grouped, depthwise, separable and transposed.

Args:
    weights: The kernel, laid out as `weights_format` says.
    bias: A vector with one element for each output channel.
    groups: The number of groups into which the input and output channels are split.
    weights_format: The order of the kernel's axes: any order of the default's letters, such as
        PyTorch's 2-D "OIHW". O counts output channels, and I the input channels of one group.
    output_padding: How much to lengthen the end of each spatial axis of the result.

Returns:
    The feature maps, laid out as `data_format` says.
"""

from __future__ import annotations

from samediff import primitives as p
from samediff.core.dtypes import BOOL, DType
from samediff.core.errors import DTypeError, ShapeError
from samediff.graph_api.promotion import common_type, widen
from samediff.graph_api.registry import op
from samediff.graph_api.settings import Sizes
from samediff.ops.cnn import contraction
from samediff.ops.cnn.layout import Layout
from samediff.ops.cnn.window import Padding, Window, fixed_size
from samediff.ops.families import OpFunction, defined_by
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


def _convolution(spatial: str) -> OpFunction:
    def definition(
        x: Value,
        weights: Value,
        bias: Value | None = None,
        *,
        stride: Sizes = 1,
        padding: Padding = "valid",
        dilation: Sizes = 1,
        groups: Sizes = 1,
        data_format: str = f"NC{spatial}",
        weights_format: str = f"{spatial}IO",
    ) -> Value:
        inputs = _Operands(spatial, x, [weights], bias, data_format, weights_format)
        window = Window.over(inputs.image, inputs.kernel, stride, padding, dilation)
        count = fixed_size(groups, "groups")
        return inputs.finish(contraction.grouped(inputs.x, inputs.weights[0], window, count))

    return definition


@op("conv1d")
@defined_by(_convolution("W"))
def conv1d() -> None:
    """`conv2d` along one axis, of "NCW" or "NWC" sequences."""


@op("conv2d", tensorflow="Conv2D")
@defined_by(_convolution("HW"))
def conv2d() -> None:
    """2-D convolution (cross-correlation) of "NCHW" or "NHWC" images, padded with zeros.

    Examples:
        >>> images, kernel = np.ones((1, 1, 3, 3)), np.ones((2, 2, 1, 1))
        >>> samediff.cnn.conv2d(images, kernel)[0, 0]
        array([[4., 4.],
               [4., 4.]])
    """


@op("conv3dnew", "conv3d", tensorflow="Conv3D")
@defined_by(_convolution("DHW"))
def conv3d() -> None:
    """`conv2d` along three axes, of "NCDHW" or "NDHWC" volumes."""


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
    """Depthwise convolution: `conv2d` of each input channel on its own.

    Args:
        weights_format: The order of the kernel's axes: any order of "HWIO". I counts the input
            channels, and O the neighbouring output channels that each of them gives.
    """
    inputs = _Operands("HW", x, [weights], bias, data_format, weights_format)
    window = Window.over(inputs.image, inputs.kernel, stride, padding, dilation)
    return inputs.finish(contraction.depthwise(inputs.x, inputs.weights[0], window))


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
    """`depth_wise_conv2d`, then a `conv2d` with `point_weights`, whose kernel is 1 x 1.

    Args:
        depth_weights: The kernel of the depthwise convolution.
        point_weights: The 1 x 1 kernel, which mixes the depthwise convolution's channels.
        weights_format: The order of both kernels' axes: any order of "HWIO".
    """
    inputs = _Operands("HW", x, [depth_weights, point_weights], bias, data_format, weights_format)
    window = Window.over(inputs.image, inputs.kernel, stride, padding, dilation)
    depthwise, mixing = inputs.weights
    spatial = contraction.depthwise(inputs.x, depthwise, window)
    if not guards.same_shape(mixing.shape[:2], (1, 1)):
        raise ShapeError(f"the pointwise kernel must be 1 x 1, got {show_shape(mixing.shape[:2])}")
    pointwise = Window.over(window.counts, (1, 1), 1, "valid", 1)
    mixing = p.reshape(mixing, (1, 1, *mixing.shape[2:]))
    return inputs.finish(contraction.grouped(spatial, mixing, pointwise, 1))


def _transposed_convolution(spatial: str) -> OpFunction:
    def definition(
        x: Value,
        weights: Value,
        bias: Value | None = None,
        *,
        stride: Sizes = 1,
        padding: Padding = "valid",
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: Sizes = 1,
        data_format: str = f"NC{spatial}",
        weights_format: str = f"{spatial}OI",
    ) -> Value:
        inputs = _Operands(spatial, x, [weights], bias, data_format, weights_format)
        window = Window.giving(
            inputs.image, inputs.kernel, stride, padding, dilation, output_padding
        )
        count = fixed_size(groups, "groups")
        return inputs.finish(contraction.transposed(inputs.x, inputs.weights[0], window, count))

    return definition


@op("deconv1d")
@defined_by(_transposed_convolution("W"))
def deconv1d() -> None:
    """`deconv2d` along one axis, of "NCW" or "NWC" sequences.

    Args:
        padding: What to cut off the result: nothing for "valid", one amount, or for each spatial
            axis an amount or a pair (before, after). With "same", "same_lower" and "causal" (which
            cuts at the end), an output size is size * stride.
        weights_format: The order of the kernel's axes: any order of the default's letters, such as
            PyTorch's 2-D "IOHW". I counts x's channels, and O the output channels of one group.
    """


@op("deconv2d")
@defined_by(_transposed_convolution("HW"))
def deconv2d() -> None:
    """2-D transposed convolution: the gradient of `conv2d` with respect to its input, plus a bias.

    An output size is (size - 1) * stride + (kernel - 1) * dilation + 1, less the padding.

    Args:
        padding: What to cut off the result: nothing for "valid", one amount, or for each spatial
            axis an amount or a pair (before, after). With "same", "same_lower" and "causal" (which
            cuts at the end), an output size is size * stride.
        weights_format: The order of the kernel's axes: any order of the default's letters, such as
            PyTorch's 2-D "IOHW". I counts x's channels, and O the output channels of one group.
    """


@op("deconv3d")
@defined_by(_transposed_convolution("DHW"))
def deconv3d() -> None:
    """`deconv2d` along three axes, of "NCDHW" or "NDHWC" volumes.

    Args:
        padding: What to cut off the result: nothing for "valid", one amount, or for each spatial
            axis an amount or a pair (before, after). With "same", "same_lower" and "causal" (which
            cuts at the end), an output size is size * stride.
        weights_format: The order of the kernel's axes: any order of the default's letters, such as
            PyTorch's 2-D "IOHW". I counts x's channels, and O the output channels of one group.
    """
