"""Finds the steps that depend on weights alone. They run when those change, not in each call."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from samediff.backends.cpu.kernels.gemm.packing import PackKernel, with_packing
from samediff.backends.llvm.signature import Signature
from samediff.backends.llvm.target import Target
from samediff.compiler.loop_ir.expr import Buffer
from samediff.compiler.loop_ir.steps import LoopKernel, MatmulKernel, ScanKernel, Step
from samediff.compiler.lowering.control_flow import Jump, Mark
from samediff.shapes import sizes

# Besides packed matrices, results up to this size are worth the memory that keeping them takes.
_MAX_KEPT_BYTES = 1 << 16


@dataclass(frozen=True)
class Phases:
    setup: list[Step]
    # What the setup leaves for the main steps.
    kept: list[Buffer]
    main: list[Step]


def split_setup(
    steps: Sequence[Step], given: Collection[Buffer], outputs: Collection[Buffer], target: Target
) -> Phases:
    derived = {x for step in _steady_steps(steps, given, outputs) for x in step.written()}
    steps = with_packing(steps, {*given, *derived}, target)
    steady = _steady_steps(steps, given, outputs)
    bulky = {x for step in steady if not _is_worth_keeping(step) for x in step.written()}
    lasting = {step for step in steady if bulky.isdisjoint(step.written())}
    made = {x for step in lasting for x in step.written()}
    main = _without_unread([step for step in steps if step not in lasting], steady, set())
    kept = list(dict.fromkeys(a.buffer for x in main for a in x.accesses() if a.buffer in made))
    setup = _without_unread([step for step in steps if step in steady], steady, set(kept))
    return Phases(setup, kept, main)


def _steady_steps(
    steps: Sequence[Step], given: Collection[Buffer], outputs: Collection[Buffer]
) -> set[Step]:
    """The kernels that cannot fail, and that give the same results in every run."""
    writers: defaultdict[Buffer, list[Step]] = defaultdict(list)
    stretch_of, stretch = {}, 0
    for step in steps:
        stretch += isinstance(step, Mark | Jump)
        stretch_of[step] = stretch
        for buffer in step.written():
            writers[buffer].append(step)

    def is_steady(step: Step) -> bool:
        if not isinstance(step, LoopKernel | MatmulKernel | ScanKernel | PackKernel):
            return False
        if not known.issuperset(_touched(step).difference(step.written())):
            return False
        signature = Signature(step)
        return signature.is_static and not signature.checks

    known, steady, passed = set(given), set(), set(outputs)
    for step in steps:
        written = step.written()
        # A buffer that is filled in parts is judged as a whole, after its last part.
        team = writers[written[0]] if written else []
        if (
            team[-1:] == [step]
            and stretch_of[team[0]] == stretch_of[step]
            and all(x not in passed and writers[x] == team for x in written)
            and all(x.written() == written and is_steady(x) for x in team)
        ):
            known.update(written)
            steady.update(team)
    return steady


def _is_worth_keeping(step: Step) -> bool:
    is_small = all(sizes.bounds(x.bytes)[1] <= _MAX_KEPT_BYTES for x in step.written())
    return is_small or isinstance(step, PackKernel)


def _without_unread(steps: Sequence[Step], optional: set[Step], read: set[Buffer]) -> list[Step]:
    needed = []
    for step in reversed(steps):
        if step not in optional or not read.isdisjoint(step.written()):
            needed.append(step)
            read |= _touched(step)
    return needed[::-1]


def _touched(step: Step) -> set[Buffer]:
    return {access.buffer for access in step.accesses()}
