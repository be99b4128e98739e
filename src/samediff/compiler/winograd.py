"""3 x 3 convolutions with a quarter of the multiplications.

This is F(4 x 4, 3 x 3) of Lavin and Gray (2016). A 4 x 4 tile of the result is
A'[(G w G') * (B' d B)] A, for the 6 x 6 tile d of the input. Summed over channels, the 36 products
are 36 matmuls.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterable
from typing import NoReturn, TypeAlias

import numpy as np

from samediff import primitives as p
from samediff.core import sizes
from samediff.core.dtypes import FLOAT32, FLOAT64
from samediff.core.errors import ExecutionError, Failure
from samediff.primitives.value import Primitive, Value, values_behind
from samediff.primitives.windows import WINDOWS, windows

Matrix: TypeAlias = tuple[tuple[float, ...], ...]

_TILE, _TAPS, _SPAN = 4, 3, 6
# Where the polynomials are evaluated, besides infinity. These lose fewer digits than 1 and 2.
_POINTS = (0.0, 0.75, -0.75, 1.5, -1.5)
# With fewer channels the transforms cost more than is saved; with fewer tiles or more channels,
# reading four times the weights does.
_MIN_CHANNELS, _MIN_TILES, _MAX_CHANNEL_PAIRS = 32, 9, 512 * 512


class NonFiniteTileError(ExecutionError):
    """An infinity or NaN would spread over its tile, so the call must be made the direct way."""


NON_FINITE_TILE = Failure(NonFiniteTileError, "a tile of a convolution is not finite")


def _toom_cook() -> tuple[Matrix, Matrix, Matrix]:
    """B', G and A'."""
    others = [[x for x in _POINTS if x != point] for point in _POINTS]
    data = [(*np.poly(roots)[::-1], 0.0) for roots in others] + [np.poly(_POINTS)[::-1]]
    scales = [
        math.prod(point - x for x in roots) for point, roots in zip(_POINTS, others, strict=True)
    ]
    taps = [[x**k / scale for k in range(_TAPS)] for x, scale in zip(_POINTS, scales, strict=True)]
    results = [[*(x**i for x in _POINTS), float(i == _TILE - 1)] for i in range(_TILE)]

    def frozen(rows: Iterable[Iterable[float]]) -> Matrix:
        return tuple(tuple(map(float, row)) for row in rows)

    return frozen(data), frozen([*taps, [0, 0, 1]]), frozen(results)


def _compiled_only(*arrays: object, **attributes: object) -> NoReturn:
    raise AssertionError("tiles are transformed only by kernels")


# transpose(M x M', order), for the matrices x in the first two axes.
TILE_TRANSFORM = Primitive("tile_transform", "assembled", _compiled_only, None)


def _transform(x: Value, matrix: Matrix, order: tuple[int, ...], *, checks: bool = False) -> Value:
    shape = (len(matrix), len(matrix), *x.shape[2:])
    attributes = {"matrix": matrix, "order": order, "checks": checks}
    return Value(TILE_TRANSFORM, (x,), FLOAT32, tuple(shape[i] for i in order), attributes)


def winograd(stored: Container[Value], matmul: Value) -> Value | None:
    """For a convolution of stride 1 whose weights are computed from the `stored` values alone."""
    patches, weights = matmul.inputs
    view = patches.inputs[0] if patches.primitive is p.RESHAPE else patches
    walks = tuple((axis, 1) for axis in (0, 1, 2, 1, 2, 3))
    if view.primitive is not WINDOWS or view.attributes["walks"] != walks:
        return None
    (image,), (batch, height, width, *taps, inputs) = view.inputs, view.shape
    outputs = weights.shape[-1]
    down, across = (sizes.ceil_div(size, _TILE) for size in (height, width))
    if (
        matmul.dtype != FLOAT32
        or weights.shape != (_TAPS * _TAPS * inputs, outputs)
        or taps != [_TAPS, _TAPS]
        or image.shape[1:3] != (height + _TAPS - 1, width + _TAPS - 1)
        or not (isinstance(inputs, int) and isinstance(outputs, int))
        or min(inputs, outputs) < _MIN_CHANNELS
        or inputs * outputs > _MAX_CHANNEL_PAIRS
        or sizes.bounds(down * across)[1] < _MIN_TILES
        or any(x.primitive is p.PARAMETER and x not in stored for x in values_behind([weights]))
    ):
        return None

    for_data, for_taps, for_results = _toom_cook()
    whole = (batch, down * _TILE + _TAPS - 1, across * _TILE + _TAPS - 1, inputs)
    padded = image if image.shape == whole else p.embed(image, [0] * 4, [1] * 4, whole)
    walks = ((1, 1), (2, 1), (0, 1), (1, _TILE), (2, _TILE), (3, 1))
    tiles = windows(padded, walks, (_SPAN, _SPAN, batch, down, across, inputs))
    data = _transform(tiles, for_data, (2, 3, 4, 0, 1, 5))
    data = p.reshape(data, (batch * down * across, _SPAN, _SPAN, inputs))
    filters = p.cast(p.reshape(weights, (_TAPS, _TAPS, inputs, outputs)), FLOAT64)
    products = p.matmul(
        p.transpose(data, (1, 2, 0, 3)), _transform(filters, for_taps, (0, 1, 2, 3))
    )
    products = p.reshape(products, (_SPAN, _SPAN, batch, down, across, outputs))
    result = _transform(products, for_results, (2, 3, 0, 4, 1, 5), checks=True)
    result = p.reshape(result, (batch, down * _TILE, across * _TILE, outputs))
    cropped = p.strided(result, [0] * 4, [1] * 4, (batch, height, width, outputs))
    return p.reshape(cropped, matmul.shape)
