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
from samediff.backends.cpu.kernels.panels import LOW_TILE, PanelCode, apply_ir, panel_width
from samediff.backends.cpu.python.interrupts import poll_chunks
from samediff.backends.llvm.builder import Int, Module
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
from samediff.shapes import sizes

# The scores of a panel, with a block of keys or of values, fit in the L1 cache.
_BLOCK_KEYS = 96
_BLOCKS_PER_POLL = 64
# What a panel keeps for each query, besides its features and its weighted sums.
_PEAK, _TOTAL, _FLOOR, _BOUND, _STATISTICS = range(5)


def queries_per_panel(kernel: OnlineSoftmaxKernel, target: Target) -> int:
    """Two vectors. The kernel needs at least this many rows."""
    return panel_width(kernel.score.dtype, target)


def with_scratch(kernel: OnlineSoftmaxKernel, target: Target) -> OnlineSoftmaxKernel:
    width = queries_per_panel(kernel, target)
    # An upper bound on the padded features and outputs together: see `_Emitter`.
    padded = kernel.features.size + kernel.outputs.size + 4 * width
    rows = sizes.ceil_div(kernel.rows.size, width) * width
    count = rows * (padded + _STATISTICS) + (_BLOCK_KEYS + LOW_TILE + 1) * padded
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


