"""Gathers, scatters, and picking elements by their values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from samediff.core.dtypes import FLOAT64, FLOATS, INT64, UINT64
from samediff.formats.onnx.converters.operands import axis_of, positions, sizes_in
from samediff.formats.onnx.node import Converted, OnnxNode, converts
from samediff.formats.operands import choice, in_dtype, index_vectors, iota, rank_of
from samediff.graph_api.variable import Variable
from samediff.ops import creation, indexing, lookups, ordering, scatters, shapes


@converts("Gather")
def _gather(node: OnnxNode) -> Variable:
    return indexing.gather(*node.inputs, axis=node.take("axis", 0))


@converts("GatherND")
def _gather_nd(node: OnnxNode) -> Variable:
    return lookups.gather_nd(*node.inputs, batch_dims=node.take("batch_dims", 0))


def _coordinates(indices: Variable, axis: int) -> list[Any]:
    """Full coordinates for `indices`: its values along `axis`, and its own position elsewhere."""
    along = axis_of(indices, axis)
    return [
        in_dtype(indices, INT64) if each == along else positions(indices, each)
        for each in range(rank_of(indices))
    ]


@converts("GatherElements")
def _gather_elements(node: OnnxNode) -> Variable:
    # Unlike `take_along_axis`, the other axes of the indices may be shorter, and do not broadcast.
    return node.input(0)[tuple(_coordinates(node.input(1), node.take("axis", 0)))]


def _reduction(node: OnnxNode) -> str:
    return choice(node, "reduction", "none", "add", "mul", "max", "min", "mean")


def _at_vectors(x: Variable, vectors: Variable, updates: Variable, reduction: str) -> Variable:
    if reduction != "mean":
        mode = "update" if reduction == "none" else reduction
        return scatters.scatter_nd_update(x, vectors, updates, mode=mode)
    wide = FLOAT64 if x.dtype in FLOATS else UINT64 if x.dtype == UINT64 else INT64
    total = scatters.scatter_nd_add(in_dtype(x, wide), vectors, in_dtype(updates, wide))
    ones = creation.ones_like(x, wide), creation.ones_like(updates, wide)
    count = scatters.scatter_nd_add(ones[0], vectors, ones[1])
    return in_dtype(total / count if x.dtype in FLOATS else total // count, x.dtype)


def _scattered(
    x: Variable, coordinates: Sequence[Any], updates: Variable, reduction: str
) -> Variable:
    shape = sizes_in(updates)[: len(coordinates)]
    vectors = shapes.stack([shapes.broadcast_to(each, shape) for each in coordinates], -1)
    return _at_vectors(x, vectors, updates, reduction)


@converts("ScatterND")
def _scatter_nd(node: OnnxNode) -> Variable:
    x, indices, updates = map(node.input, range(3))
    return _at_vectors(x, index_vectors(x, indices, updates), updates, _reduction(node))


@converts("Scatter", "ScatterElements")
def _scatter_elements(node: OnnxNode) -> Variable:
    coordinates = _coordinates(node.input(1), node.take("axis", 0))
    return _scattered(node.input(0), coordinates, node.input(2), _reduction(node))


@converts("TensorScatter")
def _tensor_scatter(node: OnnxNode) -> Variable:
    cache, update, starts = node.input(0), node.input(1), node.optional(2)
    axis = axis_of(cache, node.take("axis", -2))
    grid = [iota(update, size) for size in sizes_in(update)[: axis + 1]]
    *leading, places = (each[(..., *[None] * (axis - i))] for i, each in enumerate(grid))
    if starts is not None:
        places = places + starts[(..., *[None] * axis)]
    if choice(node, "mode", "linear", "circular") == "circular":
        places = places % shapes.size_at(cache, axis)
    return _scattered(cache, [*leading, places], update, "none")


@converts("TopK")
def _top_k(node: OnnxNode) -> Converted:
    # Without `sorted`, any order will do.
    node.take("sorted", None)
    k, largest = node.moved("k", 1, 10), bool(node.take("largest", 1))
    return ordering.top_k(node.input(0), k, node.take("axis", -1), largest=largest)


@converts("Compress")
def _compress(node: OnnxNode) -> Variable:
    x, axis, kept = node.input(0), node.take("axis", None), ordering.nonzero(node.input(1))[0]
    return indexing.gather(x.flatten(), kept) if axis is None else indexing.gather(x, kept, axis)


@converts("Unique")
def _unique(node: OnnxNode) -> Converted:
    values, firsts, inverse, counts = ordering.unique(
        node.input(0),
        node.take("axis", None),
        sorted=bool(node.take("sorted", 1)),
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    return values, firsts, inverse.flatten(), counts
