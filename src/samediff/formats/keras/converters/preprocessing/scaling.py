"""Layers that shift and scale their input by fixed amounts."""

from __future__ import annotations

from typing import Any

import numpy as np

from samediff.core.errors import UnsupportedError
from samediff.formats.constants import add_constant
from samediff.formats.keras.converters.ops.networks import EPSILON
from samediff.formats.keras.layer import KerasLayer, converts
from samediff.formats.layers.axes import axis_of, fixed_size
from samediff.formats.operands import in_dtype, rank_of
from samediff.graph_api.variable import Variable
from samediff.ops import arithmetic


def _keep_mask(layer: KerasLayer) -> None:
    if layer.version.major >= 3:
        layer.keep_mask()


@converts("Rescaling")
def _rescaling(layer: KerasLayer) -> Variable:
    _keep_mask(layer)
    x, scale = layer.x, np.asarray(layer.take("scale"), layer.dtype)
    # Keras 3 follows its global data format, which the file does not have.
    if scale.ndim == 1 and rank_of(x) == 4 and scale.size not in (1, fixed_size(x, -1)):
        scale = scale[:, None, None] if scale.size == fixed_size(x, 1) else scale
    return x * scale + np.asarray(layer.take("offset", 0), layer.dtype)


@converts("Normalization")
def _normalization(layer: KerasLayer) -> Variable:
    _keep_mask(layer)
    x, given = layer.x, layer.take("axis", -1)
    given = [] if given is None else [given] if isinstance(given, int) else given
    axes = sorted(axis_of(x, axis) for axis in given)
    sizes: list[Any] = [fixed_size(x, axis) for axis in axes]
    if None in sizes:
        raise UnsupportedError("the axes that have their own statistics must have fixed sizes")
    shape: list[Any] = [fixed_size(x, axis) if axis in axes else 1 for axis in range(rank_of(x))]

    def statistic(name: str) -> Any:
        if (values := layer.take(name, None)) is None:
            return in_dtype(layer.weight(name, sizes, trainable=False), x.dtype).reshape(shape)
        array = np.asarray(values, x.dtype)
        array = array if array.size == np.prod(sizes) else np.broadcast_to(array, sizes)
        return add_constant(layer.graph, array.reshape(shape), name)

    mean, deviation = statistic("mean"), arithmetic.sqrt(statistic("variance")).clip(EPSILON)
    if layer.stored_weights:
        layer.weight("count", trainable=False)
    result: Variable = (
        mean + x * deviation if layer.take("invert", False) else (x - mean) / deviation
    )
    return result
