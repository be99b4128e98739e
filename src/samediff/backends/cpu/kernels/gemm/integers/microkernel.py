"""The register-tiled loop over the quads of a block's panels."""

from __future__ import annotations

from dataclasses import dataclass

from samediff.backends.cpu.kernels.gemm.integers.instructions import dot_product_for
from samediff.backends.cpu.kernels.gemm.integers.quads import COUNT_BYTES, QUAD, SLICE_QUADS
from samediff.backends.llvm.builder import Code, Int, Module
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import Vectors
from samediff.core.dtypes import INT32

_UNROLL = 2
_EVEN_BYTES, _SIGN_BITS = 0x00FF00FF, 0x80808080


@dataclass(frozen=True)
class IntegerMicrokernel:
    """c = a @ b, or c += a @ b, for one slice of K.

    The four bytes of A for row i and quad j are at `a + row_offsets[i] + quad_offsets[j]`. `b` is
    the slice of the first panel, which starts with `header` bytes.
    """

    target: Target

    @property
    def name(self) -> str:
        return f"samediff_dot_{dot_product_for(self.target).name}"

    def module(self) -> Module:
        module, dot = Module(), dot_product_for(self.target)
        code = module.function(
            self.name,
            "ptr %a, ptr %row_offsets, ptr %quad_offsets, i64 %rows, i64 %quads, ptr %c, "
            "i64 %c_row, i1 %adds, ptr %b, i64 %header, i64 %panel_bytes, i64 %columns",
        )
        width, offsets = dot.panel_width(self.target), code.stack("i64", SLICE_QUADS)
        rows, tallest = code.int("%rows"), dot.tile_rows(self.target)
        with code.range(0, code.int("%columns").ceil_div(width)) as number:
            panel = code.at("i8", "%b", number * code.int("%panel_bytes"))
            with code.range(0, code.int("%quads")) as place:
                position = code.let(f"load i8, ptr {code.at('i8', panel, place + COUNT_BYTES)}")
                original = code.int(code.let(f"zext i8 {position} to i64"))
                code.set_word(offsets, place, code.word("%quad_offsets", original))
            done = code.variable("i64", 0)
            for height in dict.fromkeys([tallest, min(tallest, 4), 2, 1]):
                with code.range(code.int(done.get()), rows - height + 1, height) as first:
                    _Tile(code, self.target, first, height, panel, offsets).multiply(number * width)
                    done.set(first + height)
        return module


class _Tile:
    def __init__(
        self, code: Code, target: Target, first: Int, height: int, panel: str, offsets: str
    ) -> None:
        self.code, self.first, self.panel, self.offsets = code, first, panel, offsets
        self.dot, self.vec = dot_product_for(target), Vectors(code, target.lanes)
        self.width = self.dot.panel_width(target)
        self.starts = range(0, self.width, target.lanes)
        self.rows = [
            code.at("i8", "%a", code.word("%row_offsets", first + i)) for i in range(height)
        ]
        # A signed instruction gets a - 128. A last row of -128 then gives what that left out.
        self.sums = [
            [code.variable(self.vec.type(INT32), "zeroinitializer") for _ in self.starts]
            for _ in range(height + self.dot.is_signed)
        ]

    def multiply(self, column: Int) -> None:
        code, vec, quads = self.code, self.vec, self.code.int("%quads")
        safe = quads
        if self.dot.saturates:
            count = code.int(code.let(f"zext i32 {code.let(f'load i32, ptr {self.panel}')} to i64"))
            # A matrix with no quads has no header either.
            safe = count.minimum(quads)
        with code.range(0, safe - (_UNROLL - 1), _UNROLL) as place:
            for step in range(_UNROLL):
                self._add_quad(place + step)
        with code.range(safe // _UNROLL * _UNROLL, safe) as place:
            self._add_quad(place)
        if self.dot.saturates:
            # One weight of each pair at a time, since a single product cannot saturate.
            for mask in _EVEN_BYTES, ~_EVEN_BYTES:
                with code.range(safe, quads) as place:
                    self._add_quad(place, vec.literal(mask, INT32))
        outputs = []
        for row, totals in enumerate(self.sums[: len(self.rows)]):
            for start, total, last in zip(self.starts, totals, self.sums[-1], strict=True):
                if self.dot.is_signed:
                    total.set(vec.operation("sub", INT32, total.get(), last.get()))
                offset = (self.first + row) * code.int("%c_row") + column + start
                outputs.append((total, code.at("i32", "%c", offset)))
        with code.when("%adds"):
            for total, address in outputs:
                total.set(vec.operation("add", INT32, total.get(), vec.load(address, INT32)))
        for total, address in outputs:
            vec.store(total.get(), address, INT32)

    def _add_quad(self, place: Int, mask: str | None = None) -> None:
        code, vec, offset = self.code, self.vec, self.code.word(self.offsets, place)
        quad = code.at("i8", self.panel, code.int("%header") + place * QUAD * self.width)
        b = [vec.load(code.at("i32", quad, start), INT32) for start in self.starts]
        b = [vec.operation("and", INT32, x, mask) for x in b] if mask else b
        for number, totals in enumerate(self.sums):
            a = vec.literal(0, INT32)
            if number < len(self.rows):
                address = code.at("i8", self.rows[number], offset)
                a = vec.splat(code.let(f"load i32, ptr {address}, align 1"), "i32")
            if self.dot.is_signed:
                a = vec.operation("xor", INT32, a, vec.literal(_SIGN_BITS, INT32))
            for total, x in zip(totals, b, strict=True):
                total.set(self.dot.emit(vec, total.get(), a, x))
