"""Code for the forward pass of attention on one tile of rows, a block of keys at a time.

Everything is transposed, so that a lane is a query. A row's maximum and sum then need no shuffles,
and the scores of a panel of queries are already packed for the second product:

    scores[key, query] = keys[key, :] @ queries[:, query]
    weighted[output, query] += values[:, output] @ weights[:, query]

A panel is always full: the last one overlaps its neighbour. What a panel computes does not depend
on the others in its tile, so tiles can be sized to suit the thread count.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from samediff.backends.cpu import abi
from samediff.backends.cpu.kernels.elements import KernelCode, Strip, vector_loop
from samediff.backends.cpu.python.interrupts import poll_chunks
from samediff.backends.llvm.builder import Int, IntLike, Module
from samediff.backends.llvm.points import Point, varying
from samediff.backends.llvm.signature import Signature
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import Vectors, scalar_type
from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.expr import Buffer, Expr
from samediff.compiler.loop_ir.steps import Axis, store_expressions
from samediff.compiler.lowering.maths.exponential import flushed_exp
from samediff.compiler.lowering.maths.floats import FORMATS
from samediff.compiler.lowering.online_softmax import OnlineSoftmaxKernel
from samediff.core.dtypes import DType
from samediff.shapes import sizes

# The scores of a panel, with a block of keys or of values, fit in the L1 cache.
_BLOCK_KEYS = 96
_BLOCKS_PER_POLL = 64
# The fewest rows that a product computes at once. It may so overrun its operand and its result.
_LOW_TILE = 4
# What a panel keeps for each query, besides its features and its weighted sums.
_PEAK, _TOTAL, _FLOOR, _BOUND, _STATISTICS = range(5)


def queries_per_panel(kernel: OnlineSoftmaxKernel, target: Target) -> int:
    """Two vectors. The kernel needs at least this many rows."""
    return 2 * target.vector_bytes // kernel.score.dtype.itemsize


def with_scratch(kernel: OnlineSoftmaxKernel, target: Target) -> OnlineSoftmaxKernel:
    width = queries_per_panel(kernel, target)
    # An upper bound on the padded features and outputs together: see `_Emitter`.
    padded = kernel.features.size + kernel.outputs.size + 4 * width
    rows = sizes.ceil_div(kernel.rows.size, width) * width
    count = rows * (padded + _STATISTICS) + (_BLOCK_KEYS + _LOW_TILE + 1) * padded
    return replace(kernel, scratch=Buffer(kernel.score.dtype, count))


def online_softmax_module(
    name: str, kernel: OnlineSoftmaxKernel, signature: Signature, target: Target
) -> Module:
    module = Module()
    code = module.function(name, abi.STEP_PARAMETERS)
    _Emitter(kernel, KernelCode(code, signature, target)).run()
    return module


def _power(score: Expr, shift: Expr) -> Expr:
    return flushed_exp(score - shift)


def _larger(x: Expr, known: Expr) -> Expr:
    """The maximum in one instruction, which ignores a NaN in x."""
    return ir.select(x > known, x, known)


def _shift(peak: Expr) -> Expr:
    return ir.select(peak.equals(-math.inf), 0, peak)


def _is_hidden(score: Expr, floor: Expr) -> Expr:
    underflow = math.floor(math.log(FORMATS[score.dtype].smallest_normal))
    return (score - floor < underflow) | score.equals(-math.inf)


class _Emitter:
    def __init__(self, kernel: OnlineSoftmaxKernel, context: KernelCode) -> None:
        self.kernel, self.context, self.code = kernel, context, context.code
        self.dtype, self.kind = kernel.score.dtype, scalar_type(kernel.score.dtype)
        self.width = queries_per_panel(kernel, context.target)
        self.lanes = self.width // 2
        self.vec, self.wide = Vectors(self.code, self.lanes), Vectors(self.code, self.width)
        self.scalars, self.origin = Vectors(self.code, 1), Point(context, {})
        self.rows, self.keys, self.features, self.outputs = (
            context.size(x.size)
            for x in (kernel.rows, kernel.keys, kernel.features, kernel.outputs)
        )
        # The extra vector spreads the rows of a block over the sets of the cache.
        self.key_stride, self.value_stride = (
            (x.ceil_div(self.lanes) + 1) * self.lanes for x in (self.features, self.outputs)
        )
        assert kernel.scratch is not None
        self.key_block = context.addresses[kernel.scratch]
        self.value_block = self._at(self.key_block, self.key_stride * (_BLOCK_KEYS + _LOW_TILE))
        self.zeros = self._at(self.value_block, self.value_stride * (_BLOCK_KEYS + _LOW_TILE))
        self.panels = self._at(self.zeros, self.value_stride)
        self.scores = self.code.stack(self.kind, (_BLOCK_KEYS + _LOW_TILE) * self.width)

    def run(self) -> None:
        code, kernel = self.code, self.kernel
        if kernel.zero in ir.postorder(store_expressions(kernel.stores)):
            self._sum_zeros()
        key_bound = self._key_bound() if kernel.skips_keys else None
        with self._each_panel():
            self._start_panel(key_bound)
        length = self.keys.ceil_div(self.keys.ceil_div(_BLOCK_KEYS).maximum(1))
        length = (length.ceil_div(12) * 12).maximum(1)
        with (
            poll_chunks(code, 0, self.keys, length * _BLOCKS_PER_POLL) as chunk,
            code.range(*chunk, length) as first,
        ):
            self._run_block(first, (first + length).minimum(self.keys))
        with self._each_panel():
            self._finish_panel()

    @contextmanager
    def _each_panel(self) -> Iterator[None]:
        length = self.key_stride + self.value_stride + _STATISTICS
        with self.code.range(0, self.rows, self.width) as row:
            self.row = row.minimum(self.rows - self.width)
            self.statistics = self._at(self.panels, row * length)
            self.queries = self._at(self.statistics, _STATISTICS * self.width)
            self.weighted = self._at(self.queries, self.key_stride * self.width)
            yield

    def _start_panel(self, key_bound: str | None) -> None:
        kernel, code, wide = self.kernel, self.code, self.wide
        rows = self.row, self.row + self.width
        self._copy(
            kernel.query, kernel.rows, rows, kernel.features, self.key_block, self.key_stride
        )
        self._transpose(
            self.key_block, self.key_stride, self.queries, self.width, (self.width, self.features)
        )
        with code.range(0, self.value_stride) as output:
            wide.store("zeroinitializer", self._row(self.weighted, output), self.dtype)
        self._set(_PEAK, wide.literal(-math.inf, self.dtype))
        self._set(_TOTAL, "zeroinitializer")
        if key_bound is not None:
            self._find_floor(key_bound)

    def _run_block(self, first: Int, end: Int) -> None:
        kernel, code = self.kernel, self.code
        is_pending = code.variable("i1", "true")
        with self._each_panel():
            start, stop = self._visible(first, end) if kernel.skips_keys else (first, end)
            with code.when(start < stop):
                with code.when(is_pending.get()):
                    is_pending.set("false")
                    for x, columns, block, stride in (
                        (kernel.key, kernel.features, self.key_block, self.key_stride),
                        (kernel.value, kernel.outputs, self.value_block, self.value_stride),
                    ):
                        self._copy(x, kernel.keys, (first, end), columns, block, stride)
                self._attend(start - first, start, stop)

    def _attend(self, skipped: Int, start: Int, stop: Int) -> None:
        """Take these keys into the panel's peak, total and weighted sums."""
        kernel, code, wide, dtype = self.kernel, self.code, self.wide, self.dtype
        keys, count = self._at(self.key_block, skipped * self.key_stride), stop - start
        self._multiply(
            keys, (self.key_stride, 1), (count, self.features), self.queries, self.scores
        )

        before = self._get(_PEAK)
        peak = code.variable(wide.type(dtype), before)
        at_key = self._evaluator(kernel.score, kernel.product)
        with code.range(start, stop) as key:
            address = self._row(self.scores, key - start)
            (score,) = at_key(key, wide.load(address, dtype))
            if kernel.score is not kernel.product:
                wide.store(score, address, dtype)
            peak.set(self._apply(_larger, score, peak.get()))
        self._set(_PEAK, peak.get())

        shift = self._apply(_shift, peak.get())
        total, decay = self._exponentiate(count, shift), self._apply(_power, before, shift)
        self._set(_TOTAL, wide.multiply_add(dtype, self._get(_TOTAL), decay, total))
        if kernel.weight is not kernel.power:
            at_key = self._evaluator(kernel.weight, kernel.power)
            with code.range(start, stop) as key:
                address = self._row(self.scores, key - start)
                wide.store(at_key(key, wide.load(address, dtype))[0], address, dtype)

        values = self._at(self.value_block, skipped * self.value_stride)
        shape = self.outputs, count
        self._multiply(values, (1, self.value_stride), shape, self.scores, self.weighted, decay)

    def _exponentiate(self, count: Int, shift: str) -> str:
        """Turn the scores into powers, and sum them. Two keys at a time hide the latency."""
        code, wide, dtype, width = self.code, self.wide, self.dtype, self.width
        wide.store(wide.literal(-math.inf, dtype), self._row(self.scores, count), dtype)
        pairs, halves = Vectors(code, 2 * width), (range(width), range(width, 2 * width))
        shifts = wide.shuffle(wide.type(dtype), shift, shift, range(2 * width))
        total = code.variable(wide.type(dtype), "zeroinitializer")
        with code.range(0, count, 2) as key:
            address = self._row(self.scores, key)
            powers = _apply(pairs, dtype, _power, pairs.load(address, dtype), shifts)
            pairs.store(powers, address, dtype)
            parts = (pairs.shuffle(pairs.type(dtype), powers, "poison", x) for x in halves)
            total.set(self._apply(lambda x, a, b: x + (a + b), total.get(), *parts))
        return total.get()

    def _finish_panel(self) -> None:
        kernel, code = self.kernel, self.code
        self._transpose(
            self.weighted,
            self.width,
            self.value_block,
            self.value_stride,
            (self.outputs, self.width),
        )
        with code.range(0, self.width) as lane:
            point = self.origin.moved([kernel.rows], [self.row + lane])
            for x, number in ((kernel.peak, _PEAK), (kernel.total, _TOTAL)):
                address = self._at(self._row(self.statistics, number), lane)
                point.known[x] = point.load(address, self.dtype)
            point.run(kernel.row_stores)
            arrays = {
                kernel.weighted: self._at(self.value_block, lane * self.value_stride),
                kernel.zero: self.zeros,
            }

            def body(strip: Strip) -> None:
                for x, array in arrays.items():
                    strip.known[x] = strip.load(self._at(array, strip.start), self.dtype)
                strip.run(kernel.stores)

            span = code.int(0), self.outputs
            vector_loop(point, kernel.outputs, span, self.lanes, body, kernel.stores, (), [*arrays])

    def _sum_zeros(self) -> None:
        """What weights of 0 give: NaN for an output whose values are not all finite."""
        kernel = self.kernel
        with self.code.range(0, self.outputs, self.lanes) as output:
            self.vec.store("zeroinitializer", self._at(self.zeros, output), self.dtype)

        def add(_: Int, strip: Strip, value: str) -> None:
            address = self._at(self.zeros, strip.start)
            known = strip.load(address, self.dtype)
            total = strip.multiply_add(self.dtype, value, "zeroinitializer", known)
            strip.store(total, address, self.dtype)

        self._sweep(kernel.value, kernel.keys, (0, self.keys), kernel.outputs, add)

    # A key is skipped if its weight is sure to be 0. No product exceeds a bound, and the score is
    # monotone, so the scores of the bound and of its negative enclose the true one. The bound is
    # NaN if anything is not finite, and then only a mask that replaces the score hides a key.

    def _key_bound(self) -> str:
        """Twice the largest key, which leaves room for rounding."""
        kernel, scalars = self.kernel, self.scalars
        largest = self._largest(kernel.value, kernel.outputs)
        self.has_finite_values = _apply(scalars, self.dtype, lambda x: x < math.inf, largest)
        largest = self._largest(kernel.key, kernel.features)
        return _apply(scalars, self.dtype, lambda x: x * 2, largest)

    def _largest(self, x: Expr, columns: Axis) -> str:
        """The largest magnitude in the keys or the values. As bits, NaN is larger than all."""
        vec, bits = self.vec, FORMATS[self.dtype].bits
        known = self.code.variable(vec.type(bits), "zeroinitializer")

        def add(_: Int, strip: Strip, value: str) -> None:
            size = _apply(vec, self.dtype, lambda y: abs(y).bits_as(bits), value)
            if strip.mask is not None:
                size = vec.select(strip.mask, size, "zeroinitializer", bits)
            known.set(_apply(vec, bits, _larger, size, known.get()))

        self._sweep(x, self.kernel.keys, (0, self.keys), columns, add)
        name, kind = f"llvm.vector.reduce.smax.{vec.suffix(bits)}", scalar_type(bits)
        most = self.code.call(kind, name, (vec.type(bits), known.get()))
        return self.code.let(f"bitcast {kind} {most} to {self.kind}")

    def _find_floor(self, key_bound: str) -> None:
        """Bound the panel's products, and its peaks from below by the keys least often masked."""
        kernel, code, wide, dtype = self.kernel, self.code, self.wide, self.dtype
        norm = code.variable(wide.type(dtype), "zeroinitializer")
        with code.range(0, self.features) as feature:
            query = wide.load(self._row(self.queries, feature), dtype)
            norm.set(self._apply(lambda x, y: x + abs(y), norm.get(), query))
        bound = wide.operation("mul", dtype, norm.get(), wide.splat(key_bound, self.kind))
        self._set(_BOUND, self._apply(lambda x: x + x * 0, bound))
        floor = code.variable(wide.type(dtype), wide.literal(-math.inf, dtype))
        enclose, diagonal = self._encloser(), self.context.size(kernel.diagonal) + self.row
        with code.when(self.keys > 0), code.range(-1, self.width) as lane:
            key = code.choose(lane < 0, 0, (diagonal + lane).maximum(0))
            lower = self._apply(lambda x, y: ir.select(x < y, x, y), *enclose(key))
            floor.set(self._apply(_larger, lower, floor.get()))
        self._set(_FLOOR, floor.get())

    def _encloser(self) -> Callable[[Int], list[str]]:
        at_key, bound = self._evaluator(self.kernel.score, self.kernel.product), self._get(_BOUND)
        negative = self.wide.operation("neg", self.dtype, bound)
        return lambda key: at_key(key, bound, negative)

    def _visible(self, first: Int, end: Int) -> tuple[Int, Int]:
        """The block, less the keys at each end that are hidden from the whole panel."""
        code, enclose = self.code, self._encloser()
        floor = self._apply(_larger, self._get(_PEAK), self._get(_FLOOR))
        start, stop = code.variable("i64", first), code.variable("i64", end)
        for edge, inside, step in ((stop, -1, -1), (start, 0, 1)):
            # Even a weight of 0 passes on a value that is not finite.
            goes_on = code.variable("i1", self.has_finite_values)
            with code.loop(
                lambda goes_on=goes_on: code.let(  # type: ignore[misc]
                    f"and i1 {goes_on.get()}, {code.int(start.get()) < code.int(stop.get())}"
                )
            ):
                at = code.int(edge.get())
                is_seen = self._apply(
                    lambda x, y, floor: ~(_is_hidden(x, floor) & _is_hidden(y, floor)),
                    *enclose(at + inside),
                    floor,
                )
                edge.set(at + step)
                with code.when(self.wide.any(is_seen)):
                    edge.set(at)
                    goes_on.set("false")
        return code.int(start.get()), code.int(stop.get())

    def _evaluator(self, root: Expr, argument: Expr) -> Callable[..., list[str]]:
        """Emits what all keys share. The result emits `root` at a key, for each argument given."""
        kernel = self.kernel
        by_key = varying([root], [kernel.keys.number], [argument])
        by_row = varying([root], [kernel.rows.number], [argument])
        by_argument = varying([root], [], [argument])

        def emit(point: Point, wanted: Sequence[Expr], known: dict[Expr, str]) -> Strip:
            strip = Strip(point, kernel.rows.number, self.row, self.width, None, known)
            for x in wanted:
                if by_row[x]:
                    strip.value(x)
                else:
                    strip.known[x] = strip.splat(point.value(x), scalar_type(x.dtype))
            return strip

        outer = self.origin.moved([], [])
        shared = emit(outer, [x for x in by_key if not by_key[x]], {}).known

        def at_key(key: Int, *arguments: str) -> list[str]:
            point = outer.moved([kernel.keys], [key])
            known = emit(
                point, [x for x in by_key if by_key[x] and not by_argument[x]], shared
            ).known
            return [emit(point, [], known | {argument: x}).value(root) for x in arguments]

        return at_key

    def _multiply(
        self,
        a: str,
        strides: tuple[IntLike, IntLike],
        shape: tuple[Int, Int],
        b: str,
        c: str,
        decay: str | None = None,
    ) -> None:
        """c = a @ b, or c * decay + a @ b. `shape` and `strides` are a's; b and c are panels."""
        code, wide, dtype = self.code, self.wide, self.dtype
        (rows, depth), done = shape, code.variable("i64", 0)
        tall = 6 if self.context.target.vector_registers == 16 else 12

        def tile(height: int) -> None:
            first = code.int(done.get())
            sums = [code.variable(wide.type(dtype), "zeroinitializer") for _ in range(height)]
            top = self._at(a, first * strides[0])

            def step(k: Int) -> None:
                right, left = wide.load(self._row(b, k), dtype), self._at(top, k * strides[1])
                for row, total in enumerate(sums):
                    x = self.scalars.load(self._at(left, code.int(row) * strides[0]), dtype)
                    total.set(
                        wide.multiply_add(dtype, wide.splat(x, self.kind), right, total.get())
                    )

            even = depth // 2 * 2
            with code.range(0, even, 2) as k:
                step(k)
                step(k + 1)
            with code.when(even < depth):
                step(even)
            for row, total in enumerate(sums):
                address, result = self._row(c, first + row), total.get()
                if decay is not None:
                    result = wide.multiply_add(dtype, wide.load(address, dtype), decay, result)
                wide.store(result, address, dtype)
            done.set(first + height)

        def fits_tall() -> str:
            left = rows - code.int(done.get())
            # Two low tiles are better than a tall one and a remainder of two rows.
            return code.let(f"and i1 {left > tall - 2}, {left.differs(2 * _LOW_TILE)}")

        with code.loop(fits_tall):
            tile(tall)
        with code.loop(lambda: code.int(done.get()) < rows):
            tile(_LOW_TILE)

    def _sweep(
        self,
        x: Expr,
        rows: Axis,
        span: tuple[IntLike, IntLike],
        columns: Axis,
        use: Callable[[Int, Strip, str], None],
    ) -> None:
        """Call `use` with each vector of these rows of an operand."""
        whole = self.code.int(0), self.context.size(columns.size)
        with self.code.range(*span) as row:

            def body(strip: Strip) -> None:
                use(row, strip, strip.value(x))

            vector_loop(self.origin.moved([rows], [row]), columns, whole, self.lanes, body, (), [x])

    def _copy(
        self, x: Expr, rows: Axis, span: tuple[Int, Int], columns: Axis, block: str, stride: Int
    ) -> None:
        def store(row: Int, strip: Strip, value: str) -> None:
            strip.store(value, self._at(block, (row - span[0]) * stride + strip.start), self.dtype)

        self._sweep(x, rows, span, columns, store)

    def _transpose(
        self, source: str, down: IntLike, to: str, across: IntLike, shape: tuple[IntLike, IntLike]
    ) -> None:
        """Transpose a matrix that is padded to whole vectors. `down` and `across` are strides."""
        code, vec, lanes = self.code, self.vec, self.lanes
        with code.range(0, shape[0], lanes) as i, code.range(0, shape[1], lanes) as j:
            corner, target = self._at(source, i * down + j), self._at(to, j * across + i)
            square = [
                vec.load(self._at(corner, code.int(n) * down), self.dtype) for n in range(lanes)
            ]
            for n, row in enumerate(vec.transposed(square, self.dtype)):
                vec.store(row, self._at(target, code.int(n) * across), self.dtype)

    def _apply(self, function: Callable[..., Expr], *values: str) -> str:
        return _apply(self.wide, self.dtype, function, *values)

    def _at(self, array: str, offset: IntLike) -> str:
        return self.code.at(self.kind, array, offset)

    def _row(self, panel: str, row: IntLike) -> str:
        return self._at(panel, self.code.int(row) * self.width)

    def _get(self, statistic: int) -> str:
        return self.wide.load(self._row(self.statistics, statistic), self.dtype)

    def _set(self, statistic: int, value: str) -> None:
        self.wide.store(value, self._row(self.statistics, statistic), self.dtype)


def _apply(vec: Vectors, dtype: DType, function: Callable[..., Expr], *values: str) -> str:
    """Emit a function of the loop IR on LLVM values."""
    known = {Expr("argument", dtype): x for x in values}
    return Vectors(vec.code, vec.lanes, known).value(function(*known))
