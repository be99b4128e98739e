"""The tables that say how each primitive is written."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from samediff.formats.flatgraph.emitter import Ref
from samediff.primitives import Value

# By the primitive's name. `rule(out, value, *refs, **attributes)` writes it.
RULES: dict[str, Callable[..., Ref]] = {}

# By the primitive's name, and tried before `RULES`. Each takes the primitive's inputs and
# attributes, and gives simpler primitives, or None to leave the primitive as it is.
DECOMPOSITIONS: dict[str, Callable[..., Value | None]] = {}


def rule(*names: str) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register
