"""Dense kernels: algorithms that no loop over elements expresses, on whole row-major arrays.

They fuse with nothing, like host steps, but run without a return to Python.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from samediff.compiler.loop_ir.expr import Access, Buffer, Check
from samediff.compiler.loop_ir.steps import Step
from samediff.shapes.sizes import Size

# A kernel works on a copy on the stack, which bounds the sizes that it takes.
MAX_MATRIX_SIZE = 32

MatrixTask: TypeAlias = Literal[
    "solve", "lower solve", "upper solve", "inverse", "cholesky", "lu", "det", "slogdet", "logdet"
]


@dataclass(frozen=True, eq=False)
class DenseKernel(Step):
    inputs: Sequence[Access]
    output: Access

    def accesses(self) -> list[Access]:
        return [*self.inputs, self.output]

    def written(self) -> list[Buffer]:
        return [self.output.buffer]


@dataclass(frozen=True, eq=False)
class MatrixKernel(DenseKernel):
    """Solves or factorises `count` small matrices, as the references in `primitives/linalg/` do."""

    task: MatrixTask
    count: Size
    rows: Size
    columns: Size
    # The number of right-hand sides.
    sides: Size
    # What a pivot of 0, or for Cholesky one below 0, raises. Without it, the result is NaN.
    bad_pivot: Check | None
    # What a determinant below 0 raises.
    bad_sign: Check | None

    def describe(self) -> str:
        return f"{self.task} [{self.count}, {self.rows}, {self.columns}]"
