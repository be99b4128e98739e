"""How the primitives are written that need a way around ND4J's arithmetic."""

from __future__ import annotations

import functools
from collections.abc import Callable

from samediff import primitives as p
from samediff.formats.flatgraph import arithmetic
from samediff.formats.flatgraph.emitter import Emitter, Ref
from samediff.formats.flatgraph.rules.table import rule
from samediff.primitives import Value

_WRITERS: dict[str, Callable[[Emitter, Ref, Ref], Ref]] = {
    "div": arithmetic.divide,
    "floor_div": arithmetic.floor_divide,
    "truncate_div": arithmetic.truncate_divide,
    "floor_mod": arithmetic.floor_mod,
    "truncate_mod": arithmetic.truncate_mod,
    "equal": functools.partial(arithmetic.equality, "equals"),
    "atan2": arithmetic.atan2,
    "pow": arithmetic.power,
    "maximum": arithmetic.maximum,
    "minimum": arithmetic.minimum,
}


@rule(*_WRITERS)
def _pairwise(out: Emitter, value: Value, x: Ref, y: Ref) -> Ref:
    # The lowering gives one operand from before its broadcast: the second, if it can.
    a, b = value.inputs
    if b.primitive is p.BROADCAST:
        b = b.inputs[0]
    elif a.primitive is p.BROADCAST:
        a = a.inputs[0]
    for ref, operand in ((x, a), (y, b)):
        ref.shape = operand.shape if ref.shape is None else ref.shape
    return _WRITERS[value.primitive.name](out, x, y)
