"""The table of ONNX operators, each as catalogue ops.

An operator without attributes needs only its name in `_DIRECT`: the registry knows its op.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from samediff.core.dtypes import FLOAT32, FLOATS, INT64, Array
from samediff.core.errors import UnsupportedError
from samediff.formats.onnx.converters.table import converts, in_dtype
from samediff.formats.onnx.node import OnnxNode
from samediff.formats.onnx.tensors import dtype_of
from samediff.ops import activations, arithmetic, creation, indexing, layers, products, shapes
from samediff.ops.registry import get_op
from samediff.ops.variable import Variable

_DIRECT = """
    Abs Add And BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Ceil Equal Exp Floor Greater
    GreaterOrEqual Identity IsNaN Less LessOrEqual Log MatMul Mul Neg Not Or Reciprocal Relu Round
    Sigmoid Sign Size Sqrt Sub Tanh Where Xor
""".split()  # noqa: SIM905


@converts(*_DIRECT)
def _direct(node: OnnxNode) -> Any:
    return get_op(onnx=node.op_type)(*node.inputs)


@converts("Erf", "Pow")
def _in_type_of_first(node: OnnxNode) -> Any:
    return in_dtype(_direct(node), node.input(0).dtype)


@converts("Div")
def _div(node: OnnxNode) -> Any:
    divide = arithmetic.div if node.input(0).dtype in FLOATS else arithmetic.truncate_div
    return divide(*node.inputs)


@converts("Mod")
def _mod(node: OnnxNode) -> Any:
    return (arithmetic.mod if node.take("fmod", 0) else arithmetic.floor_mod)(*node.inputs)


@converts("Max", "Min")
def _extremum(node: OnnxNode) -> Any:
    return functools.reduce(get_op(onnx=node.op_type), node.inputs[1:], node.input(0))


@converts("Sum")
def _sum(node: OnnxNode) -> Any:
    return arithmetic.merge_add(node.inputs)


@converts("Clip")
def _clip(node: OnnxNode) -> Any:
    bounds = node.moved("min", 1, 11, None), node.moved("max", 2, 11, None)
    return arithmetic.clip_by_value(node.input(0), *bounds)


@converts("Cast", "CastLike")
def _cast(node: OnnxNode) -> Any:
    # These two concern only the 8-bit floats, which are refused by type.
    node.take("saturate", None)
    node.take("round_mode", None)
    dtype = dtype_of(node.take("to")) if node.op_type == "Cast" else node.input(1).dtype
    return node.input(0).astype(dtype)


@converts("Constant")
def _constant(node: OnnxNode) -> Array:
    kinds = {"": None, "_float": FLOAT32, "_floats": FLOAT32, "_int": INT64, "_ints": INT64}
    for suffix, dtype in kinds.items():
        if (value := node.take("value" + suffix, None)) is not None:
            return np.asarray(value, dtype)
    raise UnsupportedError("sparse and string constants are not supported")


@converts("ConstantOfShape")
def _constant_of_shape(node: OnnxNode) -> Any:
    return creation.fill(node.input(0), node.take("value", np.zeros(1, FLOAT32)).reshape(()))


@converts("Range")
def _range(node: OnnxNode) -> Any:
    return creation.arange(*node.inputs, dtype=node.input(0).dtype)


@converts("Shape")
def _shape(node: OnnxNode) -> Any:
    start, end = node.take("start", 0), node.take("end", None)
    shape = shapes.shape_of(node.input(0))
    return shape if (start, end) == (0, None) else shape[start:end]


@converts("Reshape")
def _reshape(node: OnnxNode) -> Any:
    return shapes.reshape(*node.inputs, copy_zeros=not node.take("allowzero", 0))


@converts("Flatten")
def _flatten(node: OnnxNode) -> Any:
    return shapes.flatten_2d(node.input(0), node.take("axis", 1))


@converts("Expand")
def _expand(node: OnnxNode) -> Any:
    return shapes.broadcast_to(*node.inputs, both_ways=True)


@converts("Transpose")
def _transpose(node: OnnxNode) -> Any:
    return shapes.transpose(node.input(0), node.take("perm", None))


@converts("Unsqueeze")
def _unsqueeze(node: OnnxNode) -> Any:
    return shapes.expand_dims(node.input(0), node.moved("axes", 1, 13))


@converts("Squeeze")
def _squeeze(node: OnnxNode) -> Any:
    return shapes.squeeze(node.input(0), node.moved("axes", 1, 13, None))


@converts("Concat")
def _concat(node: OnnxNode) -> Any:
    return shapes.concat(node.inputs, node.take("axis"))


@converts("Slice")
def _slice(node: OnnxNode) -> Any:
    bounds = node.moved("starts", 1, 10), node.moved("ends", 2, 10), node.optional(4)
    return indexing.strided_slice(node.input(0), *bounds, axes=node.moved("axes", 3, 10, None))


@converts("Gather")
def _gather(node: OnnxNode) -> Any:
    return indexing.gather(*node.inputs, axis=node.take("axis", 0))


@converts("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceLogSumExp")
def _reduce(node: OnnxNode) -> Any:
    x = node.input(0)
    axes = node.moved("axes", 1, 13 if node.op_type == "ReduceSum" else 18, [])
    if isinstance(axes, Variable) and (
        axes.shape is None or not all(isinstance(n, int) for n in axes.shape)
    ):
        raise UnsupportedError("the number of axes must be fixed")
    is_empty = axes.shape == (0,) if isinstance(axes, Variable) else not axes
    idles = node.take("noop_with_empty_axes", 0)
    chosen = ([] if idles else None) if is_empty else axes
    return in_dtype(
        get_op(onnx=node.op_type)(x, chosen, keepdims=bool(node.take("keepdims", 1))), x.dtype
    )


@converts("ArgMax", "ArgMin")
def _position(node: OnnxNode) -> Any:
    if node.take("select_last_index", 0):
        raise UnsupportedError("select_last_index is not supported")
    find = get_op(onnx=node.op_type)
    return find(node.input(0), node.take("axis", 0), keepdims=bool(node.take("keepdims", 1)))


def _axes_from(axis: int, x: Variable) -> list[int]:
    """`axis` and all the axes after it."""
    if axis >= 0 and x.ndim is None:
        raise UnsupportedError("the input's rank must be known, or the axis counted from the end")
    return list(range(axis, 0 if axis < 0 else max(x.ndim or 0, axis + 1)))


@converts("Softmax", "LogSoftmax")
def _softmax(node: OnnxNode) -> Any:
    x = node.input(0)
    # Before opset 13, the input was taken as a matrix whose columns began at the axis.
    axes = node.take("axis", -1) if node.opset >= 13 else _axes_from(node.take("axis", 1), x)
    return get_op(onnx=node.op_type)(x, axes)


@converts("Gelu")
def _gelu(node: OnnxNode) -> Any:
    return activations.gelu(node.input(0), approximate=node.take("approximate", "none"))


@converts("LayerNormalization")
def _layer_normalization(node: OnnxNode) -> Any:
    # The statistics are taken in float32 or better, whichever type this asks for.
    node.take("stash_type", None)
    x = node.input(0)
    axes, epsilon = _axes_from(node.take("axis", -1), x), node.take("epsilon", 1e-5)
    result = layers.layer_norm(x, node.input(1), node.optional(2), axes, epsilon=epsilon)
    if not any(node.output_names[1:]):
        return result
    single = in_dtype(x, FLOAT32)
    variance = single.var(axes, keepdims=True)
    return result, single.mean(axes, keepdims=True), arithmetic.rsqrt(variance + epsilon)


@converts("Gemm")
def _gemm(node: OnnxNode) -> Any:
    flips = {
        "transpose_a": bool(node.take("transA", 0)),
        "transpose_b": bool(node.take("transB", 0)),
    }
    alpha, beta, bias = node.take("alpha", 1.0), node.take("beta", 1.0), node.optional(2)
    result = products.matmul(node.input(0), node.input(1), **flips)
    if alpha != 1:
        result = result * alpha
    if bias is not None and beta != 0:
        result = result + (bias if beta == 1 else bias * beta)
    return in_dtype(result, node.input(0).dtype)
