"""Resizing, cropping and warping of images, for the layers and the ops that do those.

An image has the axes (height, width, channels), and a batch of them one more in front.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from samediff.core.dtypes import FLOAT32, INT64
from samediff.core.errors import ShapeError, UnsupportedError
from samediff.formats.keras.converters.single_nodes import SingleNode
from samediff.formats.layers.axes import Extent, extent, extents, move_axis
from samediff.formats.operands import in_dtype, iota, rank_of
from samediff.formats.tensorflow.converters import resizing
from samediff.formats.tensorflow.converters.operands import larger, smaller
from samediff.graph_api.variable import Variable
from samediff.ops import arithmetic, logic
from samediff.ops.images.resize import image_resize
from samediff.ops.padding import pad

# The methods for which TensorFlow has an op of its own, which rounds in its own way.
RESIZE_OPS = {
    "area": "ResizeArea",
    "bicubic": "ResizeBicubic",
    "bilinear": "ResizeBilinear",
    "nearest": "ResizeNearestNeighbor",
}


def on_batch(function: Callable[[Variable], Any], x: Variable, channels_first: bool) -> Variable:
    """Apply a function of a batch with its channels last to images of any layout."""
    if rank_of(x) not in (3, 4):
        raise ShapeError(f"expected an image or a batch of images, got the shape {x.shape}")
    batch = x if rank_of(x) == 4 else x[None]
    y: Variable = function(move_axis(batch, 1, -1) if channels_first else batch)
    y = move_axis(y, -1, 1) if channels_first else y
    return y if rank_of(x) == 4 else y[0]


def resize(x: Variable, size: Sequence[Extent], method: Any, antialias: bool = False) -> Variable:
    """`tf.image.resize`, which gives float32 unless the method is "nearest"."""
    if method not in RESIZE_OPS or (antialias and method in ("bilinear", "bicubic")):
        return image_resize(in_dtype(x, FLOAT32), size, method=method, antialias=antialias)
    node = SingleNode(RESIZE_OPS[method], [x], {"half_pixel_centers": True})
    resized: Variable = resizing.resize(node, x, size)
    return resized


def box(x: Variable, corner: Sequence[Any], size: Sequence[Any]) -> Variable:
    rows, columns = (slice(start, start + n) for start, n in zip(corner, size, strict=True))
    return x[:, rows, columns]


def margins_around(x: Variable, size: Sequence[Any]) -> list[Any]:
    """How many rows and columns lie before a box of this size at the centre."""
    return [(old - new) // 2 for old, new in zip(extents(x, (1, 2)), size, strict=True)]


def _proportional(x: Variable, size: Sequence[int]) -> list[Any]:
    """The height that gives x the proportions of `size`, and the width that does."""
    height, width = extents(x, (1, 2))
    return [width * size[0] // size[1], height * size[1] // size[0]]


def largest_box(x: Variable, size: Sequence[int]) -> list[Any]:
    """The size of the largest box within x that has the proportions of `size`."""
    pairs = zip(extents(x, (1, 2)), _proportional(x, size), strict=True)
    return [larger(smaller(old, new), 1) for old, new in pairs]


def crop_to_aspect_ratio(x: Variable, size: Sequence[int]) -> Variable:
    inner = largest_box(x, size)
    return box(x, margins_around(x, inner), inner)


def pad_to_aspect_ratio(x: Variable, size: Sequence[int], value: float) -> Variable:
    pairs = zip(extents(x, (1, 2)), _proportional(x, size), strict=True)
    margins = [larger(new - old, 0) // 2 for old, new in pairs]
    return pad(x, [(n, n) for n in margins], "constant", value, axes=(1, 2))


def _folded(at: Variable, size: Any, fill_mode: str) -> Variable:
    """Positions along an axis, brought inside it as by TensorFlow's ImageProjectiveTransform."""
    size = size if isinstance(size, int) else size.astype(at.dtype)
    if fill_mode == "reflect":
        phase = (at + 0.5) % (2 * size)
        at = arithmetic.minimum(phase, 2 * size - phase) - 0.5
    elif fill_mode == "wrap":
        turns = arithmetic.floor(abs(at) / larger(size - 1, 1))
        at = at + size * logic.where(at < 0, turns + 1, logic.where(at > size - 1, -turns, 0))
    elif fill_mode not in ("constant", "nearest"):
        raise UnsupportedError(f"the fill_mode {fill_mode!r} is not supported")
    return at if fill_mode == "constant" else at.clip(0, size - 1)


def pixel_grid(x: Variable) -> tuple[Variable, Variable]:
    """The row of each pixel, as a column vector, and the column of each."""
    return iota(x, extent(x, 1), FLOAT32)[:, None], iota(x, extent(x, 2), FLOAT32)


def warp(
    x: Variable, sources: Sequence[Variable], interpolation: str, fill_mode: str, fill_value: float
) -> Variable:
    """Read each pixel from a row and a column, which broadcast to (batch, height, width)."""
    batch, height, width, _ = extents(x)
    rows, columns = _folded(sources[0], height, fill_mode), _folded(sources[1], width, fill_mode)

    def pixels(row: Variable, column: Variable) -> Variable:
        row, column = row.astype(INT64), column.astype(INT64)
        inner_row, inner_column = row.clip(0, height - 1), column.clip(0, width - 1)
        found = x[iota(x, batch)[:, None, None], inner_row, inner_column]
        is_inside = (row == inner_row) & (column == inner_column)
        return logic.where(is_inside[..., None], found, fill_value)

    if interpolation == "nearest":
        # A half rounds away from 0.
        nearest = (arithmetic.sign(y) * arithmetic.floor(abs(y) + 0.5) for y in (rows, columns))
        return in_dtype(pixels(*nearest), x.dtype)
    if interpolation != "bilinear":
        raise UnsupportedError(f"the interpolation {interpolation!r} is not supported")
    top, left = arithmetic.floor(rows), arithmetic.floor(columns)
    down, right = (rows - top)[..., None], (columns - left)[..., None]
    upper, lower = (
        pixels(row, left) * (1 - right) + pixels(row, left + 1) * right for row in (top, top + 1)
    )
    return in_dtype(upper * (1 - down) + lower * down, x.dtype)
