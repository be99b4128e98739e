"""The shapes and dtypes that image ops take."""

from __future__ import annotations

from samediff import primitives as p
from samediff.core.dtypes import FLOAT32, FLOATS, DType
from samediff.core.errors import ShapeError
from samediff.graph_api.settings import Sizes, read_shape_of_rank
from samediff.primitives import Value
from samediff.shapes import guards
from samediff.shapes.sizes import Size


def check_shape(x: Value, what: str, *pattern: str | Size) -> None:
    """In the pattern a string names a free size, and a first "..." stands for any leading axes."""
    open_rank = pattern[0] == "..."
    named = pattern[open_rank:]
    ranked = x.ndim >= len(named) if open_rank else x.ndim == len(named)
    if not ranked or not all(
        isinstance(wanted, str) or guards.equal(size, wanted, assume=True)
        for size, wanted in zip(x.shape[-len(named) :], named, strict=True)
    ):
        shown = ", ".join(n if isinstance(n, str) else guards.show(n) for n in pattern)
        raise ShapeError(f"{what} must have shape ({shown}), got {guards.show_shape(x.shape)}")


def check_has_pixels(images: Value) -> None:
    check_shape(images, "the images", "...", "height", "width", "channels")
    if not all(guards.at_most(1, size, assume=True) for size in images.shape[-3:-1]):
        raise ShapeError(f"images of shape {guards.show_shape(images.shape)} have no pixels")


def read_height_and_width(size: Sizes) -> tuple[Size, Size]:
    found = read_shape_of_rank(size, 2)
    if len(found) != 2 or not all(guards.at_most(1, n, assume=True) for n in found):
        shown = guards.show_shape(tuple(found))
        raise ShapeError(f"the size must be a positive height and width, got {shown}")
    return found[0], found[1]


def interpolated_type(images: Value) -> DType:
    """The dtype of values between pixels. For integer images it is float32, as in TensorFlow."""
    return images.dtype if images.dtype in FLOATS else FLOAT32


def columns(x: Value, count: int) -> list[Value]:
    """The slices along a last axis of `count` elements, which each keeps with size 1."""
    return [p.narrow(x, x.ndim - 1, i, 1) for i in range(count)]
