"""The passes over a primitive graph that come before scheduling."""

from __future__ import annotations

from dataclasses import replace

from samediff import primitives as p
from samediff.compiler.attention import with_nests
from samediff.compiler.contractions import as_contraction
from samediff.compiler.layouts import transpose_small_operands_once
from samediff.compiler.program import Program
from samediff.compiler.prune import prune
from samediff.compiler.simplify import simplify
from samediff.primitives.value import values_behind


def optimise(program: Program, *, use_nests: bool = True) -> Program:
    """An equivalent program without differentiation markers. Parameters stay as they are."""
    outputs = prune(simplify(prune(program.outputs)))
    if any(
        x.primitive in (p.MATMUL, p.TRANSPOSE) or "regions" in x.attributes
        for x in values_behind(outputs)
    ):
        outputs = with_nests(outputs) if use_nests else outputs
        outputs = simplify(
            outputs, {p.MATMUL: [as_contraction], None: [transpose_small_operands_once]}
        )
    return replace(program, outputs=tuple(outputs))
