"""The register-tiled loop over the quads of a block's panels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from samediff.backends.cpu.kernels.gemm.integers.instructions import (
    add_shorts,
    alternate_bytes,
    dot_product_for,
    shuffle_bytes,
)
from samediff.backends.cpu.kernels.gemm.integers.quads import (
    ENDS_BYTES,
    IN_ORDER,
    QUAD,
    SECTIONS,
    SLICE_QUADS,
)
from samediff.backends.llvm.builder import Code, Int, Module
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import Vectors
from samediff.core.dtypes import INT8, INT16, INT32, UINT16

_MIN_CHAINED_ROWS = 4
_SIGN_BITS = 0x80808080
_STEP_WORDS = 3


@dataclass(frozen=True)
class IntegerMicrokernel:
    """c = a @ b, or c += a @ b, for one slice of K.

    The four bytes of A for row i and quad j are at `a + row_offsets[i] + quad_offsets[j]`. `b` is
    the slice of the first panel, which starts with `header` bytes.
    """

    target: Target
    # Whether it adds several quads in int16. For a short K, the further loops cost more.
    has_chains: bool

    @property
    def name(self) -> str:
        return f"samediff_dot_{dot_product_for(self.target).name}{'_chains' * self.has_chains}"

    def module(self) -> Module:
        module, dot = Module(), dot_product_for(self.target)
        code = module.function(
            self.name,
            "ptr %a, ptr %row_offsets, ptr %quad_offsets, i64 %rows, i64 %quads, ptr %c, "
            "i64 %c_row, i1 %adds, ptr %b, i64 %header, i64 %panel_bytes, i64 %columns",
        )
        rows, tallest = code.int("%rows"), dot.tile_rows(self.target)
        width, orders = dot.panel_width(self.target), _Orders(code, self.target)
        with code.range(0, code.int("%columns").ceil_div(width)) as number:
            panel, done = _Panel(code, self.target, number, orders), code.variable("i64", 0)
            for height in dict.fromkeys([tallest, min(tallest, 4), 2, 1]):
                # Low tiles are rare, and so get less code.
                has_chains = self.has_chains and height >= _MIN_CHAINED_ROWS
                with code.range(code.int(done.get()), rows - height + 1, height) as first:
                    _Tile(panel, first, height).multiply(number * width, has_chains)
                    done.set(first + height)
        return module


class _Orders(dict[Sequence[int], str]):
    """Where the shuffle is that puts A's bytes in each order."""

    def __init__(self, code: Code, target: Target) -> None:
        vec = Vectors(code, target.vector_bytes)
        orders = [x.order for x in SECTIONS if x.order != IN_ORDER]
        for order in orders if dot_product_for(target).saturates else ():
            self[order] = code.stack("i8", vec.lanes)
            picks = ", ".join(f"i8 {k}" for k in [*order] * target.lanes)
            vec.store(f"<{picks}>", self[order], INT8)


class _Panel:
    """A slice of a panel, with the tables that all its tiles share."""

    def __init__(self, code: Code, target: Target, number: Int, orders: _Orders) -> None:
        self.code, self.target, self.dot = code, target, dot_product_for(target)
        self.width = self.dot.panel_width(target)
        self._start = code.at("i8", "%b", number * code.int("%panel_bytes"))
        # For the sections that are in order: each one's end by its chain, and the offsets in A.
        self.ends, self.offsets = {1: code.int("%quads")}, code.stack("i64", SLICE_QUADS)
        # For the others, a list of steps: an offset in A, a quad's address and that of a shuffle.
        self.steps, count = (
            code.stack("i64", SLICE_QUADS * _STEP_WORDS),
            code.variable("i64", 0),
        )
        start = code.int(0)
        for position, (chain, order) in enumerate(SECTIONS if self.dot.saturates else ()):
            end = code.let(f"load i16, ptr {code.at('i16', self._start, position)}")
            # A matrix with no quads has no header either.
            stop = code.int(code.let(f"zext i16 {end} to i64")).minimum(code.int("%quads"))
            if chain and order == IN_ORDER:
                self.ends[chain] = stop
            elif chain:
                with code.range(start, stop) as place:
                    self._add_step(code.int(count.get()), place, orders[order])
                    count.set(code.int(count.get()) + _STEP_WORDS)
            else:
                # These quads fit no order, so they are widened to int16 first.
                self.widened = start, stop
            start = stop
        self.step_words = code.int(count.get())
        with code.range(0, code.int("%quads")) as place:
            code.set_word(self.offsets, place, self._offset_in_a(place))

    def quad(self, place: Int) -> str:
        return self.code.at("i8", self._start, self.code.int("%header") + place * QUAD * self.width)

    def _offset_in_a(self, place: Int) -> Int:
        code = self.code
        position = code.let(f"load i8, ptr {code.at('i8', self._start, place + ENDS_BYTES)}")
        return code.word("%quad_offsets", code.int(code.let(f"zext i8 {position} to i64")))

    def _add_step(self, at: Int, place: Int, order: str) -> None:
        self.code.set_word(self.steps, at, self._offset_in_a(place))
        for word, address in enumerate((self.quad(place), order), 1):
            self.code.do(f"store ptr {address}, ptr {self.code.at('i64', self.steps, at + word)}")


