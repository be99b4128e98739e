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
from samediff.core.dtypes import BOOL, INT32, INT64, UINT64, Array, require_integers
from samediff.core.errors import ExecutionError, ShapeError
from samediff.ir.size_statements import bind_size, symbols_of
from samediff.ir.value import CONSTANT, Value, from_sizes, is_foldable, toposort
from samediff.primitives.elementwise import cast, maximum, minimum
from samediff.primitives.views import reshape
from samediff.shapes import guards, shape_env, sizes
from samediff.shapes.sizes import Known, Size, Symbol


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


def size_from_data(count: Value) -> Size:
    """An integer scalar that depends on data, as a symbolic size. A negative one counts as 0."""
    if shape_env.current().is_inferring or count.known_value is not None:
        return read_sizes(count)[0]
    return _bind(maximum(reshape(count, ()), 0), is_signed=False)[0]


def sizes_from_data(counts: Value) -> list[Size]:
    """The elements of an int64 tensor of fixed shape, which must not be negative, as sizes."""
    if shape_env.current().is_inferring:
        return [sizes.unknown() for _ in range(guards.concrete(counts.size, guess=1))]
    return _bind(counts, is_signed=False)


def read_sizes(x: Value) -> list[Size]:
    """The elements of an integer scalar or vector that shapes depend on."""
    require_integers(x.dtype, "sizes, axes and bounds")
    if x.ndim > 1:
        raise ShapeError(f"expected a scalar or a vector, got shape {guards.show_shape(x.shape)}")
    if x.known_value is not None:
        return list(x.known_value.ravel().tolist())
    env = shape_env.compiling_env()
    if env and (found := symbolic_value(x)) is not None:
        return list(found.ravel().tolist())
    count = guards.concrete(x.size, guess=1)
    limits.check_parts(count)
    if shape_env.current().is_inferring:
        return [sizes.unknown() for _ in range(count)]
    fed = env.evaluator.read_feed(x) if env else None
    return _bind(x if x.size == count else reshape(x, (count,))) if fed is None else fed


def _bind(x: Value, *, is_signed: bool = True) -> list[Size]:
    """A new symbol for each element, which the program binds as soon as it has computed x."""
    env = shape_env.current()
    env.element_reads += 1
    if x not in env.bound:
        known: Known = "per iteration" if changes_in_a_loop(x) else "once"
        # No size reaches 2**63, so larger numbers need not differ.
        wide = cast(minimum(x, 2**63 - 1) if x.dtype == UINT64 else x, INT64)
        names = (f"size{len(env.statements)}" for _ in range(sizes.evaluate(x.size, {})))
        env.bound[x] = [
            bind_size(Symbol(name, known, is_signed=is_signed), wide, position)
            for position, name in enumerate(names)
        ]
    return env.bound[x]


def changes_in_a_loop(x: Value) -> bool:
    """Whether x depends on a variable or a size of a loop that is being traced."""
    variables = shape_env.current().loop_variables
    if not variables:
        return False
    ancestors = toposort([x], since=variables[0].serial)
    return not set(variables).isdisjoint(ancestors) or any(
        symbol.known == "per iteration" for symbol in symbols_of(ancestors)
    )


def symbolic_value(x: Value) -> Array | None:
    """The elements as symbolic sizes, or None if that is impossible. Only valid while compiling."""
    env = shape_env.current()
    env.element_reads += 1
    memo = env.shape_values
    if x not in memo:
        found = x.known_value
        if found is None and is_foldable(x.shape):
            try:
                found = _from_inputs(x)
            except ExecutionError:  # computing it will raise the error, and name its op
                found = None
            found = _as_symbol(x) if found is None else found
        memo[x] = found
    return memo[x]


def _from_inputs(x: Value) -> Array | None:
    if (found := _folded_constant(x)) is not None:
        return found
    if any(value.dtype not in (BOOL, INT32, INT64) for value in (x, *x.inputs)):
        return None
    if not x.inputs or (x.primitive.role != "elementwise" and not x.primitive.symbolic_eval):
        return None
    operands = []
    for value in x.inputs:
        if (operand := symbolic_value(value)) is None:
            return None
        operands.append(operand if operand.dtype == object else operand.astype(value.dtype))
    from_data = [
        symbol
        for operand in operands
        for size in operand.ravel().tolist()
        for symbol in sizes.symbols_in(size)
        if symbol.known != "before" or symbol.bounds[0] < 0
    ]
    if from_data and not _follows_data(x, operands, from_data):
        return None
    return _apply_with_guards(x, operands)


def _follows_data(x: Value, operands: list[Array], symbols: list[Symbol]) -> bool:
    """Whether to evaluate a primitive on sizes that come from data, rather than bind its result."""
    name = x.primitive.name
    if name in _GUARDED_RULES or x.dtype == BOOL:
        # A guard on data may fail in any call. It pays only to keep a vector's other sizes fixed.
        return x.size != 1 and not shape_env.current().has_no_guards(*(s.size for s in symbols))
    return name != "mul" or any(operand.dtype != object for operand in operands)


def _folded_constant(x: Value) -> Array | None:
    ancestors = toposort([x])
    sources = {value.primitive for value in ancestors if not value.inputs}
    return _fold_constants(ancestors) if sources == {CONSTANT} else None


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


def _as_symbol(x: Value) -> Array | None:
    """An integer of one element, as a symbol."""
    if x.size != 1 or x.dtype not in (INT32, INT64):
        return None
    env = shape_env.compiling_env()
    assert env is not None
    (size,) = env.evaluator.read_feed(x) or _bind(x)
    return np.full([1] * x.ndim, size, object)
