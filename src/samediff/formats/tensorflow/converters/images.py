"""Colours, crops and boxes."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from samediff.core.dtypes import FLOAT32, FLOATS, INT32
from samediff.core.errors import DTypeError
from samediff.formats.host_ops.indices import nonnegative
from samediff.formats.operands import choice, in_dtype
from samediff.formats.tensorflow.converters.direct import converts_directly
from samediff.formats.tensorflow.converters.operands import elements, with_gradient_of
from samediff.formats.tensorflow.node import Converted, TensorFlowNode, converts
from samediff.graph_api.variable import Variable
from samediff.ops import derivatives, shapes
from samediff.ops.images import boxes, colours, crops
from samediff.ops.padding import pad

converts_directly("AdjustContrastv2 AdjustHue AdjustSaturation RGBToHSV")


@converts("HSVToRGB")
def _hsv_to_rgb(node: TensorFlowNode) -> Variable:
    # A hue outside 0 to 1 does not wrap around: it is red.
    x = node.input(0)
    if x.dtype not in FLOATS:
        raise DTypeError(f"it takes floats, got {x.dtype}")
    low, high = np.array([[0, -np.inf, -np.inf], [1, np.inf, np.inf]], x.dtype)
    return colours.hsv_to_rgb(x.clip(low, high))


@converts("CropAndResize")
def _crop_and_resize(node: TensorFlowNode) -> Converted:
    x, method = in_dtype(node.input(0), FLOAT32), choice(node, "method", "bilinear", "nearest")
    node.values[2] = nonnegative(node.input(2))
    outside = node.take("extrapolation_value", 0.0)
    crop: Any = functools.partial(crops.crop_and_resize, extrapolation_value=outside, exact=False)
    result = crop(x, *node.inputs[1:], method=method)
    if method == "bilinear":
        return result
    # The boxes get the gradient that bilinear sampling would give them.
    return with_gradient_of(result, crop(derivatives.stop_gradient(x), *node.inputs[1:]))


@converts("DrawBoundingBoxes", "DrawBoundingBoxesV2")
def _draw_boxes(node: TensorFlowNode) -> Variable:
    # An empty table asks for the default colours.
    colors = [x for x in node.inputs[2:] if 0 not in (x.shape or ())]
    return boxes.draw_bounding_boxes(node.input(0), node.input(1), *colors)


def _boxes_and_settings(node: TensorFlowNode) -> list[Variable]:
    """The inputs, with the settings known to be scalars."""
    return node.inputs[:2] + [x if x.ndim == 0 else x.reshape(()) for x in node.inputs[2:]]


@converts("NonMaxSuppression", "NonMaxSuppressionV2", "NonMaxSuppressionV3")
def _suppress(node: TensorFlowNode) -> Variable:
    threshold = [] if "V" in node.op_type else [node.take("iou_threshold", 0.5)]
    return boxes.non_max_suppression(*_boxes_and_settings(node), *threshold).astype(INT32)


@converts("NonMaxSuppressionV4", "NonMaxSuppressionV5")
def _suppress_and_count(node: TensorFlowNode) -> Converted:
    if node.op_type.endswith("V5") and np.any(node.known(5) != 0):
        kept, *scores = boxes.soft_non_max_suppression(*_boxes_and_settings(node))
    else:
        kept = boxes.non_max_suppression(*_boxes_and_settings(node)[:5])
        scores = [node.input(1)[kept]] if node.op_type.endswith("V5") else []
    results, count = [kept.astype(INT32), *scores], shapes.size_of(kept)
    if node.take("pad_to_max_output_size", False):
        (most,) = elements(node.input(2), 1)
        results = [pad(x, [[0, most - count]]).reshape([most]) for x in results]
    return *results, count.astype(INT32)
