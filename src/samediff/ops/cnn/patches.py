"""Ops that copy the windows of images into a tensor, and add them back up."""

from __future__ import annotations

from samediff import primitives as p
from samediff.core.errors import ShapeError
from samediff.graph_api.registry import op
from samediff.graph_api.settings import Sizes
from samediff.ops.cnn.layout import require_axes
from samediff.ops.cnn.window import Padding, Window, per_axis
from samediff.primitives import Value
from samediff.shapes import guards, sizes
from samediff.shapes.guards import show_shape


@op("extract_image_patches", tensorflow="ExtractImagePatches")
def extract_image_patches(
    x: Value,
    kernel_size: Sizes,
    *,
    stride: Sizes = 1,
    padding: Padding = "valid",
    dilation: Sizes = 1,
) -> Value:
    """The windows of NHWC images, each flattened. Padding is zeros.

    Args:
        x: Images of shape (batch, height, width, channels).

    Returns:
        A tensor of shape (batch, rows, columns, kH * kW * channels).
    """
    require_axes(x, "NHWC", "the input")
    kernel = per_axis(kernel_size, 2, "kernel_size")
    window = Window.over(x.shape[1:3], kernel, stride, padding, dilation)
    patches = window.view(x, 1, taps_last=True)
    return p.reshape(patches, (*patches.shape[:3], sizes.product(patches.shape[3:])))


@op("im2col")
def im2col(
    x: Value,
    kernel_size: Sizes,
    *,
    stride: Sizes = 1,
    padding: Padding = "valid",
    dilation: Sizes = 1,
) -> Value:
    """The windows of NCHW images. Padding is zeros.

    Args:
        x: Images of shape (batch, channels, height, width).

    Returns:
        A tensor of shape (batch, channels, kH, kW, rows, columns).
    """
    require_axes(x, "NCHW", "the input")
    kernel = per_axis(kernel_size, 2, "kernel_size")
    return Window.over(x.shape[2:], kernel, stride, padding, dilation).view(x, 2)


@op("col2im")
def col2im(
    columns: Value,
    image_size: Sizes,
    *,
    stride: Sizes = 1,
    padding: Padding = "valid",
    dilation: Sizes = 1,
) -> Value:
    """The transpose of `im2col`: adds windows up into images.

    Args:
        columns: Windows of shape (batch, channels, kH, kW, rows, columns).
        image_size: The height and width of the result.

    Returns:
        Images of shape (batch, channels, height, width).
    """
    if columns.ndim != 6:
        raise ShapeError(
            "the input must have the shape (batch, channels, kH, kW, rows, columns), "
            f"got {show_shape(columns.shape)}"
        )
    image = tuple(per_axis(image_size, 2, "image_size", least=0))
    window = Window.over(image, columns.shape[2:4], stride, padding, dilation)
    if not guards.same_shape(window.counts, columns.shape[4:]):
        raise ShapeError(
            f"an image of size {show_shape(image)} has {show_shape(window.counts)} windows, "
            f"got {show_shape(columns.shape[4:])}"
        )
    return window.add_up(columns, 2)
