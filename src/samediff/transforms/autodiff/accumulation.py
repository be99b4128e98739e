"""Sums cotangents, so that the gradient of indexing costs only the elements that were read.

    total + scatter_add(zeros, i, g)    becomes    scatter_add(total, i, g)
    total + pad(g, start)               becomes    update_slice(total, total[start:] + g, start)

The compiler then updates `total` in place. A pad at a fixed position is usually left, since those
of a split are joined into one concat later.
"""

from __future__ import annotations

from dataclasses import dataclass

from samediff import primitives as p
from samediff.core.dtypes import HALVES, DType, working_type
from samediff.ir.regions import inputs_of, of_kind
from samediff.ir.value import Label, Region, Value, toposort
from samediff.primitives.in_place import estimated_size, is_update
from samediff.primitives.scatters import sparse_scatter
from samediff.primitives.views import under_reshapes
from samediff.shapes import shape_env, sizes
from samediff.transforms.autodiff.reads_of_views import chain_of_views

# A slice is small if its array is at least this many times as large.
_SMALL = 8


@dataclass(frozen=True)
class _Addition:
    """Adds `part` to the elements that `site` writes, which is a scatter, a pad or an update."""

    site: Value
    part: Value

    def applied_to(self, total: Value) -> Value:
        site, table = self.site, p.respell(total, self.site.shape)
        if site.primitive is p.SCATTER_ADD:
            indices, axis = site.inputs[1], site.attributes["axis"]
            if total.dtype in HALVES:
                return sparse_scatter("sum", table, indices, self.part, axis)
            return p.scatter_add(table, indices, p.cast(self.part, total.dtype), axis)
        starts, steps = site.attributes["starts"], site.attributes["steps"]
        old = p.strided_slice(table, starts, steps, self.part.shape)
        return p.update_slice(table, old + p.cast(self.part, total.dtype), starts, steps)


def accumulate(total: Value, term: Value) -> Value:
    """total + term, for two cotangents of one value."""
    in_loop = bool(shape_env.current().loop_variables)
    small_pads = in_loop and (_is_updated(total) or _is_updated(term))
    new = _additions(term, small_pads)
    if new is not None and len(new) <= 1 and total.dtype not in HALVES:
        return _added(total, new, total.dtype)
    old = _additions(total, small_pads)
    if total.dtype in HALVES and old and new:
        # Summed in float32, and still in a form that a later sum can take apart.
        wide = total.inputs[0] if total.primitive is p.CAST else None
        if wide is None:
            wide, new = p.full(total.shape, 0, working_type(total.dtype)), old + new
        return _added(wide, new, total.dtype)
    if total.dtype in HALVES and not in_loop:
        return total + term
    if new is not None and (old is None or len(new) <= len(old)):
        return _added(total, new, total.dtype)
    return total + term if old is None else _added(term, old, total.dtype)


def add_to_running_sum(total: Value, term: Value) -> Value:
    """total + term, where `total` is a loop's carry, and may have a wider dtype."""
    new = _additions(term, small_pads=True)
    return total + p.cast(term, total.dtype) if new is None else _added(total, new, total.dtype)


def indexed_captures(control: Value) -> list[Label]:
    """The captured values that a branch or loop indexes, at any depth.

    Within another loop, its VJP continues the sums of their cotangents, rather than start at zeros.
    """
    found: list[Label] = []
    for region in control.regions:
        values = toposort(region.results.values())
        read = {x.inputs[0] for x in values if x.primitive in (p.GATHER, p.STRIDED_SLICE)}
        tables = {chain_of_views(x)[-1] for x in read} | indexed_further_in(region)
        captured = of_kind("outer", region.parameters).items()
        found += [label for label, x in captured if x in tables and x.dtype not in HALVES]
    return found


def indexed_further_in(region: Region) -> set[Value]:
    """The values of a region that its own branches and loops index."""
    controls = (x for x in toposort(region.results.values()) if x.regions)
    return {inputs_of(x)[label] for x in controls for label in indexed_captures(x)}


def _added(total: Value, additions: list[_Addition], dtype: DType) -> Value:
    shape = total.shape
    for addition in additions:
        total = addition.applied_to(total)
    return p.cast(p.respell(total, shape), dtype)


def _additions(term: Value, small_pads: bool) -> list[_Addition] | None:
    """The additions that make the term out of zeros, in order. None if it is not such a sum."""
    found, pending, seen = [], [term], set()
    while pending:
        x = under_reshapes(pending.pop())
        if _is_zeros(x):
            continue
        # Taking a shared sum apart twice would double the terms at every level of reuse.
        if x in seen:
            return None
        seen.add(x)
        if x.primitive is p.add.primitive or _is_half_cast(x):
            pending += x.inputs
        elif x.primitive is p.PAD and (_is_computed(x) or (small_pads and _is_small(x))):
            found.append(_Addition(x, x.inputs[0]))
        elif x.primitive is p.SCATTER_ADD or _adds_to_its_slice(x):
            part = x.inputs[2] if x.primitive is p.SCATTER_ADD else x.inputs[1].inputs[1]
            found.append(_Addition(x, part))
            pending.append(x.inputs[0])
        else:
            return None
    return found[::-1]


def _is_updated(x: Value) -> bool:
    x = under_reshapes(x)
    return is_update(under_reshapes(x.inputs[0]) if _is_half_cast(x) else x)


def _is_zeros(x: Value) -> bool:
    while x.primitive.role == "view":
        (x,) = x.inputs
    return x.primitive is p.CONSTANT and x.size == 1 and x.attributes["known_value"].item() == 0


def _is_half_cast(x: Value) -> bool:
    """Whether x rounds a float32 sum, as the gradient of a gather from half floats does."""
    is_half = x.primitive is p.CAST and x.dtype in HALVES
    return is_half and x.inputs[0].dtype == working_type(x.dtype)


def _is_computed(pad: Value) -> bool:
    """Whether data or a loop decides where the operand goes, or a loop resizes the whole."""
    place = (*pad.attributes["starts"], *pad.inputs[0].shape)
    return sizes.when_known(*place) != "before" or sizes.when_known(*pad.shape) == "per iteration"


def _is_small(pad: Value) -> bool:
    return estimated_size(pad.inputs[0]) * _SMALL <= estimated_size(pad)


def _adds_to_its_slice(x: Value) -> bool:
    if x.primitive is not p.UPDATE_SLICE or x.inputs[1].primitive is not p.add.primitive:
        return False
    old = x.inputs[1].inputs[0]
    return (
        old.primitive is p.STRIDED_SLICE
        and old.inputs[0] is x.inputs[0]
        and all(old.attributes[name] == x.attributes[name] for name in ("starts", "steps"))
    )
