"""Encodes steps as the records that the driver walks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from samediff.backends.cpu.python.entry import driver
from samediff.backends.cpu.runtime import driver as opcodes
from samediff.backends.cpu.runtime.driver import RECORD_HEADER_WORDS
from samediff.backends.cpu.runtime.frames import FrameLayout
from samediff.backends.cpu.runtime.loader import load_kernels, load_loop
from samediff.backends.cpu.runtime.native_loops import NativeLoop, tiny_loops
from samediff.backends.cpu.runtime.split_loops import SplitLoop, split_loops
from samediff.backends.cpu.runtime.timing import STAMP
from samediff.backends.llvm.jit import Library
from samediff.backends.llvm.signature import Signature
from samediff.compiler.loop_ir.expr import Buffer
from samediff.compiler.loop_ir.sizing import BindSize, CheckSizes, Reserve
from samediff.compiler.loop_ir.steps import HostStep, LoopKernel, MatmulKernel, Step
from samediff.compiler.lowering.control_flow import Jump, JumpTarget, RowPointer
from samediff.core.locks import cached_property, state_without
from samediff.shapes.sizes import Size, product

_NOT_KERNELS = HostStep, JumpTarget, Jump, RowPointer, BindSize, CheckSizes, Reserve


class Records:
    """Loads the steps' kernels, and adds the sizes that the steps use to the frame."""

    def __init__(self, steps: Sequence[Step], frame: FrameLayout) -> None:
        self.steps, self._frame = steps, frame
        self.signatures = {x: Signature(x) for x in steps if not isinstance(x, _NOT_KERNELS)}
        # The words of the size table that must not have overflowed when a step runs.
        self.sizes_of = {x: list(map(frame.sizes.word, self._sizes(x))) for x in steps}
        self._conditions = {
            x: frame.sizes.condition(x.guard) for x in steps if isinstance(x, CheckSizes)
        }
        self.split_loops = {x.steps[0]: x for x in split_loops(steps, frame)}
        loops = (NativeLoop(x, self.signatures, frame) for x in tiny_loops(steps))
        self.native_loops = {x.steps[0]: x for x in loops}

    @cached_property
    def kernels(self) -> dict[Step, tuple[int, Library]]:
        return load_kernels(self.signatures)

    @cached_property
    def loop_libraries(self) -> dict[NativeLoop, Library]:
        return {x: load_loop(x) for x in self.native_loops.values()}

    @cached_property
    def _split_kernels(self) -> dict[Step, tuple[int, Library]]:
        loops = self.split_loops.values()
        return load_kernels({step: y for x in loops for step, y in x.signatures.items()})

    def __getstate__(self) -> dict[str, object]:
        return state_without(self, "kernels", "loop_libraries", "_split_kernels")

    def _sizes(self, step: Step) -> Iterator[Size]:
        if step in self.signatures:
            yield from (x for x in self.signatures[step].arguments if not isinstance(x, Buffer))
        # No buffer bounds the loops of some kernels, as in the sum of a broadcast.
        if isinstance(step, LoopKernel):
            yield product(axis.size for axis in (*step.kept, *step.reduced))
        elif isinstance(step, MatmulKernel):
            yield product(axis.size for axis in step.a_k_axes)
        elif isinstance(step, RowPointer):
            yield step.row.bytes
        elif isinstance(step, Reserve):
            yield reserved_bytes(step)

    def record(self, step: Step) -> tuple[int, list[int]]:
        """A step's address or opcode, and its arguments. A jump's target is left as 0."""
        frame, entry = self._frame, self._frame.entry
        match step:
            case HostStep():
                return opcodes.STOP, []
            case RowPointer() | Jump():
                return _control_record(step, entry)
            case BindSize(symbol=symbol):
                arguments = entry(symbol.size), entry(step.source), step.position, frame.first_size
                return opcodes.BIND_SIZE, [*arguments, *frame.sizes.operations_after(symbol)]
            case CheckSizes():
                return opcodes.CHECK_SIZES, [frame.first_size + self._conditions[step]]
            case Reserve():
                return opcodes.RESERVE, [entry(reserved_bytes(step)), entry(step.buffer) + 1]
        return self.kernels[step][0], [entry(x) for x in self.signatures[step].arguments]

    def private_table(self, loop: SplitLoop) -> list[int]:
        """The table that each thread walks in a split loop."""
        words, positions, entry = [0], {}, loop.entries.__getitem__
        for step in loop.steps:
            positions[step] = len(words)
            if isinstance(step, RowPointer | Jump):
                address, arguments = _control_record(step, entry)
            elif step in loop.signatures:
                address = self._split_kernels[step][0]
                arguments = list(map(entry, loop.signatures[step].arguments))
            else:
                continue
            words += [address, len(arguments), *arguments]
        for jump in (x for x in loop.steps if isinstance(x, Jump)):
            words[positions[jump] + RECORD_HEADER_WORDS] = positions[jump.target]
        return [*words, opcodes.END, 0]


