"""Arithmetic, logic, casts and activations."""

from __future__ import annotations

import math

import numpy as np

from samediff.core.dtypes import COMPLEX, DIFFERENTIABLE, FLOAT32, FLOAT64, FLOATS, INT32, limits_of
from samediff.core.errors import ShapeError, UnsupportedError
from samediff.formats.constants import present_value
from samediff.formats.tensorflow.converters.direct import converts_directly, direct
from samediff.formats.tensorflow.converters.operands import conjugated
from samediff.formats.tensorflow.node import CONVERTERS, Converted, TensorFlowNode, converts
from samediff.graph_api.registry import get_op
from samediff.graph_api.variable import Variable
from samediff.ops import activations, arithmetic, bits, derivatives, logic, shapes
from samediff.ops.checks import checked

converts_directly("""
    Abs Acos Acosh Add AddV2 Asin Asinh Atan Atan2 Atanh Betainc BitwiseAnd BitwiseOr BitwiseXor
    Ceil ClipByValue Cos Cosh Digamma DivNoNan Elu Erf Erfc Exp Expm1 Floor FloorMod
    Greater GreaterEqual Invert IsFinite IsInf IsNan Less LessEqual Lgamma Log
    Log1p LogSoftmax LogicalAnd LogicalNot LogicalOr Mod Mul Neg Polygamma Relu Relu6 Rint
    Round Rsqrt SelectV2 Sigmoid Sign Sin Sinh Softmax Softplus Softsign Sqrt Square
    StopGradient Sub Tan Tanh TruncateMod Xdivy Xlog1py Xlogy Zeta
""")


CONVERTERS.update(
    ApproximateEqual=lambda node: abs(node.input(0) - node.input(1)) < node.take("tolerance", 1e-5),
    Bitcast=lambda node: bits.bitcast(node.input(0), node.take("type")),
    LeakyRelu=lambda node: activations.leaky_relu(node.input(0), node.take("alpha", 0.2)),
)


@converts("AddN", "AccumulateNV2")
def _sum(node: TensorFlowNode) -> Converted:
    node.ignore("shape")
    return arithmetic.merge_add(node.inputs)


@converts("Div", "RealDiv", "Reciprocal", "Inv")
def _divide(node: TensorFlowNode) -> Converted:
    if node.input(0).dtype in DIFFERENTIABLE:
        return direct(node)
    return arithmetic.truncate_div(node.input(0) if "Div" in node.op_type else 1, node.input(-1))


@converts("FloorDiv", "TruncateDiv")
def _whole_quotient(node: TensorFlowNode) -> Converted:
    if node.input(0).dtype not in FLOATS:
        return direct(node)
    # The quotient is rounded first, so 1 // 0.1 is 10, where NumPy's is 9.
    quotient = node.input(0) / node.input(1)
    if node.op_type == "FloorDiv":
        return arithmetic.floor(quotient)
    return logic.where(quotient < 0, arithmetic.ceil(quotient), arithmetic.floor(quotient))


@converts("SquaredDifference")
def _squared_difference(node: TensorFlowNode) -> Converted:
    x, y = node.exactly(2)
    return conjugated(x - y) * (x - y) if x.dtype in COMPLEX else direct(node)


@converts("Pow")
def _power(node: TensorFlowNode) -> Variable:
    x, y = node.input(0), node.input(1)
    if x.dtype in FLOATS and present_value(node.input(1)) is None:
        # A negative base gives the exponent a gradient of 0, rather than NaN.
        y = logic.where(x < 0, derivatives.stop_gradient(y), y)
    return x**y


@converts("Igamma", "Igammac")
def _incomplete_gamma(node: TensorFlowNode) -> Variable:
    a, x = node.input(0), node.input(1)
    result = logic.where(a <= 0, math.nan, direct(node))
    return logic.where(x == 0, 0, result) if node.op_type == "Igamma" else result


@converts("MulNoNan")
def _mul_no_nan(node: TensorFlowNode) -> Variable:
    x, y = node.input(0), node.input(1)
    return logic.where((y == 0) & ~logic.is_finite(x), 0, x) * y


@converts("Maximum", "Minimum")
def _extremum(node: TensorFlowNode) -> Converted:
    if node.input(0).dtype not in FLOATS:
        return direct(node)
    # In a tie the first input takes the whole gradient, as what is clipped does.
    bound = "min" if node.op_type == "Maximum" else "max"
    return arithmetic.clip_by_value(node.input(0), **{bound: node.input(1)})


@converts("Equal", "NotEqual")
def _equal(node: TensorFlowNode) -> Converted:
    if node.take("incompatible_shape_error", True):
        return direct(node)
    try:
        return direct(node)
    except ShapeError:
        return np.array(node.op_type == "NotEqual")


@converts("Select")
def _select(node: TensorFlowNode) -> Variable:
    """The condition is a scalar, has the shape of the values, or chooses their rows."""
    condition, x, y = map(node.input, range(3))
    rank = y.ndim if x.ndim is None else x.ndim
    if condition.ndim not in (None, 1) or rank == 1:
        return logic.where(condition, x, y)
    if condition.ndim == 1 and rank is not None:
        return logic.where(shapes.expand_dims(condition, range(1, rank)), x, y)
    return logic.where(condition.T, x.T, y.T).T


@converts("LeftShift", "RightShift")
def _shift(node: TensorFlowNode) -> Converted:
    x = node.input(0)
    return get_op(tensorflow=node.op_type)(x, node.input(1).clip(0, 8 * x.dtype.itemsize - 1))


@converts("Cast")
def _cast(node: TensorFlowNode) -> Variable:
    x, dtype = node.input(0), node.take("DstT")
    truncates = node.take("Truncate", False)
    if truncates and x.dtype != dtype and COMPLEX & {x.dtype, dtype}:
        raise UnsupportedError("Truncate is not supported for complex numbers")
    if truncates and {x.dtype, dtype} <= FLOATS:
        dropped = int(limits_of(x.dtype).nmant - limits_of(dtype).nmant)
        if dropped > 0:
            pattern = bits.bitcast(x, f"int{8 * x.dtype.itemsize}") & -(2**dropped)
            excess = logic.where(logic.is_finite(x), x - bits.bitcast(pattern, x.dtype), 0)
            x = x - derivatives.stop_gradient(excess)
    return x.astype(dtype)


@converts("Selu")
def _selu(node: TensorFlowNode) -> Variable:
    # The derivative at 0 is that of the positive side.
    x = node.input(0)
    return logic.where(x == 0, x * activations.SELU_SCALE, direct(node))


@converts("CheckNumerics", "CheckNumericsV2")
def _check_numerics(node: TensorFlowNode) -> Variable:
    x = node.input(0)
    return checked(x, logic.is_finite(x), f"{node.take('message')}: a value is NaN or infinite")


@converts("PreventGradient")
def _prevent_gradient(node: TensorFlowNode) -> Variable:
    # This op blocks derivatives that TensorFlow would get wrong. Ours are right, so it is a no-op.
    node.ignore("message")
    return node.input(0)


@converts("Bucketize")
def _bucketize(node: TensorFlowNode) -> Variable:
    x = node.input(0)
    boundaries = np.array(node.take("boundaries"), FLOAT64 if x.dtype == FLOAT64 else FLOAT32)
    return (~(x[..., None] < boundaries)).sum(-1, dtype=INT32)
