"""Layers that hold another layer."""

from __future__ import annotations

from typing import Any

from samediff.core.dtypes import INT64
from samediff.formats.dl4j.inputs import WRAPPERS
from samediff.formats.dl4j.layer import Dl4jLayer, converts
from samediff.formats.dl4j.layouts import channels_first, has_channels_first
from samediff.formats.dl4j.objects import java_object
from samediff.formats.layers.axes import extent, fold_time, move_axis, unfold_time
from samediff.formats.layers.merging import Merge, merge
from samediff.formats.operands import choice, in_dtype
from samediff.graph_api.variable import Variable
from samediff.ops import derivatives, lookups, rearranging

_MERGES: dict[str, Merge] = {
    "CONCAT": "concat",
    "ADD": "add",
    "MUL": "multiply",
    "AVERAGE": "average",
}


def _time_axis(layer: Dl4jLayer) -> int:
    """By the format of the innermost layer."""
    name, fields = layer.op_type, layer.config
    while name in WRAPPERS:
        name, fields = java_object(fields.get(WRAPPERS[name]))
    return 2 if has_channels_first(fields) else 1


def _inner(layer: Dl4jLayer, x: Variable, mask: Variable | None, **changes: Any) -> Variable:
    """Convert the wrapped layer, and pass its masks on."""
    inner = layer.part(layer.take(WRAPPERS[layer.op_type]), [x], mask, **changes)
    y = inner.converted()
    layer.output_mask, layer.step_mask = inner.output_mask, inner.step_mask
    return y


def last_step(x: Variable, axis: int, mask: Variable | None) -> Variable:
    """Each sequence's last step that is not padding."""
    if mask is None:
        return move_axis(x, axis, 1)[:, -1]
    padding = in_dtype(rearranging.reverse(mask, 1), INT64).argmax(1)
    positions = (extent(x, axis) - 1 - padding).reshape([-1, 1, 1])
    return lookups.take_along_axis(x, positions, axis).squeeze(axis)


@converts("FrozenLayer")
def _frozen(layer: Dl4jLayer) -> Variable:
    """Java's backward pass ends here, so the layers before this one get no gradient through it."""
    x = layer.input(0)
    if layer.name in layer.model.after_trained:
        x = derivatives.stop_gradient(x)
    return _inner(layer, x, layer.mask, is_frozen=True, has_state=False)


@converts("FrozenLayerWithBackprop")
def _frozen_with_backprop(layer: Dl4jLayer) -> Variable:
    return _inner(layer, layer.input(0), layer.mask, is_frozen=True)


@converts("LastTimeStep")
def _last_time_step(layer: Dl4jLayer) -> Variable:
    y = _inner(layer, layer.input(0), layer.mask, forces_mask=True)
    layer.output_mask = None
    return last_step(y, _time_axis(layer), layer.step_mask)


@converts("MaskZeroLayer")
def _mask_zero(layer: Dl4jLayer) -> Variable:
    x = layer.input(0)
    mask = (x != layer.take("maskingValue", 0.0)).any(3 - _time_axis(layer))
    y = _inner(layer, x, mask, forces_mask=True)
    layer.output_mask = None
    return y


@converts("Bidirectional")
def _bidirectional(layer: Dl4jLayer) -> Variable:
    """The backward layer sees the padding first, since whole rows are reversed."""
    layer.ignore("bwd", "rnndataFormat")
    x, axis, prefix = layer.input(0), _time_axis(layer), layer.context.prefix
    mask = None if layer.mask is None else rearranging.reverse(layer.mask, 1)
    # Java builds both directions from the forward layer's configuration.
    backward = layer.part(
        layer.take("fwd"), [rearranging.reverse(x, axis)], mask, prefix=prefix + "b"
    )
    ahead, behind = _inner(layer, x, layer.mask, prefix=prefix + "f"), backward.converted()
    is_sequence = ahead.ndim == 3
    behind = rearranging.reverse(behind, axis) if is_sequence else behind
    kind = _MERGES[choice(layer, "mode", *_MERGES)]
    return merge([ahead, behind], kind, 3 - axis if is_sequence else 1)


@converts("TimeDistributed")
def _time_distributed(layer: Dl4jLayer) -> Variable:
    axis = 2 if channels_first(layer) else 1
    x, mask = move_axis(layer.input(0), axis, 1), layer.mask
    inner = layer.part(
        layer.take("underlying"), [fold_time(x)], mask if mask is None else mask.reshape([-1])
    )
    return move_axis(unfold_time(inner.converted(), x), 1, axis)
