"""The output layer of YOLOv2 (Redmon and Farhadi, 2017)."""

from __future__ import annotations

from collections.abc import Sequence

from samediff.core.errors import FormatError
from samediff.formats.dl4j.converters.outputs import labels_like
from samediff.formats.dl4j.layer import Dl4jLayer, converts
from samediff.formats.dl4j.layouts import channels_first, from_channels_last, to_channels_last
from samediff.formats.dl4j.objects import json_array
from samediff.formats.layers.axes import extent, extents, fixed_size
from samediff.formats.operands import in_dtype, iota
from samediff.graph_api.variable import Variable
from samediff.ops import activations, arithmetic, shapes, special


@converts("Yolo2OutputLayer")
def _yolo(layer: Dl4jLayer) -> Variable:
    """Each cell predicts, for each prior box: x, y, width, height, confidence and the classes."""
    layer.ignore("lambdaCoord", "lambdaNoObj", "lossPositionScale", "lossClassPredictions")
    x = to_channels_last(layer, layer.input(0))
    priors, cells = json_array(layer.take("boundingBoxes")), extents(x, range(3))
    if priors.ndim != 2 or priors.shape[1] != 2 or not priors.size:
        raise FormatError(f"boundingBoxes cannot have the shape {priors.shape}")
    logits = x.reshape([*cells, len(priors), extent(x, 3) // len(priors)])
    parts = [
        activations.sigmoid(logits[..., :2]),
        special.exp(logits[..., 2:4]) * layer.constant(priors),
        activations.sigmoid(logits[..., 4:5]),
        activations.softmax(logits[..., 5:]),
    ]
    y = from_channels_last(layer, shapes.concat(parts, -1).reshape(extents(x)))

    def loss(name: str) -> tuple[Variable, Variable]:
        classes = fixed_size(parts[3], -1)
        labels = labels_like(
            layer, name, y, 1 if channels_first(layer) else -1, classes and 4 + classes
        )
        truth = to_channels_last(layer, labels)[..., None, :]
        return labels, _loss(layer, truth, parts, logits[..., 5:])

    layer.model.losses[layer.name], layer.output_mask = loss, None
    return y


def _loss(
    layer: Dl4jLayer, truth: Variable, parts: Sequence[Variable], logits: Variable
) -> Variable:
    """A cell's labels are the corners of its object, in units of cells, and the object's class."""
    (offset, size, confidence, probabilities), classes = parts, truth[..., 4:]
    low, high = truth[..., :2], truth[..., 2:4]
    rows, columns = (iota(size, extent(size, axis)).astype(size.dtype) for axis in (1, 2))
    centre = (
        offset
        + shapes.stack([columns + 0 * rows[:, None], rows[:, None] + 0 * columns], -1)[:, :, None]
    )
    shared = arithmetic.minimum(centre + size / 2, high) - arithmetic.maximum(
        centre - size / 2, low
    )
    intersection = _area(activations.relu(shared))
    overlap = intersection / (_area(size) + _area(high - low) - intersection)

    # The box with the most overlap answers for the cell's object.
    is_best = overlap.argmax(3, keepdims=True) == iota(size, extent(size, 3))[:, None]
    answers = in_dtype(is_best & (classes.sum(-1, keepdims=True) != 0), size.dtype)

    def scores(field: str, labels: Variable, y: Variable, before: Variable) -> Variable:
        return (layer.part(layer.config[field], [labels, y, before]).converted() * answers).sum()

    middle, root = (low + high) / 2, size**0.5
    position = scores("lossPositionScale", middle % 1, offset, offset)
    scale = scores("lossPositionScale", (high - low) ** 0.5, root, root)
    found = (answers * (confidence - overlap) ** 2).sum()
    empty = ((1 - answers) * confidence**2).sum()
    total = layer.config["lambdaCoord"] * (position + scale) + layer.config["lambdaNoObj"] * empty
    return total + found + scores("lossClassPredictions", classes, probabilities, logits)


def _area(size: Variable) -> Variable:
    return size[..., :1] * size[..., 1:]
