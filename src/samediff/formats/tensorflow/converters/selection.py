"""Gathers, scatters, sparse tensors, sorting and searching."""

from __future__ import annotations

from samediff.core.dtypes import FLOAT64, FLOATS, INT32
from samediff.formats import order_statistics
from samediff.formats.host_ops.indices import nonnegative
from samediff.formats.operands import choice, in_dtype, index_vectors, iota, length_of
from samediff.formats.tensorflow.converters.direct import direct
from samediff.formats.tensorflow.converters.operands import Extent, elements
from samediff.formats.tensorflow.node import Converted, TensorFlowNode, converts
from samediff.graph_api.variable import Variable
from samediff.ops import creation, indexing, logic, lookups, ordering, scatters, segments, shapes
from samediff.ops.checks import checked

_SCATTER_MODES = {f"TensorScatter{x}": x.lower() for x in ("Update", "Add", "Sub", "Max", "Min")}


def _refuses_bad_indices(node: TensorFlowNode) -> None:
    choice(node, "bad_indices_policy", "", "DEFAULT", "ERROR")


@converts("Gather", "GatherV2")
def _gather(node: TensorFlowNode) -> Converted:
    node.ignore("validate_indices")
    node.values[1] = nonnegative(node.input(1))
    batch_dims = node.take("batch_dims", 0)
    if not batch_dims:
        return direct(node)
    return gather_in_batches(node.input(0), node.input(1), node.input(2), batch_dims)


def gather_in_batches(x: Variable, indices: Variable, axis: Extent, batch_dims: int) -> Variable:
    """The first `batch_dims` axes are shared by x and the indices."""
    outer, inner = shapes.shape_of(x), shapes.shape_of(indices)
    shared = batch_dims + shapes.rank(indices) if batch_dims < 0 else batch_dims
    axis = axis % shapes.rank(x)
    groups = outer[:shared], outer[shared:axis], outer[axis : axis + 1], outer[axis + 1 :]
    table = x.reshape([group.prod() for group in groups])
    picks = indices.reshape(groups[0].prod(), 1, inner[shared:].prod(), 1)
    shape = shapes.concat([outer[:axis], inner[shared:], groups[3]])
    return lookups.take_along_axis(table, picks, 2).reshape(shape)


@converts("GatherNd", "ScatterNd")
def _by_index_vectors(node: TensorFlowNode) -> Converted:
    _refuses_bad_indices(node)
    position = int(node.op_type == "GatherNd")
    node.values[position] = nonnegative(node.input(position))
    return direct(node)


@converts(*_SCATTER_MODES)
def _scatter(node: TensorFlowNode) -> Variable:
    _refuses_bad_indices(node)
    x, indices, updates = node.exactly(3)
    vectors = index_vectors(x, nonnegative(indices), updates)
    return scatters.scatter_nd_update(x, vectors, updates, mode=_SCATTER_MODES[node.op_type])


@converts("DynamicPartition")
def _partition(node: TensorFlowNode) -> Converted:
    return segments.dynamic_partition(node.input(0), node.input(1), node.take("num_partitions"))


@converts("DynamicStitch", "ParallelDynamicStitch")
def _stitch(node: TensorFlowNode) -> Converted:
    half = len(node.inputs) // 2
    return segments.dynamic_stitch(node.inputs[:half], node.inputs[half:])


@converts("SparseTensorDenseAdd")
def _add_sparse(node: TensorFlowNode) -> Variable:
    return scatters.scatter_nd_add(node.input(3), nonnegative(node.input(0)), node.input(1))


@converts("SparseToDense")
def _to_dense(node: TensorFlowNode) -> Variable:
    node.ignore("validate_indices")
    indices, shape, values, default = map(node.input, range(4))
    vectors = nonnegative(indices).reshape(-1, length_of(shape, 0))
    return scatters.scatter_nd_update(creation.fill(shape, default), vectors, values)


@converts("SparseTensorDenseMatMul")
def _multiply_sparse(node: TensorFlowNode) -> Variable:
    indices, values, shape, dense = map(node.input, range(4))
    outer = int(node.take("adjoint_a", False))
    dense = dense.T if node.take("adjoint_b", False) else dense
    terms = dense[nonnegative(indices)[:, 1 - outer]] * values[:, None]
    return segments.unsorted_segment_sum(terms, indices[:, outer], elements(shape, 2)[outer])


@converts("Where")
def _where(node: TensorFlowNode) -> Variable:
    return ordering.nonzero(node.input(0)).T


@converts("UnravelIndex")
def _unravel(node: TensorFlowNode) -> Variable:
    indices, shape = node.input(0), node.input(1)
    is_inside = (indices >= 0) & (indices < shape.prod())
    indices = checked(indices, is_inside, "an index is out of range for the shape")
    strides = shape.cumprod(0, exclusive=True, reverse=True, dtype=shape.dtype)
    return (indices[..., None] // strides % shape).T


@converts("TopK", "TopKV2")
def _top_k(node: TensorFlowNode) -> Converted:
    node.ignore("sorted")
    count = node.take("k") if node.op_type == "TopK" else node.input(1)
    values, positions = ordering.top_k(node.input(0), count)
    return values, in_dtype(positions, node.take("index_type", INT32))


@converts("InTopK", "InTopKV2")
def _in_top_k(node: TensorFlowNode) -> Variable:
    scores, targets = node.input(0), node.input(1)
    count = node.take("k") if node.op_type == "InTopK" else node.input(2)
    return order_statistics.in_top_k(scores, targets, count)


@converts("NthElement")
def _nth_element(node: TensorFlowNode) -> Converted:
    return order_statistics.nth_element(node.input(0), node.input(1), node.take("reverse", False))


@converts("LowerBound", "UpperBound")
def _search(node: TensorFlowNode) -> Variable:
    rows, values = node.input(0)[:, None, :], node.input(1)[:, :, None]
    before = rows < values if node.op_type == "LowerBound" else ~(values < rows)
    return before.sum(2, dtype=node.take("out_type", INT32))


@converts("Unique", "UniqueWithCounts", "UniqueV2", "UniqueWithCountsV2")
def _unique(node: TensorFlowNode) -> Converted:
    x = keys = node.input(0)
    axes = elements(node.input(1)) if node.op_type.endswith("V2") else []
    if x.dtype in FLOATS and not axes:
        # No NaN equals another, so each is told apart by its position.
        places = iota(node, length_of(x, 0), FLOAT64)
        keys = shapes.stack([x, logic.where(logic.is_nan(x), places, 0)], 1)
    axis, counted = axes[0] if axes else 0, "Counts" in node.op_type
    _, firsts, *rest = ordering.unique(
        keys, axis, sorted=False, return_index=True, return_inverse=True, return_counts=counted
    )
    dtype = node.take("out_idx", INT32)
    return indexing.gather(x, firsts, axis), *(in_dtype(each, dtype) for each in rest)


@converts("ListDiff")
def _list_diff(node: TensorFlowNode) -> Converted:
    values, positions = direct(node)
    return values, in_dtype(positions, node.take("out_idx", INT32))
