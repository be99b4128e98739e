"""Resize and Upsample: ONNX's rules for the output sizes, and for where output pixels lie."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from samediff.core.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, NUMBERS, working_type
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.onnx.converters.operands import axis_of, constant, fixed_size, known
from samediff.formats.onnx.node import OnnxNode, converts
from samediff.formats.operands import choice, in_dtype, iota, rank_of
from samediff.graph_api.variable import Variable
from samediff.ops import arithmetic, creation, indexing, logic, shapes
from samediff.ops.images import resampling

_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "round_prefer_floor": lambda at: arithmetic.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: arithmetic.floor(at + 0.5),
    "floor": arithmetic.floor,
    "ceil": arithmetic.ceil,
}
_CROP = "tf_crop_and_resize"
_TRANSFORMS = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"),
    *("tf_half_pixel_for_nn", _CROP),
)


def filter_weights(distance: Any, cubic_a: float | None) -> Any:
    """The weights of linear interpolation, or of Keys's cubic if it has a coefficient."""
    return (resampling.TRIANGLE if cubic_a is None else resampling.keys_cubic(cubic_a))(distance)


@dataclass(frozen=True)
class _Axis:
    """An axis that is resized from `old` to `new`. The scale is a fraction, to keep ties exact."""

    axis: int
    old: Any
    new: Any
    numerator: Any
    denominator: Any
    # The axis's position in the node's scales, sizes and region of interest.
    entry: int


def _scaled_size(old: Any, scale: Any, fixed: float | None) -> Any:
    if fixed is not None and (fixed * 16).is_integer():
        # Integer arithmetic keeps the size symbolic.
        numerator, denominator = fixed.as_integer_ratio()
        return old * numerator // denominator
    # In float32, as exporters expect: 10 * 0.7 is 7.
    return in_dtype(in_dtype(old, FLOAT32) * scale, INT64)


def _by_scales(x: Variable, axes: Sequence[int], scales: Any, keep_unscaled: bool) -> list[_Axis]:
    fixed = known(scales)
    if fixed is not None:
        if fixed.shape != (len(axes),) or not (fixed > 0).all():
            raise FormatError(f"there must be {len(axes)} positive scales, got {fixed.tolist()}")
        scales = constant(x, fixed, FLOAT32)
    found = []
    for entry, axis in enumerate(axes):
        value = None if fixed is None else float(fixed[entry])
        if keep_unscaled or value != 1:
            old, scale = shapes.size_at(x, axis), scales[entry]
            size = (x.shape or ())[axis]
            if value is not None and isinstance(size, int):
                new = constant(x, np.float32(size) * np.float32(value), INT64)
            else:
                new = _scaled_size(old, scale, value)
            found.append(_Axis(axis, old, new, in_dtype(scale, FLOAT64), 1, entry))
    return found


def _by_sizes(
    x: Variable, axes: Sequence[int], sizes: Variable, policy: str, keep_unscaled: bool
) -> list[_Axis]:
    olds = [shapes.size_at(x, axis) for axis in axes]
    if policy != "stretch":
        ratios = sizes / shapes.stack(olds)
        scale = ratios.min() if policy == "not_larger" else ratios.max()
        return [
            _Axis(axis, old, in_dtype(old * scale + 0.5, INT64), scale, 1, entry)
            for entry, (axis, old) in enumerate(zip(axes, olds, strict=True))
        ]
    if fixed_size(sizes, 0) != len(axes):
        raise FormatError(f"there must be {len(axes)} sizes")
    wanted = creation.fill(sizes, False)
    found = []
    for entry, (axis, old) in enumerate(zip(axes, olds, strict=True)):
        size = (wanted.shape or ())[entry]
        if keep_unscaled or size is None or size != (x.shape or ())[axis]:
            new = shapes.size_at(wanted, entry)
            found.append(_Axis(axis, old, new, in_dtype(new, FLOAT64), old, entry))
    return found


def _source_positions(axis: _Axis, transform: str, region: Any, *, is_nearest: bool) -> Any:
    """The position in the input of each output pixel."""
    at, last = iota(axis.old, axis.new, FLOAT64), axis.old - 1
    if transform in ("align_corners", _CROP):
        spread = at * last / arithmetic.maximum(axis.new - 1, 1)
        if transform != _CROP:
            return spread
        start, end = region[0, axis.entry], region[1, axis.entry]
        return start * last + (end - start) * logic.where(axis.new > 1, spread, last / 2)
    if transform == "asymmetric":
        return at * axis.denominator / axis.numerator
    centres = (at + 0.5) * axis.denominator / axis.numerator
    if is_nearest:
        # Scales are float32, so centres are rounded to that: 1.5 / 0.6 is exactly 2.5.
        centres = centres.astype(FLOAT32).astype(FLOAT64)
    if transform == "tf_half_pixel_for_nn":
        return centres
    if transform == "half_pixel_symmetric":
        centres = centres + (axis.old - axis.new * axis.denominator / axis.numerator) / 2
    if transform == "pytorch_half_pixel":
        return logic.where(axis.new > 1, centres - 0.5, 0)
    return centres - 0.5


