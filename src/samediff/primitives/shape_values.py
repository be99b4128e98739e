"""Shape-value propagation: evaluates, as symbolic sizes, a small tensor that is used as a shape.

Constant folding cannot simplify `abs(n - 3)` without the sign of `n - 3`. When a shape needs that
value, we guard on `n >= 3`. The program then serves all such n, whereas a guard on the value itself
would recompile for each n.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from samediff.core import limits
from samediff.core.dtypes import BOOL, INT32, INT64, Array, require_integers
from samediff.core.errors import ExecutionError, ShapeError
from samediff.ir.value import CONSTANT, PARAMETER, Value, from_sizes, is_foldable, toposort
from samediff.primitives.elementwise import cast, maximum
from samediff.primitives.slicing import narrow
from samediff.primitives.views import reshape
from samediff.shapes import guards, shape_env, sizes
from samediff.shapes.sizes import Size


def _sign(a: Size) -> int:
    return 1 if guards.at_most(0, a) else -1


def _truncated(a: Size, b: Size) -> Size:
    sign_a, sign_b = _sign(a), _sign(b)
    return (a * sign_a) // (b * sign_b) * (sign_a * sign_b)


# Scalar rules on symbolic sizes, which may add guards.
_GUARDED_RULES: dict[str, Callable[..., Any]] = {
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


def size_from_data(count: Value) -> Size:
    """A non-negative integer scalar that depends on data, as a symbolic size."""
    env = shape_env.current()
    is_inferring = env.hints is None and not env.is_export
    if is_inferring or count.known_value is not None:
        return read_sizes(count)[0]
    return env.bind_symbol(count)


def read_sizes(x: Value) -> list[Size]:
    """The elements of an integer scalar or vector that shapes depend on."""
    require_integers(x.dtype, "sizes, axes and bounds")
    if x.ndim > 1:
        raise ShapeError(f"expected a scalar or a vector, got shape {guards.show_shape(x.shape)}")
    if x.known_value is not None:
        return list(x.known_value.ravel().tolist())
    if env := shape_env.compiling_env():
        found = symbolic_value(x)
        return list((env.evaluator.specialise(x) if found is None else found).ravel().tolist())
    count = guards.concrete(x.size, guess=1)
    limits.check_parts(count)
    if not shape_env.current().is_export:
        return [sizes.unknown() for _ in range(count)]
    # A symbol is never negative, so each number is the difference of two.
    vector = maximum(cast(reshape(x, (count,)), INT64), -(2**62))
    numbers = [narrow(vector, 0, position, 1) for position in range(count)]
    return [size_from_data(number) - size_from_data(-number) for number in numbers]


def symbolic_value(x: Value) -> Array | None:
    """The elements as symbolic sizes, or None if that is impossible. Only valid while compiling."""
    env = shape_env.compiling_env()
    assert env is not None
    memo = env.shape_values
    if x not in memo:
        found = x.known_value
        if found is None and is_foldable(x.shape):
            try:
                found = _from_inputs(x)
            except ExecutionError:  # computing it will raise the error, and name its op
                found = None
            found = _bind_to_symbol(x) if found is None else found
        memo[x] = found
    return memo[x]


def _from_inputs(x: Value) -> Array | None:
    ancestors, name = toposort([x]), x.primitive.name
    sources = {value.primitive for value in ancestors if not value.inputs}
    if sources == {CONSTANT} and (found := _fold_constants(ancestors)) is not None:
        return found
    is_widening = name == "cast" and x.dtype == INT64
    if PARAMETER in sources and name in _WRAPPING and not is_widening:
        return None
    if any(value.dtype not in (BOOL, INT32, INT64) for value in (x, *x.inputs)):
        return None
    if not x.inputs or (x.primitive.role != "elementwise" and not x.primitive.symbolic_eval):
        return None
    operands = []
    for value in x.inputs:
        if (operand := symbolic_value(value)) is None:
            return None
        operands.append(operand if operand.dtype == object else operand.astype(value.dtype))
    return _apply_with_guards(x, operands)


def _fold_constants(ancestors: list[Value]) -> Array | None:
    """Constant-folds values, floats included, that depend only on constants. Returns the last."""
    folded_values: dict[Value, Value] = {}
    for value in ancestors:
        folded_values[value] = value.with_inputs([folded_values[x] for x in value.inputs]).folded()
    return folded_values[ancestors[-1]].known_value


def _apply_with_guards(x: Value, operands: list[Array]) -> Array | None:
    """Applies the primitive of x to symbolic operands, adding guards where it needs them."""
    name = x.primitive.name
    inputs = [
        from_sizes(operand, value.dtype) for operand, value in zip(operands, x.inputs, strict=True)
    ]
    if (found := x.with_inputs(inputs).folded().known_value) is not None:
        return found
    rows = list(zip(*(operand.astype(object).flat for operand in operands), strict=False))
    if name == "cast" and x.dtype == BOOL:
        results = [not guards.equal(a, 0) for (a,) in rows]
    elif name not in _GUARDED_RULES or (
        name in _DIVISIONS and any(guards.equal(b, 0) for _, b in rows)
    ):
        return None
    else:
        results = [_GUARDED_RULES[name](*row) for row in rows]
    return from_sizes(np.array(results, object).reshape(operands[0].shape), x.dtype).known_value


def _bind_to_symbol(x: Value) -> Array | None:
    """Binds a data-dependent integer to a symbol. None if it is not positive in this call."""
    if x.size != 1 or x.dtype not in (INT32, INT64) or not x.inputs:
        return None
    size = shape_env.current().bind_symbol(x)
    if guards.equal(size, 0):
        return None
    return np.full([1] * x.ndim, size, object)
