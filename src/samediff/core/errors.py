"""Every error that the package raises."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from samediff.core.origin import Origin, user_line
from samediff.core.text import printable_lines


class SameDiffError(Exception):
    """The base class of every error that the package raises.

    The message gives the op that failed, the cause, and the line of the user's code. Each subclass
    also derives from the closest built-in exception, so `except ValueError` works too.

    Args:
        cause: What went wrong.

    Attributes:
        cause: What went wrong, without the op and the locations.
        op: The op that failed, or None if no single op did.
        origin: The line of code, or the node of a model file, that created that op. It may be None.

    Examples:
        >>> sd = samediff.SameDiff()
        >>> x = sd.placeholder("x", "float32", (2, 3))
        >>> try:
        ...     x @ x
        ... except samediff.SameDiffError as error:
        ...     print(type(error).__name__)
        ShapeError
    """

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause
        self.op: str | None = None
        self.origin: Origin | None = None
        self._raised_at = user_line()

    def blame(self, op: str, origin: Origin | None) -> None:
        """Record which op failed. The last call wins, so the outermost op is the one named.

        Args:
            op: The op's name, as the message should show it.
            origin: Where the op was created, if that is known.
        """
        self.op, self.origin = op, origin

    def __str__(self) -> str:
        lines = [f"{self.op}: {self.cause}" if self.op else self.cause]
        if self.origin is not None and self.origin != self._raised_at:
            lines.append(f"  made by {self.origin}")
        lines.append(f"  at {self._raised_at}")
        return printable_lines("\n".join(lines))


def reset_user_line(error: SameDiffError) -> None:
    """Point an error that came from another process at the user's current line in this one."""
    error._raised_at = user_line()


class ArgumentError(SameDiffError, TypeError, ValueError):
    """Too many or too few arguments, or one that makes no sense."""


class DTypeError(SameDiffError, TypeError):
    """A dtype that the op or the placeholder does not accept."""


class ShapeError(SameDiffError, ValueError):
    """A rank, size or axis that is invalid, or incompatible with another."""


class FeedError(SameDiffError, ValueError):
    """A feed that is missing, or that matches no placeholder."""


class GraphError(SameDiffError, ValueError):
    """A request that the graph's structure rules out, such as a duplicate name."""


class UnknownNameError(SameDiffError, KeyError, ValueError):
    """A name that no variable, op or back end has."""


class GradientError(SameDiffError, TypeError):
    """A gradient that does not exist, or that is not implemented."""


class ExecutionError(SameDiffError, ValueError):
    """Values that an op cannot work on, found while running."""


class OutOfRangeError(ExecutionError, IndexError):
    """An index outside its axis."""


class DivisionByZeroError(ExecutionError, ZeroDivisionError):
    """An integer division by zero."""


class LinAlgError(ExecutionError, np.linalg.LinAlgError):
    """A matrix that is singular or not positive definite, or a factorisation that diverged."""


class NonFiniteError(ExecutionError):
    """A loss, gradient or update that is NaN or infinite. The training step changed nothing."""


class AllocationError(SameDiffError, MemoryError):
    """A request for more memory than the process can have."""


class DeviceError(SameDiffError, RuntimeError):
    """A GPU that is missing, or that reported a fault."""


class FormatError(SameDiffError, ValueError):
    """A model file that cannot be read."""


class LimitError(FormatError):
    """A file that asks for more than `set_limits` allows."""


class ModelNotFoundError(SameDiffError, FileNotFoundError):
    """A model file that does not exist."""


class SaveError(SameDiffError, OSError):
    """A file that could not be written. `errno` gives the operating system's reason."""


class ClusterError(SameDiffError, RuntimeError):
    """A Ray cluster that cannot be reached, or workers that keep dying."""


class UnsupportedError(SameDiffError, NotImplementedError):
    """Something valid that this package does not do."""


@dataclass(frozen=True)
class Failure:
    """A check that a program makes at run time. `{}` in the message is the offending value."""

    kind: type[ExecutionError]
    message: str

    def error(self, value: object) -> ExecutionError:
        return self.kind(self.message.replace("{}", str(value)))


def suggestion(name: str, known: list[str]) -> str:
    """A "did you mean" clause with the closest of the `known` names, or an empty string."""
    import difflib

    close = difflib.get_close_matches(name, known, n=3)
    return f"; did you mean {' or '.join(map(repr, close))}?" if close else ""
