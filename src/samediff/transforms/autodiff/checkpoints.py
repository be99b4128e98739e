"""Checkpoints: values that the backward pass computes again, rather than keep.

A checkpoint is a branch that is always taken. The VJP of a branch recomputes its body in another
branch, which no pass merges with the forward values or moves ahead of its cotangents. Once all
gradients are taken, the compiler inlines the forward one.
"""

from __future__ import annotations

from collections.abc import Sequence

from samediff import primitives as p
from samediff.ir.regions import Tracer, control, labelled, result
from samediff.ir.value import Value, replay, toposort
from samediff.primitives.control_flow import COND, TEST


def checkpointed(values: Sequence[Value], start: int) -> list[Value]:
    """The same values. What they need from the serial number `start` on becomes a checkpoint."""
    tracer, results = Tracer(), labelled("value", values)
    regions = [
        tracer.trace({}, lambda _: replay(results, toposort(values, since=start), {})),
        tracer.trace({}, lambda _: {label: p.zeros_like(x) for label, x in results.items()}),
    ]
    op = control(COND, {TEST: p.constant(True), **tracer.outer}, regions, is_checkpoint=True)
    return [result(op, label, x.dtype, x.shape) for label, x in results.items()]
