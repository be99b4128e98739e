"""The register-tiled inner routine of matrix multiplication, shared by all matmul kernels."""

from __future__ import annotations

from dataclasses import dataclass

from samediff.backends.cpu.assembly import Code, Int, Module
from samediff.backends.cpu.target import Target
from samediff.backends.cpu.vectors import Vectors, scalar_type
from samediff.core.dtypes import FLOATS, DType
from samediff.core.sizes import Size

# (vectors across, rows) by register count: accumulators, a row of B and a copy of A must fit.
_SHAPES = {32: ((4, 6), (3, 8), (2, 8), (1, 8)), 16: ((2, 6), (1, 8))}


@dataclass(frozen=True)
class Tile:
    dtype: DType
    lanes: int
    vectors: int
    rows: int

    @property
    def width(self) -> int:
        return self.lanes * self.vectors

    @property
    def name(self) -> str:
        return f"samediff_tiles_{self.dtype.name}_{self.rows}x{self.vectors}x{self.lanes}"


def choose_tile(dtype: DType, columns: Size, target: Target) -> Tile:
    """The widest tile, unless a narrower one wastes enough less on padding."""
    lanes = target.vector_bytes // max(dtype.itemsize, 4)
    tiles = [Tile(dtype, lanes, *shape) for shape in _SHAPES[target.vector_registers]]
    if not isinstance(columns, int):
        return tiles[0]
    return min(tiles, key=lambda t: -(-columns // t.width) * t.width * (1 + 0.25 / t.vectors**2))


def tile_module(tile: Tile) -> Module:
    """c = a @ b, or c += a @ b. `b` is one packed panel, and `a` has any strides."""
    module = Module()
    code = module.function(
        tile.name,
        "ptr %a, i64 %a_row, i64 %a_step, ptr %b, ptr %c, i64 %c_row, i64 %rows, i64 %depth, "
        "i1 %adds",
    )
    done = code.variable("i64", 0)
    for height in (tile.rows, 4, 2, 1):
        with code.loop(lambda height=height: code.int("%rows") - code.int(done.get()) > height - 1):  # type: ignore[misc]
            first = code.int(done.get())
            _multiply_rows(code, tile, first, height)
            done.set(first + height)
    return module


def _multiply_rows(code: Code, tile: Tile, first: Int, height: int) -> None:
    wide, dtype, kind = Vectors(code, tile.lanes), tile.dtype, scalar_type(tile.dtype)
    starts = range(0, tile.width, tile.lanes)
    sums = [
        [code.variable(wide.type(dtype), "zeroinitializer") for _ in starts] for _ in range(height)
    ]
    a_rows = [code.at(kind, "%a", (first + row) * code.int("%a_row")) for row in range(height)]
    with code.range(0, code.int("%depth")) as k:
        b = [wide.load(code.at(kind, "%b", k * tile.width + start), dtype) for start in starts]
        along = k * code.int("%a_step")
        for a_row, row_sums in zip(a_rows, sums, strict=True):
            a = wide.splat(code.let(f"load {kind}, ptr {code.at(kind, a_row, along)}"), kind)
            for total, b_part in zip(row_sums, b, strict=True):
                if dtype in FLOATS:
                    total.set(wide.operation("mad", dtype, a, b_part, total.get()))
                else:
                    total.set(
                        wide.operation(
                            "add", dtype, wide.operation("mul", dtype, a, b_part), total.get()
                        )
                    )

    places = [
        (total, code.at(kind, "%c", (first + row) * code.int("%c_row") + start))
        for row, row_sums in enumerate(sums)
        for total, start in zip(row_sums, starts, strict=True)
    ]
    with code.when("%adds"):
        for total, address in places:
            total.set(wide.operation("add", dtype, total.get(), wide.load(address, dtype)))
    for total, address in places:
        wide.store(total.get(), address, dtype)
