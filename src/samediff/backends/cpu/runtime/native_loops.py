"""Compiles a whole loop of tiny kernels into one function, which keeps its scalars in registers.

The loop's own records stay in the table. The function writes each scalar, row and size through to
memory, so it can hand any step back to the driver: one that must grow a block, fails a check or is
large enough for threads. The driver finishes that iteration, and calls the function again.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterator, Mapping, Sequence

from samediff.backends.cpu import abi
from samediff.backends.cpu.kernels.elements import TINY_WORK, KernelCode
from samediff.backends.cpu.kernels.loops import emit_in_line
from samediff.backends.cpu.python.interrupts import leave_if_stopped
from samediff.backends.cpu.runtime.driver import LOOP_ARGUMENTS
from samediff.backends.cpu.runtime.frames import FrameLayout
from samediff.backends.cpu.runtime.size_table import OPERATION_WORDS, emit_operation
from samediff.backends.llvm.builder import Code, Int, Module
from samediff.backends.llvm.points import Arguments, memory_type
from samediff.backends.llvm.signature import Signature
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import scalar_type
from samediff.compiler.loop_ir.expr import Buffer, postorder
from samediff.compiler.loop_ir.sizing import BindSize, CheckSizes, Reserve
from samediff.compiler.loop_ir.steps import LoopKernel, Step
from samediff.compiler.lowering.control_flow import Jump, JumpTarget, LoopStart, RowPointer
from samediff.compiler.lowering.maths.threefry import is_random_bits
from samediff.core.dtypes import INTEGERS
from samediff.shapes import sizes
from samediff.shapes.sizes import Size

# Beyond these, the driver's share of the time does not repay compiling the kernels again.
_MAX_KERNELS, _MAX_ELEMENTS = 32, 1024
_ITERATIONS_PER_POLL = 256


def innermost_loops(steps: Sequence[Step]) -> Iterator[Sequence[Step]]:
    """Each, from its start to the label at its end."""
    start = None
    for number, step in enumerate(steps):
        if isinstance(step, LoopStart):
            start = number
        elif start is not None and isinstance(step, Jump) and step.target is steps[start]:
            yield steps[start : number + 2]
            start = None


def tiny_loops(steps: Sequence[Step]) -> Iterator[Sequence[Step]]:
    """The innermost loops whose kernels may all be tiny."""
    for loop in innermost_loops(steps):
        is_short = sum(isinstance(x, LoopKernel) for x in loop) <= _MAX_KERNELS
        if is_short and all(map(_may_be_tiny, loop)):
            yield loop


def _may_be_tiny(step: Step) -> bool:
    if not isinstance(step, LoopKernel):
        return isinstance(step, JumpTarget | Jump | RowPointer | BindSize | CheckSizes | Reserve)
    elements = sizes.product(axis.size for axis in (*step.kept, *step.reduced))
    nominal = dict.fromkeys(sizes.symbols_in(elements), 2)
    return sizes.evaluate(elements, nominal) <= _MAX_ELEMENTS


def _draws(step: Step) -> bool:
    return isinstance(step, LoopKernel) and any(map(is_random_bits, postorder(step.expressions())))


class NativeLoop:
    """A loop's steps, with the frame words that they use numbered in order of first use."""

    def __init__(
        self, steps: Sequence[Step], signatures: Mapping[Step, Signature], frame: FrameLayout
    ) -> None:
        self.steps, self.signatures, self._frame = steps, signatures, frame
        # A buffer's address, or any other word of the frame.
        self._numbers: dict[Buffer | int, int] = {}
        self.operands = [self._operands(step) for step in steps]
        self.entries = [frame.entry(x) if isinstance(x, Buffer) else x for x in self._numbers]
        pointed = {y for x in steps if isinstance(x, RowPointer) for y in (x.row, x.whole)}
        # What a random draw counts by stays in memory. LLVM's loop strength reduction would take
        # minutes to follow it from a register through Threefry's rounds.
        drawn_with = {y.buffer for x in steps if _draws(x) for y in x.accesses()}
        in_memory = pointed | {x for x in drawn_with if x.dtype in INTEGERS}
        self.scalars = {
            number: scalar_type(memory_type(x.dtype))
            for x, number in self._numbers.items()
            if isinstance(x, Buffer)
            and x.count == 1
            and x not in in_memory
            and x not in frame.memory_plan.block_of
        }
        kinds = [signatures[x].name if x in signatures else type(x).__name__ for x in steps]
        text = repr((kinds, self.operands, self.scalars))
        self.name = "loop_" + hashlib.sha256(text.encode()).hexdigest()[:32]

    def _number(self, item: Buffer | int) -> int:
        return self._numbers.setdefault(item, len(self._numbers))

    def _numbered(self, *items: Buffer | Size) -> list[int]:
        return [self._number(x if isinstance(x, Buffer) else self._frame.entry(x)) for x in items]

    def _operands(self, step: Step) -> list[int]:
        """All that the code of a step depends on, besides its kind."""
        frame = self._frame
        match step:
            case JumpTarget():
                return []
            case Jump(unless=flag):
                return [self.steps.index(step.target), *(self._numbered(flag) if flag else [])]
            case RowPointer(row=row):
                return self._numbered(row, step.whole, step.index, row.bytes)
            case Reserve(buffer=buffer):
                return [
                    *self._numbered(step.count * buffer.dtype.itemsize),
                    self._number(frame.entry(buffer) + 1),
                ]
            case CheckSizes():
                return [self._number(frame.first_size + frame.sizes.condition(step.guard))]
            case BindSize(symbol=symbol):
                operations = [
                    self._number(frame.first_size + x) if at % OPERATION_WORDS else x
                    for at, x in enumerate(frame.sizes.operations_after(symbol))
                ]
                return [step.position, *self._numbered(symbol.size, step.source), *operations]
        return self._numbered(*self.signatures[step].arguments)

    def module(self, target: Target) -> Module:
        module = Module()
        _LoopWriter(self, module.function(self.name, abi.STEP_PARAMETERS), target).write()
        return module