class _Tile:
    def __init__(self, panel: _Panel, first: Int, height: int) -> None:
        self.panel, self.first, self.dot = panel, first, panel.dot
        self.code = code = panel.code
        self.vec = Vectors(code, panel.target.lanes)
        self.starts = range(0, panel.width, self.vec.lanes)
        offsets = (code.word("%row_offsets", first + i) for i in range(height))
        self.rows = [code.at("i8", "%a", offset) for offset in offsets]
        # A signed instruction gets a - 128. A last row of -128 then gives what that left out.
        self.sums = [
            [code.variable(self.vec.type(INT32), "zeroinitializer") for _ in self.starts]
            for _ in range(height + self.dot.is_signed)
        ]

    def multiply(self, column: Int, has_chains: bool) -> None:
        code, panel, start = self.code, self.panel, self.code.int(0)
        for chain in sorted(panel.ends, reverse=True) if has_chains else [1]:
            with code.range(start, panel.ends[chain], chain) as first:
                places = [first + step for step in range(chain)]
                self._add([(code.word(panel.offsets, x), panel.quad(x)) for x in places])
            start = panel.ends[chain]
        if self.dot.saturates:
            with code.range(0, panel.step_words, _STEP_WORDS) as at:
                quad, order = (code.pointer(panel.steps, at + word) for word in (1, 2))
                self._add([(code.word(panel.steps, at), quad)], self.vec.load(order, INT32))
            with code.range(*panel.widened) as place:
                self._add_widened(code.word(panel.offsets, place), panel.quad(place))
        self._store(column)

    def _add_widened(self, offset: Int, quad: str) -> None:
        """Add a quad's even bytes and then its odd ones, as products of int16."""
        code, vec = self.code, self.vec
        for is_odd in False, True:
            loaded = (vec.load(code.at("i32", quad, at), INT32) for at in self.starts)
            b = [alternate_bytes(vec, x, INT16, is_odd=is_odd) for x in loaded]
            for number, totals in enumerate(self.sums):
                a = alternate_bytes(vec, self._bytes_of_a(number, offset), UINT16, is_odd=is_odd)
                for total, factor in zip(totals, b, strict=True):
                    total.set(add_shorts(vec, total.get(), a, factor))
            # Otherwise LLVM keeps what both halves load in registers, and spills the totals.
            code.do('fence syncscope("singlethread") seq_cst')

    def _add(self, chain: Sequence[tuple[Int, str]], order: str | None = None) -> None:
        """Add these quads, each given by its offset in A and its address."""
        code, vec, dot = self.code, self.vec, self.dot
        quads = [[vec.load(code.at("i32", x, at), INT32) for at in self.starts] for _, x in chain]
        for number, totals in enumerate(self.sums):
            sums = ["zeroinitializer" if dot.widen else x.get() for x in totals]
            for (offset, _), b in zip(chain, quads, strict=True):
                a = self._bytes_of_a(number, offset)
                a = shuffle_bytes(vec, a, order) if order else a
                sums = [dot.emit(vec, x, a, y) for x, y in zip(sums, b, strict=True)]
            for total, x in zip(totals, sums, strict=True):
                total.set(dot.widen(vec, total.get(), x, 1) if dot.widen else x)

    def _bytes_of_a(self, row: int, offset: Int) -> str:
        code, vec, a = self.code, self.vec, self.vec.literal(0, INT32)
        if row < len(self.rows):
            address = code.at("i8", self.rows[row], offset)
            a = vec.splat(code.let(f"load i32, ptr {address}, align 1"), "i32")
        return vec.operation("xor", INT32, a, vec.literal(_SIGN_BITS * self.dot.is_signed, INT32))

    def _store(self, column: Int) -> None:
        code, vec, outputs = self.code, self.vec, []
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
