"""Primitives that only the compiler's passes make, for lowering. They have no derivatives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from samediff.core.dtypes import INT32, UINT8, Array
from samediff.ir.regions import control_primitive
from samediff.ir.value import Primitive
from samediff.primitives.blocks import DECODE, BlockFormat
from samediff.primitives.blocks.interleaving import uninterleave, units_of
from samediff.primitives.reductions import MATMUL
from samediff.primitives.slicing import PAD
from samediff.shapes.sizes import Shape, Symbol

BYTE_OFFSET = 128


@dataclass(frozen=True)
class BlockMatrix:
    """A right operand in interleaved planes. K runs along its rows, unless it `is_transposed`."""

    format: BlockFormat
    rows: int
    columns: int
    is_transposed: bool
    # Whether the operands may be rounded to int16.
    rounds: bool = False

    @property
    def blocks(self) -> int:
        return -(-self.columns // self.format.length)

    def decoded(self, *interleaved: Array) -> Array:
        planes = [
            uninterleave(x, (self.rows, self.blocks, sum(units)), units)
            for x, units in ((x, units_of(self.format, i)) for i, x in enumerate(interleaved))
        ]
        matrix: Array = DECODE.reference(*planes, format=self.format, columns=self.columns)
        return matrix if self.is_transposed else matrix.T


def _contract_reference(
    a: Array,
    b: Array,
    *planes: Array,
    batch: int,
    depth: int,
    shape: Sequence[int],
    blocks: BlockMatrix | None = None,
    in_bytes: bool = False,
) -> Array:
    if blocks:
        b = blocks.decoded(b, *planes)
    elif in_bytes:
        a, b = a.astype(INT32), b.astype(INT32) - (BYTE_OFFSET if b.dtype == UINT8 else 0)
    leading, length = b.shape[:batch], int(np.prod(b.shape[batch:-1]))
    rows = int(np.prod(a.shape[batch:-depth]))
    matrices = a.reshape(*leading, rows, length), b.reshape(*leading, length, b.shape[-1])
    return np.reshape(MATMUL.reference(*matrices), shape)


# (batch..., M..., K...) times (batch..., K..., N). The result may reshape the M axes. Beside a
# float32 left operand, the right one may be narrower, or `blocks`. With `in_bytes`, the left one is
# uint8, the right one is int8 or else counts from `BYTE_OFFSET`, and the result is int32.
CONTRACT = Primitive("contract", "other", _contract_reference, None)

# total * scale + offset, where the total is an exact sum of products of integers.
RESCALE = Primitive("rescale", "elementwise", lambda x, scale, offset: x * scale + offset, None)

# Pads like PAD, but leaves the rest of its buffer to the other operands of one CONCAT_IN_PLACE.
CONCAT_PART = Primitive("concat_part", "custom_lowering", PAD.reference, None)
CONCAT_IN_PLACE = Primitive("concat_in_place", "custom_lowering", lambda *parts: sum(parts), None)

# Runs its region once for each tile of a `Tiling`. An `OutputTile` places each of its results.
TILED_REGION = control_primitive("tiled_region")


@dataclass(frozen=True)
class Tiling:
    """Divides a batch of matrices into tiles. A tile is consecutive rows of one matrix."""

    # The sizes of the batch axes, and then the number of rows.
    extents: Shape
    # The current tile's position along each of those, and its number of rows.
    positions: tuple[Symbol, ...]
    rows: Symbol

    @classmethod
    def over(cls, extents: Shape) -> Tiling:
        return cls(extents, tuple(Symbol("at") for _ in extents), Symbol("rows"))

    def starts(self, shape: Shape, axis: int | None) -> Shape:
        """Where the tile of an array begins, if the tiled rows lie along `axis`: -1, -2 or none."""
        *batch, first = (x.size for x in self.positions)
        starts = (*batch, *(first if axis == i else 0 for i in (-2, -1)))
        return tuple(0 if size == 1 else at for size, at in zip(shape, starts, strict=True))

    def shape(self, shape: Shape, axis: int | None) -> Shape:
        """The shape of that tile."""
        matrix = (self.rows.size if axis == i and shape[i] != 1 else shape[i] for i in (-2, -1))
        return (*[1] * (len(shape) - 2), *matrix)

    def __str__(self) -> str:
        return f"[{', '.join(map(str, self.extents))}]"


@dataclass(frozen=True)
class OutputTile:
    """A tile's result goes at `starts` of an array whose transpose by `order` is the output."""

    starts: Shape
    order: tuple[int, ...]
    shape: Shape
    # Whether the results of all the tiles of one matrix are added up, as for a gradient of keys.
    is_partial_sum: bool

    def __str__(self) -> str:
        return (
            f"{'add' if self.is_partial_sum else 'store'} at [{', '.join(map(str, self.starts))}]"
        )
