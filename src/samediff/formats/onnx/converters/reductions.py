"""Reductions, running totals and products of tensors."""

from __future__ import annotations

from typing import Any

from samediff.core.dtypes import INTEGERS
from samediff.formats.onnx.converters.operands import fixed_size, widened
from samediff.formats.onnx.node import Converted, OnnxNode, converts
from samediff.formats.operands import in_dtype
from samediff.graph_api.registry import execute, get_op
from samediff.graph_api.variable import Variable
from samediff.ops import logic, lookups, products, rearranging, shapes


@converts("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd")
@converts("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp")
def _reduce(node: OnnxNode) -> Variable:
    x, op_type = node.input(0), node.op_type
    axes = node.moved("axes", 1, 13 if op_type == "ReduceSum" else 18, [])
    count = fixed_size(axes, 0) if isinstance(axes, Variable) and axes.ndim != 0 else None
    is_empty = count == 0 if isinstance(axes, Variable) else not axes
    empty_is_noop = node.take("noop_with_empty_axes", 0)
    chosen = ([] if empty_is_noop else None) if is_empty else axes
    if x.dtype in INTEGERS and op_type in ("ReduceL1", "ReduceSumSquare"):
        # The norms would pass through float64, which rounds large integers.
        x, op_type = abs(x) if op_type == "ReduceL1" else x * x, "ReduceSum"
    reduce = get_op(onnx="ReduceSum" if op_type == "ReduceLogSum" else op_type)
    if op_type == "ReduceLogSum":
        x = widened(x)
    result = reduce(x, chosen, keepdims=bool(node.take("keepdims", 1)))
    if op_type == "ReduceLogSum":
        result = execute("log", result)
    if op_type == "ReduceMean" and not node.scope.is_main and None in (x.shape or ()):
        # The standard leaves a mean of nothing open. An EmbeddingBag's loop needs 0 for it.
        result = logic.where(shapes.size_of(x) > 0, result, 0)
    return in_dtype(result, node.input(0).dtype)


@converts("ArgMax", "ArgMin")
def _position(node: OnnxNode) -> Converted:
    x, axis, keepdims = node.input(0), node.take("axis", 0), bool(node.take("keepdims", 1))
    find = get_op(onnx=node.op_type)
    if not node.take("select_last_index", 0):
        return find(x, axis, keepdims=keepdims)
    return shapes.size_at(x, axis) - 1 - find(rearranging.reverse(x, axis), axis, keepdims=keepdims)


@converts("Hardmax")
def _hardmax(node: OnnxNode) -> Converted:
    def marked(x: Variable, axis: int) -> Any:
        first = execute("argmax", x, axis)
        return lookups.one_hot(first, shapes.size_at(x, axis), axis, dtype=x.dtype)

    x = node.input(0)
    if node.opset >= 13:
        return marked(x, node.take("axis", -1))
    return marked(shapes.flatten_2d(x, node.take("axis", 1)), 1).reshape(shapes.shape_of(x))


@converts("CumSum", "CumProd")
def _cumulate(node: OnnxNode) -> Converted:
    x, flags = node.input(0), {name: bool(node.take(name, 0)) for name in ("exclusive", "reverse")}
    return execute(node.op_type.lower(), x, node.input(1), dtype=x.dtype, **flags)


@converts("Einsum")
def _einsum(node: OnnxNode) -> Variable:
    result = get_op(onnx="Einsum")(node.take("equation").replace(" ", ""), *node.inputs)
    return in_dtype(result, node.input(0).dtype)


@converts("Gemm")
def _gemm(node: OnnxNode) -> Variable:
    transposes = {f"transpose_{x.lower()}": bool(node.take(f"trans{x}", 0)) for x in "AB"}
    alpha, beta, bias = node.take("alpha", 1.0), node.take("beta", 1.0), node.optional(2)
    a, b = node.input(0), node.input(1)
    if alpha == 1:
        result = products.matmul(a, b, **transposes)
    else:
        result = products.matmul(widened(a), widened(b), **transposes) * alpha
    if bias is not None and beta != 0:
        result = result + (bias if beta == 1 else bias * beta)
    return in_dtype(result, node.input(0).dtype)
