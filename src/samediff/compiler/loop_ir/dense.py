"""Dense kernels: algorithms that no loop over elements expresses, on whole row-major arrays.

They fuse with nothing, like host steps, but run without a return to Python.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from samediff.compiler.loop_ir.expr import Access, Buffer, Check
from samediff.compiler.loop_ir.steps import Step
from samediff.primitives.fourier import Kind
from samediff.shapes.sizes import Size

# A kernel works on a copy on the stack, which bounds the sizes that it takes.
MAX_MATRIX_SIZE = 32
MAX_SELECTED = 4096
MAX_FOURIER_BYTES = 1 << 17

MatrixTask: TypeAlias = Literal[
    "solve",
    "lower solve",
    "upper solve",
    "inverse",
    "cholesky",
    "lu",
    "det",
    "slogdet",
    "logdet",
    "cofactors",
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


@dataclass(frozen=True, eq=False)
class SelectionKernel(DenseKernel):
    """The start of a stable sort along the middle axis of [outer, length, inner]."""

    outer: Size
    length: Size
    inner: Size
    count: Size
    descending: bool
    # Whether it stores the elements, rather than their positions.
    gives_values: bool

    def describe(self) -> str:
        return f"select {self.count} of {self.length} in [{self.outer}, {self.inner}]"


@dataclass(frozen=True, eq=False)
class FourierKernel(DenseKernel):
    """A Fourier transform along the middle axis of [outer, length, inner], times `scale`."""

    kind: Kind
    outer: Size
    length: int
    inner: Size
    scale: float

    @property
    def is_folded(self) -> bool:
        """Whether pairs of real numbers are taken as complex ones, which halves the work."""
        return self.kind in ("rfft", "irfft") and self.length % 2 == 0

    @property
    def points(self) -> int:
        """The length of the complex transform that does the work."""
        return self.length // 2 if self.is_folded else self.length

    def describe(self) -> str:
        return f"{self.kind} of {self.length} in [{self.outer}, {self.inner}]"


def radices(points: int) -> list[int] | None:
    """The radices of an FFT's passes, or None if the length has a large prime factor."""
    found = []
    for radix in (4, 2, 3, 5, 7, 11, 13):
        while points % radix == 0:
            found.append(radix)
            points //= radix
    return found if points == 1 else None
