"""Operators that were experiments of the first opsets, and that onnxruntime runs in all."""

from __future__ import annotations

import numpy as np

from samediff.formats.onnx.node import CONVERTERS, Converted, OnnxNode, converts
from samediff.ops import activations, logic, shapes

CONVERTERS.update(
    Affine=lambda node: node.input(0) * node.take("alpha", 1.0) + node.take("beta", 0.0),
    DynamicSlice=lambda node: CONVERTERS["Slice"](node.recast("Slice", node.values)),
    ParametricSoftplus=lambda node: (
        activations.softplus(node.input(0) * node.take("beta")) * node.take("alpha")
    ),
    ThresholdedRelu=lambda node: logic.where(
        node.input(0) > node.take("alpha", 1.0), node.input(0), 0
    ),
    Scale=lambda node: node.input(0) * node.take("scale", 1.0),
    ScaledTanh=lambda node: np.tanh(node.input(0) * node.take("beta")) * node.take("alpha"),
)


@converts("ImageScaler")
def _image_scaler(node: OnnxNode) -> Converted:
    x = node.input(0)
    return x * node.take("scale", 1.0) + np.array(node.take("bias"), x.dtype)[:, None, None]


@converts("Crop")
def _crop(node: OnnxNode) -> Converted:
    x, (left, top, right, bottom) = node.input(0), node.take("border")
    if size := node.take("scale", None):
        return x[:, :, top : top + size[0], left : left + size[1]]
    return x[:, :, top : shapes.size_at(x, 2) - bottom, left : shapes.size_at(x, 3) - right]
