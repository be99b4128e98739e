"""The layout in which kernels read a plane: rows are interleaved, so that each lane has one.

The bytes are only reordered. A block is cut into *units*: its 16-bit fields, and 32-bit words. In
a *panel* of `PANEL_ROWS` rows, each unit of the first row is followed by that of the other rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import INT64, Array
from samediff.ir.value import Primitive, Value
from samediff.primitives.blocks import N_BITS, BlockFormat
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape

PANEL_ROWS = 16
MAX_BLOCK_LENGTH = 256
# The length of each unit of a block, in the plane's elements.
Units: TypeAlias = tuple[int, ...]

# For each of ggml's formats that has kernels, the offsets of its 16-bit fields.
_HALF_FIELDS = {
    **dict.fromkeys(["q4_0", "q5_0", "q8_0", "iq4_nl"], (0,)),
    **dict.fromkeys(["q4_1", "q5_1", "q4_k", "q5_k", "iq4_xs"], (0, 2)),
    "q2_k": (80, 82),
    "q3_k": (108,),
    "q6_k": (208,),
}


def has_kernels(format: BlockFormat) -> bool:
    is_whole_words = format.size % 4 == 0 and MAX_BLOCK_LENGTH % format.length == 0
    return (
        is_whole_words and format.length >= 16
        if format.name == N_BITS
        else format.name in _HALF_FIELDS
    )


def units_of(format: BlockFormat, plane: int) -> Units:
    if plane:
        return (1,)
    units: list[int] = []
    while (at := sum(units)) < format.size:
        units.append(2 if at in _HALF_FIELDS.get(format.name, ()) else 4)
    return tuple(units)


def _places(units: Units) -> Array:
    """For each row of a panel, where each element of a block lies in the interleaved block."""
    starts, lengths = (np.repeat(x, units) for x in (np.cumsum([0, *units[:-1]]), units))
    first = starts * PANEL_ROWS + np.arange(sum(units)) - starts
    places: Array = (first + np.arange(PANEL_ROWS)[:, None] * lengths).astype(INT64)
    return places


def _interleave_reference(x: Array, plane: Sequence[int], units: Units) -> Array:
    rows, blocks, size = plane
    whole = np.pad(x.reshape(plane), [(0, -rows % PANEL_ROWS), (0, 0), (0, 0)], "edge")
    by_block = whole.reshape(-1, PANEL_ROWS, blocks, size).swapaxes(1, 2)
    return by_block.reshape(-1, blocks, PANEL_ROWS * size)[..., _places(units).ravel().argsort()]


def uninterleave(x: Array, plane: Sequence[int], units: Units) -> Array:
    rows, blocks, size = plane
    by_block = np.take(x.reshape(-1, blocks, PANEL_ROWS * size), _places(units), 2)
    return by_block.swapaxes(1, 2).reshape(-1, blocks, size)[:rows]


# Only the compiler makes it. Its input may have any shape with the plane's elements.
INTERLEAVE = Primitive("interleave", "custom_lowering", _interleave_reference, None)


def interleave(x: Value, units: Units) -> Value:
    """A plane of a fixed shape, as (panels, blocks, elements). Its last row is the padding."""
    plane: Shape = x.shape
    shape = -(-plane[0] // PANEL_ROWS), plane[1], plane[2] * PANEL_ROWS
    source = x.inputs[0] if x.primitive is p.RESHAPE else x
    return Value(INTERLEAVE, (source,), x.dtype, shape, {"plane": plane, "units": units})


def rows_of(interleaved: Value, rows: Value) -> Value:
    """The plane's rows at a vector of valid positions."""
    _, blocks, size = (sizes.evaluate(each, {}) for each in interleaved.shape)
    places = p.gather(
        p.constant(_places(interleaved.attributes["units"])), p.floor_mod(rows, PANEL_ROWS), 0
    )
    firsts = p.floor_div(p.reshape(rows, (rows.size, 1, 1)), PANEL_ROWS) * blocks
    starts = (firsts + p.reshape(p.iota(blocks), (blocks, 1))) * size
    offsets = starts + p.reshape(places, (rows.size, 1, size // PANEL_ROWS))
    return p.gather(p.reshape(interleaved, (interleaved.size,)), offsets, 0)
