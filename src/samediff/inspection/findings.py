"""What the debug mode reports."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from samediff.core.dtypes import HALVES, NARROW, STRING, Array
from samediff.core.errors import SameDiffError


@dataclass(frozen=True)
class ValueRange:
    """A summary of an array. `low` and `high` are of its finite elements, or None without any."""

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
        numbers = array.astype(np.float32) if array.dtype in HALVES | NARROW else array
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
    """Where NaN or infinity first appeared: in an op's result, or in what the run was given."""

    kind: Literal["nan", "infinity"]
    source: Literal["op", "placeholder", "variable", "constant", "input"]
    # The Variable that the op makes, or the one that already held it.
    name: str
    op: str | None
    backward: bool
    origin: str | None
    result: ValueRange
    inputs: tuple[ValueRange, ...] = ()
    # Of each loop around the op, the outermost first, counted from 0.
    iterations: tuple[int, ...] = ()
    # If an input was infinite, as in inf - inf: where that began.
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
    """Raised under `detect_nan`, before the run has changed anything."""

    def __init__(self, finding: NanFinding) -> None:
        super().__init__(str(finding))
        self.finding = finding
