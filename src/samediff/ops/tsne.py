"""Steps of Barnes-Hut t-SNE. The sparse square matrix P is given in compressed sparse rows.

Args:
    offsets: Where each row of P starts in `columns` and `values`, and where the last ends: SciPy's
        `indptr`.
    columns: The column of each entry: SciPy's `indices`.
    values: The entries: SciPy's `data`.
"""

from __future__ import annotations

from typing import cast

from samediff import primitives as p
from samediff.core.dtypes import INT64, require_integers
from samediff.core.errors import ExecutionError, Failure, ShapeError
from samediff.graph_api.promotion import promote_to_float, to_float, widen
from samediff.graph_api.registry import op
from samediff.ops.cumulative import cumsum
from samediff.ops.ordering import unique
from samediff.primitives import Value
from samediff.shapes import guards
from samediff.shapes.guards import show_shape
from samediff.shapes.sizes import Size

_BAD_OFFSET = Failure(
    ExecutionError, "offsets must rise from 0 to the number of entries, but one of them is {}"
)


def _running_count(positions: Value, length: Size) -> Value:
    """For each i below `length`, how many of the positions are at most i."""
    at = p.valid_indices(positions, length)
    return cumsum(p.scatter_add(p.full((length,), 0, INT64), at, p.constant(1, INT64), 0))


def _coordinates(offsets: Value, columns: Value, values: Value) -> tuple[Value, Value, Size]:
    """The row and the column of each entry, and the number of rows."""
    require_integers(offsets.dtype, "offsets")
    if offsets.ndim != 1 or guards.equal(offsets.size, 0, assume=False):
        raise ShapeError("offsets must be a vector with one element more than there are rows")
    if columns.ndim != 1 or not guards.same_shape(columns.shape, values.shape):
        shapes = f"{show_shape(columns.shape)} and {show_shape(values.shape)}"
        raise ShapeError(f"columns and values must be vectors of one size, got {shapes}")
    count, entries = offsets.size - 1, columns.size
    offsets, places = p.cast(offsets, INT64), p.iota(count + 1)
    in_order = offsets >= p.gather(offsets, p.maximum(places - 1, 0), 0)
    starts = (places > 0) | p.equal(offsets, 0)
    ends = (places < p.from_sizes(count)) | p.equal(offsets, p.from_sizes(entries))
    offsets = p.checked(offsets, in_order & starts & ends, _BAD_OFFSET)
    rows = p.narrow(_running_count(offsets, entries + 1), 0, 0, entries) - 1
    return p.valid_indices(rows, count), p.valid_indices(columns, count), count


@op("barnes_edge_forces")
def barnes_edge_forces(offsets: Value, columns: Value, values: Value, points: Value) -> Value:
    """t-SNE's attractive force on each point i, for a sparse matrix P of similarities.

    It is the sum over j of P[i, j] d / (1 + |d|²), where d = points[i] - points[j].

    Args:
        points: A matrix with a row of coordinates for each point.

    Returns:
        The forces, in the shape of `points`.
    """
    rows, columns, count = _coordinates(offsets, columns, values)
    if points.ndim != 2 or not guards.equal(points.shape[0], count, assume=True):
        shape = show_shape(points.shape)
        raise ShapeError(f"expected a matrix of {guards.show(count)} points, got shape {shape}")
    values, points = promote_to_float(values, points)
    wide = widen(points)
    apart = p.gather(wide, rows, 0) - p.gather(wide, columns, 0)
    weights = p.reshape(widen(values), (values.size, 1)) / (1 + p.reduce("sum", apart * apart, [1]))
    return p.cast(p.scatter_add(p.zeros_like(wide), rows, weights * apart, 0), points.dtype)


@op("barnes_symmetrized", "barnes_hut_symmetrize")
def barnes_hut_symmetrize(
    offsets: Value, columns: Value, values: Value
) -> tuple[Value, Value, Value]:
    """(P + P.T) / 2, for a sparse square matrix P.

    Returns:
        The result's offsets, columns and values. The columns of each row are sorted.
    """
    values = to_float(values)
    rows, columns, count = _coordinates(offsets, columns, values)
    width = p.maximum(p.from_sizes(count), 1)
    mirrored = p.concat([rows * width + columns, columns * width + rows], 0)
    cells, cell_of = cast("tuple[Value, Value]", unique(mirrored, return_inverse=True))
    half = widen(values) * 0.5
    merged = p.scatter_add(
        p.full(cells.shape, 0, half.dtype),
        p.valid_indices(cell_of, cells.size),
        p.concat([half, half], 0),
        0,
    )
    new_offsets = _running_count(p.floor_div(cells, width) + 1, count + 1)
    return new_offsets, p.floor_mod(cells, width), p.cast(merged, values.dtype)


@op("barnes_gains", "barnes_hut_gains")
def barnes_hut_gains(gains: Value, gradient: Value, update: Value) -> Value:
    """Update t-SNE's adaptive gains.

    A gain grows by 0.2 where the gradient and the last update differ in sign, and otherwise shrinks
    by a fifth.

    Args:
        gains: The current gains.
        gradient: The current gradient.
        update: The last update of the points.

    Returns:
        The next gains, which are at least 0.01.
    """
    gains, gradient, update = promote_to_float(gains, gradient, update)
    overshot = p.equal(p.sign(gradient), p.sign(update))
    adapted = p.select(overshot, widen(gains) * 0.8, widen(gains) + 0.2)
    return p.cast(p.maximum(adapted, 0.01), gains.dtype)
