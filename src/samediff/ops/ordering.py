"""Sorting, and picking elements by their values. Positions are int64.

Sorts are stable. NaN counts as greater than every number.
"""

from __future__ import annotations

from samediff import primitives as p
from samediff.core.dtypes import BOOL, FLOATS, INT64
from samediff.core.errors import ShapeError
from samediff.graph_api.promotion import promote
from samediff.graph_api.registry import op, takes_complex
from samediff.graph_api.settings import Sizes, read_axis, read_size
from samediff.ir.value import Gradients
from samediff.ops.lookups import take_along_axis
from samediff.primitives import Value
from samediff.primitives.cumulative import cumulate
from samediff.primitives.ordering import is_in, row_order, sorted_positions, sorted_values
from samediff.primitives.scatters import scatter
from samediff.shapes import guards, sizes
from samediff.shapes.guards import show_shape


def flat_along(x: Value, axis: Sizes | None) -> tuple[Value, int]:
    """x and the axis, counted from the front. With no axis, x is flattened."""
    return (p.reshape(x, (x.size,)), 0) if axis is None else (x, read_axis(axis, x.ndim))


def true_positions(mask: Value) -> Value:
    """The flat positions at which a bool tensor is true. Their number depends on the data."""
    mask = p.reshape(mask, (mask.size,))
    ones = p.cast(mask, INT64)
    count = p.size_from_data(p.reduce("sum", ones, [0]))
    # The false elements are all written to one extra slot at the end.
    places = p.select(mask, cumulate("sum", ones, 0, exclusive=True), p.from_sizes(mask.size))
    packed = scatter("update", p.full((mask.size + 1,), 0, INT64), places, p.iota(mask.size), 0)
    return p.narrow(packed, 0, 0, count)


@op("argsort")
def argsort(x: Value, axis: Sizes | None = -1, *, descending: bool = False) -> Value:
    """The positions that sort x. Equal elements keep their order.

    Args:
        axis: The axis to sort along; None for the flattened tensor.
        descending: Whether the greatest comes first.

    Returns:
        The int64 positions, in the shape of x, or a vector if `axis` is None.
    """
    return sorted_positions(*flat_along(x, axis), descending=descending)


def gathered_in_order(x: Value, axis: int, descending: bool) -> Value:
    return take_along_axis(x, sorted_positions(x, axis, descending=descending), axis)


def _through_gather(grad: Value, out: Value, gathered: Value) -> Gradients:
    return (grad,)


@op("sort")
def sort(x: Value, axis: Sizes | None = -1, *, descending: bool = False) -> Value:
    """Sort x along an axis. NaN counts as the greatest.

    Args:
        axis: The axis to sort along; None for the flattened tensor.
        descending: Whether the greatest comes first.

    Returns:
        A tensor in the shape of x, or a vector if `axis` is None.
    """
    x, along = flat_along(x, axis)
    result = sorted_values(x, along, descending=descending)
    if x.dtype not in FLOATS:
        return result
    # The positions are computed only if a derivative needs them.
    return p.custom_vjp(result, [gathered_in_order(x, along, descending)], _through_gather)


@op("top_k", tensorflow=("TopKV2", "TopK"), onnx="TopK")
def top_k(x: Value, k: Sizes, axis: Sizes = -1, *, largest: bool = True) -> tuple[Value, Value]:
    """The k largest or smallest elements along an axis, in order.

    Of equal elements the earlier comes first. NaN counts as the largest.

    Args:
        k: The number of elements, at most the size of the axis.
        axis: The axis to search along.
        largest: Whether to take the largest, rather than the smallest.

    Returns:
        The elements, and their int64 positions.

    Examples:
        >>> samediff.top_k(np.array([1, 9, 4]), 2)
        (array([9, 4]), array([1, 2]))
    """
    along, count = read_axis(axis, x.ndim), read_size(k, "k")
    length = x.shape[along]
    if not (guards.at_most(0, count, assume=True) and guards.at_most(count, length, assume=True)):
        raise ShapeError(
            f"k must be from 0 to the axis's size, {guards.show(length)}, got {guards.show(count)}"
        )
    positions = sorted_positions(x, along, descending=largest, count=count)
    return take_along_axis(x, positions, along), positions


