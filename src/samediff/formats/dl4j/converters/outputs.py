"""The layers that have a loss. It is built later, and only if the layer is an output."""

from __future__ import annotations

from typing import Any

from samediff.core.errors import ShapeError, UnsupportedError
from samediff.formats.dl4j.converters.dense import affine, rows
from samediff.formats.dl4j.converters.losses import label_width
from samediff.formats.dl4j.layer import Dl4jLayer, converts
from samediff.formats.dl4j.layouts import (
    channels_first,
    from_channels_last,
    masked,
    row_mask,
    to_channels_last,
)
from samediff.formats.layers.axes import aligned, fixed_size
from samediff.formats.layers.objective import add_labels, optional_input
from samediff.formats.operands import rank_of
from samediff.graph_api.variable import Variable
from samediff.ops import creation, shapes


def labels_like(layer: Dl4jLayer, name: str, y: Variable, axis: int, width: Any) -> Variable:
    shape = None if y.shape is None else list(y.shape)
    if shape is not None:
        shape[axis] = width
    return add_labels(layer.graph, name, layer.model.dtype, shape)


def _label_mask(layer: Dl4jLayer, name: str, y: Variable) -> Variable:
    """The mask, which is fed in Java's shape, laid on y, whose features are last."""
    ones = creation.ones_like(y if y.ndim in (2, None) else y[..., 0])
    # The mask of the features stands in for that of the labels, but not in an RnnOutputLayer.
    features = layer.mask if layer.op_type == "RnnLossLayer" else row_mask(layer)
    if features is not None:
        ones = ones * aligned(features, rank_of(ones))
    if y.ndim in (2, None):
        return optional_input(name, ones)
    if y.ndim == 3:
        return optional_input(name, ones)[..., None]
    return to_channels_last(layer, optional_input(name, from_channels_last(layer, ones[..., None])))


def _output(layer: Dl4jLayer, logits: Variable, *, has_format: bool) -> Variable:
    """Activate logits, whose features are last, and leave the recipe for their loss."""
    layer.ignore("lossFunction", "customLossFunction")
    data, y = layer.take("lossFn", layer.config.get("lossFunction")), layer.activation()(logits)
    result = from_channels_last(layer, y) if has_format else masked(y, row_mask(layer))

    def loss(name: str) -> tuple[Variable, Variable]:
        if data is None:
            raise UnsupportedError("it has no loss function")
        axis = 1 if has_format and channels_first(layer) else -1
        function = layer.part(data, [])
        width = label_width(function, y.shape and y.shape[-1])
        labels = labels_like(layer, name, result, axis, width)
        mask = _label_mask(layer, layer.model.free_name(f"{name}_mask"), y)
        given = to_channels_last(layer, labels) if has_format else labels
        scores = layer.part(data, [given, y, logits], mask).converted()
        return labels, scores if scores.ndim == 0 else _masked_scores(scores, mask).sum()

    layer.model.losses[layer.name] = loss
    if has_format:
        layer.output_mask = None
    return result


def _masked_scores(scores: Variable, mask: Variable) -> Variable:
    """A loss gives a score for each feature, or one for them all."""
    if scores.ndim is not None and scores.ndim < rank_of(mask):
        scores = scores[..., None]
    return scores * (mask[..., :1] if scores.ndim and fixed_size(scores, -1) == 1 else mask)


@converts("OutputLayer")
def _output_layer(layer: Dl4jLayer) -> Variable:
    return _output(layer, affine(layer, rows(layer, layer.dropped_input())), has_format=False)


@converts("LossLayer")
def _loss_layer(layer: Dl4jLayer) -> Variable:
    return _output(layer, layer.input(0), has_format=False)


@converts("RnnOutputLayer")
def _sequence_output(layer: Dl4jLayer) -> Variable:
    if (x := layer.dropped_input()).ndim not in (3, None):
        raise ShapeError(f"its input must be sequences, got the shape {x.shape}")
    return _output(layer, affine(layer, to_channels_last(layer, x)), has_format=True)


@converts("RnnLossLayer", "CnnLossLayer", "Cnn3DLossLayer")
def _loss_of_each_position(layer: Dl4jLayer) -> Variable:
    return _output(layer, to_channels_last(layer, layer.input(0)), has_format=True)


@converts("CenterLossOutputLayer")
def _centre_loss(layer: Dl4jLayer) -> Variable:
    """Also draws the features towards a running centre of their class (Wen et al., 2016)."""
    layer.ignore("gradientCheck")
    x, rate, strength = layer.dropped_input(), layer.take("alpha"), layer.take("lambda")
    y = _output(layer, affine(layer, x), has_format=False)
    shape, plain = [layer.take("nout"), layer.take("nin")], layer.model.losses[layer.name]
    centres = layer.weight("cL", shape, trainable=False, order="C")

    def loss(name: str) -> tuple[Variable, Variable]:
        labels, total = plain(name)
        offsets = x - labels @ centres
        if layer.is_trainable:
            pull = rate * (labels.T @ offsets) / (labels.sum(0)[:, None] + 1)
            if layer.context.vertex.settings.get("miniBatch", True):
                pull = pull / shapes.size_at(labels, 0).astype(pull.dtype)
            layer.model.statistics.append((centres, centres + pull))
        return labels, total + strength / 2 * (offsets * offsets).sum()

    layer.model.losses[layer.name] = loss
    return y


@converts("OCNNOutputLayer")
def _one_class(layer: Dl4jLayer) -> Variable:
    layer.ignore("configureR", "initialRValue", "nu", "windowSize", "lastEpochSinceRUpdated")
    layer.ignore("hasBias", "lossFn")
    size = layer.take("hiddenSize")
    w, v = layer.weight("w", [size]), layer.weight("v", [layer.take("nin"), size])
    layer.weight("r", [1])

    def loss(name: str) -> tuple[Variable, Variable]:
        raise UnsupportedError("the loss of an OCNNOutputLayer is not supported")

    layer.model.losses[layer.name] = loss
    return layer.activation()(layer.dropped_input() @ v) @ w
