"""Completes an op's docstring with the lines that it shares with other ops.

An op's own `Args:` section lists only the parameters that are particular to it. Each other
parameter, and `Returns:` if the op has none, comes from the same section in the docstring of the
op's module or, failing that, of the nearest package above it.
"""

from __future__ import annotations

import functools
import inspect
import re
import sys
from collections.abc import Callable
from typing import Any

_HEADING = re.compile(r"\n\n(Args|Returns|Raises|Examples):\n")
_ARGUMENT = re.compile(r"^    (\w+):.*(?:\n        .*)*", re.MULTILINE)


def _parse(docstring: str | None) -> tuple[str, dict[str, str]]:
    """The prose, and the text of each section by its heading and of each argument by its name."""
    prose, *rest = _HEADING.split(inspect.cleandoc(docstring or ""))
    entries = dict(zip(rest[::2], rest[1::2], strict=True))
    return prose, entries | {x[1]: x[0] for x in _ARGUMENT.finditer(entries.get("Args", ""))}


@functools.cache
def _shared_entries(module: str) -> dict[str, str]:
    if module not in sys.modules:
        return {}
    return _shared_entries(module.rpartition(".")[0]) | _parse(sys.modules[module].__doc__)[1]


def complete_docstring(function: Callable[..., Any]) -> str:
    """The function's docstring, with a line for each parameter in the order of its signature."""
    prose, own = _parse(function.__doc__)
    entries, code = _shared_entries(function.__module__) | own, function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    entries["Args"] = "\n".join(entries[name] for name in names if name in entries)
    headings = filter(entries.get, ("Args", "Returns", "Raises", "Examples"))
    return "\n\n".join([prose, *(f"{heading}:\n{entries[heading]}" for heading in headings)])
