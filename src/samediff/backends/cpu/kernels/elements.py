"""What all CPU kernels share: the split into parallel tasks, and the vectorised inner loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence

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
_SHORT_BODY = 16
# Bounds the code of an interleaved loop, and so its spills and its compile time.
_MAX_INTERLEAVED_COST = 224


def lanes_for(size: Size, target: Target) -> int:
    """The target's lanes, or fewer for an axis that is known to be short."""
    lanes = target.lanes
    return min(lanes, 1 << max(size - 1, 0).bit_length()) if isinstance(size, int) else lanes


class KernelCode(Arguments):
    """One function of a CPU kernel, with the kernel's arguments loaded from the frame."""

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
        self.point, self.axis, self.start, self.mask = point, axis, start, mask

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

    def _addresses(self, access: Access) -> tuple[str, bool]:
        """(address, True) if the lanes are contiguous, or else (vector of addresses, False)."""
        if access.index.stride(self.axis) == 1 and not self._varying(access.index):
            return self.point.address(access, self.start), True
        kind, base = (
            scalar_type(memory_type(access.buffer.dtype)),
            self.kernel.addresses[access.buffer],
        )
        offsets = f"{self.type(INT64)} {self._index(access.index)}"
        return self.code.let(f"getelementptr {kind}, ptr {base}, {offsets}"), self.lanes == 1

    def _read(self, access: Access) -> str:
        dtype, index = memory_type(access.buffer.dtype), access.index
        if self.lanes > 1 and index.stride(self.axis) == -1 and not self._varying(index):
            # A gather is several times slower than a load and a shuffle.
            lowest = self.point.address(access, self.start * -1 - (self.lanes - 1))
            mask = self.mask and self._reversed(self.mask, BOOL)
            return self._reversed(self.load(lowest, dtype, mask), dtype)
        if self.lanes > 1 and self.mask is None and _is_strided(index, self.axis):
            stride = self._stride(index)
            return self.strided_load(self.point.address(access, self.start * stride), stride, dtype)
        addresses, is_dense = self._addresses(access)
        return (self.load if is_dense else self.gather)(addresses, dtype, self.mask)

    def _reversed(self, vector: str, dtype: DType) -> str:
        return self.shuffle(self.type(dtype), vector, "poison", range(self.lanes)[::-1])

    def _write(self, access: Access, value: str) -> None:
        addresses, is_dense = self._addresses(access)
        write = self.store if is_dense else self.scatter
        write(value, addresses, memory_type(access.buffer.dtype), self.mask)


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
) -> None:
    """Emit a vectorised loop over a span of the axis, calling `body` for each strip.

    The span must start at a multiple of `lanes`. `body` may evaluate `stores` and `values`, whose
    loop-invariant parts are hoisted. `body` itself provides the `supplied` expressions. With
    `interleave`, a strip may have several times `lanes` lanes.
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
        if isinstance(start.value, int) and start.value == stop.value:
            return
        vec = Vectors(code, width)
        known = {x: vec.splat(value, scalar_type(x.dtype)) for x, value in invariants.items()}
        with code.range(start, stop, width) as at:
            mask = vec.first_lanes(stop - at) if is_masked else None
            body(Strip(point, axis.number, at, width, mask, known))

    start, stop = span
    is_exact = lanes == 1 or (isinstance(axis.size, int) and axis.size % lanes == 0)
    # For a short body, a separate masked tail loop is cheaper than a mask on every strip.
    is_short = isinstance(axis.size, int) and len(changing) <= _SHORT_BODY
    strided = any(x.op == "load" and _is_strided(x.detail.index, axis.number) for x in changing)
    width = lanes
    if interleave and lanes > 1 and not strided:
        width *= _interleaving(changing, bool(values) and not supplied, target)
    while width > max(lanes, sizes.bounds(axis.size)[1]):
        width //= 2
    if width > lanes or (not is_exact and (is_short or strided or not target.has_mask_registers)):
        tail_start = start + (stop - start) // width * width
        loop(start, tail_start, width, is_masked=False)
        start = tail_start
    loop(start, stop, lanes, is_masked=not is_exact)


def _interleaving(body: Sequence[Expr], accumulates: bool, target: Target) -> int:
    """How many vectors to compute side by side.

    A routine or an accumulation is one long chain of dependent instructions, and a processor looks
    too few instructions ahead to overlap enough of those by itself.
    """
    routines = [x.detail.cost for x in body if x.op == "call"]
    indices = [index for index in map(index_of, body) if index is not None]
    if not (routines or accumulates) or any(set(x.positions) & set(body) for x in indices):
        return 1
    widest = max((x.dtype.itemsize for x in body), default=4)
    cost = (sum(routines) + len(body)) * max(widest // 4, 1)
    most = 2 if target.has_mask_registers else 4
    return next((n for n in (most, 2) if n * cost <= _MAX_INTERLEAVED_COST), 1)


def _is_strided(index: Index, axis: int) -> bool:
    return index.stride(axis) not in (-1, 0, 1) and not index.computed
