"""Arithmetic, logic and activations."""

from __future__ import annotations

import functools
from typing import Any

from samediff.core.dtypes import FLOAT32, FLOATS, LOW_BIT_FLOATS
from samediff.core.errors import FormatError
from samediff.formats.onnx.converters.arctan2 import arctan2_operands
from samediff.formats.onnx.converters.operands import widened
from samediff.formats.onnx.node import CONVERTERS, Converted, OnnxNode, converts
from samediff.formats.operands import in_dtype
from samediff.graph_api.registry import execute, get_op
from samediff.graph_api.variable import Variable
from samediff.ops import activations, arithmetic, bits, logic, trigonometry

# An operator without attributes needs only its name here: the registry knows its op.
_DIRECT = """
    Abs Acos Acosh Add And Asin Asinh Atan Atanh BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Ceil Cos
    Cosh Det Equal Exp Floor Greater GreaterOrEqual Identity Less LessOrEqual Log MatMul Mul
    Neg NonZero Not Or Reciprocal Relu Round Sigmoid Sign Sin Sinh Size Softplus Softsign Sqrt Sub
    Tan Tanh Tile Xor
""".split()  # noqa: SIM905


@converts(*_DIRECT)
def _direct(node: OnnxNode) -> Any:
    return get_op(onnx=node.op_type)(*node.inputs)


CONVERTERS.update(
    Elu=lambda node: activations.elu(node.input(0), node.take("alpha", 1.0)),
    Erf=lambda node: in_dtype(_direct(node), node.input(0).dtype),
    Expm1=lambda node: execute("expm1", *node.inputs),
    Gelu=lambda node: activations.gelu(node.input(0), approximate=node.take("approximate", "none")),
    IsNaN=lambda node: logic.is_nan(_computable(node.input(0))),
    LeakyRelu=lambda node: activations.leaky_relu(node.input(0), node.take("alpha", 0.01)),
    Log1p=lambda node: execute("log1p", *node.inputs),
    Mean=lambda node: get_op(onnx="Mean")(node.inputs),
    Pow=lambda node: in_dtype(_direct(node), node.input(0).dtype),
)


@converts("Where")
def _where(node: OnnxNode) -> Converted:
    point = arctan2_operands(*map(node.input, range(3)))
    return _direct(node) if point is None else trigonometry.atan2(*point)


@converts("Div")
def _div(node: OnnxNode) -> Variable:
    divide = arithmetic.div if node.input(0).dtype in FLOATS else arithmetic.truncate_div
    return divide(*node.inputs)


@converts("Mod")
def _mod(node: OnnxNode) -> Variable:
    return (arithmetic.mod if node.take("fmod", 0) else arithmetic.floor_mod)(*node.inputs)


@converts("Max", "Min")
def _extremum(node: OnnxNode) -> Variable:
    return functools.reduce(get_op(onnx=node.op_type), node.inputs[1:], node.input(0))


@converts("Sum")
def _sum(node: OnnxNode) -> Variable:
    return in_dtype(arithmetic.merge_add([widened(x) for x in node.inputs]), node.input(0).dtype)


@converts("Clip")
def _clip(node: OnnxNode) -> Variable:
    bounds = node.moved("min", 1, 11, None), node.moved("max", 2, 11, None)
    return arithmetic.clip_by_value(node.input(0), *bounds)


def _computable(x: Variable) -> Variable:
    return x.astype(FLOAT32) if x.dtype in LOW_BIT_FLOATS else x


@converts("IsInf")
def _is_inf(node: OnnxNode) -> Variable:
    x = _computable(node.input(0))
    found = logic.is_infinite(x)
    if not node.take("detect_negative", 1):
        found = found & (x > 0)
    return found if node.take("detect_positive", 1) else found & (x < 0)


@converts("BitShift")
def _bit_shift(node: OnnxNode) -> Variable:
    shift = {"LEFT": bits.left_shift, "RIGHT": bits.right_shift}.get(node.take("direction"))
    if shift is None:
        raise FormatError("the direction must be LEFT or RIGHT")
    return shift(*node.inputs)


@converts("Selu")
def _selu(node: OnnxNode) -> Converted:
    alpha, gamma = node.take("alpha", 1.6732631921768188), node.take("gamma", 1.0507010221481323)
    return activations.elu(node.input(0), alpha) * gamma


@converts("HardSigmoid")
def _hard_sigmoid(node: OnnxNode) -> Variable:
    return activations.hard_sigmoid(node.input(0), node.take("alpha", 0.2), node.take("beta", 0.5))


@converts("PRelu")
def _prelu(node: OnnxNode) -> Variable:
    x, slope = node.input(0), node.input(1)
    return activations.prelu(x, slope) if x.dtype in FLOATS else logic.where(x < 0, x * slope, x)
