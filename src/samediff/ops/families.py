"""Lets ops that differ only in a constant, such as their rank, share one written definition."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from samediff.primitives import Value

OpFunction: TypeAlias = Callable[..., Value]


def defined_by(definition: OpFunction) -> Callable[[Callable[[], None]], OpFunction]:
    """Replaces an empty function by `definition`, which takes over its name and docstring.

    The definition is changed in place, so each op needs one of its own.
    """

    def replace(stub: Callable[[], None]) -> OpFunction:
        definition.__name__ = definition.__qualname__ = stub.__name__
        definition.__doc__ = stub.__doc__
        return definition

    return replace
