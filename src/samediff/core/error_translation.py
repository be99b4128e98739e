"""The last line of defence: turns what a file made go wrong, past every check, into our errors."""

from __future__ import annotations

import inspect
import reprlib
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from samediff.core.errors import AllocationError, LimitError, SameDiffError


def as_own_error(error: Exception, kind: type[SameDiffError], lead: str) -> SameDiffError:
    """The fuzzer counts what is logged here, since each is a check that is missing."""
    if isinstance(error, MemoryError):
        return AllocationError(str(error) or "there is not enough memory")
    if isinstance(error, RecursionError):
        return LimitError("it is nested too deeply for Python's stack; see sys.setrecursionlimit")
    import logging

    logging.getLogger("samediff").debug("no check foresaw this error", exc_info=error)
    return kind(f"{lead} ({type(error).__name__}: {str(error)[:200]})")


def misfit_argument(function: Callable[..., Any], arguments: Mapping[str, Any]) -> str | None:
    """What is wrong with the arguments of a call that failed, going by the annotations.

    This is not asked beforehand, since a call with 1 for True, say, works and may have been saved.
    """
    try:
        inspect.signature(function).bind(**arguments)
    except TypeError as error:
        return str(error)
    try:
        hints = typing.get_type_hints(function)
    except NameError:  # a user's function
        return None
    for name, argument in arguments.items():
        if not _fits(argument, hints.get(name, Any)):
            return f"{name} cannot be {reprlib.repr(argument)}"
    return None


def _fits(item: Any, hint: Any) -> bool:
    kind, parts = typing.get_origin(hint), typing.get_args(hint)
    if kind in (typing.Union, types.UnionType):
        return any(_fits(item, part) for part in parts)
    if kind is typing.Literal:
        return isinstance(item, str) and item in parts
    if kind is tuple:
        return isinstance(item, tuple) and len(item) == len(parts) and all(map(_fits, item, parts))
    if kind is Sequence:
        return isinstance(item, tuple) and all(_fits(each, parts[0]) for each in item)
    if hint is Any or kind is not None or not isinstance(hint, type):
        return True
    return isinstance(item, (int, float) if hint is float else hint)
