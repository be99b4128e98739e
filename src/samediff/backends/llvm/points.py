"""Evaluates a kernel's expressions at one position of its loops: loads, stores and checks."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from samediff.backends.llvm.builder import Code, Int, IntLike
from samediff.backends.llvm.signature import Signature
from samediff.backends.llvm.vectors import Vectors, scalar_type
from samediff.compiler.loop_ir.expr import Access, Buffer, Expr, Index, postorder, storage_type
from samediff.compiler.loop_ir.steps import Axis, Store, store_expressions
from samediff.core.dtypes import BOOL, INT64, UINT8, DType
from samediff.shapes.sizes import Size


def memory_type(dtype: DType) -> DType:
    return UINT8 if dtype == BOOL else storage_type(dtype)


class Arguments:
    """The addresses and sizes that a kernel takes. Each back end's subclass emits their loads."""

    def __init__(self, code: Code, signature: Signature) -> None:
        self.code, self.signature = code, signature
        self.addresses: dict[Buffer, str] = {}
        self._sizes: dict[Size, Int] = {}

    def size(self, size: Size) -> Int:
        return self.code.int(size) if isinstance(size, int) else self._sizes[size]

    def offset(self, index: Index) -> Int:
        return self.code.int(0) if index.offset == 0 else self._sizes[index.offset]

    def fail(self, number: int, value: Int) -> None:
        """Emit code that reports a failed check, numbered from 1, and returns."""
        raise NotImplementedError

    def _record_failure(self, slot: str, failure: IntLike, value: Int) -> None:
        """Atomically record the first failure in `slot` and its value in the next word; return."""
        code = self.code
        claim = code.let(f"cmpxchg ptr {slot}, i64 0, i64 {failure} monotonic monotonic")
        with code.when(code.let(f"extractvalue {{i64, i1}} {claim}, 1")):
            code.set_word(slot, 1, value)
        code.leave()


class Point(Vectors):
    """Emits scalar code at one point of a kernel's iteration space.

    `positions` maps axis numbers to loop counters. Any other axis is at 0.
    """

    def __init__(
        self,
        kernel: Arguments,
        positions: Mapping[int, Int],
        known: dict[Expr, str] | None = None,
        lanes: int = 1,
    ) -> None:
        super().__init__(kernel.code, lanes, known)
        self.kernel, self.positions = kernel, positions
        self.mask: str | None = None
        self._offsets: dict[Index, Int] = {}

    def moved(self, axes: Sequence[Axis], positions: Sequence[Int]) -> Point:
        """This point inside further loops, whose axes are at `positions`."""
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

    def address(self, access: Access, extra_offset: IntLike = 0) -> str:
        kind = scalar_type(memory_type(access.buffer.dtype))
        return self.code.at(
            kind, self.kernel.addresses[access.buffer], self.offset(access.index) + extra_offset
        )

    def run(self, stores: Sequence[Store]) -> None:
        """Compute all the values, and only then store them."""
        for expr in store_expressions(stores):
            self.value(expr)
        values = [self.known[store.value] for store in stores]
        for number, store in enumerate(stores):
            if store.value.dtype == BOOL:
                values[number] = self._convert("convert", values[number], BOOL, UINT8)
        self._write_all([store.access for store in stores], values)

    def _nested(self) -> Vectors:
        return Point(self.kernel, self.positions, self.known, self.lanes)

    def _write_all(self, accesses: Sequence[Access], values: Sequence[str]) -> None:
        for access, value in zip(accesses, values, strict=True):
            self._write(access, value)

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
            self.kernel.fail(self.kernel.signature.checks[expr.detail] + 1, code.int(shown))


def varying(
    roots: Sequence[Expr], axes: Collection[int], supplied: Sequence[Expr] = ()
) -> dict[Expr, bool]:
    """Maps each expression, in postorder, to whether it varies along any of the axes."""
    result = dict.fromkeys(supplied, True)
    for expr in postorder(roots, lambda expr: expr.op in ("reduce", "product", "state")):
        index = index_of(expr)
        moves = index is not None and any(index.stride(axis) != 0 for axis in axes)
        result[expr] = moves or expr.op == "current" or any(map(result.get, expr.args))
    return result


def index_of(expr: Expr) -> Index | None:
    index: Index | None = expr.detail if expr.op == "index" else None
    return expr.detail.index if expr.op in ("load", "current") else index
