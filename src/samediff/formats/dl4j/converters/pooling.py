"""Pooling over windows, and over whole axes."""

from __future__ import annotations

import math
from typing import Any

from samediff.formats.dl4j.converters.convolutions import pass_mask, windows_of
from samediff.formats.dl4j.layer import Dl4jLayer, converts
from samediff.formats.dl4j.layouts import laid_on
from samediff.formats.layers.windows import global_pool
from samediff.formats.operands import choice, rank_of
from samediff.graph_api.variable import Variable
from samediff.ops import logic

_KINDS: dict[str, Any] = {"MAX": "max", "AVG": "average", "SUM": "sum"}
_SPATIAL_AXES = {"Subsampling1DLayer": 1, "SubsamplingLayer": 2, "Subsampling3DLayer": 3}


def _root(total: Variable, p: int) -> Variable:
    """total ** (1 / p), whose gradient is 0 rather than NaN at 0."""
    return logic.where(total == 0, 0, logic.where(total == 0, 1, total) ** (1 / p))


@converts(*_SPATIAL_AXES)
def _subsampling(layer: Dl4jLayer) -> Variable:
    layer.ignore("eps")
    windows, p = windows_of(layer, _SPATIAL_AXES[layer.op_type]), layer.take("pnorm", 0)
    is_volume = len(windows.size) == 3
    x = layer.dropped_input() if is_volume else layer.input(0)
    counts_padding = layer.take("avgPoolIncludePadInDivisor", not is_volume)
    pass_mask(layer, windows)
    match choice(layer, "poolingType", "MAX", "AVG", "PNORM"):
        case "MAX":
            return windows.pool(x, "max")
        case "AVG":
            return windows.pool(x, "average", count_include_pad=counts_padding)
    means = windows.pool(abs(x) ** p, "average", count_include_pad=True)
    return _root(means * math.prod(windows.size), p)


@converts("GlobalPoolingLayer")
def _global_pooling(layer: Dl4jLayer) -> Variable:
    x, p, keepdims = (
        layer.input(0),
        layer.take("pnorm", 2),
        not layer.take("collapseDimensions", True),
    )
    axes = layer.take("poolingDimensions", range(2, rank_of(x)))
    mask, layer.output_mask = None if layer.mask is None else laid_on(x, layer.mask), None
    kind = choice(layer, "poolingType", "MAX", "AVG", "SUM", "PNORM")
    if kind == "PNORM":
        return _root(global_pool(abs(x) ** p, "sum", axes, mask, keepdims=keepdims), p)
    return global_pool(x, _KINDS[kind], axes, mask, keepdims=keepdims)
