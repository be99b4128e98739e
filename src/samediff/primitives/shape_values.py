"""Works out, as sizes, the elements of a small integer tensor that a shape depends on.

Folding leaves a value alone if its contents hang on a question about sizes, such as whether a
difference is negative. Once a shape needs them, the question is worth a guard: that still serves
many sizes, where a guard on the value itself would serve one.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import BOOL, INT32, INT64, Array
from samediff.core.errors import ExecutionError
from samediff.ir.value import Value, is_tracked, toposort
from samediff.shapes import guards, shape_env
from samediff.shapes.sizes import Size


def _sign(a: Size) -> int:
    return 1 if guards.at_most(0, a) else -1


def _truncated(a: Size, b: Size) -> Size:
    of_a, of_b = _sign(a), _sign(b)
    return (a * of_a) // (b * of_b) * (of_a * of_b)


# Each takes one element of each input.
_DECIDED: dict[str, Callable[..., Any]] = {
    "equal": guards.equal,
    "less": lambda a, b: guards.at_most(a + 1, b),
    "less_equal": guards.at_most,
    "abs": lambda a: a * _sign(a),
    "truncate_div": _truncated,
    "truncate_mod": lambda a, b: a - _truncated(a, b) * b,
    "floor_div": operator.floordiv,
    "floor_mod": operator.mod,
}
_DIVISIONS = ("truncate_div", "truncate_mod", "floor_div", "floor_mod")
# On data these may wrap around, which sizes never do.
_WRAPPING = ("add", "sub", "mul", "neg", "abs", "cast", *_DIVISIONS)


def followed(x: Value) -> Array | None:
    """The elements, or None if they cannot be had as sizes. Only for use while compiling."""
    env = shape_env.compiling_env()
    assert env is not None
    known = env.shape_values
    if x not in known:
        found = x.contents
        if found is None and is_tracked(x.shape):
            try:
                found = _from_inputs(x)
            except ExecutionError:  # computing it will raise the error, and name its op
                found = None
            found = _measured(x) if found is None else found
        known[x] = found
    return known[x]


def _from_inputs(x: Value) -> Array | None:
    behind, name = toposort([x]), x.primitive.name
    sources = {value.primitive for value in behind if not value.inputs}
    if sources == {p.CONSTANT} and (found := _computed(behind)) is not None:
        return found
    is_widening = name == "cast" and x.dtype == INT64
    if p.PARAMETER in sources and name in _WRAPPING and not is_widening:
        return None
    if any(value.dtype not in (BOOL, INT32, INT64) for value in (x, *x.inputs)):
        return None
    if not x.inputs or (x.primitive.role != "elementwise" and not x.primitive.on_sizes):
        return None
    parts = []
    for value in x.inputs:
        if (part := followed(value)) is None:
            return None
        parts.append(part if part.dtype == object else part.astype(value.dtype))
    return _applied(x, parts)


def _computed(behind: list[Value]) -> Array | None:
    """The last of these values, which have only constants behind them. They may be floats."""
    made: dict[Value, Value] = {}
    for value in behind:
        made[value] = value.with_inputs([made[x] for x in value.inputs]).folded()
    return made[behind[-1]].contents


def _applied(x: Value, parts: list[Array]) -> Array | None:
    name = x.primitive.name
    inputs = [p.from_sizes(part, value.dtype) for part, value in zip(parts, x.inputs, strict=True)]
    if (found := x.with_inputs(inputs).folded().contents) is not None:
        return found
    rows = list(zip(*(part.astype(object).flat for part in parts), strict=False))
    if name == "cast" and x.dtype == BOOL:
        results = [not guards.equal(a, 0) for (a,) in rows]
    elif name not in _DECIDED or (name in _DIVISIONS and any(guards.equal(b, 0) for _, b in rows)):
        return None
    else:
        results = [_DECIDED[name](*row) for row in rows]
    return p.from_sizes(np.array(results, object).reshape(parts[0].shape), x.dtype).contents


def _measured(x: Value) -> Array | None:
    """One computed integer becomes a symbol, which cannot stand for a negative number."""
    if x.size != 1 or x.dtype not in (INT32, INT64) or not x.inputs:
        return None
    size = shape_env.current().bind_symbol(x)
    if guards.equal(size, 0):
        return None
    return np.full([1] * x.ndim, size, object)
