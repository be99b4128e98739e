"""Formats a compiled program's steps for `explain`."""

from __future__ import annotations

from collections.abc import Sequence

from samediff.compiler.loop_ir.steps import HostStep, LoopKernel, Step, op_names


def describe_steps(steps: Sequence[Step], kernels: int, distinct: int, memory: str) -> list[str]:
    on_host = [step.value.primitive.name for step in steps if isinstance(step, HostStep)]
    return [
        f"kernels: {kernels} ({distinct} distinct)",
        f"host steps: {', '.join(on_host) or 'none'}",
        f"copies: {sum(step.copies for step in steps if isinstance(step, LoopKernel))}",
        f"memory: {memory}",
        "steps:",
        *(
            f"  {number:>3}  {step.describe()}: {', '.join(op_names(step.ops))}"
            for number, step in enumerate(steps)
        ),
    ]
