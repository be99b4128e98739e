"""The functions of `tf.nn`, `tf.image` and `tf.random`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from samediff.core.dtypes import FLOAT32, FLOATS, as_dtype, extremes
from samediff.core.errors import UnsupportedError
from samediff.formats.keras.converters import imaging
from samediff.formats.keras.converters.ops.calls import converts_tf_functions
from samediff.formats.keras.converters.ops.networks import windows_for
from samediff.formats.keras.converters.ops.tf_math import alike, unary
from samediff.formats.keras.converters.single_nodes import as_tensor, run_op
from samediff.formats.layers import windows
from samediff.formats.layers.axes import extents
from samediff.formats.operands import rank_of
from samediff.formats.tensorflow.converters.operands import elements
from samediff.graph_api.variable import Variable
from samediff.ops import activations, rearranging, statistics
from samediff.ops.dropout import dropout
from samediff.ops.images import colours
from samediff.ops.sampling import continuous

# The members of `tf.compat.v1.image.ResizeMethod`.
_NUMBERED_METHODS = "bilinear", "nearest", "bicubic", "area"


def _spatial(setting: Any, x: Variable, data_format: str) -> Any:
    """A setting may have one entry, one for each spatial axis, or one for each axis."""
    if isinstance(setting, int) or len(setting) == 1:
        return setting if isinstance(setting, int) else setting[0]
    if len(setting) != rank_of(x):
        return setting
    axes = windows.spatial_axes(x, data_format.startswith("NC"))
    if any(n != 1 for axis, n in enumerate(setting) if axis not in axes):
        raise UnsupportedError("a window must not span the batch or the channels")
    return [setting[axis] for axis in axes]


def _windows(
    x: Variable, size: Any, strides: Any, padding: Any, data_format: str, dilations: Any = 1
) -> windows.Windows:
    if not isinstance(padding, str):
        raise UnsupportedError("explicit padding is not supported")
    size, strides, dilations = (_spatial(y, x, data_format) for y in (size, strides, dilations))
    layout = "channels_first" if data_format.startswith("NC") else "channels_last"
    return windows_for(x, size, strides, padding, layout, dilations)


def _pool(kind: windows.Pooling) -> Callable[..., Any]:
    return lambda x, ksize, strides, padding, data_format="": _windows(
        x, ksize, strides, padding, data_format
    ).pool(x, kind)


def _convolve(
    method: Callable[..., Variable],
    x: Variable,
    filters: Any,
    strides: Any = 1,
    padding: Any = "VALID",
    data_format: str = "",
    dilations: Any = 1,
) -> Variable:
    kernel = as_tensor(filters, x.dtype)
    window = _windows(x, kernel.shape[:-2], strides, padding, data_format, dilations)
    return method(window, x, kernel)


def _batch_norm(
    x: Any, mean: Any, variance: Any, variance_epsilon: float, offset: Any = 0, scale: Any = 1
) -> Any:
    x, mean, variance, offset, scale = alike(x, mean, variance, offset, scale)
    return (x - mean) * (scale * (variance + variance_epsilon) ** -0.5) + offset


def _move_blocks(op_type: str) -> Callable[..., Any]:
    return lambda x, block_size, data_format="NHWC": run_op(
        op_type, x, block_size=block_size, data_format=data_format
    )


def _resize(images: Variable, size: Any, method: str = "bilinear", antialias: bool = False) -> Any:
    sizes = elements(size, 2) if isinstance(size, Variable) else size
    return imaging.on_batch(lambda x: imaging.resize(x, sizes, method, antialias), images, False)


def _older_resize(
    method: Any,
    images: Any,
    size: Any,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Any:
    op_type = imaging.RESIZE_OPS[_NUMBERED_METHODS[method] if isinstance(method, int) else method]
    settings = {"align_corners": align_corners, "half_pixel_centers": half_pixel_centers}
    return imaging.on_batch(lambda x: run_op(op_type, x, size, **settings), images, False)


def _on_floats(function: Callable[[Variable], Variable], images: Variable) -> Variable:
    if images.dtype not in FLOATS:
        raise UnsupportedError(f"images of {images.dtype} are not supported")
    return function(images)


def _convert_image(image: Variable, dtype: Any, saturate: bool = False) -> Variable:
    """Floats run from 0 to 1, and integers to their greatest value."""
    if (dtype := as_dtype(dtype)) not in FLOATS:
        raise UnsupportedError(f"a conversion to {dtype} is not supported")
    converted = image.astype(dtype)
    return converted if image.dtype in FLOATS else converted * (1 / extremes(image.dtype)[1])


def _standardize(image: Variable) -> Variable:
    x, axes = image.astype(FLOAT32), (-3, -2, -1)
    least = math.prod(extents(x, axes)) ** -0.5
    return (x - x.mean(axes, keepdims=True)) / x.std(axes, keepdims=True).clip(least)


def _random(op: Callable[..., Any], shape: Any, first: Any, second: Any, dtype: Any) -> Any:
    return op(first, second, as_tensor(shape), dtype=as_dtype(dtype))


converts_tf_functions(
    {
        **{f"nn.{x}": unary(x.capitalize()) for x in ("elu", "relu", "relu6", "selu", "softsign")},
        "nn.avg_pool nn.avg_pool1d nn.avg_pool2d nn.avg_pool3d": _pool("average"),
        "nn.max_pool nn.max_pool1d nn.max_pool2d nn.max_pool3d": _pool("max"),
        "compat.v1.image.resize_images": lambda images, size, method=0, align_corners=False: (
            _older_resize(method, images, size, align_corners)
        ),
        "compat.v1.image.resize_bicubic": functools.partial(_older_resize, "bicubic"),
        "compat.v1.image.resize_bilinear": functools.partial(_older_resize, "bilinear"),
        "compat.v1.image.resize_nearest_neighbor": functools.partial(_older_resize, "nearest"),
        "compat.v1.nn.avg_pool": _pool("average"),
        "compat.v1.nn.conv2d": lambda x, filter, strides, padding, data_format="", dilations=1: (
            _convolve(windows.Windows.convolve, x, filter, strides, padding, data_format, dilations)
        ),
        "compat.v1.nn.max_pool": _pool("max"),
        "image.adjust_brightness": lambda image, delta: _on_floats(lambda x: x + delta, image),
        "image.adjust_contrast": lambda images, contrast_factor: _on_floats(
            lambda x: colours.adjust_contrast(x, contrast_factor), images
        ),
        "image.convert_image_dtype": _convert_image,
        "image.extract_patches": lambda images, sizes, strides, rates, padding: run_op(
            "ExtractImagePatches",
            images,
            ksizes=sizes,
            strides=strides,
            rates=rates,
            padding=padding,
        ),
        "image.flip_left_right": lambda image: rearranging.reverse(image, -2),
        "image.flip_up_down": lambda image: rearranging.reverse(image, -3),
        "image.grayscale_to_rgb": lambda images: images[..., [0, 0, 0]],
        "image.hsv_to_rgb": unary("HSVToRGB"),
        "image.per_image_standardization": _standardize,
        "image.resize": _resize,
        "image.rgb_to_grayscale": lambda images: colours.rgb_to_grayscale(images),
        "image.rgb_to_hsv": unary("RGBToHSV"),
        "image.rgb_to_yuv": lambda images: colours.rgb_to_yuv(images),
        "image.rot90": lambda image, k=1: np.rot90(image, k, (-3, -2)),
        "image.transpose": lambda image: image.swapaxes(-3, -2),
        "image.yuv_to_rgb": lambda images: colours.yuv_to_rgb(images),
        "math.softsign": unary("Softsign"),
        "nn.batch_normalization": _batch_norm,
        "nn.bias_add": lambda value, bias, data_format="NHWC": run_op(
            "BiasAdd", *alike(value, bias), data_format="NCHW" if data_format[1] == "C" else "NHWC"
        ),
        "nn.conv2d nn.conv3d nn.convolution": functools.partial(
            _convolve, windows.Windows.convolve
        ),
        "nn.depth_to_space compat.v1.nn.depth_to_space": _move_blocks("DepthToSpace"),
        "nn.dropout": lambda x, rate: dropout(x, rate, training=True),
        "nn.embedding_lookup compat.v1.nn.embedding_lookup": lambda params, ids: run_op(
            "GatherV2", params, ids, 0
        ),
        "nn.gelu": lambda x, approximate=False: activations.gelu(
            x, approximate="tanh" if approximate else "none"
        ),
        "nn.l2_loss": lambda t: (t * t).sum() / 2,
        "nn.leaky_relu": lambda x, alpha=0.2: activations.leaky_relu(x, alpha),
        "nn.log_softmax compat.v1.nn.log_softmax": lambda x, axis=-1: activations.log_softmax(
            x, axis
        ),
        "nn.moments compat.v1.nn.moments": lambda x, axes, keepdims=False: statistics.moments(
            x, axes, keepdims=keepdims
        ),
        "nn.silu nn.swish": lambda x, beta=1.0: x * activations.sigmoid(beta * x),
        "nn.softmax compat.v1.nn.softmax": lambda x, axis=-1: activations.softmax(x, axis),
        "nn.space_to_depth compat.v1.nn.space_to_depth": _move_blocks("SpaceToDepth"),
        "random.normal": lambda shape, mean=0.0, stddev=1.0, dtype=FLOAT32: _random(
            continuous.normal, shape, mean, stddev, dtype
        ),
        "random.uniform": lambda shape, minval=0, maxval=1, dtype=FLOAT32: _random(
            continuous.uniform, shape, minval, maxval, dtype
        ),
    }
)
