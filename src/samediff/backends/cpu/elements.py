"""Evaluates a kernel's expressions at a position: loads, stores, checks and the vector loop."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from samediff.backends.cpu import abi
from samediff.backends.cpu.assembly import Code, Int, Module, Whole
from samediff.backends.cpu.signature import Signature
from samediff.backends.cpu.target import Target
from samediff.backends.cpu.vectors import Vectors, scalar_type
from samediff.compiler.kernels import Axis, Store, store_expressions
from samediff.compiler.loop_ir import Access, Buffer, Expr, Index, postorder, storage_type
from samediff.core.dtypes import BOOL, INT64, UINT8, DType
from samediff.core.sizes import Size

# A task should take a few microseconds at least: this many simple operations on elements.
_TASK_WORK = 1 << 17
# Less is still worth a thread of its own, which is likely to have the data in its cache.
_THREAD_WORK = 1 << 14
_MAX_TASKS = 1024
# What a load or a store is taken to cost, in simple operations, when sizing tasks.
ACCESS_COST = 2
_SHORT_BODY = 16


def memory_type(dtype: DType) -> DType:
    return UINT8 if dtype == BOOL else storage_type(dtype)


def lanes_for(size: Size, target: Target) -> int:
    """The target's lanes, or fewer for an axis that is known to be short."""
    lanes = target.lanes
    return min(lanes, 1 << max(size - 1, 0).bit_length()) if isinstance(size, int) else lanes


class KernelCode:
    """One function of a kernel, with the kernel's arguments at hand."""

    def __init__(self, code: Code, signature: Signature, target: Target) -> None:
        self.code, self.signature, self.target = code, signature, target
        self.addresses: dict[Buffer, str] = {}
        self._sizes: dict[Size, Int] = {}
        for item, number in signature.arguments.items():
            entry = code.word("%arguments", number)
            if isinstance(item, Buffer):
                self.addresses[item] = code.pointer("%frame", entry)
            else:
                self._sizes[item] = code.word("%frame", entry)

    def size(self, size: Size) -> Int:
        return self.code.int(size) if isinstance(size, int) else self._sizes[size]

    def offset(self, index: Index) -> Int:
        return self.code.int(0) if index.offset == 0 else self._sizes[index.offset]

    def share(self, units: Int) -> tuple[Int, Int]:
        """This task's part of the units."""
        number, count = self.code.int("%number"), self.code.int("%count")
        return units * number // count, units * (number + 1) // count


