"""Checks and conversions of operands, shared by the writers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64, FLOATS
from samediff.formats.onnx.export.calls import operator
from samediff.ops.cnn.layout import Layout, reorder
from samediff.primitives import Value
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape, Size

# onnxruntime has most layers in float32 alone, and attributes are no wider than that.
UP_TO_FLOAT32 = FLOATS - {FLOAT64}


def cast_like(result: Value, *operands: Value) -> list[Value]:
    """The operands, cast to the dtype of `result`."""
    return [p.cast(x, result.dtype) for x in operands]


def are_numbers(*settings: object) -> bool:
    """Whether every setting is a Python number, and so can be an ONNX attribute."""
    return all(isinstance(setting, int | float) for setting in settings)


def fixed(items: Iterable[Size]) -> list[int] | None:
    """The sizes, if none is symbolic."""
    listed = list(items)
    numbers = [size for size in listed if isinstance(size, int)]
    return numbers if len(numbers) == len(listed) else None


def may_be_zero(size: Size) -> bool:
    return sizes.bounds(size)[0] <= 0


def zero_padded(x: Value, shape: Shape) -> Value:
    return x if shape == x.shape else p.pad(x, [0] * x.ndim, [1] * x.ndim, shape)


def on_images(
    result: Value, layout: Layout, name: str, x: Value, *others: Value | None, **attributes: Any
) -> Value:
    """Calls a channels-first operator, transposing from `layout` and back to it."""
    letters = f"NC{layout.spatial}"
    shape = [result.shape[layout.letters.index(letter)] for letter in letters]
    inputs = [reorder(x, layout.letters, letters), *others]
    made = operator(name, inputs, result.dtype, tuple(shape), **attributes)
    return reorder(made, letters, layout.letters)


def layout_with_channels_at(x: Value, axis: int) -> Layout | None:
    spatial = "DHW"[5 - x.ndim :] if 2 <= x.ndim <= 5 else None
    if spatial is None or axis not in (1, x.ndim - 1):
        return None
    return Layout(spatial, f"NC{spatial}" if axis == 1 else f"N{spatial}C")
