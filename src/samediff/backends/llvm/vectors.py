"""The loop IR's pure operations as LLVM instructions, on a fixed number of lanes."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence

import numpy as np

from samediff.backends.llvm.builder import Code, Int, IntLike
from samediff.compiler.loop_ir.expr import Expr, Loop, Routine, postorder
from samediff.core.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, SIGNED, DType, Scalar

# The instruction for floats, for signed integers and for the rest.
_INSTRUCTIONS = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "", ""),
    "quotient": ("", "sdiv", "udiv"),
    "remainder": ("", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
}
_INTRINSICS = {
    "abs": "fabs",
    "sqrt": "sqrt",
    "floor": "floor",
    "rint": "rint",
    "fma": "fma",
    "mad": "fmuladd",
    "copysign": "copysign",
}


def scalar_type(dtype: DType) -> str:
    return {BOOL: "i1", FLOAT32: "float", FLOAT64: "double"}.get(dtype) or f"i{8 * dtype.itemsize}"


class Vectors:
    """Emits expressions as vector code, memoised in `known`. With one lane, values are scalars."""

    def __init__(self, code: Code, lanes: int, known: dict[Expr, str] | None = None) -> None:
        self.code, self.lanes = code, lanes
        self.known = dict(known or {})

    def type(self, dtype: DType) -> str:
        return self.of(scalar_type(dtype))

    def of(self, scalar: str) -> str:
        return scalar if self.lanes == 1 else f"<{self.lanes} x {scalar}>"

    def suffix(self, dtype: DType) -> str:
        """The type's suffix in the names of intrinsics, such as `v8f32`."""
        scalar = f"{'f' if dtype in FLOATS else 'i'}{8 * dtype.itemsize}"
        return scalar if self.lanes == 1 else f"v{self.lanes}{scalar}"

    def value(self, expr: Expr) -> str:
        for each in postorder([expr], self.known.__contains__):
            if each not in self.known:
                self.known[each] = self._emit(each, [self.known[arg] for arg in each.args])
        return self.known[expr]

    def literal(self, value: Scalar, dtype: DType) -> str:
        if dtype == BOOL:
            text = "true" if value else "false"
        elif dtype in FLOATS:
            with np.errstate(over="ignore"):
                text = "0x" + struct.pack(">d", dtype.type(value)).hex()
        else:
            half = 1 << (8 * dtype.itemsize - 1)
            text = str((int(value) + half) % (2 * half) - half)
        return text if self.lanes == 1 else f"splat ({scalar_type(dtype)} {text})"

    def splat(self, scalar: object, kind: str) -> str:
        if self.lanes == 1:
            return str(scalar)
        vector = self.of(kind)
        first = self.code.let(f"insertelement {vector} poison, {kind} {scalar}, i32 0")
        return self.shuffle(vector, first, "poison", [0] * self.lanes)

    def shuffle(self, vector: str, a: str, b: str, order: Sequence[int]) -> str:
        listed = ", ".join(f"i32 {lane}" for lane in order)
        return self.code.let(
            f"shufflevector {vector} {a}, {vector} {b}, <{len(order)} x i32> <{listed}>"
        )

    def picked(self, vectors: Sequence[str], picks: Sequence[tuple[int, int]], dtype: DType) -> str:
        """A vector whose every lane is given as (which of the vectors, which of its lanes)."""
        result = "poison"
        for number in dict.fromkeys(which for which, _ in picks):
            order = [
                self.lanes + source if which == number else lane
                for lane, (which, source) in enumerate(picks)
            ]
            result = self.shuffle(self.type(dtype), result, vectors[number], order)
        return result

    def lane_numbers(self, kind: str) -> str:
        return f"<{', '.join(f'{kind} {lane}' for lane in range(self.lanes))}>"

    def first_lanes(self, count: IntLike) -> str:
        """The mask of the lanes below a count that is not negative."""
        limit = self.code.let(f"trunc i64 {self.code.int(count).minimum(self.lanes)} to i32")
        limits = self.splat(limit, "i32")
        return self.code.let(f"icmp slt {self.of('i32')} {self.lane_numbers('i32')}, {limits}")

    def strips(self, length: Int) -> Iterator[tuple[Int, str | None]]:
        """Strip-mine a loop: yield (start, mask) for the full vectors, then for the masked tail."""
        full_length = length // self.lanes * self.lanes
        with self.code.range(0, full_length, self.lanes) as start:
            yield start, None
        with self.code.when(full_length < length):
            yield full_length, self.first_lanes(length - full_length)

    def transposed(self, rows: list[str], dtype: DType) -> list[str]:
        """Transpose a square of vectors, by interleaving its two halves log2(n) times."""
        half, kind = len(rows) // 2, self.type(dtype)
        low = [lane + offset for lane in range(half) for offset in (0, len(rows))]
        high = [lane + half for lane in low]
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [self.shuffle(kind, a, b, order) for a, b in pairs for order in (low, high)]
        return rows

    def multiply_add(self, dtype: DType, a: str, b: str, c: str) -> str:
        if dtype in FLOATS:
            return self.operation("mad", dtype, a, b, c)
        return self.operation("add", dtype, self.operation("mul", dtype, a, b), c)

    def mask_bits(self, mask: str) -> str:
        return (
            mask
            if self.lanes == 1
            else self.code.let(f"bitcast {self.of('i1')} {mask} to i{self.lanes}")
        )

    def any(self, mask: str) -> str:
        return self.code.let(f"icmp ne i{self.lanes} {self.mask_bits(mask)}, 0")

    def select(self, mask: str, a: str, b: str, dtype: DType) -> str:
        kind = self.type(dtype)
        return self.code.let(f"select {self.of('i1')} {mask}, {kind} {a}, {kind} {b}")

    def load(self, address: str, dtype: DType, mask: str | None = None) -> str:
        """Load contiguous elements. Masked-off lanes are 0, and their memory is not touched."""
        kind = self.type(dtype)
        if mask is None:
            return self.code.let(f"load {kind}, ptr {address}, align {dtype.itemsize}")
        name = f"llvm.masked.load.{self.suffix(dtype)}.p0"
        where = ("ptr", f"align {dtype.itemsize} {address}")
        return self.code.call(kind, name, where, (self.of("i1"), mask), (kind, "zeroinitializer"))

    def store(self, value: str, address: str, dtype: DType, mask: str | None = None) -> None:
        kind = self.type(dtype)
        if mask is None:
            self.code.do(f"store {kind} {value}, ptr {address}, align {dtype.itemsize}")
        else:
            name = f"llvm.masked.store.{self.suffix(dtype)}.p0"
            where = ("ptr", f"align {dtype.itemsize} {address}")
            self.code.call("void", name, (kind, value), where, (self.of("i1"), mask))

    def store_first(self, value: str, address: str, dtype: DType, count: int) -> None:
        """Store the first lanes without a mask. LLVM divides them into powers of two."""
        part = self.shuffle(self.type(dtype), value, "poison", range(count))
        kind = f"<{count} x {scalar_type(dtype)}>"
        self.code.do(f"store {kind} {part}, ptr {address}, align {dtype.itemsize}")

    def stream(self, value: str, address: str, dtype: DType, alignment: int) -> None:
        """A non-temporal store, which bypasses the caches."""
        where = f"ptr {address}, align {alignment}"
        self.code.do(f"store {self.type(dtype)} {value}, {where}, !nontemporal !{{i32 1}}")

    def gather(self, addresses: str, dtype: DType, mask: str | None) -> str:
        name, kind = f"llvm.masked.gather.{self.suffix(dtype)}.v{self.lanes}p0", self.type(dtype)
        where = (self.of("ptr"), f"align {dtype.itemsize} {addresses}")
        wanted = (self.of("i1"), mask or self.literal(True, BOOL))
        return self.code.call(kind, name, where, wanted, (kind, "zeroinitializer"))

    def strided_load(self, address: str, stride: Int, dtype: DType) -> str:
        """Load evenly spaced elements one by one, which beats most processors' gathers."""
        places = [self.code.at(scalar_type(dtype), address, stride * i) for i in range(self.lanes)]
        return self.load_each(places, dtype)

    def load_each(self, addresses: Sequence[str], dtype: DType) -> str:
        """Load each lane from an address of its own."""
        kind, vector = scalar_type(dtype), "poison"
        for lane, address in enumerate(addresses):
            element = Vectors(self.code, 1).load(address, dtype)
            vector = self.code.let(
                f"insertelement {self.type(dtype)} {vector}, {kind} {element}, i32 {lane}"
            )
        return vector

    def scatter(self, value: str, addresses: str, dtype: DType, mask: str | None) -> None:
        name = f"llvm.masked.scatter.{self.suffix(dtype)}.v{self.lanes}p0"
        where = (self.of("ptr"), f"align {dtype.itemsize} {addresses}")
        wanted = (self.of("i1"), mask or self.literal(True, BOOL))
        self.code.call("void", name, (self.type(dtype), value), where, wanted)

    def operation(self, op: str, dtype: DType, *args: str) -> str:
        kind = self.type(dtype)
        if op in _INTRINSICS:
            name = f"llvm.{_INTRINSICS[op]}.{self.suffix(dtype)}"
            return self.code.call(kind, name, *((kind, arg) for arg in args))
        if op == "neg":
            text = f"fneg {kind}" if dtype in FLOATS else f"sub {kind} zeroinitializer,"
            return self.code.let(f"{text} {args[0]}")
        instruction = _INSTRUCTIONS[op][0 if dtype in FLOATS else 1 if dtype in SIGNED else 2]
        return self.code.let(f"{instruction} {kind} {args[0]}, {args[1]}")

    def _emit(self, expr: Expr, args: list[str]) -> str:
        match expr.op:
            case "literal":
                return self.literal(expr.detail, expr.dtype)
            case "select":
                return self.select(args[0], args[1], args[2], expr.dtype)
            case "convert" | "bitcast":
                return self._convert(expr.op, args[0], expr.args[0].dtype, expr.dtype)
            case "call":
                routine: Routine = expr.detail
                bound = dict(zip(routine.arguments, args, strict=True))
                return Vectors(self.code, self.lanes, bound).value(routine.result)
            case "when":
                return self._when(expr.detail, args[0], args[1])
            case "loop":
                return " ".join(self._loop(expr.detail, args))
            case "loop_result":
                return args[0].split()[int(expr.detail)]
        return self.operation(expr.op, expr.args[0].dtype, *args)

    def _convert(self, op: str, value: str, source: DType, target: DType) -> str:
        grows = source == BOOL or target.itemsize > source.itemsize
        if op == "bitcast":
            instruction = op
        elif source in FLOATS and target in FLOATS:
            instruction = "fpext" if grows else "fptrunc"
        elif source in FLOATS:
            instruction = "fptosi" if target in SIGNED else "fptoui"
        elif target in FLOATS:
            instruction = "sitofp" if source in SIGNED else "uitofp"
        elif grows:
            instruction = "sext" if source in SIGNED else "zext"
        else:
            instruction = "trunc" if target.itemsize < source.itemsize else "bitcast"
        return self.code.let(f"{instruction} {self.type(source)} {value} to {self.type(target)}")

    def _when(self, wanted: Expr, condition: str, otherwise: str) -> str:
        result = self.code.variable(self.type(wanted.dtype), otherwise)
        with self.code.when(self.any(condition)):
            value = Vectors(self.code, self.lanes, self.known).value(wanted)
            result.set(self.select(condition, value, otherwise, wanted.dtype))
        return result.get()

    def _nested(self) -> Vectors:
        """An emitter for a nested block, whose values are not known outside it."""
        return Vectors(self.code, self.lanes, self.known)

    def _loop(self, loop: Loop, initial: Sequence[str]) -> list[str]:
        inside = self._nested()
        state = {
            x: self.code.variable(self.type(x.dtype), value)
            for x, value in zip(loop.state, initial, strict=True)
        }

        def any_lane_active() -> str:
            inside.known.update((x, variable.get()) for x, variable in state.items())
            return self.any(inside.value(loop.condition))

        with self.code.loop(any_lane_active):
            active = inside.value(loop.condition)
            for x, next_value in zip(loop.state, loop.next_state, strict=True):
                state[x].set(
                    self.select(active, inside.value(next_value), inside.known[x], x.dtype)
                )
        return [variable.get() for variable in state.values()]
