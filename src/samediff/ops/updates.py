"""Indexed updates: the op behind `x.at[index]`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from samediff import primitives as p
from samediff.core.dtypes import BOOL, COMPLEX, DIFFERENTIABLE, FLOATS, HALVES, DType
from samediff.core.errors import DTypeError
from samediff.graph_api.promotion import convert
from samediff.graph_api.registry import op, takes_complex
from samediff.graph_api.settings import require_literal
from samediff.ops.selections import Selection, read_key
from samediff.primitives import Value
from samediff.primitives.reductions import Reduction
from samediff.primitives.scatters import scatter, sparse_scatter
from samediff.shapes import guards, shape_env
from samediff.shapes.sizes import Shape

Mode: TypeAlias = Literal["set", "add", "multiply", "min", "max"]

_OF_NUMBERS: dict[Mode, Reduction] = {"add": "sum", "multiply": "prod", "min": "min", "max": "max"}
_OF_BOOLS: dict[Mode, Reduction] = _OF_NUMBERS | {"add": "max", "multiply": "min"}
_ELEMENTWISE = {"sum": p.add, "prod": p.mul, "min": p.minimum, "max": p.maximum}


@op("update_item")
@takes_complex
def update_item(
    x: Value, values: Value, key: Sequence[Any], arrays: Sequence[Value] = (), *, mode: Mode = "set"
) -> Value:
    """The op behind `x.at[...]`: x, with values combined into the elements that an index selects.

    Args:
        values: What broadcasts to the shape of the selected elements. It is converted to x's dtype.
        key: The index, as for `get_item`.
        arrays: The index arrays, as for `get_item`.
        mode: "set", in which the last update of an element wins; or "add", "multiply", "min" or
            "max", in which all count.

    Returns:
        A tensor of the shape and dtype of x.
    """
    require_literal(mode, Mode, "mode")
    if mode != "set" and _rank_of_kind(values.dtype) > _rank_of_kind(x.dtype):
        raise DTypeError(f"cannot {mode} {values.dtype} into {x.dtype}; convert one with astype")
    x, values = p.cast(x, x.dtype), convert(values, x.dtype)
    kind = (_OF_BOOLS if x.dtype == BOOL else _OF_NUMBERS).get(mode)
    selection = read_key(x, key, arrays)
    if selection.picks:
        return p.respell(_scattered(kind, selection, values), x.shape)
    old = selection.sliced()
    new = p.respell(_broadcast(values, selection.shaped(old).shape), old.shape)
    new = _ELEMENTWISE[kind](old, new) if kind else new
    return p.update_slice(x, new, selection.starts, selection.steps)


def _rank_of_kind(dtype: DType) -> int:
    return (dtype != BOOL) + (dtype in DIFFERENTIABLE) + (dtype in COMPLEX)


def _broadcast(values: Value, shape: Shape) -> Value:
    """As in NumPy's assignment, the values may have further leading axes of size 1."""
    extra = max(values.ndim - len(shape), 0)
    if all(guards.equal(size, 1, assume=True) for size in values.shape[:extra]):
        values = p.respell(values, values.shape[extra:])
    return p.broadcast_to(values, shape)


def _scattered(kind: Reduction | None, selection: Selection, values: Value) -> Value:
    table, indices, axis, order = selection.lookup()
    old = p.gather(table, indices, axis)
    ordered = p.transpose(old, order)
    new = p.respell(_broadcast(values, selection.shaped(ordered).shape), ordered.shape)
    new = p.transpose(new, sorted(range(new.ndim), key=order.__getitem__))
    if kind is None:
        return scatter("update", table, indices, new, axis)
    if kind == "sum" and table.dtype not in HALVES:
        return scatter(kind, table, indices, new, axis)
    if all(each.size == 1 for each in selection.picks.values()):  # so no element repeats
        return scatter("update", table, indices, _ELEMENTWISE[kind](old, new), axis)
    # A plain scatter widens all of a half-float table, and these kinds' gradients read all of it.
    in_loop = table.dtype in FLOATS and bool(shape_env.current().loop_variables)
    combine = sparse_scatter if in_loop or table.dtype in HALVES else scatter
    return combine(kind, table, indices, new, axis)
