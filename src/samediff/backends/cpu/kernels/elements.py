"""What all CPU kernels share: the split into parallel tasks, and the vectorised inner loop."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

from samediff.backends.cpu import abi
from samediff.backends.llvm.builder import Code, Int, Module
from samediff.backends.llvm.points import Arguments, Point, index_of, memory_type, varying
from samediff.backends.llvm.signature import Signature
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import Vectors, scalar_type
from samediff.compiler.loop_ir.expr import Access, Buffer, Expr, Index
from samediff.compiler.loop_ir.steps import Axis, Store, store_expressions
from samediff.core.dtypes import BOOL, INT64, DType
from samediff.shapes import sizes
from samediff.shapes.sizes import Size

# Work is counted in simple operations on elements. A task should take a few microseconds at least.
_TASK_WORK = 1 << 17
# One task per thread pays off sooner, since each thread probably has its data in its cache.
_THREAD_WORK = 1 << 14
# A tiny kernel, of less work than this, runs at once: without the pool, and without a poll.
TINY_WORK = 2 * _THREAD_WORK
_MAX_TASKS = 1024
# A kernel polls for Ctrl-C after about this much work, which takes milliseconds.
_WORK_PER_POLL, _MAX_POLLS = 1 << 24, 1 << 20
# What a load or a store is taken to cost, in simple operations, when sizing tasks.
ACCESS_COST = 2
# An epilogue of up to this cost may be written out for each vector of a register tile.
MAX_REPEATED_COST = 12
_SHORT_BODY = 16
_MAX_SHUFFLED_STRIDE = 4
# Bounds the code of an interleaved loop, and so its spills and its compile time.
_MAX_INTERLEAVED_COST = 224


def lanes_for(size: Size, target: Target) -> int:
    """The target's lanes, or fewer for an axis that is known to be short."""
    lanes = target.lanes
    return min(lanes, 1 << max(size - 1, 0).bit_length()) if isinstance(size, int) else lanes


class KernelCode(Arguments):
    """One function of a CPU kernel, with the kernel's arguments loaded from the frame."""

    # A vector is streamed to one of these buffers if these bits of its address are all 0.
    streamed: Mapping[Buffer, Int] = {}

    def __init__(self, code: Code, signature: Signature, target: Target) -> None:
        super().__init__(code, signature)
        self.target = target
        for item, number in signature.arguments.items():
            entry = code.word("%arguments", number)
            if isinstance(item, Buffer):
                self.addresses[item] = code.pointer("%frame", entry)
            else:
                self._sizes[item] = code.word("%frame", entry)

    def fail(self, number: int, value: Int) -> None:
        self._record_failure(self.code.at("i64", "%frame", abi.FAILURE), number, value)

    def task_range(self, units: Int) -> tuple[Int, Int]:
        """The start and stop of the work units that this task runs."""
        number, count = self.code.int("%number"), self.code.int("%count")
        return units * number // count, units * (number + 1) // count


