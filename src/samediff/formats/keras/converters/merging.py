"""Layers that join several inputs.

In Keras 2, a merged step is masked if any input's is. From Keras 3.4 it is masked only if all
are, and Multiply, Maximum and Minimum leave masked inputs out.
"""

from __future__ import annotations

import math
import string
from collections.abc import Sequence

from samediff.formats.keras.layer import KerasLayer, converts
from samediff.formats.layers import normalisation
from samediff.formats.layers.axes import aligned, axis_of, extents
from samediff.formats.layers.merging import Merge, merge
from samediff.formats.operands import rank_of
from samediff.graph_api.variable import Variable
from samediff.ops import creation, einsum, logic, shapes

_KINDS: dict[str, Merge] = {
    "Add": "add",
    "Average": "average",
    "Maximum": "maximum",
    "Minimum": "minimum",
    "Multiply": "multiply",
    "Subtract": "subtract",
}
# The value that leaves the other operand as it is.
_NEUTRAL = {"multiply": 1, "maximum": -math.inf, "minimum": math.inf}


def _needs_all_masks(layer: KerasLayer) -> bool:
    return layer.version < (3, 4)


def _merged_mask(layer: KerasLayer, masks: Sequence[Variable | None]) -> Variable | None:
    present = [mask for mask in masks if mask is not None]
    if not present or (len(present) < len(masks) and not _needs_all_masks(layer)):
        return None
    found = present[0]
    for mask in present[1:]:
        found = found & mask if _needs_all_masks(layer) else found | mask
    return found


@converts(*_KINDS)
def _elementwise(layer: KerasLayer) -> Variable:
    kind, rank = _KINDS[layer.op_type], max(map(rank_of, layer.inputs))
    # An input of lower rank gains its axes after the batch's.
    inputs = [
        shapes.expand_dims(x, tuple(range(1, 1 + rank - rank_of(x)))) if x.ndim != rank else x
        for x in layer.inputs
    ]
    mask = layer.output_mask = _merged_mask(layer, layer.masks)
    if kind not in _NEUTRAL or _needs_all_masks(layer):
        return merge(inputs, kind)
    kept = [
        x if own is None else logic.where(aligned(own, rank), x, _NEUTRAL[kind])
        for x, own in zip(inputs, layer.masks, strict=True)
    ]
    if mask is None:
        return merge(kept, kind)
    return logic.where(
        aligned(mask, rank), merge(kept, kind), 0 if kind == "multiply" else inputs[0]
    )


@converts("Concatenate")
def _concatenate(layer: KerasLayer) -> Variable:
    inputs, axis = layer.inputs, axis_of(layer.input(0), layer.take("axis", -1))
    if axis == rank_of(inputs[0]) - 1:
        layer.output_mask = _merged_mask(layer, layer.masks)
    elif any(mask is not None for mask in layer.masks):
        masks = []
        for x, mask in zip(inputs, layer.masks, strict=True):
            steps = creation.fill.add_to(layer.graph, extents(x)[:-1], True, bool)
            masks.append(steps if mask is None else mask)
        layer.output_mask = shapes.concat(masks, axis)
    return merge(inputs, "concat", axis)


@converts("Dot")
def _dot(layer: KerasLayer) -> Variable:
    given = layer.take("axes")
    pairs = zip(layer.inputs, [given] * 2 if isinstance(given, int) else given, strict=True)
    letters, operands, subscripts = iter(string.ascii_letters[2:]), [], []
    for x, axis in pairs:
        summed = axis_of(x, axis)
        is_cosine = layer.take("normalize", False)
        operands.append(normalisation.unit_length(x, summed, 1e-12) if is_cosine else x)
        own = ("b" if k == summed else next(letters) for k in range(1, rank_of(x)))
        subscripts.append("".join(own))
    kept = "".join(subscripts).replace("b", "")
    y = einsum.einsum(f"a{subscripts[0]},a{subscripts[1]}->a{kept}", *operands)
    return y if kept else y[:, None]
