"""Checks the signature of a user's function, since Python's own error would not name their call."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

from samediff.core.errors import ArgumentError


def check_signature(
    function: Any, what: str, meaning: str, count: int, keywords: Sequence[str] = ()
) -> None:
    """Raise unless `function` can be called with `count` arguments and these keywords."""
    if not callable(function):
        raise ArgumentError(f"{what} must be a function that takes {meaning}, got {function!r}")
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):  # some built-ins have none
        return
    try:
        signature.bind(*range(count), **dict.fromkeys(keywords))
    except TypeError:
        found = ", ".join(signature.parameters)
        raise ArgumentError(f"{what} must take {meaning}, but takes ({found})") from None
