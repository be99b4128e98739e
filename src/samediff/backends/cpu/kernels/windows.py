"""Code for window kernels: depthwise convolution and pooling.

Lanes run along the last kept axis: the channels, or else the width. A register tile holds one
vector for each of several neighbouring windows along another axis, and the taps of that axis are
unrolled, so that overlapping windows share their loads. A unit of work is one tile and one chunk of
the lanes' axis. Its totals go to a block on the stack, and from there through the epilogue. A
cheap epilogue takes them straight from the registers.

Nothing is padded. A load that would fall outside the source reads the fill value instead.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import TypeAlias

from samediff.backends.cpu.kernels.elements import (
    ACCESS_COST,
    MAX_REPEATED_COST,
    KernelCode,
    Strip,
    define_kernel,
    lanes_for,
    vector_loop,
)
from samediff.backends.llvm.accumulators import emit_combine, emit_neutral
from samediff.backends.llvm.builder import Code, Int, IntLike, Module, Variable, product
from samediff.backends.llvm.points import Point
from samediff.backends.llvm.signature import Signature
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import Vectors, scalar_type
from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.expr import Expr, Index
from samediff.compiler.loop_ir.steps import NO_AXIS, Axis, Bound, WindowKernel, store_expressions
from samediff.core.dtypes import BOOL, INT64, DType
from samediff.shapes import sizes

# Gives the vector that is this many positions from the start of the tile's first window.
Loader: TypeAlias = Callable[[int], str]

_CHUNK = 128
# Eight accumulators hide the latency of a multiply-add on two ports.
_USUAL_WINDOWS, _MIN_WINDOWS, _MAX_WINDOWS = 8, 6, 14
_MAX_UNROLLED = 16


def window_module(name: str, kernel: WindowKernel, signature: Signature, target: Target) -> Module:
    tile = _Tile(kernel, target)
    return define_kernel(
        name,
        signature,
        target,
        estimate=lambda context: _WindowEmitter(kernel, tile, context).estimate(),
        task=lambda context: _WindowEmitter(kernel, tile, context).run(),
    )


def _bound_of(kernel: WindowKernel, axis: Axis) -> Bound | None:
    return next((x for x in kernel.bounds if x.position.stride(axis.number) != 0), None)


def _step(bound: Bound, axis: Axis) -> int:
    return sizes.evaluate(bound.position.stride(axis.number), {})


class _Tile:
    """The shape of the register tile."""

    def __init__(self, kernel: WindowKernel, target: Target) -> None:
        *others, self.lane_axis = kernel.kept
        sliding = [axis for axis in others if _bound_of(kernel, axis)]
        self.axis = (sliding or others or [NO_AXIS])[-1]
        self.outer = [axis for axis in others if axis != self.axis]
        self.bound, self.lane_bound = (
            _bound_of(kernel, x) or Bound(Index.along(x.number), 0, x.size)
            for x in (self.axis, self.lane_axis)
        )
        widest = target.vector_bytes // kernel.total.dtype.itemsize
        self.lanes = min(lanes_for(self.lane_axis.size, target), widest)
        self.step, registers = _step(self.bound, self.axis), target.vector_registers

        self.unrolled = self._unrolled_axis(kernel, registers)
        taps = sizes.evaluate(self.unrolled.size, {})
        self.looped = [axis for axis in kernel.taps if axis != self.unrolled]
        self.tap_offsets = [tap * _step(self.bound, self.unrolled) for tap in range(taps)]
        if kernel.weights:
            most = min(registers - taps - 1, _MAX_WINDOWS)
        else:
            room = max(registers - 3, 2 * taps)
            most = max(n for n in range(1, _MAX_WINDOWS + 1) if len(self._offsets(n)) <= room)
        self.windows = self._best_count(most)
        self.offsets = self._offsets(self.windows)

    def _unrolled_axis(self, kernel: WindowKernel, registers: int) -> Axis:
        most = _MAX_UNROLLED
        if kernel.weights:
            is_shared = kernel.weights.index.stride(self.axis.number) == 0
            most = min(most, registers - _MIN_WINDOWS - 1) * is_shared
        taps = [x for x in kernel.taps if _step(self.bound, x) and sizes.bounds(x.size)[1] <= most]
        return taps[-1] if taps else NO_AXIS

    def _offsets(self, windows: int) -> list[int]:
        return sorted({n * self.step + at for n in range(windows) for at in self.tap_offsets})

    def _best_count(self, most: int) -> int:
        count = self.axis.size
        if not isinstance(count, int):
            return min(most, _USUAL_WINDOWS)
        # The last tile overlaps the one before, and each tile costs about one window more.
        return min(range(min(most, count), 0, -1), key=lambda n: -(-count // n) * (n + 1))

    def margin(self) -> tuple[set[int], bool]:
        """The offsets that are likely to fall outside in some tile, and whether no other can."""
        count, before, length = self.axis.size, self.bound.before, self.bound.length
        reach = sum((sizes.evaluate(x.size, {}) - 1) * _step(self.bound, x) for x in self.looped)
        if reach or not isinstance(before, int):
            return set(), False
        if isinstance(count, int) and isinstance(length, int):
            end = before + length - (count - self.windows) * self.step
            return {at for at in self.offsets if not before <= at < end}, True
        end = self.offsets[-1] + 1 - before
        return {at for at in self.offsets if not before <= at < end}, False


class _WindowEmitter:
    def __init__(self, kernel: WindowKernel, tile: _Tile, context: KernelCode) -> None:
        self.kernel, self.tile, self.context, self.code = kernel, tile, context, context.code
        self.vec, self.dtype = Vectors(self.code, tile.lanes), kernel.total.dtype
        self.source_type = kernel.source.buffer.dtype
        self.count, self.length = (context.size(x.size) for x in (tile.axis, tile.lane_axis))
        tiles, chunks = self.count.ceil_div(tile.windows), self.length.ceil_div(_CHUNK)
        self.extents = [*self._sizes(tile.outer), tiles, chunks]
        self.lane_stride = kernel.source.index.stride(tile.lane_axis.number)
        self.lane_step = _step(tile.lane_bound, tile.lane_axis)
        # Whether one load covers the lanes, and with a step of 2 the elements between them too.
        self.is_dense = self.lane_stride in (0, self.lane_step) and self.lane_step <= 2
        self.loaded = Vectors(self.code, tile.lanes * (self.lane_step if self.is_dense else 1))
        stride = context.size(kernel.source.index.stride(tile.axis.number))
        self.pitch = self.code.int(self.code.let(f"sdiv i64 {stride}, {tile.step}"))

    def _sizes(self, axes: Sequence[Axis]) -> list[Int]:
        return [self.context.size(axis.size) for axis in axes]

    def estimate(self) -> tuple[Int, Int]:
        kernel, code = self.kernel, self.code
        cost = ir.cost(store_expressions(kernel.stores)) + ACCESS_COST * len(kernel.accesses())
        each = product(code, self._sizes(kernel.taps)) + cost
        return product(code, self.extents), product(code, self._sizes(kernel.kept)) * each

    def run(self) -> None:
        code, tile = self.code, self.tile
        self.block = code.stack(scalar_type(self.dtype), tile.windows * _CHUNK)
        self.fills = code.stack(scalar_type(self.source_type), 2 * tile.lanes)
        wide = Vectors(code, 2 * tile.lanes)
        wide.store(wide.literal(self.kernel.fill, self.source_type), self.fills, self.source_type)
        is_direct = self._has_cheap_epilogue()
        task = self.context.task_range(product(code, self.extents))
        with code.grid(self.extents, *task) as (*outer, number, chunk):
            point = Point(self.context, {}).moved(tile.outer, outer)
            # The last tile moves back to end with the axis, and stores only what is its own.
            own = number * tile.windows
            first = own.minimum((self.count - tile.windows).maximum(0))
            span = chunk * _CHUNK, (chunk * _CHUNK + _CHUNK).minimum(self.length)
            with code.range(*span, tile.lanes) as at:
                totals = self._totals(point.moved([tile.axis, tile.lane_axis], [first, at]))
                if is_direct:
                    self._store_from_registers(point, first, at, totals)
                else:
                    for window, total in enumerate(totals):
                        self.vec.store(total, self._slot(window, at - span[0]), self.dtype)
            if not is_direct:
                with code.range(own, (own + tile.windows).minimum(self.count)) as at:
                    self._epilogue(point.moved([tile.axis], [at]), at - first, span)

    def _has_cheap_epilogue(self) -> bool:
        """Whether all tiles are whole, and the epilogue is short enough to repeat."""
        tile, roots = self.tile, store_expressions(self.kernel.stores)
        pairs = (tile.axis.size, tile.windows), (tile.lane_axis.size, tile.lanes)
        is_whole = all(isinstance(size, int) and size % step == 0 for size, step in pairs)
        return is_whole and ir.cost(roots) <= MAX_REPEATED_COST

    def _store_from_registers(self, point: Point, first: Int, lane: Int, totals: list[str]) -> None:
        tile, kernel = self.tile, self.kernel
        for window, total in enumerate(totals):
            here = point.moved([tile.axis], [first + window])
            known = {kernel.total: total}
            Strip(here, tile.lane_axis.number, lane, tile.lanes, None, known).run(kernel.stores)

    def _slot(self, window: IntLike, lane: Int) -> str:
        offset = self.code.int(window) * _CHUNK + lane
        return self.code.at(scalar_type(self.dtype), self.block, offset)

    def _epilogue(self, point: Point, window: Int, span: tuple[Int, Int]) -> None:
        stores, total, axis = self.kernel.stores, self.kernel.total, self.tile.lane_axis

        def body(strip: Strip) -> None:
            slot = self._slot(window, strip.start - span[0])
            strip.known[total] = strip.load(slot, self.dtype, strip.mask)
            strip.run(stores)

        lanes = lanes_for(axis.size, self.context.target)
        vector_loop(point, axis, span, lanes, body, stores, (), [total], interleave=True)

    def _totals(self, point: Point) -> list[str]:
        """The reduction of each window of the tile that starts at this point."""
        kernel, tile, code, vec = self.kernel, self.tile, self.code, self.vec
        neutral = emit_neutral(vec, kernel.total.detail, self.dtype)
        # Without weights, the looped taps are reduced first, once for all windows that share them.
        keys = range(tile.windows) if kernel.weights else tile.offsets
        sums = {key: code.variable(vec.type(self.dtype), neutral) for key in keys}
        with ExitStack() as loops:
            taps = [loops.enter_context(code.range(0, n)) for n in self._sizes(tile.looped)]
            self._add_taps(point.moved(tile.looped, taps), sums)
        if kernel.weights:
            return [total.get() for total in sums.values()]

        @functools.cache
        def reduced(offsets: tuple[int, ...]) -> str:
            if len(offsets) == 1:
                return sums[offsets[0]].get()
            # Runs whose lengths are powers of two recur in the neighbouring windows.
            half = 1 << (len(offsets) - 1).bit_length() - 1
            return self._combine(reduced(offsets[:half]), reduced(offsets[half:]))

        starts = (window * tile.step for window in range(tile.windows))
        return [reduced(tuple(start + at for at in tile.tap_offsets)) for start in starts]

    def _combine(self, a: str, b: str) -> str:
        return emit_combine(self.vec, self.kernel.total.detail, self.dtype, a, b)

    def _add_taps(self, point: Point, sums: dict[int, Variable]) -> None:
        """Add the unrolled taps, at one position of the looped ones."""
        tile, code = self.tile, self.code
        # A point remembers its offsets, so they must be computed ahead of the branches.
        operands = (x.index for x in (self.kernel.source, self.kernel.weights) if x)
        for index in (*operands, tile.bound.position, tile.lane_bound.position):
            point.offset(index)
        others = (x for x in self.kernel.bounds if x not in (tile.bound, tile.lane_bound))
        is_inside = _all(code, (self._is_inside(point, x, 0) for x in others))
        margin, is_certain = tile.margin()
        # Only a dense load can be redirected to the fill values.
        plain_checks = margin if self.is_dense else set()
        inner = [at for at in tile.offsets if at not in plain_checks]
        ends = [] if is_certain and plain_checks == margin else inner[:1] + inner[-1:]
        checks = [self._is_inside(point, tile.bound, at) for at in ends]
        is_whole = _all(code, [*checks, *self._lanes_are_whole(point)])

        def plain() -> None:
            self._accumulate(
                point, sums, lambda at: self._load(point, at, at in plain_checks), None
            )

        def masked() -> None:
            mask = self._lane_mask(point)

            def load(at: int) -> str:
                return self._load(point, at, at in margin or not is_certain, mask)

            self._accumulate(point, sums, load, self._weight_mask(point))

        def padding() -> None:
            # Even padding is multiplied, since 0 times an infinite weight is NaN.
            fill = self.vec.literal(self.kernel.fill, self.dtype)
            self._accumulate(point, sums, lambda _: fill, self._weight_mask(point))

        _branch(code, is_inside, lambda: _branch(code, is_whole, plain, masked), padding)

    def _accumulate(
        self, point: Point, sums: dict[int, Variable], load: Loader, mask: str | None
    ) -> None:
        tile, vec = self.tile, self.vec
        weight = functools.cache(functools.partial(self._weight, point, mask))
        for offset in tile.offsets:
            x = load(offset)
            if not self.kernel.weights:
                sums[offset].set(self._combine(sums[offset].get(), x))
                continue
            is_shared = self.kernel.weights.index.stride(tile.axis.number) == 0
            for window, total in sums.items():
                if (at := offset - window * tile.step) in tile.tap_offsets:
                    factor = weight(0 if is_shared else window, tile.tap_offsets.index(at))
                    total.set(vec.multiply_add(self.dtype, x, factor, total.get()))

    def _weight(self, point: Point, mask: str | None, window: int, tap: int) -> str:
        weights, tile = self.kernel.weights, self.tile
        assert weights is not None
        down, across = (
            self.context.size(weights.index.stride(x.number)) for x in (tile.axis, tile.unrolled)
        )
        address = point.address(weights, (self.count - 1).minimum(window) * down + across * tap)
        return _read(
            self.vec,
            address,
            self.context.size(weights.index.stride(tile.lane_axis.number)),
            self.dtype,
            mask,
        )

    def _weight_mask(self, point: Point) -> str | None:
        axis = self.tile.lane_axis
        if isinstance(axis.size, int) and axis.size % self.tile.lanes == 0:
            return None
        return self.vec.first_lanes(self.length - point.positions[axis.number])

    def _position(self, point: Point, bound: Bound) -> Int:
        return point.offset(bound.position) - self.context.size(bound.before)

    def _is_inside(self, point: Point, bound: Bound, offset: int) -> str:
        position, length = self._position(point, bound) + offset, self.context.size(bound.length)
        return self.code.let(f"icmp ult i64 {position}, {length}")

    def _lanes_are_whole(self, point: Point) -> list[str]:
        """The conditions under which the lanes need no mask."""
        tile, axis, checks = self.tile, self.tile.lane_axis, []
        if not isinstance(axis.size, int) or axis.size % tile.lanes:
            checks.append(point.positions[axis.number] + (tile.lanes - 1) < self.length)
        if tile.lane_bound in self.kernel.bounds:
            last = (self.loaded.lanes - 1) * (1 if self.is_dense else self.lane_step)
            checks += [self._is_inside(point, tile.lane_bound, at) for at in (0, last)]
        return checks

    def _lane_mask(self, point: Point) -> str:
        """Which of the elements that a load covers lie inside the source."""
        bound, step = self.tile.lane_bound, 1 if self.is_dense else self.lane_step
        start = self._position(point, bound)
        limits = start * -1, self.context.size(bound.length) - start
        first, end = (self.loaded.first_lanes(x.maximum(0).ceil_div(step)) for x in limits)
        return self.loaded.operation("xor", BOOL, first, end)

    def _load(self, point: Point, offset: int, is_checked: bool, mask: str | None = None) -> str:
        code, loaded, dtype = self.code, self.loaded, self.source_type
        address = point.address(self.kernel.source, self.pitch * offset)
        if is_checked:
            is_inside = self._is_inside(point, self.tile.bound, offset)
            if self.is_dense:
                address = code.let(f"select i1 {is_inside}, ptr {address}, ptr {self.fills}")
            else:
                assert mask is not None
                mask = loaded.operation("and", BOOL, mask, loaded.splat(is_inside, "i1"))
        stride = 1 if self.is_dense and self.lane_stride != 0 else self.lane_stride
        x = _read(loaded, address, self.context.size(stride), dtype, mask)
        if mask is not None:
            x = loaded.select(mask, x, loaded.literal(self.kernel.fill, dtype), dtype)
        if loaded.lanes > self.vec.lanes:
            x = loaded.shuffle(loaded.type(dtype), x, "poison", range(0, loaded.lanes, 2))
        element = Expr("argument", dtype)
        return Vectors(code, self.vec.lanes, {element: x}).value(element.to(self.dtype))


def _read(vec: Vectors, address: str, stride: Int, dtype: DType, mask: str | None) -> str:
    """Evenly spaced elements."""
    kind = scalar_type(dtype)
    if stride.value == 0:
        return vec.splat(Vectors(vec.code, 1).load(address, dtype), kind)
    if stride.value == 1:
        return vec.load(address, dtype, mask)
    if mask is None:
        return vec.strided_load(address, stride, dtype)
    steps = vec.operation("mul", INT64, vec.lane_numbers("i64"), vec.splat(stride, "i64"))
    addresses = vec.code.let(f"getelementptr {kind}, ptr {address}, {vec.type(INT64)} {steps}")
    return vec.gather(addresses, dtype, mask)


def _all(code: Code, conditions: Iterable[str]) -> str | None:
    """Whether all the conditions hold, or None if there are none."""
    result = None
    for condition in conditions:
        result = code.let(f"and i1 {result}, {condition}") if result else condition
    return result


def _branch(
    code: Code, condition: str | None, then: Callable[[], None], otherwise: Callable[[], None]
) -> None:
    if condition is None:
        then()
    else:
        code.switch(code.choose(condition, 1, 0), {1: then}, otherwise)
