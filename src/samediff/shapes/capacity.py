"""How a program reports that a while loop needs more room for its residuals.

The trip count is not known in advance, so the residuals' length is a symbol, the capacity. If a
loop exceeds it, the runtime raises the capacity and runs the program again.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from samediff.core.errors import ExecutionError, Failure
from samediff.shapes.sizes import Symbol


class CapacityError(ExecutionError):
    """A loop ran more iterations than its residuals have room for. The runtime catches this."""

    def __init__(self, capacity: Symbol, needed: int) -> None:
        super().__init__(f"a loop took {needed} iterations")
        self.capacity, self.needed = capacity, needed


@dataclass(frozen=True)
class CapacityFailure(Failure):
    """The run-time check that raises `CapacityError`."""

    capacity: Symbol

    @classmethod
    def of(cls, capacity: Symbol) -> CapacityFailure:
        return cls(CapacityError, "", capacity)

    def error(self, value: Any) -> ExecutionError:
        return CapacityError(self.capacity, int(value))
