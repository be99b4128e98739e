"""The table of writers that export a whole op as ONNX operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from samediff.core.dtypes import ALL
from samediff.core.nesting import leaves
from samediff.graph.graph import Definition
from samediff.graph_api.op import Op
from samediff.primitives import Value

Writer = TypeVar("Writer", bound=Callable[..., Any])

WRITERS: dict[Definition, Callable[..., Any]] = {}


def writes(*ops: Op[Any], always: bool = False) -> Callable[[Writer], Writer]:
    """Register `writer(result, **arguments)`, which gives the op's results by ONNX's operators.

    `result` is what the op's definition gave: read its dtype and shape, but do not compute from
    it. The arguments are the definition's own, with defaults filled in and Python numbers as weak
    values. A writer builds values from primitives and `calls.operator`. It declines by returning
    None, and the definition's primitives are written instead. Gradients always follow those.

    Few operators define an empty input, and few take strings or the narrow types, so only with
    `always` is the writer asked about those.
    """

    def register(writer: Writer) -> Writer:
        def unless_special(result: Any, **arguments: Any) -> Any:
            values = (x for x in leaves((result, *arguments.values())) if isinstance(x, Value))
            is_special = any(x.size == 0 or x.dtype not in ALL for x in values)
            return None if is_special else writer(result, **arguments)

        WRITERS.update({op.definition: writer if always else unless_special for op in ops})
        return writer

    return register
