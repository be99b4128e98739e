"""Shows on a terminal how far a long compile has come.

The compiler's stages report as they go, and the display is drawn within those calls. So it needs no
thread, which a fork or a Ctrl-C could catch in the middle of a write.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from samediff.core.contexts import scoped_value

_SILENT_SECONDS = 2.0
_SECONDS_PER_FRAME = 0.1


class _Display:
    def __init__(self) -> None:
        self.due = time.monotonic() + _SILENT_SECONDS
        self._bar: Any = None

    def draw(self, stage: str, done: int, total: int) -> None:
        self.due = float("inf")
        # Another live display, such as that of `fit`, owns the cursor, and prints above itself.
        if self._bar is None and hasattr(sys.stderr, "rich_proxied_file"):
            print("compiling...", file=sys.stderr)
            return
        if self._bar is None:
            self._bar = _new_bar()
            self._task = self._bar.add_task("")
            self._bar.start()
        described = f"compiling: {stage}"
        self._bar.update(self._task, description=described, completed=done, total=total)
        self._bar.refresh()
        self.due = time.monotonic() + _SECONDS_PER_FRAME

    def erase(self) -> None:
        if self._bar is not None and not self._bar.disable:
            self._bar.stop()


def _new_bar() -> Any:
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    return progress.Progress(
        "{task.description}",
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_interactive,
    )


_display: ContextVar[_Display | None] = ContextVar("display", default=None)


@contextmanager
def showing() -> Iterator[None]:
    """Within this context, reports are shown once it has lasted a while, if there is a terminal."""
    if _display.get() is not None or not _is_terminal():
        yield
        return
    display = _Display()
    try:
        with scoped_value(_display, display):
            yield
    finally:
        with suppress(OSError):
            display.erase()


def report(stage: str, done: int, total: int) -> None:
    if (display := _display.get()) is not None and time.monotonic() >= display.due:
        with suppress(OSError):  # a terminal that has gone is no reason to fail
            display.draw(stage, done, total)


def _is_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # there is none, or it is closed
        return False