def _starts_a_run(rows: Value) -> Value:
    """Whether each row of a matrix differs from the one before. NaNs count as equal."""
    row_numbers = p.iota(rows.shape[0])
    previous = p.gather(rows, p.maximum(row_numbers - 1, 0), 0)
    differs = ~p.equal(rows, previous) & (p.equal(rows, rows) | p.equal(previous, previous))
    return p.reshape(p.reduce("max", differs, [1]), row_numbers.shape) | p.equal(row_numbers, 0)


@op("unique", tensorflow=("Unique", "UniqueWithCounts"), onnx="Unique")
def unique(
    x: Value,
    axis: Sizes | None = None,
    *,
    sorted: bool = True,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> Value | tuple[Value, ...]:
    """The distinct elements of x, or its distinct slices along `axis`. All NaNs count as one.

    The gradient goes to the first occurrence.

    Args:
        axis: The axis whose slices are compared; None for single elements.
        sorted: Whether the result is sorted, rather than in order of first occurrence.
        return_index: Whether to return where each distinct element first occurs.
        return_inverse: Whether to return each element's position among the distinct ones.
        return_counts: Whether to return how often each distinct element occurs.

    Returns:
        The distinct elements or, as in NumPy, a tuple of those and the int64 tensors asked for.
    """
    table, along = flat_along(x, axis)
    length, others = table.shape[along], [each for each in range(table.ndim) if each != along]
    width = sizes.product(table.shape[each] for each in others)
    rows = p.reshape(p.transpose(table, [along, *others]), (length, width))
    order = row_order(rows)
    starts = _starts_a_run(p.gather(rows, order, 0))
    firsts = p.gather(order, true_positions(starts), 0)
    runs = cumulate("sum", p.cast(starts, INT64), 0) - 1
    if not sorted:
        by_occurrence = sorted_positions(firsts, 0)
        firsts = p.gather(firsts, by_occurrence, 0)
        runs = p.gather(sorted_positions(by_occurrence, 0), p.valid_indices(runs, firsts.size), 0)

    results = [p.gather(table, firsts, along)]
    if return_index:
        results.append(firsts)
    if return_inverse:
        inverse = scatter("update", p.zeros_like(order), order, runs, 0)
        results.append(p.reshape(inverse, x.shape) if axis is None else inverse)
    if return_counts:
        places = p.valid_indices(runs, firsts.size)
        results.append(p.scatter_add(p.zeros_like(firsts), places, p.constant(1, INT64), 0))
    return tuple(results) if len(results) > 1 else results[0]


@op("nonzero", onnx="NonZero")
@takes_complex
def nonzero(x: Value) -> Value:
    """The indices of the elements that are not zero, in row-major order.

    Returns:
        An int64 matrix with a row for each axis and a column for each element. The rows are the
        vectors that NumPy's `nonzero` gives.
    """
    flat = true_positions(p.cast(x, BOOL))
    strides = p.reshape(p.from_sizes(list(sizes.row_major_strides(x.shape))), (x.ndim, 1))
    lengths = p.reshape(p.from_sizes(list(x.shape)), (x.ndim, 1))
    return p.truncate_mod(p.truncate_div(flat, p.maximum(strides, 1)), p.maximum(lengths, 1))


@op("listdiff", "list_diff", tensorflow="ListDiff")
def list_diff(x: Value, y: Value) -> tuple[Value, Value]:
    """The elements of x that are not in y, with their order and repeats.

    Args:
        x: A vector.
        y: The elements to leave out.

    Returns:
        The remaining elements, and their int64 positions in x.
    """
    if x.ndim != 1:
        raise ShapeError(f"x must be a vector, got shape {show_shape(x.shape)}")
    positions = true_positions(~is_in(*promote(x, y)))
    return p.gather(x, positions, 0), positions