def _clamped(axis: _Axis, pixels: Any) -> Any:
    return in_dtype(pixels, INT64).clip(0, axis.old - 1)


def _filtered(
    x: Variable, axis: _Axis, at: Any, cubic_a: float | None, antialias: bool, exclude_outside: bool
) -> Any:
    radius: Any = 1 if cubic_a is None else 2
    widening = arithmetic.maximum(axis.denominator / axis.numerator, 1) if antialias else 1
    if antialias:
        radius = in_dtype(arithmetic.ceil(widening * radius), INT64)
    pixels = arithmetic.floor(at)[:, None] + (iota(x, radius * 2) + 1 - radius)
    weights = filter_weights((pixels - at[:, None]) / widening, cubic_a)
    if exclude_outside:
        weights = logic.where((pixels >= 0) & (pixels < axis.old), weights, 0)
    if exclude_outside or antialias:
        weights = resampling.normalised(weights)
    weights = in_dtype(weights, x.dtype)
    return resampling.sum_taps(x, _clamped(axis, pixels), weights, axis.axis, rank_of(x))


def _given(node: OnnxNode, position: int) -> Variable | None:
    """In opset 11, an empty tensor stands for an input that is left out."""
    found = node.optional(position)
    return None if found is None or found.shape == (0,) else found


def _resized_axes(node: OnnxNode, keep_unscaled: bool) -> list[_Axis]:
    x = node.input(0)
    axes = [axis_of(x, axis) for axis in node.take("axes", range(rank_of(x)))]
    policy = choice(node, "keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if node.opset < 11:
        return _by_scales(x, axes, node.moved("scales", 1, 9), keep_unscaled)
    scales, sizes = _given(node, 2), _given(node, 3)
    if sizes is not None:
        return _by_sizes(x, axes, sizes, policy, keep_unscaled)
    if scales is None:
        raise FormatError("there must be either scales or sizes")
    return _by_scales(x, axes, scales, keep_unscaled)


@converts("Resize", "Upsample")
def _resize(node: OnnxNode) -> Any:
    x, is_legacy = node.input(0), node.opset < 11
    mode = choice(node, "mode", "nearest", "linear", "cubic")
    transform = (
        "asymmetric" if is_legacy else choice(node, "coordinate_transformation_mode", *_TRANSFORMS)
    )
    rounding = _ROUNDINGS[choice(node, "nearest_mode", *_ROUNDINGS)]
    cubic_a, outside = node.take("cubic_coeff_a", -0.75), node.take("extrapolation_value", 0.0)
    flags = [bool(node.take(name, 0)) for name in ("antialias", "exclude_outside")]
    region = in_dtype(node.input(1), FLOAT64).reshape(2, -1) if transform == _CROP else None
    if mode != "nearest" and x.dtype not in NUMBERS:
        raise UnsupportedError(f"{x.dtype} can be resized only by nearest neighbours")
    rounds = mode != "nearest" and x.dtype not in FLOATS
    result = x if mode == "nearest" else in_dtype(x, FLOAT64 if rounds else working_type(x.dtype))
    inside = None
    axes = _resized_axes(node, keep_unscaled=transform == _CROP)
    keeps_shape = functools.reduce(operator.and_, (axis.new == axis.old for axis in axes), True)
    for axis in axes:
        at = _source_positions(axis, transform, region, is_nearest=mode == "nearest")
        if transform != _CROP:
            # PyTorch and onnxruntime copy the input if the scales are too small to change a size.
            at = logic.where(keeps_shape, iota(x, axis.new, FLOAT64), at)
        if mode != "nearest":
            result = _filtered(result, axis, at, cubic_a if mode == "cubic" else None, *flags)
        else:
            # Scales are float32, so positions are rounded to that: 1 / 0.33333334 is 3.
            near = in_dtype(at, FLOAT32)
            if is_legacy:
                shrinks = axis.numerator < axis.denominator
                pixels = logic.where(shrinks, arithmetic.ceil(near), arithmetic.floor(near))
            else:
                pixels = rounding(near)
            result = indexing.gather(result, _clamped(axis, pixels), axis.axis)
        if transform == _CROP:
            trailing = [None] * (rank_of(x) - axis.axis - 1)
            within = ((at >= 0) & (at <= axis.old - 1))[(..., *trailing)]
            inside = within if inside is None else inside & within
    if inside is not None:
        result = logic.where(inside, result, in_dtype(constant(x, outside, FLOAT32), result.dtype))
    return in_dtype(arithmetic.rint(result) if rounds else result, x.dtype)