def _control_record(
    step: RowPointer | Jump, entry: Callable[[Buffer | Size], int]
) -> tuple[int, list[int]]:
    if isinstance(step, RowPointer):
        taken = step.row, step.whole, step.index, step.row.bytes
        return opcodes.ROW_POINTER, [entry(x) for x in taken]
    return (opcodes.JUMP_UNLESS, [0, entry(step.unless)]) if step.unless else (opcodes.JUMP, [0])


def reserved_bytes(step: Reserve) -> Size:
    return step.count * step.buffer.dtype.itemsize


class StepTable:
    """If `timed`, the clock is read before each step and after the last, so loops are plain."""

    def __init__(self, records: Records, *, timed: bool) -> None:
        words = [0]  # so that no record is at 0
        positions: dict[Step, int] = {}
        step_at: dict[int, Step] = {}
        self.loop_at: dict[int, NativeLoop | SplitLoop] = {}
        # The words that must hold the address of the timing log, which each launch fills in.
        self.log_positions: list[int] = []

        def read_clock(number: int) -> None:
            if timed:
                self.log_positions.append(len(words) + RECORD_HEADER_WORDS)
                words.extend([driver().library[STAMP], 2, 0, number])

        for number, step in enumerate(records.steps):
            if step in records.split_loops and not timed:
                # Before the label, since it is tried only once.
                split = self.loop_at[len(words)] = records.split_loops[step]
                arguments = [0, 0, *split.arguments, *records.private_table(split)]
                words += [opcodes.SPLIT_LOOP, len(arguments), *arguments]
            positions[step] = len(words)
            if step in records.native_loops and not timed:
                loop = records.native_loops[step]
                library = records.loop_libraries[loop]
                self.loop_at[len(words)] = loop
                arguments = [0, library[loop.name], *[0] * len(loop.steps), *loop.entries]
                words += [opcodes.NATIVE_LOOP, len(arguments), *arguments]
            elif not isinstance(step, JumpTarget):
                read_clock(number)
                step_at[len(words)] = step
                address, arguments = records.record(step)
                words += [address, len(arguments), *arguments]
        read_clock(len(records.steps))
        for position, step in step_at.items():
            if isinstance(step, Jump):
                words[position + RECORD_HEADER_WORDS] = positions[step.target]
        for position, each in self.loop_at.items():
            first = position + RECORD_HEADER_WORDS
            words[first] = first + words[position + 1]
            if isinstance(each, SplitLoop):
                words[first + 1] = positions[each.steps[-1]]
                continue
            for at, step in enumerate(each.steps, first + opcodes.LOOP_ARGUMENTS):
                words[at] = positions[step]
        self.words = np.array([*words, opcodes.END, 0], np.int64)
        self.step_at: Mapping[int, Step] = step_at

    def after(self, position: int) -> int:
        """The position of the next record."""
        return position + RECORD_HEADER_WORDS + int(self.words[position + 1])
