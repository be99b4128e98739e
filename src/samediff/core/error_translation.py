"""Turns unexpected exceptions, raised by a malformed file that passed every check, into ours."""

from __future__ import annotations

import inspect
import reprlib
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from samediff.core.errors import AllocationError, LimitError, SameDiffError


def translate_error(error: Exception, kind: type[SameDiffError], prefix: str) -> SameDiffError:
    """`error` as one of our errors, normally a `kind` whose message starts with `prefix`.

    The original is logged. The fuzzer counts those records, since each shows a missing check.
    """
    if isinstance(error, MemoryError):
        return AllocationError(str(error) or "there is not enough memory")
    if isinstance(error, RecursionError):
        return LimitError("it is nested too deeply for Python's stack; see sys.setrecursionlimit")
    import logging

    logging.getLogger("samediff").debug("no check foresaw this error", exc_info=error)
    return kind(f"{prefix} ({type(error).__name__}: {str(error)[:200]})")


def find_bad_argument(function: Callable[..., Any], arguments: Mapping[str, Any]) -> str | None:
    """Describes the first argument of a failed call that contradicts its annotation, if any does.

    This is not checked before the call: passing 1 for True, say, works and may be in saved files.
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
        if not _matches(argument, hints.get(name, Any)):
            return f"{name} cannot be {reprlib.repr(argument)}"
    return None


def _matches(item: Any, hint: Any) -> bool:
    kind, parts = typing.get_origin(hint), typing.get_args(hint)
    if kind in (typing.Union, types.UnionType):
        return any(_matches(item, part) for part in parts)
    if kind is typing.Literal:
        return isinstance(item, str) and item in parts
    if kind is tuple:
        return (
            isinstance(item, tuple) and len(item) == len(parts) and all(map(_matches, item, parts))
        )
    if kind is Sequence:
        return isinstance(item, tuple) and all(_matches(each, parts[0]) for each in item)
    if hint is Any or kind is not None or not isinstance(hint, type):
        return True
    return isinstance(item, (int, float) if hint is float else hint)
