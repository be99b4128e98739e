"""The functions of `keras.ops.image`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from samediff.core.dtypes import FLOAT32, INTEGERS
from samediff.core.errors import ShapeError, UnsupportedError
from samediff.formats.keras.converters import imaging
from samediff.formats.keras.converters.ops.arrays import saturate_cast, to_float
from samediff.formats.keras.converters.ops.calls import Table, keras_op
from samediff.formats.keras.layer import KerasLayer, converts
from samediff.formats.layers.axes import extent, fixed_size
from samediff.formats.operands import in_dtype
from samediff.graph_api.variable import Variable
from samediff.ops import arithmetic
from samediff.ops.cnn.patches import extract_image_patches
from samediff.ops.images import colours
from samediff.ops.padding import pad


def resize(
    x: Variable,
    size: Sequence[int],
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0,
) -> Variable:
    if fill_mode != "constant":
        raise UnsupportedError(f"the fill_mode {fill_mode!r} is not supported")
    if crop_to_aspect_ratio:
        x = imaging.crop_to_aspect_ratio(x, size)
    elif pad_to_aspect_ratio:
        x = imaging.pad_to_aspect_ratio(
            x, size, int(fill_value) if x.dtype in INTEGERS else fill_value
        )
    return imaging.resize(x, size, interpolation, antialias)


def _affine_transform(
    x: Variable,
    transform: Variable,
    interpolation: str = "bilinear",
    fill_mode: str = "constant",
    fill_value: float = 0,
) -> Variable:
    """A transform has the first 8 entries of the matrix that takes a pixel to its source."""
    entries = in_dtype(transform, FLOAT32).reshape([-1, 8, 1, 1])
    a0, a1, a2, b0, b1, b2, c0, c1 = (entries[:, k] for k in range(8))
    row, column = imaging.pixel_grid(x)
    depth = c0 * column + c1 * row + 1
    sources = (b0 * column + b1 * row + b2) / depth, (a0 * column + a1 * row + a2) / depth
    return imaging.warp(x, sources, interpolation, fill_mode, fill_value)


def _margins(before: Any, after: Any, total: Any) -> tuple[Any, Any]:
    """Any two of the three give the third."""
    before = total - after if before is None else before
    after = total - before if after is None else after
    if any(isinstance(n, int) and n < 0 for n in (before, after)):
        raise ShapeError(f"the margins must not be negative, got {before} and {after}")
    return before, after


def _reframe(sign: int, x: Variable, sides: Sequence[Any], size: Sequence[Any]) -> Variable:
    """Pad if `sign` is 1, and crop if it is -1. The sides are top, bottom, left and right."""
    amounts = []
    for axis, (before, after, new) in enumerate(zip(sides[::2], sides[1::2], size, strict=True), 1):
        total = None if new is None else sign * (new - extent(x, axis))
        amounts.append([sign * n for n in _margins(before, after, total)])
    return pad(x, amounts, axes=(1, 2))


def _pad_images(
    x: Variable,
    top_padding: int | None = None,
    bottom_padding: int | None = None,
    left_padding: int | None = None,
    right_padding: int | None = None,
    target_height: int | None = None,
    target_width: int | None = None,
) -> Variable:
    sides = top_padding, bottom_padding, left_padding, right_padding
    return _reframe(1, x, sides, (target_height, target_width))


def _crop_images(
    x: Variable,
    top_cropping: int | None = None,
    bottom_cropping: int | None = None,
    left_cropping: int | None = None,
    right_cropping: int | None = None,
    target_height: int | None = None,
    target_width: int | None = None,
) -> Variable:
    sides = top_cropping, bottom_cropping, left_cropping, right_cropping
    return _reframe(-1, x, sides, (target_height, target_width))


def _patches(
    x: Variable, size: Any, strides: Any = None, dilation_rate: Any = 1, padding: str = "valid"
) -> Variable:
    return extract_image_patches(
        x, size, stride=strides or size, padding=padding, dilation=dilation_rate
    )


def _grayscale(x: Variable) -> Variable:
    return x if fixed_size(x, -1) == 1 else in_dtype(colours.rgb_to_grayscale(to_float(x)), x.dtype)


_FUNCTIONS: Table = {
    "AffineTransform": _affine_transform,
    "CropImages": _crop_images,
    "ExtractPatches": _patches,
    "HSVToRGB": lambda x: colours.hsv_to_rgb(x),
    "PadImages": _pad_images,
    "Resize": resize,
    "RGBToGrayscale": _grayscale,
    "RGBToHSV": lambda x: colours.rgb_to_hsv(x),
}


@converts(*(f"ops.{name}" for name in _FUNCTIONS))
def _image_op(layer: KerasLayer) -> Variable:
    function, x = _FUNCTIONS[layer.op_type.removeprefix("ops.")], layer.input(0)

    def on_batch(batch: Variable) -> Any:
        layer.args[0] = batch
        return keras_op(function, layer)[0]

    y = imaging.on_batch(on_batch, x, layer.channels_first)
    # From Keras 3.6 on, resized images keep their dtype.
    if y.dtype == x.dtype or layer.version < (3, 6):
        return y
    return saturate_cast(arithmetic.rint(y) if x.dtype in INTEGERS else y, x.dtype)
