"""The preprocessors, which reshape what one kind of layer gives for the next kind."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from samediff.core.errors import ShapeError
from samediff.formats.dl4j.layer import Dl4jLayer, converts
from samediff.formats.dl4j.layouts import channels_first, from_channels_last, to_channels_last
from samediff.formats.layers.axes import extent, fold_time
from samediff.formats.operands import rank_of
from samediff.graph_api.variable import Variable
from samediff.ops import shapes


def _image_shape(layer: Dl4jLayer, *, is_first: bool = True) -> list[int]:
    sizes = [layer.take(x) for x in ("inputDepth", "inputHeight", "inputWidth") if layer.has(x)]
    channels = layer.take("numChannels")
    return [channels, *sizes] if is_first else [*sizes, channels]


def _as_examples(layer: Dl4jLayer) -> Variable:
    """The steps of all sequences as rows: first every sequence's first step, and so on."""
    x = layer.input(0)
    if layer.mask is not None:
        layer.output_mask = layer.mask.T.reshape([-1])
    return fold_time(to_channels_last(layer, x).swapaxes(0, 1))


def _as_sequences(layer: Dl4jLayer, x: Variable, features: Any) -> Variable:
    batch = layer.model.batch_size
    if layer.mask is not None:
        is_of_steps = layer.mask.ndim == 1
        layer.output_mask = layer.mask.reshape([-1, batch]).T if is_of_steps else None
    return from_channels_last(layer, x.reshape([-1, batch, features]).swapaxes(0, 1))


def _with_example_shape(layer: Dl4jLayer, shape: Sequence[int]) -> Variable:
    x = layer.input(0)
    if layer.mask is not None and layer.mask.ndim != 1:
        layer.output_mask = None
    return x.reshape([shapes.size_at(x, 0), *shape])


@converts("CnnToFeedForwardPreProcessor", "Cnn3DToFeedForwardPreProcessor")
def _flatten(layer: Dl4jLayer) -> Variable:
    size = math.prod(_image_shape(layer, is_first=channels_first(layer)))
    # Early releases ignore these sizes, so a file may have wrong ones.
    is_right = size and layer.context.vertex.operation.fields.get("nin", size) == size
    return _with_example_shape(layer, [size if is_right else -1])


@converts("FeedForwardToCnnPreProcessor", "FeedForwardToCnn3DPreProcessor")
def _unflatten(layer: Dl4jLayer) -> Variable:
    layer.ignore("shape")
    shape = _image_shape(layer, is_first=channels_first(layer))
    is_shaped = layer.input(0).ndim == len(shape) + 1
    return layer.input(0) if is_shaped else _with_example_shape(layer, shape)


@converts("RnnToFeedForwardPreProcessor")
def _steps_to_rows(layer: Dl4jLayer) -> Variable:
    channels_first(layer)
    return layer.input(0) if layer.input(0).ndim == 2 else _as_examples(layer)


@converts("RnnToCnnPreProcessor")
def _steps_to_images(layer: Dl4jLayer) -> Variable:
    layer.ignore("product")
    rows = _as_examples(layer)
    return rows.reshape([extent(rows, 0), *_image_shape(layer)])


@converts("FeedForwardToRnnPreProcessor")
def _rows_to_steps(layer: Dl4jLayer) -> Variable:
    x = layer.input(0)
    if x.ndim not in (2, None):
        raise ShapeError(f"its input must be a matrix, got the shape {x.shape}")
    return _as_sequences(layer, x, extent(x, 1))


@converts("CnnToRnnPreProcessor")
def _images_to_steps(layer: Dl4jLayer) -> Variable:
    layer.ignore("product")
    x, features = layer.input(0), math.prod(_image_shape(layer))
    return _as_sequences(layer, x.reshape([extent(x, 0), features]), features)


@converts("ComposableInputPreProcessor")
def _composed(layer: Dl4jLayer) -> Variable:
    x = layer.input(0)
    for data in layer.take("inputPreProcessors"):
        part = layer.part(data, [x], layer.output_mask)
        x, layer.output_mask = part.converted(), part.output_mask
    return x


# The rest are in networks that Java imported from Keras.


@converts("KerasFlattenRnnPreprocessor")
def _flatten_steps(layer: Dl4jLayer) -> Variable:
    return _with_example_shape(layer, [layer.take("depth") * layer.take("tsLength")])


@converts("ReshapePreprocessor")
def _reshape(layer: Dl4jLayer) -> Variable:
    layer.ignore("inputShape", "format")
    shape = layer.take("targetShape")[1 if layer.take("hasMiniBatchDimension", False) else 0 :]
    layer.output_mask = None
    return layer.input(0).reshape([layer.model.batch_size, *shape])


@converts("PermutePreprocessor")
def _permute(layer: Dl4jLayer) -> Variable:
    layer.ignore("hasLeadingDimension")
    x, order = layer.input(0), layer.take("permutationIndices")
    layer.output_mask = None
    return x.transpose(order if len(order) == rank_of(x) else [0, *order])
