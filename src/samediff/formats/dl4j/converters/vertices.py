"""The vertices of a graph that are not layers."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from samediff.core.dtypes import INT64
from samediff.core.errors import FormatError
from samediff.formats.dl4j.converters.wrappers import last_step
from samediff.formats.dl4j.layer import CONVERTERS, Dl4jLayer, converts
from samediff.formats.dl4j.layouts import time_axis
from samediff.formats.layers.axes import extent, extents
from samediff.formats.layers.merging import Merge, merge
from samediff.formats.layers.normalisation import unit_length
from samediff.formats.operands import choice, in_dtype, rank_of
from samediff.graph_api.variable import Variable
from samediff.ops import cumulative, logic, lookups, norms, ordering, rearranging, shapes

_MERGES: dict[str, Merge] = {
    "Add": "add",
    "Subtract": "subtract",
    "Product": "multiply",
    "Average": "average",
    "Max": "maximum",
}

CONVERTERS.update(
    ScaleVertex=lambda layer: layer.input(0) * layer.take("scaleFactor"),
    ShiftVertex=lambda layer: layer.input(0) + layer.take("shiftFactor"),
    SubsetVertex=lambda layer: layer.input(0)[:, layer.take("from") : layer.take("to") + 1],
)


def _all_masks(layer: Dl4jLayer) -> list[Variable]:
    """The inputs' masks, or none unless they all have one of the same rank."""
    masks = [each for each in layer.masks if each is not None]
    return masks if len(masks) == len(layer.masks) and len({x.ndim for x in masks}) == 1 else []


def _merged(layer: Dl4jLayer, kind: Merge, axis: int = 1) -> Variable:
    masks, x = _all_masks(layer), layer.input(0)
    if masks and kind == "concat" and x.ndim == 3 and axis == time_axis(x):
        layer.output_mask = shapes.concat(masks, 1)
    else:
        layer.output_mask = functools.reduce(lambda a, b: a | b, masks) if masks else None
    return merge(layer.inputs, kind, axis)


@converts("MergeVertex")
def _concatenate(layer: Dl4jLayer) -> Variable:
    layer.ignore("modified")
    return _merged(layer, "concat", layer.take("mergeAxis", 1))


@converts("ElementWiseVertex")
def _elementwise(layer: Dl4jLayer) -> Variable:
    return _merged(layer, _MERGES[choice(layer, "op", *_MERGES)])


@converts("StackVertex")
def _stack(layer: Dl4jLayer) -> Variable:
    masks = _all_masks(layer)
    layer.output_mask = shapes.concat(masks, 0) if masks else None
    return shapes.concat(layer.inputs, 0)


@converts("UnstackVertex")
def _unstack(layer: Dl4jLayer) -> Variable:
    index, count = layer.take("from"), layer.take("stackSize")

    def part(x: Variable) -> Variable:
        return x.reshape([count, -1, *extents(x)[1:]])[index]

    layer.output_mask = None if layer.mask is None else part(layer.mask)
    return part(layer.input(0))


@converts("ReshapeVertex")
def _reshape(layer: Dl4jLayer) -> Variable:
    is_fortran = choice(layer, "reshapeOrder", "c", "f") == "f"

    def reshaped(x: Variable, shape: Sequence[int]) -> Variable:
        return x.T.reshape(shape[::-1]).T if is_fortran else x.reshape(shape)

    # Java's mask for such a vertex fits only one size of batch.
    layer.ignore("maskShape")
    layer.output_mask = None
    return reshaped(layer.input(0), layer.take("newShape"))


@converts("L2NormalizeVertex")
def _unit_length(layer: Dl4jLayer) -> Variable:
    x = layer.input(0)
    axes = layer.take("dimension", None) or range(1, rank_of(x))
    return unit_length(x, tuple(axes), layer.take("eps", 1e-8) ** 2)


@converts("L2Vertex")
def _distance(layer: Dl4jLayer) -> Variable:
    layer.ignore("eps")
    layer.output_mask, difference = None, layer.input(0) - layer.input(1)
    return norms.norm2(difference.reshape([extent(difference, 0), -1]), 1, keepdims=True)


def _network_input(layer: Dl4jLayer, field: str) -> tuple[Variable, Variable | None]:
    if (name := layer.take(field)) not in layer.model.inputs:
        raise FormatError(f"the network has no input {name!r}")
    return layer.model.inputs[name]


@converts("LastTimeStepVertex")
def _last_step(layer: Dl4jLayer) -> Variable:
    layer.output_mask = None
    return last_step(layer.input(0), 2, _network_input(layer, "maskArrayInputName")[1])


@converts("DuplicateToTimeSeriesVertex")
def _duplicate(layer: Dl4jLayer) -> Variable:
    x, (sequence, layer.output_mask) = layer.input(0), _network_input(layer, "inputName")
    return shapes.broadcast_to(shapes.expand_dims(x, 2), [*extents(x), extent(sequence, 2)])


@converts("ReverseTimeSeriesVertex")
def _reverse(layer: Dl4jLayer) -> Variable:
    """With a mask, the steps that are not padding change places, and the others become 0."""
    x, has_mask = layer.input(0), layer.has("maskArrayInputName")
    mask = _network_input(layer, "maskArrayInputName")[1] if has_mask else None
    if mask is None:
        return rearranging.reverse(x, 2)
    counts = in_dtype(mask, INT64)
    # The positions of the steps that are not padding come first, in order.
    positions = ordering.argsort(1 - counts, 1)
    later = counts.sum(1, keepdims=True) - cumulative.cumsum(counts, 1)
    sources = lookups.take_along_axis(positions, logic.where(mask, later, 0), 1)
    return logic.where(mask[:, None], lookups.take_along_axis(x, sources[:, None], 2), 0)