class _Emitter(PanelCode):
    def __init__(self, kernel: OnlineSoftmaxKernel, context: KernelCode) -> None:
        super().__init__(context, kernel.score.dtype)
        self.kernel = kernel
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
        self.value_block = self.at(self.key_block, self.key_stride * (_BLOCK_KEYS + LOW_TILE))
        self.zeros = self.at(self.value_block, self.value_stride * (_BLOCK_KEYS + LOW_TILE))
        self.panels = self.at(self.zeros, self.value_stride)
        self.scores = self.code.stack(self.kind, (_BLOCK_KEYS + LOW_TILE) * self.width)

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
            self.statistics = self.at(self.panels, row * length)
            self.queries = self.at(self.statistics, _STATISTICS * self.width)
            self.weighted = self.at(self.queries, self.key_stride * self.width)
            yield

    def _start_panel(self, key_bound: str | None) -> None:
        kernel, code, wide = self.kernel, self.code, self.wide
        rows = self.row, self.row + self.width
        self.copy(kernel.query, kernel.rows, rows, kernel.features, self.key_block, self.key_stride)
        self.transpose(
            self.key_block, self.key_stride, self.queries, self.width, (self.width, self.features)
        )
        with code.range(0, self.value_stride) as output:
            wide.store("zeroinitializer", self.row_of(self.weighted, output), self.dtype)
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
                        self.copy(x, kernel.keys, (first, end), columns, block, stride)
                self._attend(start - first, start, stop)

    def _attend(self, skipped: Int, start: Int, stop: Int) -> None:
        """Take these keys into the panel's peak, total and weighted sums."""
        kernel, code, wide, dtype = self.kernel, self.code, self.wide, self.dtype
        keys, count = self.at(self.key_block, skipped * self.key_stride), stop - start
        self.multiply(keys, (self.key_stride, 1), (count, self.features), self.queries, self.scores)

        before = self._get(_PEAK)
        peak = code.variable(wide.type(dtype), before)
        at_key = self._evaluator(kernel.score, kernel.product)
        with code.range(start, stop) as key:
            address = self.row_of(self.scores, key - start)
            (score,) = at_key(key, wide.load(address, dtype))
            if kernel.score is not kernel.product:
                wide.store(score, address, dtype)
            peak.set(self.apply(_larger, score, peak.get()))
        self._set(_PEAK, peak.get())

        shift = self.apply(_shift, peak.get())
        total, decay = self._exponentiate(count, shift), self.apply(_power, before, shift)
        self._set(_TOTAL, wide.multiply_add(dtype, self._get(_TOTAL), decay, total))
        if kernel.weight is not kernel.power:
            at_key = self._evaluator(kernel.weight, kernel.power)
            with code.range(start, stop) as key:
                address = self.row_of(self.scores, key - start)
                wide.store(at_key(key, wide.load(address, dtype))[0], address, dtype)

        values = self.at(self.value_block, skipped * self.value_stride)
        shape = self.outputs, count
        self.multiply(values, (1, self.value_stride), shape, self.scores, self.weighted, decay)

    def _exponentiate(self, count: Int, shift: str) -> str:
        """Turn the scores into powers, and sum them. Two keys at a time hide the latency."""
        code, wide, dtype, width = self.code, self.wide, self.dtype, self.width
        wide.store(wide.literal(-math.inf, dtype), self.row_of(self.scores, count), dtype)
        pairs, halves = Vectors(code, 2 * width), (range(width), range(width, 2 * width))
        shifts = wide.shuffle(wide.type(dtype), shift, shift, range(2 * width))
        total = code.variable(wide.type(dtype), "zeroinitializer")
        with code.range(0, count, 2) as key:
            address = self.row_of(self.scores, key)
            powers = apply_ir(pairs, dtype, _power, pairs.load(address, dtype), shifts)
            pairs.store(powers, address, dtype)
            parts = (pairs.shuffle(pairs.type(dtype), powers, "poison", x) for x in halves)
            total.set(self.apply(lambda x, a, b: x + (a + b), total.get(), *parts))
        return total.get()

    def _finish_panel(self) -> None:
        kernel, code = self.kernel, self.code
        self.transpose(
            self.weighted,
            self.width,
            self.value_block,
            self.value_stride,
            (self.outputs, self.width),
        )
        with code.range(0, self.width) as lane:
            point = self.origin.moved([kernel.rows], [self.row + lane])
            for x, number in ((kernel.peak, _PEAK), (kernel.total, _TOTAL)):
                address = self.at(self.row_of(self.statistics, number), lane)
                point.known[x] = point.load(address, self.dtype)
            point.run(kernel.row_stores)
            arrays = {
                kernel.weighted: self.at(self.value_block, lane * self.value_stride),
                kernel.zero: self.zeros,
            }

            def body(strip: Strip) -> None:
                for x, array in arrays.items():
                    strip.known[x] = strip.load(self.at(array, strip.start), self.dtype)
                strip.run(kernel.stores)

            span = code.int(0), self.outputs
            vector_loop(point, kernel.outputs, span, self.lanes, body, kernel.stores, (), [*arrays])

    def _sum_zeros(self) -> None:
        """What weights of 0 give: NaN for an output whose values are not all finite."""
        kernel = self.kernel
        with self.code.range(0, self.outputs, self.lanes) as output:
            self.vec.store("zeroinitializer", self.at(self.zeros, output), self.dtype)

        def add(_: Int, strip: Strip, value: str) -> None:
            address = self.at(self.zeros, strip.start)
            known = strip.load(address, self.dtype)
            total = strip.multiply_add(self.dtype, value, "zeroinitializer", known)
            strip.store(total, address, self.dtype)

        self.sweep(kernel.value, kernel.keys, (0, self.keys), kernel.outputs, add)

    # A key is skipped if its weight is sure to be 0. No product exceeds a bound, and the score is
    # monotone, so the scores of the bound and of its negative enclose the true one. The bound is
    # NaN if anything is not finite, and then only a mask that replaces the score hides a key.

    def _key_bound(self) -> str:
        """Twice the largest key, which leaves room for rounding."""
        kernel, scalars = self.kernel, self.scalars
        largest = self._largest(kernel.value, kernel.outputs)
        self.has_finite_values = apply_ir(scalars, self.dtype, lambda x: x < math.inf, largest)
        largest = self._largest(kernel.key, kernel.features)
        return apply_ir(scalars, self.dtype, lambda x: x * 2, largest)

    def _largest(self, x: Expr, columns: Axis) -> str:
        """The largest magnitude in the keys or the values. As bits, NaN is larger than all."""
        vec, bits = self.vec, FORMATS[self.dtype].bits
        known = self.code.variable(vec.type(bits), "zeroinitializer")

        def add(_: Int, strip: Strip, value: str) -> None:
            size = apply_ir(vec, self.dtype, lambda y: abs(y).bits_as(bits), value)
            if strip.mask is not None:
                size = vec.select(strip.mask, size, "zeroinitializer", bits)
            known.set(apply_ir(vec, bits, _larger, size, known.get()))

        self.sweep(x, self.kernel.keys, (0, self.keys), columns, add)
        name, kind = f"llvm.vector.reduce.smax.{vec.suffix(bits)}", scalar_type(bits)
        most = self.code.call(kind, name, (vec.type(bits), known.get()))
        return self.code.let(f"bitcast {kind} {most} to {self.kind}")

    def _find_floor(self, key_bound: str) -> None:
        """Bound the panel's products, and its peaks from below by the keys least often masked."""
        kernel, code, wide, dtype = self.kernel, self.code, self.wide, self.dtype
        norm = code.variable(wide.type(dtype), "zeroinitializer")
        with code.range(0, self.features) as feature:
            query = wide.load(self.row_of(self.queries, feature), dtype)
            norm.set(self.apply(lambda x, y: x + abs(y), norm.get(), query))
        bound = wide.operation("mul", dtype, norm.get(), wide.splat(key_bound, self.kind))
        self._set(_BOUND, self.apply(lambda x: x + x * 0, bound))
        floor = code.variable(wide.type(dtype), wide.literal(-math.inf, dtype))
        enclose, diagonal = self._encloser(), self.context.size(kernel.diagonal) + self.row
        with code.when(self.keys > 0), code.range(-1, self.width) as lane:
            key = code.choose(lane < 0, 0, (diagonal + lane).maximum(0))
            lower = self.apply(lambda x, y: ir.select(x < y, x, y), *enclose(key))
            floor.set(self.apply(_larger, lower, floor.get()))
        self._set(_FLOOR, floor.get())

    def _encloser(self) -> Callable[[Int], list[str]]:
        at_key, bound = self._evaluator(self.kernel.score, self.kernel.product), self._get(_BOUND)
        negative = self.wide.operation("neg", self.dtype, bound)
        return lambda key: at_key(key, bound, negative)

    def _visible(self, first: Int, end: Int) -> tuple[Int, Int]:
        """The block, less the keys at each end that are hidden from the whole panel."""
        code, enclose = self.code, self._encloser()
        floor = self.apply(_larger, self._get(_PEAK), self._get(_FLOOR))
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
                is_seen = self.apply(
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

    def _get(self, statistic: int) -> str:
        return self.wide.load(self.row_of(self.statistics, statistic), self.dtype)

    def _set(self, statistic: int, value: str) -> None:
        self.wide.store(value, self.row_of(self.statistics, statistic), self.dtype)
