"""Reductions, running totals and segments."""

from __future__ import annotations

from samediff.core.dtypes import INT32, INT64
from samediff.formats import order_statistics
from samediff.formats.host_ops.indices import nonnegative
from samediff.formats.operands import in_dtype, iota, length_of
from samediff.formats.tensorflow.converters.direct import direct
from samediff.formats.tensorflow.converters.operands import elements, smaller
from samediff.formats.tensorflow.node import Converted, TensorFlowNode, converts
from samediff.graph_api.registry import get_op
from samediff.graph_api.variable import Variable
from samediff.ops import creation, indexing, logic, segments, shapes

_SPARSE_SUMMARIES = {
    "Sum": segments.unsorted_segment_sum,
    "Mean": segments.unsorted_segment_mean,
    "SqrtN": segments.unsorted_segment_sqrt_n,
}


@converts("Sum", "Prod", "Mean", "Max", "Min", "All", "Any", "EuclideanNorm")
def _reduce(node: TensorFlowNode) -> Variable:
    x, reduce = node.input(0), get_op(tensorflow=node.op_type)
    typed = {"dtype": x.dtype} if "dtype" in reduce.parameters.roles else {}
    result = reduce(x, node.input(1), keepdims=node.take("keep_dims", False), **typed)
    return in_dtype(result, x.dtype)


@converts("ArgMax", "ArgMin")
def _position(node: TensorFlowNode) -> Variable:
    return in_dtype(direct(node), node.take("output_type", INT64))


@converts("Cumsum", "Cumprod")
def _cumulate(node: TensorFlowNode) -> Converted:
    options = {name: node.take(name, False) for name in ("exclusive", "reverse")}
    return get_op(tensorflow=node.op_type)(*node.inputs, dtype=node.input(0).dtype, **options)


@converts("SegmentSum", "SegmentMean", "SegmentProd", "SegmentMax", "SegmentMin")
def _sorted_segments(node: TensorFlowNode) -> Variable:
    return in_dtype(direct(node), node.input(0).dtype)


@converts("UnsortedSegmentSum", "UnsortedSegmentProd", "UnsortedSegmentMax", "UnsortedSegmentMin")
def _unsorted_segments(node: TensorFlowNode) -> Converted:
    known = node.known(1)
    if known is not None and (known >= 0).all():
        return direct(node)
    # A row with a negative id is dropped: it goes to an extra segment at the front.
    ids, count = in_dtype(node.input(1), INT64).clip(-1) + 1, node.input(2) + 1
    return get_op(tensorflow=node.op_type)(node.input(0), ids, count)[1:]


@converts(*(f"SparseSegment{x}{y}" for x in _SPARSE_SUMMARIES for y in ("", "WithNumSegments")))
def _sparse_segments(node: TensorFlowNode) -> Variable:
    node.ignore("sparse_gradient")
    kind = node.op_type.removeprefix("SparseSegment").removesuffix("WithNumSegments")
    rows = indexing.gather(node.input(0), nonnegative(node.input(1)))
    return _SPARSE_SUMMARIES[kind](rows, *node.inputs[2:])


@converts("Bincount", "DenseBincount")
def _bincount(node: TensorFlowNode) -> Variable:
    values, weights = in_dtype(node.input(0), INT64), node.input(2).flatten()
    (size,), binary = elements(node.input(1), 1), node.take("binary_output", False)
    # Empty weights stand for ones, and only the call may tell whether they are.
    ones = creation.ones_like(values.flatten(), weights.dtype)
    weights = ones if binary else shapes.concat([weights, ones])[: length_of(ones, 0)]
    # Each row has its own bins. Values from `size` up go to an extra bin at the row's end.
    values = values if node.op_type == "DenseBincount" else values.flatten()
    leading = shapes.shape_of(values)[:-1]
    rows = iota(node, leading.prod()).reshape(leading)[..., None]
    bins = logic.where(values < 0, values, smaller(values, size) + rows * (size + 1))
    totals = segments.unsorted_segment_sum(weights, bins.flatten(), leading.prod() * (size + 1))
    totals = totals.reshape([leading, size + 1])[..., :size]
    return totals.clip(max=1) if binary else totals


@converts("HistogramFixedWidth")
def _histogram(node: TensorFlowNode) -> Variable:
    return order_statistics.histogram(
        node.input(0), node.input(1), node.input(2), node.take("dtype", INT32)
    )
