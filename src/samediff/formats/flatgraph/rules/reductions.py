"""How reductions, scans and sorts are written."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import BOOL, FLOAT64, INT8, INT64, extremes
from samediff.formats.export import decompositions
from samediff.formats.flatgraph.emitter import Emitter, Ref
from samediff.formats.flatgraph.operations.reductions import extreme, reduction
from samediff.formats.flatgraph.rules.table import DECOMPOSITIONS, rule
from samediff.graph_api.registry import get_op
from samediff.ops.logic import where
from samediff.ops.ordering import gathered_in_order
from samediff.primitives import Value
from samediff.primitives.views import inverse_order, positions_along
from samediff.shapes.sizes import Size

# Up to this many positions are found one by one, where more need all pairs compared.
_FEW = 32


def _argsort_otherwise(x: Value, axis: int, descending: bool, count: Size) -> Value | None:
    if count == 0:
        return p.broadcast_to(p.from_sizes(0), (*x.shape[:axis], 0, *x.shape[axis + 1 :]))
    if not (isinstance(count, int) and 0 < count <= _FEW):
        return None
    x, size = p.cast(x, INT8) if x.dtype == BOOL else x, x.shape[axis]
    places = positions_along(size, axis, x.ndim)
    is_nan, is_free, found = ~p.equal(x, x), places >= 0, []
    lowest, highest = extremes(x.dtype)
    for _ in range(count):
        # NaN counts as the greatest, and a maximum is NaN if any element is.
        if descending:
            best = p.reduce("max", where(is_free, x, lowest), [axis])
            is_best = is_free & (p.equal(x, best) | is_nan)
        else:
            is_number = is_free & ~is_nan
            best = p.reduce("min", where(is_number, x, highest), [axis])
            is_best = is_free & (p.equal(x, best) | ~p.reduce("max", is_number, [axis]))
        found.append(p.reduce("min", where(is_best, places, p.from_sizes(size)), [axis]))
        is_free = is_free & ~p.equal(places, found[-1])
    return p.concat(found, axis)


DECOMPOSITIONS.update(argsort=_argsort_otherwise, sort=gathered_in_order)


def _cumulate_forwards(
    x: Value, kind: str, axis: int, exclusive: bool, reverse: bool
) -> Value | None:
    """Java loses the direction when it loads the op, and then differentiates it wrongly."""
    if not reverse:
        return None
    flip = get_op("reverse")
    total = get_op(f"cum{kind}")(flip(x, axis), axis, exclusive=exclusive, dtype=x.dtype)
    flipped: Value = flip(total, axis)
    return flipped


DECOMPOSITIONS["cumulate"] = _cumulate_forwards


def _recurrence(scale: Value, shift: Value, *keys: Value, **attributes: Any) -> Value | None:
    return None if keys else decompositions.recurrence(scale, shift, **attributes)


DECOMPOSITIONS["recurrence"] = _recurrence


@rule("reduce")
def _reduce(out: Emitter, value: Value, x: Ref, kind: str, axes: Sequence[int]) -> Ref:
    name = {"max": "any", "min": "all"}[kind] if x.dtype == BOOL else f"reduce_{kind}"
    write = extreme if name in ("reduce_max", "reduce_min") else reduction
    return write(out, name, [x], list(axes), True, shape=value.inputs[0].shape)


@rule("cumulate")
def _cumulate(
    out: Emitter, value: Value, x: Ref, kind: str, axis: int, exclusive: bool, reverse: bool
) -> Ref:
    """Along the first axis, the only one along which Java's gradient is right."""
    order = [axis, *(i for i in range(value.ndim) if i != axis)]

    def run(y: Ref) -> Ref:
        return out.op(f"cum{kind}", [y], y.dtype, ints=[exclusive, 0, 0])

    x = out.permute(x, order)
    if kind == "prod" or x.dtype.kind not in "iub":
        return out.permute(run(x), inverse_order(order))
    # ND4J sums only floats. In float64, the sums of two million 32-bit halves are exact.
    whole, base = out.cast(x, INT64), out.constant(2**32)
    high = out.op("divide", [whole, base], INT64)
    low = out.op("subtract", [whole, out.op("multiply", [high, base], INT64)], INT64)
    high, low = (out.cast(run(out.cast(half, FLOAT64)), INT64) for half in (high, low))
    total = out.op("add", [out.op("multiply", [high, base], INT64), low], INT64)
    return out.permute(out.cast(total, x.dtype), inverse_order(order))


@rule("argsort")
def _argsort(out: Emitter, value: Value, x: Ref, axis: int, descending: bool, count: Size) -> Ref:
    """ND4J's `top_k` is wrong at ties and NaN, so it is given ranks, which have neither."""
    order = [*(i for i in range(value.ndim) if i != axis), axis]
    *batch, size = (value.inputs[0].shape[i] for i in order)
    x = out.permute(out.cast(x, INT8) if x.dtype == BOOL else x, order)

    def test(name: str, *operands: Ref) -> Ref:
        return out.cast(out.op(name, operands, BOOL), INT8)

    def combine(name: str, *operands: Ref) -> Ref:
        return out.op(name, operands, INT8)

    own, other = out.reshape(x, [*batch, size, 1]), out.reshape(x, [*batch, 1, size])
    places = out.op("range", [out.constant(0), out.size(size), out.constant(1)], INT64)
    is_earlier = test("less", places, out.reshape(places, [size, 1]))
    # Positive where the other element is NaN or greater, and negative where this one is.
    lead = combine("subtract", test("greater", other, own), test("less", other, own))
    if x.dtype.kind not in "iu":
        lead = combine("add", lead, combine("subtract", test("isnan", other), test("isnan", own)))
    ahead = combine("add" if descending else "subtract", is_earlier, lead)
    is_ahead = out.op("greater", [ahead, out.constant(0, INT8)], BOOL)
    ranks = reduction(out, "countZero", [is_ahead], [value.ndim], False, dtype=INT64)
    # The integer argument is not used, but must be there.
    _, positions = out.ops("top_k", [ranks, out.size(count)], [INT64] * 2, ints=[1], bools=[True])
    return out.permute(positions, inverse_order(order))
