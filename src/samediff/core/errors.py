"""Every error that the package raises."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from samediff.core.origin import Origin, user_line
from samediff.core.text import printable_lines
from samediff.shapes.sizes import Symbol


class SameDiffError(Exception):
    """The base of all errors. Its text gives the op, the cause and the user's line."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause
        self.op: str | None = None
        self.origin: Origin | None = None
        self._raised_at = user_line()

    def blame(self, op: str, origin: Origin | None) -> None:
        """Name the op that failed and where it was made. The outermost op has the last word."""
        self.op, self.origin = op, origin

    def __str__(self) -> str:
        lines = [f"{self.op}: {self.cause}" if self.op else self.cause]
        if self.origin is not None and self.origin != self._raised_at:
            lines.append(f"  made by {self.origin}")
        lines.append(f"  at {self._raised_at}")
        return printable_lines("\n".join(lines))


def raised_again(error: SameDiffError) -> None:
    """It has come from another process, which did not know the user's line."""
    error._raised_at = user_line()


class ArgumentError(SameDiffError, TypeError, ValueError):
    """Too many or too few arguments, or one that makes no sense."""


class DTypeError(SameDiffError, TypeError):
    """A dtype that the op or the placeholder does not take."""


class ShapeError(SameDiffError, ValueError):
    """A rank, size or axis that does not fit."""


class FeedError(SameDiffError, ValueError):
    """A feed that is missing, or that no placeholder asks for."""


class GraphError(SameDiffError, ValueError):
    """A request that the graph's structure rules out, such as a duplicate name."""


class UnknownNameError(SameDiffError, KeyError, ValueError):
    """A name that no variable, op or back end has."""


class GradientError(SameDiffError, TypeError):
    """A gradient that does not exist or that we cannot compute."""


class ExecutionError(SameDiffError, ValueError):
    """Values that an op cannot work on, found while running."""


class OutOfRangeError(ExecutionError, IndexError):
    """An index outside its axis."""


class DivisionByZeroError(ExecutionError, ZeroDivisionError):
    """An integer division by zero."""


class NonFiniteError(ExecutionError):
    """A loss, gradient or update that is NaN or infinite. The step has changed nothing."""


class AllocationError(SameDiffError, MemoryError):
    """More memory than the machine can give."""


class DeviceError(SameDiffError, RuntimeError):
    """A GPU that is missing, or that reported a fault."""


class FormatError(SameDiffError, ValueError):
    """A model file that cannot be read."""


class LimitError(FormatError):
    """A file that asks for more than `set_limits` allows."""


class ModelNotFoundError(SameDiffError, FileNotFoundError):
    """A model file that does not exist."""


class SaveError(SameDiffError, OSError):
    """A file that the system would not let us write. `errno` gives the reason."""


class ClusterError(SameDiffError, RuntimeError):
    """A Ray cluster that cannot be reached, or workers that keep dying."""


class UnsupportedError(SameDiffError, NotImplementedError):
    """Something valid that this package does not do."""


@dataclass(frozen=True)
class Failure:
    """An error that a program may raise while it runs; `{}` stands for the offending value."""

    kind: type[ExecutionError]
    message: str

    def error(self, value: object) -> ExecutionError:
        return self.kind(self.message.replace("{}", str(value)))


class CapacityError(ExecutionError):
    """A loop outran the memory set aside for its gradient. The runtime catches this and retries."""

    def __init__(self, capacity: Symbol, needed: int) -> None:
        super().__init__(f"a loop took {needed} iterations")
        self.capacity, self.needed = capacity, needed


@dataclass(frozen=True)
class CapacityFailure(Failure):
    capacity: Symbol

    @classmethod
    def of(cls, capacity: Symbol) -> CapacityFailure:
        return cls(CapacityError, "", capacity)

    def error(self, value: Any) -> ExecutionError:
        return CapacityError(self.capacity, int(value))


def suggestion(name: str, known: list[str]) -> str:
    """A clause that offers the nearest of the `known` names, or nothing."""
    import difflib

    close = difflib.get_close_matches(name, known, n=3)
    return f"; did you mean {' or '.join(map(repr, close))}?" if close else ""
