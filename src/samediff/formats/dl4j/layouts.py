"""Where a layer has its channels and its time, and how a mask lies on its input.

A mask is (batch, time) for sequences, (batch, 1, height, width) for images, and a vector for the
steps of sequences that a preprocessor has made into examples.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from samediff.core.errors import UnsupportedError
from samediff.formats.dl4j.layer import Dl4jLayer
from samediff.formats.layers.axes import aligned, fixed_size, move_axis
from samediff.formats.operands import rank_of
from samediff.graph_api.variable import Variable
from samediff.ops import logic, shapes

# A layer's format is under the first of these that it has. It may inherit the later ones.
_FORMAT_FIELDS = (
    *("dataFormat", "rnnDataFormat", "rnndataFormat", "outputFormat", "format"),
    *("cnn2DFormat", "cnn2dDataFormat"),
)
_FIRST, _LAST = ("NCW", "NCHW", "NCDHW"), ("NWC", "NHWC", "NDHWC")


def has_channels_first(fields: Mapping[str, Any]) -> bool:
    found = next((fields[x] for x in _FORMAT_FIELDS if x in fields), "NCW")
    if found not in _FIRST + _LAST:
        raise UnsupportedError(f"the data format {found!r} is not supported")
    return found in _FIRST and fields.get("ncdhw", True) and fields.get("timeAxis") != 1


def channels_first(layer: Dl4jLayer) -> bool:
    """Take the layer's data format."""
    layer.ignore(*_FORMAT_FIELDS, "ncdhw", "timeAxis")
    return has_channels_first(layer.config)


def to_channels_last(layer: Dl4jLayer, x: Variable) -> Variable:
    return move_axis(x, 1, -1) if channels_first(layer) else x


def from_channels_last(layer: Dl4jLayer, y: Variable) -> Variable:
    return move_axis(y, -1, 1) if channels_first(layer) else y


def time_axis(x: Variable) -> int:
    """For a layer that has no format. A sequence with a mask has a dynamic length."""
    return 1 if fixed_size(x, 1) is None and fixed_size(x, 2) is not None else 2


def laid_on(x: Variable, mask: Variable) -> Variable:
    """The mask with the rank of x."""
    if mask.ndim == 2 and x.ndim == 3 and time_axis(x) == 2:
        return shapes.expand_dims(mask, 1)
    return aligned(mask, rank_of(x))


def masked(x: Variable, mask: Variable | None) -> Variable:
    return x if mask is None else logic.where(laid_on(x, mask), x, 0)


def row_mask(layer: Dl4jLayer) -> Variable | None:
    """The layer's mask, if it has one entry for each row."""
    return layer.mask if layer.mask is not None and layer.mask.ndim == 1 else None
