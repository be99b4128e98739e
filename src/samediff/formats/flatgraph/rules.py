"""How each primitive is written: as ND4J's ops, or as simpler primitives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from samediff.core.dtypes import BOOL, FLOATS, INT64
from samediff.formats.export import decompositions
from samediff.formats.export.decompositions import inverse_order
from samediff.formats.flatgraph.arrays import code_of
from samediff.formats.flatgraph.emitter import Emitter, Ref
from samediff.formats.flatgraph.operations.linalg import matmul
from samediff.formats.flatgraph.operations.reductions import reduction
from samediff.formats.flatgraph.operations.slices import strided_slice
from samediff.ops import activations
from samediff.primitives import Value
from samediff.primitives.scatters import SCATTERS
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape, Size

# By the primitive's name. `rule(out, value, *refs, **attributes)` writes it. The longer rules are
# added by `_rule`.
RULES: dict[str, Callable[..., Ref]] = {
    "floor_div": lambda out, value, x, y: out.floor_divide(x, y),
    "cast": lambda out, value, x, dtype: out.cast(x, dtype),
    "bitcast": lambda out, value, x, dtype: out.op("bitcast", [x], dtype, ints=[code_of(dtype)]),
    "reshape": lambda out, value, x, shape: out.reshape(x, shape),
    "transpose": lambda out, value, x, axes: out.permute(x, axes),
    "concat": lambda out, value, *parts, axis: out.concat(parts, axis),
    "gather": lambda out, value, x, indices, axis: out.gather(x, indices, axis),
    "matmul": lambda out, value, a, b: matmul(out, a, b),
}

# By the primitive's name, and tried before `RULES`. Each takes the primitive's inputs and
# attributes, and gives simpler primitives, or None to leave the primitive as it is.
DECOMPOSITIONS: dict[str, Callable[..., Value | None]] = {
    "maximum": lambda x, y: x | y if x.dtype == BOOL else None,
    "minimum": lambda x, y: x & y if x.dtype == BOOL else None,
    "truncate_mod": decompositions.truncate_mod,
    # ND4J's `truncatediv` truncates float operands too.
    "truncate_div": lambda x, y: decompositions.truncate_div(x, y) if x.dtype in FLOATS else None,
    "pad": lambda x, starts, steps, shape: (
        None if set(steps) <= {1} else decompositions.interior_pad(x, starts, steps, shape)
    ),
    "windows": decompositions.windows,
    "overlap_add": decompositions.overlap_add,
    "recurrence": lambda scale, shift, *keys, **attributes: (
        None if keys else decompositions.recurrence(scale, shift, **attributes)
    ),
    "matmul": lambda a, b: None if a.ndim == b.ndim else decompositions.matmul_by_rows(a, b),
    "argsort": lambda x, axis, descending, count: (
        None if descending else decompositions.ascending_argsort(x, axis, count)
    ),
    "is_in": decompositions.is_in,
}


def _rule(*names: str) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


_SAME_NAME = (
    *("add", "neg", "sign", "abs", "sqrt", "floor", "ceil", "rint", "maximum", "minimum", "less"),
    *("less_equal", "select", "stop_gradient", "exp", "expm1", "log", "log1p", "erf", "erfc"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh"),
    *("atanh", "zeta", "lgamma", "digamma", "polygamma", "igamma", "igammac", "betainc"),
    *("solve", "cholesky"),
)
_ONE_OP = {name: name for name in _SAME_NAME} | {
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "floor_mod": "floormod",
    "truncate_div": "divide",
    "pow": "Pow",
    "equal": "equals",
    "atan2": "tf_atan2",
    "shift_left": "shift_bits",
    "shift_right": "rshift_bits",
    "inverse": "matrix_inverse",
    "determinant": "matrix_determinant",
}


@_rule(*_ONE_OP)
def _one_op(out: Emitter, value: Value, *inputs: Ref) -> Ref:
    return out.op(_ONE_OP[value.primitive.name], inputs, value.dtype)


@_rule("and", "or", "xor", "not")
def _logic(out: Emitter, value: Value, *inputs: Ref) -> Ref:
    name = f"{'boolean' if value.dtype == BOOL else 'bitwise'}_{value.primitive.name}"
    return out.op(name.replace("bitwise_not", "toggle_bits"), inputs, value.dtype)


# These have custom derivatives that their primitives would lose, so each is written as one op.
_ACTIVATIONS: dict[Any, str] = {
    activations.sigmoid_rule: "sigmoid",
    activations.softplus_rule: "softplus",
    activations.softsign_rule: "softsign",
    activations.softmax_rule: "softmax",
    activations.log_softmax_rule: "log_softmax",
}


def activation_of(value: Value) -> str | None:
    rule = value.attributes.get("rule")
    return _ACTIVATIONS.get(getattr(rule, "func", rule))


def activation(out: Emitter, value: Value, x: Ref) -> Ref:
    name, rule = activation_of(value) or "", value.attributes["rule"]
    if not name.endswith("softmax"):
        return out.op(name, [x], x.dtype)
    (axes,) = rule.args
    if len(axes) == 1:
        return out.op(name, [x], x.dtype, ints=list(axes), properties={"dimension": axes[0]})
    order = [*(axis for axis in range(value.ndim) if axis not in axes), *axes]
    shape, kept = [value.shape[axis] for axis in order], value.ndim - len(axes)
    rows = out.reshape(out.permute(x, order), [*shape[:kept], sizes.product(shape[kept:])])
    result = out.reshape(out.op(name, [rows], x.dtype, ints=[-1]), shape)
    return out.permute(result, inverse_order(order))


@_rule("iota")
def _iota(out: Emitter, value: Value, length: Size) -> Ref:
    return out.op("range", list(map(out.size, (0, length, 1))), INT64, types=[code_of(INT64)])


@_rule("broadcast")
def _broadcast(out: Emitter, value: Value, x: Ref, shape: Shape) -> Ref:
    return out.op("broadcast_to", [x, out.vector(shape)], x.dtype)


@_rule("strided_slice")
def _strided(
    out: Emitter, value: Value, x: Ref, starts: Shape, steps: list[int], shape: Shape
) -> Ref:
    """A backward slice is taken forwards and reversed, since an end of -1 means the last."""
    cuts = list(zip(starts, steps, shape, strict=True))
    begins = [start + min(step, 0) * (count - 1) for start, step, count in cuts]
    ends = [begin + abs(step) * count for begin, (_, step, count) in zip(begins, cuts, strict=True)]
    result = strided_slice(out, x, [begins, ends, list(map(abs, steps))], [0] * 5)
    backward = [axis for axis, step in enumerate(steps) if step < 0]
    return out.op("reverse", [result], x.dtype, ints=backward) if backward else result


@_rule("pad")
def _embed(
    out: Emitter, value: Value, x: Ref, starts: Shape, steps: list[int], shape: Shape
) -> Ref:
    spans = zip(starts, value.inputs[0].shape, shape, strict=True)
    margins = [size for start, own, whole in spans for size in (start, whole - start - own)]
    if all(isinstance(size, int) for size in margins):
        padding = out.constant(list(zip(margins[::2], margins[1::2], strict=True)))
    else:
        padding = out.reshape(out.vector(margins), (len(shape), 2))
    return out.op("pad", [x, padding], x.dtype, ints=[0])


@_rule(*(primitive.name for primitive in SCATTERS.values()))
def _scatter(out: Emitter, value: Value, x: Ref, indices: Ref, updates: Ref, axis: int) -> Ref:
    """ND4J scatters rows, at a vector of indices."""
    count, order = value.inputs[1].size, [axis, *(i for i in range(value.ndim) if i != axis)]
    if value.inputs[1].ndim != 1:
        indices = out.reshape(indices, (count,))
        updates = out.reshape(updates, (*value.shape[:axis], count, *value.shape[axis + 1 :]))
    inputs = [out.permute(x, order), indices, out.permute(updates, order)]
    # The lock makes repeated indices count in order.
    result = out.op(value.primitive.name.replace("update", "upd"), inputs, x.dtype, bools=[True])
    return out.permute(result, inverse_order(order))


@_rule("reduce")
def _reduce(out: Emitter, value: Value, x: Ref, kind: str, axes: Sequence[int]) -> Ref:
    name = {"max": "any", "min": "all"}[kind] if x.dtype == BOOL else f"reduce_{kind}"
    return reduction(out, name, [x], list(axes), keepdims=True)


@_rule("cumulate")
def _cumulate(
    out: Emitter, value: Value, x: Ref, kind: str, axis: int, exclusive: bool, reverse: bool
) -> Ref:
    fields = {"exclusive": bool(exclusive), "reverse": bool(reverse), "jaxis": [axis]}
    return out.op(f"cum{kind}", [x], x.dtype, ints=[exclusive, reverse, axis], properties=fields)


@_rule("triangular_solve")
def _triangular_solve(out: Emitter, value: Value, a: Ref, b: Ref, lower: bool) -> Ref:
    return out.op("triangular_solve", [a, b], value.dtype, bools=[lower, False])


@_rule("argsort")
def _argsort(out: Emitter, value: Value, x: Ref, axis: int, descending: bool, count: Size) -> Ref:
    order = [*(i for i in range(value.ndim) if i != axis), axis]
    inputs = [out.permute(x, order), out.size(count)]
    _, positions = out.ops("top_k", inputs, [x.dtype, INT64], bools=[True])
    return out.permute(positions, inverse_order(order))
