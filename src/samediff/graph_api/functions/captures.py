"""Notices when a global or an enclosing variable that a traced function reads is assigned anew."""

from __future__ import annotations

import dis
import functools
import operator
import sysconfig
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


class Captures:
    """What a function and the user's functions that it calls see from outside, as it is now."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._readers: list[Callable[[], Any]] = []
        self._values: list[Any] = []
        pending, seen = [function], set[FunctionType]()
        while pending:
            each = _underlying(pending.pop())
            if isinstance(each, FunctionType) and each not in seen:
                seen.add(each)
                for read in _readers(each):
                    self._readers.append(read)
                    self._values.append(read())
                    pending.append(self._values[-1])

    def are_unchanged(self) -> bool:
        return all(map(operator.is_, map(operator.call, self._readers), self._values))


def _underlying(item: Any) -> Any:
    """The function within a partial, a method or another transform."""
    while callable(item):
        inner = getattr(item, "__dict__", {}).get("__wrapped__") or getattr(item, "__func__", None)
        if (inner := inner or (item.func if isinstance(item, functools.partial) else None)) is None:
            break
        item = inner
    return item


def _readers(function: FunctionType) -> Iterator[Callable[[], Any]]:
    is_ours = str(function.__module__).startswith("samediff.")
    if is_ours or function.__code__.co_filename.startswith(_LIBRARIES):
        return
    for cell in function.__closure__ or ():
        yield functools.partial(_contents, cell)
    for name in _global_names(function.__code__):
        yield functools.partial(function.__globals__.get, name)


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has no value yet
        return None


def _global_names(code: CodeType) -> set[str]:
    own = {x.argval for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL"}
    return own.union(*(_global_names(x) for x in code.co_consts if isinstance(x, CodeType)))
