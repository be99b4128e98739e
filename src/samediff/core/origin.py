"""Where in the user's program, or in an imported file, something was made."""

from __future__ import annotations

import contextlib
import linecache
import os
import sys
import warnings
from contextvars import ContextVar
from dataclasses import dataclass
from types import FrameType

from samediff.core.contexts import scoped_value

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


@dataclass(frozen=True, slots=True)
class SourceLine:
    """A line of the user's code."""

    file: str
    line: int

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.line).strip()
        return f"{self.file}:{self.line}" + (f": {text}" if text else "")


@dataclass(frozen=True, slots=True)
class ImportedNode:
    """A node of a model file."""

    file: str
    op_type: str
    name: str

    def __str__(self) -> str:
        return f"{self.op_type} node {self.name!r} of {self.file}"


Origin = SourceLine | ImportedNode

_importing: ContextVar[ImportedNode | None] = ContextVar("importing", default=None)


def importing(node: ImportedNode) -> contextlib.AbstractContextManager[None]:
    """Within this context, everything added to a graph has `node` as its origin."""
    return scoped_value(_importing, node)


def current_origin() -> Origin:
    return _importing.get() or user_line()


def user_line() -> SourceLine:
    """The innermost line on the stack that is not this package's."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back is not None and _is_internal(frame.f_code.co_filename):
        frame = frame.f_back
    return SourceLine(frame.f_code.co_filename, frame.f_lineno)


def warn(message: str) -> None:
    """Warn at the user's line, however deep the call is."""
    line = user_line()
    warnings.warn_explicit(message, UserWarning, line.file, line.line)


def _is_internal(file: str) -> bool:
    return file.startswith(_PACKAGE) or file == contextlib.__file__
