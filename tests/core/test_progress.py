"""What a compile shows on standard error, and what it leaves of the collector's settings."""

import gc
import io
import sys

import numpy as np
import pytest
from rich.console import Console
from rich.live import Live

from samediff import SameDiff
from samediff.core import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def capable_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")


def compile_something():
    x = SameDiff(backend="reference").placeholder("x", "int64", ())
    assert (x * 3).eval({x: np.int64(2)}) == 6


@pytest.mark.parametrize(
    ("kind", "seconds", "is_shown"),
    [(Terminal, 0, True), (Terminal, 99, False), (io.StringIO, 0, False)],
)
def test_only_a_long_compile_on_a_terminal_is_shown(kind, seconds, is_shown, monkeypatch):
    monkeypatch.setattr(progress, "_SILENT_SECONDS", seconds)
    monkeypatch.setattr(sys, "stderr", stream := kind())
    compile_something()
    assert sys.stderr is stream
    shown = stream.getvalue()
    if is_shown:
        assert "compiling: tracing" in shown
        assert shown.endswith("\x1b[2K")  # the line is erased
    else:
        assert not shown


def test_another_live_display_gets_one_line_above_it(monkeypatch):
    monkeypatch.setattr(progress, "_SILENT_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", stream := Terminal())
    with Live("epoch 1", console=Console(file=stream), auto_refresh=False):
        compile_something()
    assert stream.getvalue().count("compiling") == 1


def test_the_collector_keeps_its_settings():
    usual = gc.get_threshold()
    compile_something()
    assert gc.get_threshold() == usual
