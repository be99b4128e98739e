"""The reports of NaN detection."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from samediff.core.dtypes import COMPLEX, HALVES, LOW_BIT, STRING, Array
from samediff.core.errors import SameDiffError


@dataclass(frozen=True)
class ValueRange:
    """A summary of an array's values. Each part of a complex number counts as an element.

    Attributes:
        name: The name of the Variable, or a description of an unnamed value.
        dtype: The name of the array's dtype.
        shape: The array's shape.
        low: The least finite element, or None if there is none.
        high: The greatest finite element, or None if there is none.
        nans: The number of NaN elements.
        infinities: The number of infinite elements.
    """

    name: str
    dtype: str
    shape: tuple[int, ...]
    low: float | None
    high: float | None
    nans: int
    infinities: int

    @classmethod
    def of(cls, name: str, array: Array) -> ValueRange:
        if array.dtype == STRING:
            return cls(name, "string", array.shape, None, None, 0, 0)
        numbers = array.astype(np.float32) if array.dtype in HALVES | LOW_BIT else array
        if array.dtype in COMPLEX:
            numbers = np.stack([array.real, array.imag])
        nans = infinities = 0
        low, high = _extremes(numbers)
        if not (math.isfinite(low or 0) and math.isfinite(high or 0)):
            nans, infinities = int(np.isnan(numbers).sum()), int(np.isinf(numbers).sum())
            low, high = _extremes(numbers[np.isfinite(numbers)])
        return cls(name, array.dtype.name, array.shape, low, high, nans, infinities)

    def __str__(self) -> str:
        parts = [
            *([] if self.low is None else [f"from {self.low:.6g} to {self.high:.6g}"]),
            *([f"{self.nans} NaN"] if self.nans else []),
            *([f"{self.infinities} infinite"] if self.infinities else []),
        ]
        found = ", ".join(parts) or ("empty" if 0 in self.shape else "no numbers")
        return f"{self.name!r} {self.dtype}{list(self.shape)}: {found}"


def _extremes(array: Array) -> tuple[float | None, float | None]:
    return (float(array.min()), float(array.max())) if array.size else (None, None)


@dataclass(frozen=True)
class NanFinding:
    """Where NaN or infinity first appeared. Print it for a report.

    Attributes:
        kind: What appeared.
        source: "op" if an op computed it, or else the kind of input that already held it.
        name: The name of the op's result, or of that input.
        op: The type of the op, such as "log", if there is one.
        backward: Whether it appeared in the op's backward pass.
        origin: The line of code or imported node that made the op or input, if it is known.
        result: A summary of the offending value.
        inputs: Summaries of the op's inputs.
        iterations: The iteration of each enclosing loop, from 0, outermost first.
        infinity_from: If an input was infinite, as in `inf - inf`, where that infinity appeared.
    """

    kind: Literal["nan", "infinity"]
    source: Literal["op", "placeholder", "variable", "constant", "input"]
    name: str
    op: str | None
    backward: bool
    origin: str | None
    result: ValueRange
    inputs: tuple[ValueRange, ...] = ()
    iterations: tuple[int, ...] = ()
    infinity_from: NanFinding | None = None

    def _headline(self) -> str:
        what = "NaN" if self.kind == "nan" else "infinity"
        if self.source != "op":
            holder = "the feed for" if self.source == "placeholder" else f"the {self.source}"
            return f"{holder} {self.name!r} already holds {what}"
        text = f"{self.op or 'a step outside the graph'} gives {what} in "
        text += f"the backward pass of {self.name!r}" if self.backward else repr(self.name)
        return text + "".join(f", at iteration {each}" for each in self.iterations)

    def __str__(self) -> str:
        lines = [
            self._headline(),
            f"{'result' if self.source == 'op' else 'value'} {self.result}",
            *(f"input {each}" for each in self.inputs),
        ]
        if self.infinity_from:
            lines.append(f"before that, {self.infinity_from._headline()}")
        if self.origin:
            lines.append(f"made by {self.origin}")
        return "\n  ".join(lines)


class NanError(SameDiffError, FloatingPointError):
    """Raised under `detect_nan`, before the call has changed any weight.

    Attributes:
        finding: The `NanFinding` that says where NaN or infinity appeared.
    """

    def __init__(self, finding: NanFinding) -> None:
        super().__init__(str(finding))
        self.finding = finding
