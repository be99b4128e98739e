"""Products, convolutions, pooling and resizing."""

from __future__ import annotations

import struct
from typing import Any

from samediff.core.dtypes import INT32
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.operands import length_of, rank_of
from samediff.formats.tflite.converters.borrowed import as_tensorflow
from samediff.formats.tflite.converters.fused import activated, rounded_to_bytes
from samediff.formats.tflite.node import LiteNode, converts
from samediff.graph_api.variable import Variable
from samediff.ops import arithmetic, layers, logic, products
from samediff.ops.cnn import convolution, pooling

_IMAGE_AXES = 1, 2, 3
# A fraction of a step that is above the error of a mean, and below its distance from a tie.
_TIE_BREAK = 1 / 1024


def _each_axis(node: LiteNode, option: str, default: int | None = None) -> list[int]:
    letters = "dhw" if "3D" in node.op_type else "hw"
    given = [node.take(f"{option}_{x}", *[default] * (default is not None)) for x in letters]
    if min(given) < 1:
        raise FormatError(f"its {option} cannot be {given}")
    return given


def _window(node: LiteNode) -> dict[str, Any]:
    return {
        "stride": _each_axis(node, "stride"),
        "padding": node.take_one_of("padding", "same", "valid"),
        "data_format": "NDHWC" if "3D" in node.op_type else "NHWC",
    }


def _with_bias(x: Variable, bias: Variable | None) -> Variable:
    return x if bias is None else layers.bias_add(x, bias if bias.ndim == 1 else bias.flatten())


@converts("FULLY_CONNECTED")
def _fully_connected(node: LiteNode) -> Variable:
    x, weights = node.input(0), node.weights(1)
    node.take_one_of("weights_format", "rows")
    if rank_of(weights) != 2:
        raise FormatError(f"its weights must be a matrix, but have the shape {weights.shape}")
    depth = length_of(weights, 1)
    is_matrix = x.ndim == 2 and isinstance(depth, int) and (x.shape or ())[1] == depth
    if not node.take("keep_dims", False) and not is_matrix:
        x = x.reshape([-1, depth])
    asymmetric = node.take("asymmetric", False)
    if node.is_hybrid(1):
        # The kernel for blocks has no symmetric form.
        x = rounded_to_bytes(x, -1, asymmetric=asymmetric or node.quantisation(1) is None)
    return activated(node, _with_bias(products.matmul(x, weights, transpose_b=True), node.bias(2)))


@converts("BATCH_MATMUL")
def _batch_matmul(node: LiteNode) -> Variable:
    x, transposes = node.input(0), node.take("adj_x", False)
    asymmetric = node.take("asymmetric", False)
    if node.is_hybrid(1):
        x = rounded_to_bytes(x, -2 if transposes else -1, asymmetric=asymmetric)
    flags = {"transpose_a": transposes, "transpose_b": node.take("adj_y", False)}
    return products.matmul(x, node.weights(1), **flags)


@converts("CONV_2D", "DEPTHWISE_CONV_2D")
def _convolution(node: LiteNode) -> Variable:
    x, weights, is_depthwise = node.input(0), node.weights(1), node.op_type != "CONV_2D"
    # The interpreter too goes by the shapes, since some converters wrote a wrong multiplier.
    node.ignore("multiplier")
    channels, shape = (node.source(0).shape or [0])[-1], node.source(1).shape
    channels = known if isinstance(known := length_of(x, -1), int) else channels
    if len(shape) != 4 or min(channels, shape[-1]) < 1:
        raise FormatError(f"a kernel of shape {shape} does not fit {channels} channels")
    groups = channels if is_depthwise else max(channels // shape[-1], 1)
    if node.is_hybrid(1):
        has_one_scale = len(set(getattr(node.quantisation(1), "scales", ()))) == 1
        is_symmetric = has_one_scale and groups == 1 and not is_depthwise
        x = rounded_to_bytes(x, _IMAGE_AXES, asymmetric=not is_symmetric)
    result = convolution.conv2d(
        x,
        weights,
        node.bias(2),
        groups=groups,
        dilation=_each_axis(node, "dilation", 1),
        weights_format="IHWO" if is_depthwise else "OHWI",
        **_window(node),
    )
    return activated(node, result)


@converts("CONV_3D")
def _convolution_3d(node: LiteNode) -> Variable:
    options = _window(node) | {"dilation": _each_axis(node, "dilation", 1)}
    result = convolution.conv3d(node.input(0), node.input(1), node.optional(2), **options)
    return activated(node, result)


@converts("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def _transposed_convolution(node: LiteNode) -> Variable:
    weights, x, window = node.weights(1, data=2), node.input(2), _window(node)
    op_type = "Conv3DBackpropInputV2"
    if node.op_type == "TRANSPOSE_CONV":
        op_type, weights = "Conv2DBackpropInput", weights.transpose(1, 2, 0, 3)
        if node.is_hybrid(1, data=2):
            x = rounded_to_bytes(x, _IMAGE_AXES, asymmetric=True)
    result = as_tensorflow(
        node,
        op_type,
        [node.input(0), weights, x],
        strides=[1, *window["stride"], 1],
        dilations=[1, *_each_axis(node, "dilation", 1), 1],
        padding=window["padding"].upper(),
    )
    return activated(node, _with_bias(result, node.bias(3, data=2)))


@converts("Convolution2DTransposeBias")
def _mediapipe_transposed_convolution(node: LiteNode) -> Variable:
    """MediaPipe's own operator, whose options are a C struct."""
    if len(node.custom_options) < 12:
        raise FormatError("its options are cut short")
    padding, *strides = struct.unpack_from("<3i", node.custom_options)
    if padding not in (1, 2):
        raise UnsupportedError(f"the padding number {padding} is not supported")
    return convolution.deconv2d(
        *map(node.input, range(3)),
        stride=strides[::-1],
        padding="same" if padding == 1 else "valid",
        data_format="NHWC",
        weights_format="OHWI",
    )


@converts("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D")
def _pool(node: LiteNode) -> Variable:
    x, size, window = node.input(0), _each_axis(node, "filter"), _window(node)
    if node.op_type == "MAX_POOL_2D":
        return activated(node, pooling.max_pooling2d(x, size, **window))
    if node.op_type == "L2_POOL_2D":
        return activated(node, arithmetic.sqrt(pooling.avg_pooling2d(x * x, size, **window)))
    mean = pooling.avg_pooling2d(x, size, **window)
    if quantisation := node.quantisation(0):
        # A mean of integers is often at a tie, which the interpreter rounds away from integer 0.
        scale, zero = quantisation.scales[0], quantisation.zeros[0]
        nudge = scale * _TIE_BREAK
        mean = logic.where(mean > -zero * scale, mean + nudge, mean - nudge)
    return activated(node, mean)


@converts("RESIZE_BILINEAR")
def _resize_bilinear(node: LiteNode) -> Any:
    stated = [node.take("new_height", 0), node.take("new_width", 0)]
    size = node.optional(1)
    size = node.constant(stated, INT32) if size is None else size
    return as_tensorflow(node, "ResizeBilinear", [node.input(0), size])