def define_kernel(
    name: str,
    signature: Signature,
    target: Target,
    measure: Callable[[KernelCode], tuple[Int, Int]],
    task: Callable[[KernelCode], None],
) -> Module:
    """A kernel whose tasks share independent units. `measure` gives their number and total work."""
    module = Module()
    task(KernelCode(module.function("task", abi.TASK_PARAMETERS, export=False), signature, target))
    code = module.function(name, abi.STEP_PARAMETERS)
    units, work = measure(KernelCode(code, signature, target))
    one_each = (work // _THREAD_WORK).minimum(code.word("%frame", abi.THREADS))
    count = (work // _TASK_WORK).maximum(one_each).maximum(1).minimum(units).minimum(_MAX_TASKS)
    frame = ("ptr", "%frame"), ("ptr", "%arguments")
    code.call("void", abi.PARALLEL_FOR, *frame, ("ptr", "@task"), ("i64", count))
    return module


class Point(Vectors):
    """Scalar values at given positions of the loops. Other axes count as being at 0."""

    def __init__(
        self,
        kernel: KernelCode,
        positions: Mapping[int, Int],
        known: dict[Expr, str] | None = None,
        lanes: int = 1,
    ) -> None:
        super().__init__(kernel.code, lanes, known)
        self.kernel, self.positions = kernel, positions
        self.mask: str | None = None
        self._offsets: dict[Index, Int] = {}

    def moved(self, axes: Sequence[Axis], positions: Sequence[Int]) -> Point:
        """The same point within further loops."""
        added = {axis.number: at for axis, at in zip(axes, positions, strict=True)}
        return Point(self.kernel, {**self.positions, **added}, self.known)

    def offset(self, index: Index) -> Int:
        """The value of an index, less any computed positions that are not yet known."""
        if index not in self._offsets:
            total = self.kernel.offset(index)
            for axis, position in self.positions.items():
                if index.stride(axis) != 0:
                    total = total + position * self.kernel.size(index.stride(axis))
            for computed, stride in index.computed:
                if computed in self.known:
                    total = total + self.code.int(self.known[computed]) * self.kernel.size(stride)
            self._offsets[index] = total
        return self._offsets[index]

    def address(self, access: Access, beyond: Whole = 0) -> str:
        kind = scalar_type(memory_type(access.buffer.dtype))
        return self.code.at(
            kind, self.kernel.addresses[access.buffer], self.offset(access.index) + beyond
        )

    def run(self, stores: Sequence[Store]) -> None:
        """Compute all the values, and only then store them."""
        for expr in store_expressions(stores):
            self.value(expr)
        for store in stores:
            value, dtype = self.known[store.value], store.value.dtype
            if dtype == BOOL:
                value = self._convert("convert", value, BOOL, UINT8)
            self._write(store.access, value)

    def _read(self, access: Access) -> str:
        return self.load(self.address(access), memory_type(access.buffer.dtype))

    def _write(self, access: Access, value: str) -> None:
        self.store(value, self.address(access), memory_type(access.buffer.dtype))

    def _index(self, index: Index) -> str:
        return str(self.offset(index))

    def _emit(self, expr: Expr, args: list[str]) -> str:
        if expr.op in ("load", "current"):
            value = self._read(expr.detail)
            if expr.dtype == BOOL:
                return self.code.let(f"icmp ne {self.type(UINT8)} {value}, zeroinitializer")
            return value
        if expr.op == "index":
            return self._index(expr.detail)
        if expr.op == "check":
            self._check(expr, args[0], args[1])
            return args[0]
        return super()._emit(expr, args)

    def _check(self, expr: Expr, value: str, valid: str) -> None:
        code = self.code
        failed = self.operation("xor", BOOL, valid, self.literal(True, BOOL))
        if self.mask is not None:
            failed = self.operation("and", BOOL, failed, self.mask)
        with code.when(self.any(failed)):
            shown = self._convert("convert", value, expr.dtype, INT64)
            if self.lanes > 1:
                bits = f"i{self.lanes}"
                lane = code.call(
                    bits, f"llvm.cttz.{bits}", (bits, self.mask_bits(failed)), ("i1", 0)
                )
                shown = code.let(f"extractelement {self.type(INT64)} {shown}, {bits} {lane}")
            number = self.kernel.signature.checks[expr.detail] + 1
            slot = code.at("i64", "%frame", abi.FAILURE)
            claim = code.let(f"cmpxchg ptr {slot}, i64 0, i64 {number} seq_cst seq_cst")
            with code.when(code.let(f"extractvalue {{i64, i1}} {claim}, 1")):
                code.set_word("%frame", abi.FAILED_VALUE, code.int(shown))
            code.leave()


class Strip(Point):
    """Vector values at neighbouring positions of one axis, beside a point that lacks the axis."""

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

    def _place(self, access: Access) -> tuple[str, bool]:
        """One address if the lanes are neighbours in memory, or else a vector of them."""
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
        if self.lanes > 1 and self.mask is None and _is_spaced(index, self.axis):
            stride = self._stride(index)
            return self.picked(self.point.address(access, self.start * stride), stride, dtype)
        place, is_dense = self._place(access)
        return (self.load if is_dense else self.gather)(place, dtype, self.mask)

    def _reversed(self, vector: str, dtype: DType) -> str:
        return self.shuffle(self.type(dtype), vector, "poison", range(self.lanes)[::-1])

    def _write(self, access: Access, value: str) -> None:
        place, is_dense = self._place(access)
        write = self.store if is_dense else self.scatter
        write(value, place, memory_type(access.buffer.dtype), self.mask)


def varying(roots: Sequence[Expr], axis: int, supplied: Sequence[Expr] = ()) -> dict[Expr, bool]:
    """For each expression, arguments first, whether it changes along the axis."""
    result = dict.fromkeys(supplied, True)
    for expr in postorder(roots, lambda expr: expr.op in ("reduce", "product", "state")):
        index = _index_of(expr)
        moves = expr.op == "current" or (index is not None and index.stride(axis) != 0)
        result[expr] = moves or any(result.get(arg, False) for arg in expr.args)
    return result


def vector_loop(
    point: Point,
    axis: Axis,
    span: tuple[Int, Int],
    lanes: int,
    body: Callable[[Strip], None],
    stores: Sequence[Store] = (),
    values: Sequence[Expr] = (),
    supplied: Sequence[Expr] = (),
) -> None:
    """Run `body`, which may evaluate `stores` and `values`, for each strip of a span of the axis.

    The span starts at a multiple of `lanes`. What does not change along it is computed once.
    The body itself provides the `supplied` expressions.
    """
    code = point.code
    point = point.moved([], [])
    roots = [*values, *store_expressions(stores)]
    changes = varying(roots, axis.number, supplied)
    changing = [expr for expr in changes if changes[expr] and expr not in supplied]
    wide = Vectors(code, lanes)
    for expr in (*roots, *(arg for each in changing for arg in each.args)):
        if not changes.get(expr) and expr not in wide.known:
            wide.known[expr] = wide.splat(point.value(expr), scalar_type(expr.dtype))
    for index in (*(store.access.index for store in stores), *map(_index_of, changing)):
        if index is not None:
            point.offset(index)

    start, stop = span
    is_whole = lanes == 1 or (isinstance(axis.size, int) and axis.size % lanes == 0)
    # Making a mask for every strip costs a short body more than a second copy of it does.
    is_short = isinstance(axis.size, int) and len(changing) <= _SHORT_BODY
    picks = any(x.op == "load" and _is_spaced(x.detail.index, axis.number) for x in changing)
    if not is_whole and (is_short or picks or not point.kernel.target.has_mask_registers):
        whole_stop = stop // lanes * lanes
        with code.range(start, whole_stop, lanes) as at:
            body(Strip(point, axis.number, at, lanes, None, wide.known))
        start = whole_stop
    with code.range(start, stop, lanes) as at:
        mask = None if is_whole else wide.first_lanes(stop - at)
        body(Strip(point, axis.number, at, lanes, mask, wide.known))


def _is_spaced(index: Index, axis: int) -> bool:
    return index.stride(axis) not in (-1, 0, 1) and not index.computed


def _index_of(expr: Expr) -> Index | None:
    index: Index | None = expr.detail if expr.op == "index" else None
    return expr.detail.index if expr.op in ("load", "current") else index
