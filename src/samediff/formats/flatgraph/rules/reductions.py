"""How reductions, scans and sorts are written."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from samediff.core.dtypes import BOOL, INT64
from samediff.formats.export import decompositions
from samediff.formats.export.decompositions import inverse_order
from samediff.formats.flatgraph.emitter import Emitter, Ref
from samediff.formats.flatgraph.operations.reductions import reduction
from samediff.formats.flatgraph.rules.table import DECOMPOSITIONS, rule
from samediff.primitives import Value
from samediff.shapes.sizes import Size

DECOMPOSITIONS["argsort"] = lambda x, axis, descending, count: (
    None if descending else decompositions.ascending_argsort(x, axis, count)
)


def _recurrence(scale: Value, shift: Value, *keys: Value, **attributes: Any) -> Value | None:
    return None if keys else decompositions.recurrence(scale, shift, **attributes)


DECOMPOSITIONS["recurrence"] = _recurrence


@rule("reduce")
def _reduce(out: Emitter, value: Value, x: Ref, kind: str, axes: Sequence[int]) -> Ref:
    name = {"max": "any", "min": "all"}[kind] if x.dtype == BOOL else f"reduce_{kind}"
    return reduction(out, name, [x], list(axes), keepdims=True)


@rule("cumulate")
def _cumulate(
    out: Emitter, value: Value, x: Ref, kind: str, axis: int, exclusive: bool, reverse: bool
) -> Ref:
    fields = {"exclusive": bool(exclusive), "reverse": bool(reverse), "jaxis": [axis]}
    return out.op(f"cum{kind}", [x], x.dtype, ints=[exclusive, reverse, axis], properties=fields)


@rule("argsort")
def _argsort(out: Emitter, value: Value, x: Ref, axis: int, descending: bool, count: Size) -> Ref:
    order = [*(i for i in range(value.ndim) if i != axis), axis]
    inputs = [out.permute(x, order), out.size(count)]
    _, positions = out.ops("top_k", inputs, [x.dtype, INT64], bools=[True])
    return out.permute(positions, inverse_order(order))
