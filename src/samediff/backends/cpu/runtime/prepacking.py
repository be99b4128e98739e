"""Weight constant folding and prepacking.

Steps that depend only on weights move to a setup phase, which runs when the weights change rather
than in every call. In `x @ (w * 2)`, the setup computes `w * 2` and packs it into panels, and each
call runs only the matmul.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from samediff.backends.cpu.kernels.gemm.packing import PackKernel, with_packing
from samediff.backends.llvm.signature import Signature
from samediff.backends.llvm.target import Target
from samediff.compiler.loop_ir.expr import Buffer
from samediff.compiler.loop_ir.steps import (
    InterleaveKernel,
    LoopKernel,
    MatmulKernel,
    ScanKernel,
    Step,
    WindowKernel,
)
from samediff.compiler.lowering.control_flow import Jump, JumpTarget
from samediff.shapes import sizes

# Setup results are kept if they are packed matrices or at most this large. Others are recomputed.
_MAX_KEPT_BYTES = 1 << 19

Packing: TypeAlias = PackKernel | InterleaveKernel


@dataclass(frozen=True)
class Phases:
    setup: list[Step]
    # The results of the setup that the main steps read.
    kept: list[Buffer]
    main: list[Step]


def fold_weight_constants(
    steps: Sequence[Step], weights: Collection[Buffer], passed: Collection[Buffer], target: Target
) -> Phases:
    """`passed` are the buffers that differ in each call: the feeds and the outputs."""
    derived = {x for step in _constant_steps(steps, weights, passed) for x in step.written()}
    steps = with_packing(steps, {*weights, *derived}, target)
    constant = _constant_steps(steps, weights, passed)
    too_large = {x for step in constant if not _is_worth_keeping(step) for x in step.written()}
    folded = {step for step in constant if too_large.isdisjoint(step.written())}
    computed = {x for step in folded for x in step.written()}
    main = _without_dead_steps([step for step in steps if step not in folded], constant, set())
    kept = list(dict.fromkeys(a.buffer for x in main for a in x.accesses() if a.buffer in computed))
    setup = _without_dead_steps([step for step in steps if step in constant], constant, set(kept))
    return Phases(setup, kept, main)


def _constant_steps(
    steps: Sequence[Step], weights: Collection[Buffer], passed: Collection[Buffer]
) -> set[Step]:
    """The kernels that cannot fail, and that give the same results in every run."""
    writers: defaultdict[Buffer, list[Step]] = defaultdict(list)
    # Buffers that are updated in place after a step has read them.
    reused: set[Buffer] = set()
    read: set[Buffer] = set()
    block_of, basic_block = {}, 0
    for step in steps:
        basic_block += isinstance(step, JumpTarget | Jump)
        block_of[step] = basic_block
        for buffer in step.written():
            writers[buffer].append(step)
        reused |= read.intersection(step.written())
        read |= _touched(step).difference(step.written())

    def is_constant(step: Step) -> bool:
        if not isinstance(step, LoopKernel | MatmulKernel | ScanKernel | WindowKernel | Packing):
            return False
        if not known.issuperset(_touched(step).difference(step.written())):
            return False
        signature = Signature(step)
        return signature.is_static and not signature.checks

    known, constant, varying = set(weights), set(), {*passed, *reused}
    for step in steps:
        written = step.written()
        # A buffer with several writers is constant only if all are. Decide at the last one.
        co_writers = writers[written[0]] if written else []
        if (
            co_writers[-1:] == [step]
            and block_of[co_writers[0]] == block_of[step]
            and all(x not in varying and writers[x] == co_writers for x in written)
            and all(x.written() == written and is_constant(x) for x in co_writers)
        ):
            known.update(written)
            constant.update(co_writers)
    return constant


def _is_worth_keeping(step: Step) -> bool:
    is_small = all(sizes.bounds(x.bytes)[1] <= _MAX_KEPT_BYTES for x in step.written())
    return is_small or isinstance(step, Packing)


def _without_dead_steps(
    steps: Sequence[Step], optional: set[Step], read: set[Buffer]
) -> list[Step]:
    needed = []
    for step in reversed(steps):
        if step not in optional or not read.isdisjoint(step.written()):
            needed.append(step)
            read |= _touched(step)
    return needed[::-1]


def _touched(step: Step) -> set[Buffer]:
    return {access.buffer for access in step.accesses()}