class _LoopWriter:
    """The function's arguments are the steps' positions in the table, and then `entries`."""

    def __init__(self, loop: NativeLoop, code: Code, target: Target) -> None:
        self.loop, self.code, self.target = loop, code, target
        first = LOOP_ARGUMENTS + len(loop.steps)
        self._entries = [code.word("%arguments", first + x) for x in range(len(loop.entries))]
        self._words = [code.variable("i64", code.word("%frame", x)) for x in self._entries]
        self._scalars = {number: code.stack(kind) for number, kind in loop.scalars.items()}
        for number, own in self._scalars.items():
            self._copy(number, self._in_memory(number), own)
        self._labels = [code.new_label() for _ in loop.steps]
        self._iterations = code.variable("i64", 0)

    def write(self) -> None:
        for number, step in enumerate(self.loop.steps):
            if isinstance(step, JumpTarget):
                self.code.place(self._labels[number])
            else:
                self._write_step(number, step, self.loop.operands[number])
        self.continue_at(len(self.loop.steps) - 1)

    def _write_step(self, number: int, step: Step, operands: Sequence[int]) -> None:
        code, hand_back_if = self.code, functools.partial(self._hand_back_if, number)
        match step:
            case Jump():
                self._jump(*operands)
            case RowPointer():
                row, whole, index, length = operands
                offset = code.word(self.address(index), 0) * self.word(length)
                self._set(row, self.word(whole) + offset)
            case Reserve():
                hand_back_if(self.word(operands[0]) > self.word(operands[1]))
            case CheckSizes():
                hand_back_if(self.word(operands[0]).equals(0))
            case BindSize():
                position, symbol, source, *operations = operands
                self._set(symbol, code.word(self.address(source), position))
                for at in range(0, len(operations), OPERATION_WORDS):
                    operation, result, a, b = operations[at : at + OPERATION_WORDS]
                    value = emit_operation(operation, self.word(a), self.word(b), hand_back_if)
                    self._set(result, value)
            case LoopKernel():
                context = _InLineKernel(self, number, operands)
                emit_in_line(step, context, lambda work: hand_back_if(work > TINY_WORK))
                for written in (operands[context.signature.arguments[x]] for x in step.written()):
                    if written in self._scalars:
                        self._copy(written, self._scalars[written], self._in_memory(written))

    def _jump(self, target: int, flag: int | None = None) -> None:
        code, condition = self.code, "true"
        if flag is not None:
            condition = code.let(f"icmp eq i8 {code.let(f'load i8, ptr {self.address(flag)}')}, 0")
        with code.when(condition):
            if target == 0:
                self._iterations.set(done := code.int(self._iterations.get()) + 1)
                with code.when((done % _ITERATIONS_PER_POLL).equals(0), is_rare=True):
                    leave_if_stopped(code)
            code.go_to(self._labels[target])

    def continue_at(self, step: int) -> None:
        self.code.set_word("%frame", abi.NEXT, self.code.word("%arguments", LOOP_ARGUMENTS + step))

    def _hand_back_if(self, step: int, condition: str) -> None:
        with self.code.when(condition, is_rare=True):
            self.continue_at(step)
            self.code.leave()

    def word(self, number: int) -> Int:
        return self.code.int(self._words[number].get())

    def _set(self, number: int, value: Int) -> None:
        self._words[number].set(value)
        self.code.set_word("%frame", self._entries[number], value)

    def address(self, number: int) -> str:
        return self._scalars.get(number) or self._in_memory(number)

    def _in_memory(self, number: int) -> str:
        return self.code.let(f"inttoptr i64 {self.word(number)} to ptr")

    def _copy(self, number: int, source: str, target: str) -> None:
        kind = self.loop.scalars[number]
        self.code.do(f"store {kind} {self.code.let(f'load {kind}, ptr {source}')}, ptr {target}")


class _InLineKernel(KernelCode):
    """A kernel that takes its arguments from the loop's variables, and runs as one task."""

    def __init__(self, writer: _LoopWriter, step: int, operands: Sequence[int]) -> None:
        Arguments.__init__(self, writer.code, writer.loop.signatures[writer.loop.steps[step]])
        self.target, self._writer, self._step = writer.target, writer, step
        for item, number in zip(self.signature.arguments, operands, strict=True):
            if isinstance(item, Buffer):
                self.addresses[item] = writer.address(number)
            else:
                self._sizes[item] = writer.word(number)

    def fail(self, number: int, value: Int) -> None:
        self._writer.continue_at(self._step)
        super().fail(number, value)

    def task_range(self, units: Int) -> tuple[Int, Int]:
        return self.code.int(0), units