def define_kernel(
    name: str,
    signature: Signature,
    target: Target,
    estimate: Callable[[KernelCode], tuple[Int, Int]],
    task: Callable[[KernelCode], None],
) -> Module:
    """Define a kernel whose independent units of work are divided among parallel tasks.

    `estimate` emits the number of units and their total work. `task` emits the body of a task.
    """
    module = Module()
    task(KernelCode(module.function("task", abi.TASK_PARAMETERS, export=False), signature, target))
    code = module.function(name, abi.STEP_PARAMETERS)
    units, work = estimate(KernelCode(code, signature, target))
    threads = (work // _THREAD_WORK).minimum(code.word("%frame", abi.THREADS))
    count = (work // _TASK_WORK).maximum(threads).maximum(1).minimum(units).minimum(_MAX_TASKS)
    polled = (work // _WORK_PER_POLL).minimum(units).minimum(_MAX_POLLS)
    frame = ("ptr", "%frame"), ("ptr", "%arguments")
    with code.when(work < TINY_WORK):
        with code.when(units > 0):
            code.call("void", "task", *frame, ("i64", 0), ("i64", 1))
        code.leave()
    code.call("void", abi.PARALLEL_FOR, *frame, ("ptr", "@task"), ("i64", count), ("i64", polled))
    return module


class Strip(Point):
    """Emits vector code for `lanes` consecutive positions of one axis, at `point` in the others."""

    # If a masked strip can have only these numbers of lanes: the number, and the possible ones.
    lengths: tuple[Int, Sequence[int]] | None = None

    def __init__(
        self,
        point: Point,
        axis: int,
        start: Int,
        lanes: int,
        mask: str | None,
        known: dict[Expr, str],
    ) -> None:
        super().__init__(point.kernel, point.positions, known, lanes)
        assert isinstance(point.kernel, KernelCode)
        self.context = point.kernel
        self.point, self.axis, self.start, self.mask = point, axis, start, mask

    def _nested(self) -> Vectors:
        point = self.point.moved([], [])
        return Strip(point, self.axis, self.start, self.lanes, self.mask, self.known)

    def _stride(self, index: Index) -> Int:
        return self.kernel.size(index.stride(self.axis))

    def _varying(self, index: Index) -> list[tuple[Expr, Size]]:
        return [term for term in index.computed if term[0] not in self.point.known]

    def _index(self, index: Index) -> str:
        total = self.splat(self.point.offset(index) + self.start * self._stride(index), "i64")
        steps = [(self.known[at], self.kernel.size(stride)) for at, stride in self._varying(index)]
        if self.lanes > 1:
            steps.append((self.lane_numbers("i64"), self._stride(index)))
        for position, stride in steps:
            step = self.operation("mul", INT64, position, self.splat(stride, "i64"))
            total = self.operation("add", INT64, total, step)
        return total

    def _is_dense(self, index: Index) -> bool:
        return index.stride(self.axis) == 1 and not self._varying(index)

    def _address(self, access: Access, lane: int = 0) -> str:
        """Where a lane's element is, leaving out the computed positions that vary."""
        return self.point.address(access, (self.start + lane) * self._stride(access.index))

    def _addresses(self, access: Access, offsets: str) -> str:
        kind = scalar_type(memory_type(access.buffer.dtype))
        base = self.kernel.addresses[access.buffer]
        return self.code.let(f"getelementptr {kind}, ptr {base}, {self.type(INT64)} {offsets}")

    def _read(self, access: Access) -> str:
        dtype, index = memory_type(access.buffer.dtype), access.index
        stride, looked_up = index.stride(self.axis), self._varying(index)
        if self._is_dense(index):
            return self.load(self._address(access), dtype, self.mask)
        if self.lanes == 1:
            return self.load(self._addresses(access, self._index(index)), dtype)
        # A gather is several times slower than loads and shuffles.
        if stride == -1 and not looked_up:
            mask = self.mask and self._reversed(self.mask, BOOL)
            lowest = self._address(access, self.lanes - 1)
            return self._reversed(self.load(lowest, dtype, mask), dtype)
        if isinstance(stride, int) and 1 < stride <= _MAX_SHUFFLED_STRIDE and not looked_up:
            return self._read_every(stride, access)
        if self.mask is None and all(self._is_in_memory(at) for at, _ in looked_up):
            return self.load_each([self._looked_up(access, i) for i in range(self.lanes)], dtype)
        return self._gather(access)

    def _reversed(self, vector: str, dtype: DType) -> str:
        return self.shuffle(self.type(dtype), vector, "poison", range(self.lanes)[::-1])

    def _read_every(self, stride: int, access: Access) -> str:
        """Load all from the first lane's element to the last one's, and drop what lies between."""
        dtype, lanes, first = memory_type(access.buffer.dtype), self.lanes, self._address(access)
        starts = [min(n * lanes, (lanes - 1) * (stride - 1)) for n in range(stride)]
        vectors = [
            self.load(self.code.at(scalar_type(dtype), first, at), dtype, self._spread(at, stride))
            for at in starts
        ]
        wanted = range(0, lanes * stride, stride)
        return self.picked(
            vectors, [(at // lanes, at - starts[at // lanes]) for at in wanted], dtype
        )

    def _spread(self, start: int, stride: int, *, rounds_up: bool = True) -> str | None:
        """The mask for memory from `start` on, in which the lanes lie `stride` apart."""
        if self.mask is None:
            return None
        owners = [(start + i + (stride - 1) * rounds_up) // stride for i in range(self.lanes)]
        return self.shuffle(self.type(BOOL), self.mask, "zeroinitializer", owners)

    def _is_in_memory(self, position: Expr) -> bool:
        return position.op == "load" and not self._varying(position.detail.index)

    def _looked_up(self, access: Access, lane: int) -> str:
        """A lane's address. Loading its positions again is quicker than extracting them."""
        offset = (self.start + lane) * self._stride(access.index)
        for at, stride in self._varying(access.index):
            position = self.point.load(self._address(at.detail, lane), INT64)
            offset = offset + self.code.int(position) * self.kernel.size(stride)
        return self.point.address(access, offset)

    def _gather(self, access: Access) -> str:
        dtype, offsets = memory_type(access.buffer.dtype), self._index(access.index)
        if self.context.target.has_mask_registers:
            return self.gather(self._addresses(access, offsets), dtype, self.mask)

        def extract(vector: str, kind: str, lane: int) -> str:
            return self.code.let(f"extractelement {self.of(kind)} {vector}, i32 {lane}")

        if self.mask is not None:
            # The first lane is never masked, so the idle ones can load its element, with no branch.
            first = self.splat(extract(offsets, "i64", 0), "i64")
            offsets = self.select(self.mask, offsets, first, INT64)
        kind, base = scalar_type(dtype), self.kernel.addresses[access.buffer]
        each = (self.code.int(extract(offsets, "i64", lane)) for lane in range(self.lanes))
        return self.load_each([self.code.at(kind, base, offset) for offset in each], dtype)

    def _write_all(self, accesses: Sequence[Access], values: Sequence[str]) -> None:
        """Stores that together fill a stretch of memory, as x, y and z do, become dense ones."""
        groups: dict[Access, dict[int, tuple[Access, str]]] = {}
        for access, value in zip(accesses, values, strict=True):
            index, constant = _split_constant(access.index, self.axis)
            groups.setdefault(Access(access.buffer, index), {})[constant] = access, value
        for rest, group in groups.items():
            count, low = len(group), min(group)
            fills = rest.index.stride(self.axis) == count and max(group) - low == count - 1
            if count == 1 or self.lanes == 1 or not fills or self._varying(rest.index):
                for access, value in group.values():
                    self._write(access, value)
                continue
            dtype, first = memory_type(rest.buffer.dtype), self._address(group[low][0])
            vectors = [group[number][1] for number in sorted(group)]
            for start in range(0, count * self.lanes, self.lanes):
                picks = [(at % count, at // count) for at in range(start, start + self.lanes)]
                address = self.code.at(scalar_type(dtype), first, start)
                mask = self._spread(start, count, rounds_up=False)
                self._store(self.picked(vectors, picks, dtype), address, rest.buffer, mask)

    def _write(self, access: Access, value: str) -> None:
        if self._is_dense(access.index):
            self._store(value, self._address(access), access.buffer, self.mask)
            return
        write = self.store if self.lanes == 1 else self.scatter
        addresses = self._addresses(access, self._index(access.index))
        write(value, addresses, memory_type(access.buffer.dtype), self.mask)

    def _store(self, value: str, address: str, buffer: Buffer, mask: str | None) -> None:
        code, dtype = self.code, memory_type(buffer.dtype)
        bits, width = self.context.streamed.get(buffer), self.context.target.vector_bytes
        if mask is not None and mask == self.mask and self.lengths:
            length, (usual, *others) = self.lengths
            store = functools.partial(self.store_first, value, address, dtype)
            cases = {count: functools.partial(store, count) for count in others}
            code.switch(length, cases, functools.partial(store, usual))
            return
        if bits is None or mask is not None or self.lanes * dtype.itemsize < width:
            self.store(value, address, dtype, mask)
            return
        code.switch(
            code.int(code.let(f"ptrtoint ptr {address} to i64")) & bits,
            {0: lambda: self.stream(value, address, dtype, width)},
            lambda: self.store(value, address, dtype),
        )


def _split_constant(index: Index, axis: int) -> tuple[Index, int]:
    """An index less its unrolled axes and its place within a step of `axis`, and what those add."""
    offset, step = index.offset, index.stride(axis)
    within = offset % step if isinstance(offset, int) and isinstance(step, int) and step > 1 else 0
    rest, constant = [], within
    for position, stride in index.computed:
        if position.op == "literal" and isinstance(stride, int):
            constant += position.detail * stride
        else:
            rest.append((position, stride))
    return Index(offset - within, index.strides, tuple(rest)), constant


def vector_loop(
    point: Point,
    axis: Axis,
    span: tuple[Int, Int],
    lanes: int,
    body: Callable[[Strip], None],
    stores: Sequence[Store] = (),
    values: Sequence[Expr] = (),
    supplied: Sequence[Expr] = (),
    *,
    interleave: bool = False,
    unroll: bool = False,
) -> None:
    """Emit a vectorised loop over a span of the axis, calling `body` for each strip.

    Each end of the span must be a multiple of `lanes`, or the end of the axis. `body` may evaluate
    `stores` and `values`, whose loop-invariant parts are hoisted. `body` itself provides the
    `supplied` expressions. With `interleave`, a strip may have several times `lanes` lanes.
    `unroll` is as in `steps`.
    """
    code = point.code
    point = point.moved([], [])
    assert isinstance(point.kernel, KernelCode)
    target = point.kernel.target
    roots = [*values, *store_expressions(stores)]
    changes = varying(roots, [axis.number], supplied)
    changing = [expr for expr in changes if changes[expr] and expr not in supplied]
    used = dict.fromkeys((*roots, *(arg for each in changing for arg in each.args)))
    invariants = {expr: point.value(expr) for expr in used if not changes.get(expr)}
    for index in (*(store.access.index for store in stores), *map(index_of, changing)):
        if index is not None:
            point.offset(index)

    def loop(start: Int, stop: Int, width: int, *, is_masked: bool) -> None:
        vec = Vectors(code, width)
        known = {x: vec.splat(value, scalar_type(x.dtype)) for x, value in invariants.items()}
        for at in steps(start, stop, width, unroll=unroll):
            mask = vec.first_lanes(stop - at) if is_masked else None
            strip = Strip(point, axis.number, at, width, mask, known)
            # AVX2's masked stores take a dozen cycles on AMD's processors.
            if is_masked and isinstance(axis.size, int) and not target.has_mask_registers:
                lengths = [axis.size % width, *[width] * is_interleaved]
                strip.lengths = (stop - at).minimum(width), lengths
            body(strip)

    start, stop = span
    is_exact = lanes == 1 or (isinstance(axis.size, int) and axis.size % lanes == 0)
    # For a short body, a separate masked tail loop is cheaper than a mask on every strip.
    is_short = isinstance(axis.size, int) and len(changing) <= _SHORT_BODY
    strided = any(
        index.stride(axis.number) not in (-1, 0, 1) or any(map(changes.get, index.positions))
        for index in (x.detail.index for x in changing if x.op == "load")
    )
    width = lanes
    if interleave and lanes > 1 and not strided:
        width *= _interleaving(changing, bool(values) and not supplied, target)
    while width > max(lanes, sizes.bounds(axis.size)[1]):
        width //= 2
    is_interleaved = width > lanes
    if is_interleaved or (not is_exact and (is_short or strided or not target.has_mask_registers)):
        tail_start = start + (stop - start) // width * width
        loop(start, tail_start, width, is_masked=False)
        start = tail_start
    loop(start, stop, lanes, is_masked=not is_exact)


def steps(start: Int, stop: Int, step: int, *, unroll: bool) -> Iterator[Int]:
    """The positions of a loop. With `unroll`, one with constant bounds is written out."""
    if isinstance(start.value, int) and isinstance(stop.value, int):
        positions = range(start.value, stop.value, step)
        if not positions or unroll:
            yield from map(start.code.int, positions)
            return
    with start.code.range(start, stop, step) as at:
        yield at


def _interleaving(body: Sequence[Expr], accumulates: bool, target: Target) -> int:
    """How many vectors to compute side by side.

    A routine or an accumulation is one long chain of dependent instructions, and a processor looks
    too few instructions ahead to overlap enough of those by itself.
    """
    routines = [x.detail.cost for x in body if x.op == "call"]
    if not (routines or accumulates):
        return 1
    widest = max((x.dtype.itemsize for x in body), default=4)
    cost = (sum(routines) + len(body)) * max(widest // 4, 1)
    most = 2 if target.has_mask_registers else 4
    return next((n for n in (most, 2) if n * cost <= _MAX_INTERLEAVED_COST), 1)
