"""Positions of extremes, order statistics, sets and counts."""

from __future__ import annotations

from typing import Any

from samediff.core.dtypes import INT32, INT64
from samediff.core.errors import FormatError
from samediff.formats import order_statistics
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call
from samediff.formats.flatgraph.emitter import Ref
from samediff.formats.flatgraph.operations.conditions import matches
from samediff.formats.flatgraph.operations.reductions import fixed_axes, merge_axes
from samediff.formats.flatgraph.operations.table import map_op, reads, writes


def _search(call: Call, name: str, x: Any, *arguments: Any, axis: Any, keepdims: bool) -> Any:
    """Over several axes, a position counts their elements in row-major order."""
    if not isinstance(axis, tuple) or len(axis) == 1:
        return call.add(name, x, *arguments, axis=axis, keepdims=keepdims)
    if len(axis) == x.ndim:
        return call.add(name, x, *arguments, keepdims=keepdims)
    merged, _ = merge_axes(call, x, axis)
    found = call.add(name, merged, *arguments, axis=-1)
    kept = call.add("shape_of", call.add("any", x, axis, keepdims=True))
    return call.add("reshape", found, kept) if keepdims else found


@reads("argmax", "argmin", "imax", "imin", "iamax", "iamin", "argamax", "argamin")
def _position(call: Call) -> Any:
    axes, name = call.reduced_axes(), call.op_type
    if name in ("argmax", "argmin") and axes["axis"] is None:
        # With no axes, ND4J gives a scalar whatever the flag says.
        axes["keepdims"] = False
    stem = "ia" if name.endswith(("amax", "amin")) else "arg"
    return _search(call, stem + name[-3:], call.inputs[0], **axes)


@writes("argmax", "argmin")
def _write_position(node: BoundNode) -> Ref:
    (axes, keepdims), x = fixed_axes(node), node.tensor("x")
    # ND4J's passes over NaN, and takes no bools.
    require((axes or not keepdims) and x.dtype.kind in "iu")
    return node.out.op(node.name, [x], node.dtype, ints=axes, bools=[keepdims])


@reads("first_index", "last_index")
def _first(call: Call) -> Any:
    axes = call.reduced_axes()
    return _search(
        call, call.op_type, matches(call, call.inputs[0], *call.floats(3)), "neq", **axes
    )


@reads("ismax")
def _is_max(call: Call) -> Any:
    axis, x = call.reduced_axes()["axis"], call.inputs[0]
    if not isinstance(axis, tuple) or len(axis) == 1:
        return call.add("ismax", x, axis)
    merged, restore = merge_axes(call, x, axis)
    return restore(call.add("ismax", merged, -1))


@reads("top_k")
def _top_k(call: Call) -> Any:
    (x, k), (first, second) = call.operands(1, 1), call.ints(0, 1, None)
    # Java gives `sorted` and then k, though libnd4j takes the first for k.
    is_sorted, count = (True, first) if second is None else (first, second)
    values, positions = call.add("top_k", x, count if k is None else k)
    if call.bools(0, is_sorted)[0]:
        return values, positions
    positions = call.add("sort", positions)
    return call.add("take_along_axis", x, positions, -1), positions


@reads("in_top_k")
def _in_top_k(call: Call) -> Any:
    (scores, targets, k), (count,) = call.operands(2, 1), call.ints(0, None)
    if k is None and count is None:
        raise FormatError("its k is missing")
    return order_statistics.in_top_k(scores, targets, k if count is None else count)


@reads("nth_element")
def _nth_element(call: Call) -> Any:
    x, n = call.operands(2)
    return order_statistics.nth_element(x, n, any(call.node.ints[:1]))


@reads("unique", "unique_with_counts")
def _unique(call: Call) -> Any:
    (x,), counts = call.operands(1), call.op_type != "unique"
    return call.add("unique", x, sorted=False, return_inverse=True, return_counts=counts)


@writes("unique")
def _write_unique(node: BoundNode) -> list[Ref]:
    x = node.tensor("x")
    require(len(x.shape or ()) == 1 and not node["sorted"] and node["return_inverse"])
    name = "unique_with_counts" if node["return_counts"] else "unique"
    return node.out.ops(name, [x], node.dtypes)


# ND4J's fails if no element is left.
map_op("listdiff", inputs="x y", written=False)


@reads("confusion_matrix")
def _confusion_matrix(call: Call) -> Any:
    # A second integer is the dtype, which the output declares.
    inputs, (classes, _) = call.operands(2, 1), call.ints(0, None, None)
    return call.add("confusion_matrix", *inputs, num_classes=classes, dtype=call.dtype)


@reads("histogram_fixed_width")
def _histogram(call: Call) -> Any:
    (x, limits, bins), (count,) = call.operands(2, 1), call.ints(0, 100)
    return order_statistics.histogram(x, limits, count if bins is None else bins, INT32)


@reads("bincount")
def _bincount(call: Call) -> Any:
    """The bins reach to the greatest value, within a least and a greatest number of them."""
    (x, weights, *given), (least, most, _) = call.operands(1, 3), call.ints(0, 0, None, None)
    if len(call.inputs) == 3 and weights.shape == () and given[0].shape != ():
        # The import from TensorFlow keeps that op's order: the size, and then the weights.
        weights, given[0] = given[0], weights
    if given[0] is not None:
        # TensorFlow's `size` is both.
        least, most = given[0], given[0] if given[1] is None else given[1]
    x = x.flatten().astype(INT64)
    count = call.add("maximum", call.add("maximum", x.max(), -1) + 1, least)
    count = count if most is None else call.add("minimum", count, most)
    ones = call.add("ones_like", x, INT32 if weights is None else weights.dtype)
    if weights is not None:
        # Empty weights stand for ones.
        ones = call.add("concat", [weights.flatten(), ones])[: call.add("size_at", x, 0)]
    return call.add("unsorted_segment_sum", ones, call.add("minimum", x, count), count + 1)[:-1]
