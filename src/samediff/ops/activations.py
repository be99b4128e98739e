"""Activation functions.

Args:
    eps: The gradient with respect to the activation's result. It broadcasts to x.

Returns:
    A floating tensor in the shape of x. Integers give float64.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Literal

from samediff import primitives as p
from samediff.core.errors import ArgumentError
from samediff.graph_api.promotion import promote, promote_to_float, to_float, widen
from samediff.graph_api.registry import op
from samediff.graph_api.settings import Axes, Sizes, read_axes, read_axis
from samediff.ops.arithmetic import clip_by_value
from samediff.ops.reductions import detached_max
from samediff.primitives import Value
from samediff.transforms.autodiff import gradients

# Beyond this, every gate of the swish family is exactly 0 or 1, even in float64.
_SATURATION = 1000

# From Klambauer et al. (2017).
SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


@op("relu", tensorflow="Relu", onnx="Relu")
def relu(x: Value, cutoff: float = 0) -> Value:
    """max(x, cutoff). Its gradient at the cutoff is 0.

    Args:
        cutoff: The lower limit.

    Returns:
        A tensor in the shape of x.

    Examples:
        >>> samediff.nn.relu(np.array([-1.0, 0.0, 2.0]))
        array([0., 0., 2.])
    """
    if cutoff == 0:
        return p.select(x <= 0, 0, x)
    x, floor = promote(x, p.number(cutoff))
    return p.select(x <= floor, floor, x)


@op("relu6", tensorflow="Relu6")
def relu6(x: Value, cutoff: float = 0) -> Value:
    """min(max(x, cutoff), 6). Its gradient at both limits is 0.

    Args:
        cutoff: The lower limit.

    Returns:
        A tensor in the shape of x.
    """
    x, ceiling = promote(relu(x, cutoff), p.number(6))
    return p.select(x >= ceiling, ceiling, x)


@op("crelu")
def crelu(x: Value, axis: Sizes = -1) -> Value:
    """Concatenated ReLU: relu(x) and relu(-x), joined along an axis.

    Args:
        axis: The axis to join along.

    Returns:
        A floating tensor, twice as long as x along `axis`.
    """
    x = to_float(x)
    return p.concat([relu(x), relu(-x)], read_axis(axis, x.ndim))


@op("leakyrelu", "leaky_relu", tensorflow="LeakyRelu", onnx="LeakyRelu")
def leaky_relu(x: Value, alpha: float = 0.01) -> Value:
    """x where it is positive, and alpha * x elsewhere.

    Args:
        alpha: The slope where x is not positive.
    """
    x = to_float(x)
    return p.select(x > 0, x, p.cast(widen(x) * alpha, x.dtype))


@op("leakyreluderivative", "leaky_relu_derivative")
def leaky_relu_derivative(x: Value, alpha: float = 0.01) -> Value:
    """The derivative of `leaky_relu`: 1 where x is positive, and alpha elsewhere.

    Args:
        alpha: The slope where x is not positive.
    """
    x = to_float(x)
    return p.select(x > 0, p.constant(1, x.dtype), alpha)


@op("prelu", onnx="PRelu")
def prelu(x: Value, alpha: Value, shared_axes: Axes = None) -> Value:
    """x where it is positive, and alpha * x elsewhere, with an alpha that can be trained.

    Args:
        alpha: The slopes, which broadcast to x.
        shared_axes: The axes that share a slope. If given, alpha instead holds one slope for each
            position along the axes of x other than these and the first, which is the batch.
    """
    x, alpha = promote_to_float(x, alpha)
    if shared_axes is not None:
        shared = [0, *read_axes(shared_axes, x.ndim)]
        alpha = p.reshape(alpha, [1 if i in shared else size for i, size in enumerate(x.shape)])
    slope = p.select(x > 0, 1, p.broadcast_to(widen(alpha), x.shape))
    return p.cast(widen(x) * slope, x.dtype)


def _exponential_linear(x: Value, alpha: float) -> Value:
    return p.select(x > 0, x, p.expm1(p.select(x > 0, 0, x)) * alpha)


@op("elu", tensorflow="Elu", onnx="Elu")
def elu(x: Value, alpha: float = 1.0) -> Value:
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere.

    Args:
        alpha: The scale of the negative part.
    """
    x = to_float(x)
    return p.cast(_exponential_linear(widen(x), alpha), x.dtype)


@op("selu", tensorflow="Selu", onnx="Selu")
def selu(x: Value) -> Value:
    """1.0507... * elu(x, 1.6732...), which keeps a mean of 0 and a variance of 1."""
    x = to_float(x)
    return p.cast(_exponential_linear(widen(x), SELU_ALPHA) * SELU_SCALE, x.dtype)


@op("hard_sigmoid", tensorflow="HardSigmoid", onnx="HardSigmoid")
def hard_sigmoid(x: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    """alpha * x + beta, limited to [0, 1]. PyTorch's has an alpha of 1/6.

    Args:
        alpha: The slope.
        beta: The value at 0.
    """
    x = to_float(x)
    return p.cast(clip_by_value(widen(x) * alpha + beta, 0, 1), x.dtype)


@op("hardtanh", "hard_tanh", tensorflow="HardTanh")
def hard_tanh(x: Value) -> Value:
    """x, limited to [-1, 1]. Its gradient at both limits is 1."""
    return clip_by_value(to_float(x), -1, 1)


@op("hardtanhderivative", "hard_tanh_derivative")
def hard_tanh_derivative(x: Value) -> Value:
    """The derivative of `hard_tanh`: 0 where |x| > 1, and 1 elsewhere."""
    x = to_float(x)
    return p.cast(~(p.absolute(x) > 1), x.dtype)


def _softsign_gradient(x: Value) -> Value:
    root = 1 / (p.absolute(x) + 1)
    return root * root


# These VJP rules are named so that an exporter can recognise their ops inside other ops.


def softsign_rule(grad: Value, out: Value, x: Value) -> list[Value]:
    return [grad * _softsign_gradient(x)]


def sigmoid_rule(grad: Value, out: Value, x: Value) -> list[Value]:
    return [grad * (out * _logistic(-x))]


def softplus_rule(grad: Value, out: Value, x: Value) -> list[Value]:
    return [grad * _logistic(x)]


def _is_fully_masked(x: Value, axes: list[int]) -> Value:
    """Whether a row is all minus infinity. Its softmax is 0 / 0, which no gradient should see."""
    return p.equal(detached_max(x, axes), -math.inf)


def softmax_rule(axes: list[int], grad: Value, out: Value, x: Value) -> list[Value]:
    weights = p.select(_is_fully_masked(x, axes), 0, out)
    return [weights * (grad - p.reduce("sum", grad * weights, axes))]


def log_softmax_rule(axes: list[int], grad: Value, out: Value, x: Value) -> list[Value]:
    weights = p.exp(p.select(_is_fully_masked(x, axes), -math.inf, out))
    return [grad - weights * p.reduce("sum", grad, axes)]


@op("softsign", tensorflow="Softsign", onnx="Softsign")
def softsign(x: Value) -> Value:
    """x / (1 + |x|)."""
    x = to_float(x)
    wide = widen(x)
    size = p.absolute(wide)
    result = p.select(p.equal(size, math.inf), p.sign(wide), wide / (size + 1))
    result = p.custom_vjp(result, [wide], softsign_rule)
    return p.cast(result, x.dtype)


@op("softsignderivative", "softsign_derivative")
def softsign_derivative(x: Value) -> Value:
    """The derivative of `softsign`: 1 / (1 + |x|)**2."""
    x = to_float(x)
    return p.cast(_softsign_gradient(widen(x)), x.dtype)


def _logistic(x: Value) -> Value:
    # exp(-|x|) cannot overflow, and the gradient as a product of both tails does not cancel.
    decayed = p.exp(-p.absolute(x))
    result = p.select(x < 0, decayed, 1) / (decayed + 1)
    return p.custom_vjp(result, [x], sigmoid_rule)


@op("sigmoid", tensorflow="Sigmoid", onnx="Sigmoid")
def sigmoid(x: Value) -> Value:
    """The logistic function, 1 / (1 + exp(-x)).

    Examples:
        >>> samediff.nn.sigmoid(np.array([-np.inf, 0.0, np.inf]))
        array([0. , 0.5, 1. ])
    """
    x = to_float(x)
    return p.cast(_logistic(widen(x)), x.dtype)


@op("sigmoid_bp", "sigmoid_derivative")
def sigmoid_derivative(x: Value, eps: Value) -> Value:
    """The gradient of sum(eps * sigmoid(x)) with respect to x."""
    return _vjp(sigmoid, x, eps)


@op("softplus", tensorflow="Softplus", onnx="Softplus")
def softplus(x: Value) -> Value:
    """log(1 + exp(x)), without overflow."""
    x = to_float(x)
    wide = widen(x)
    result = relu(wide) + p.log1p(p.exp(-p.absolute(wide)))
    result = p.custom_vjp(result, [wide], softplus_rule)
    return p.cast(result, x.dtype)


@op("logsigmoid", "log_sigmoid", tensorflow="LogSigmoid")
def log_sigmoid(x: Value) -> Value:
    """log(sigmoid(x)), which stays finite where the sigmoid underflows."""
    return -softplus(-to_float(x))


def _gated(x: Value, gate: Callable[[Value], Value]) -> Value:
    """x * gate(x), for a gate that rises from 0 to 1. Neither it nor its gradient meets 0 * inf."""
    x = to_float(x)
    wide = widen(x)
    factor = p.select(wide < -_SATURATION, -_SATURATION, wide)
    return p.cast(factor * gate(p.select(factor > _SATURATION, _SATURATION, factor)), x.dtype)


@op("swish", "silu", tensorflow="Swish")
def swish(x: Value) -> Value:
    """x * sigmoid(x), also known as SiLU."""
    return _gated(x, _logistic)


_GELU_GATES: dict[str, Callable[[Value], Value]] = {
    "none": lambda x: (p.erf(x * math.sqrt(0.5)) + 1) * 0.5,
    # (1 + tanh(z)) / 2 = sigmoid(2 z)
    "tanh": lambda x: _logistic((x + x * x * x * 0.044715) * (2 * math.sqrt(2 / math.pi))),
    "sigmoid": lambda x: _logistic(x * 1.702),
}


@op("gelu", onnx="Gelu")
def gelu(x: Value, *, approximate: Literal["none", "tanh", "sigmoid"] = "none") -> Value:
    """The Gaussian error linear unit: x times the standard normal distribution function.

    Args:
        approximate: "none" for the exact function, or "tanh" or "sigmoid" for an approximation. All
            three are from Hendrycks and Gimpel (2016).
    """
    if approximate not in _GELU_GATES:
        raise ArgumentError(f"approximate must be 'none', 'tanh' or 'sigmoid', got {approximate!r}")
    return _gated(x, _GELU_GATES[approximate])


@op("precise_gelu")
def precise_gelu(x: Value) -> Value:
    """gelu(x, approximate="tanh"). Despite the name, which is ND4J's, `gelu` is the exact one."""
    return gelu(x, approximate="tanh")


@op("softmax", tensorflow="Softmax", onnx="Softmax")
def softmax(x: Value, axis: Axes = -1) -> Value:
    """exp(x) / sum(exp(x)) over the given axes, without overflow. Minus infinity gives 0.

    A row that is all minus infinity gives NaN, and has a gradient of 0.

    Args:
        axis: The axis or axes to normalise over; None for all.

    Examples:
        >>> samediff.nn.softmax(np.array([[0.0, 0.0], [1.0, -np.inf]]))
        array([[0.5, 0.5],
               [1. , 0. ]])
    """
    x = to_float(x)
    axes, wide = read_axes(axis, x.ndim), widen(x)
    weights = p.exp(wide - detached_max(wide, axes))
    result = weights * (1 / p.reduce("sum", weights, axes))
    result = p.custom_vjp(result, [wide], functools.partial(softmax_rule, axes))
    return p.cast(result, x.dtype)


@op("softmax_bp", "softmax_derivative")
def softmax_derivative(x: Value, eps: Value, axis: Axes = -1) -> Value:
    """The gradient of sum(eps * softmax(x, axis)) with respect to x.

    Args:
        axis: The axis or axes to normalise over; None for all.
    """
    return _vjp(lambda x: softmax(x, axis), x, eps)


@op("log_softmax", tensorflow="LogSoftmax", onnx="LogSoftmax")
def log_softmax(x: Value, axis: Axes = -1) -> Value:
    """log(softmax(x)), which stays finite where the softmax underflows.

    Args:
        axis: The axis or axes to normalise over; None for all.
    """
    x = to_float(x)
    axes, wide = read_axes(axis, x.ndim), widen(x)
    shifted = wide - detached_max(wide, axes)
    # Each maximum adds exactly 1 to the sum. Leaving one 1 to log1p keeps a small remainder.
    at_peak = p.equal(shifted, 0)
    peaks = p.reduce("sum", p.cast(at_peak, wide.dtype), axes)
    excess = p.reduce("sum", p.select(at_peak, 0, p.exp(shifted)), axes) + (peaks - 1)
    result = shifted - p.log1p(excess)
    result = p.custom_vjp(result, [wide], functools.partial(log_softmax_rule, axes))
    return p.cast(result, x.dtype)


def _vjp(activation: Callable[[Value], Value], x: Value, eps: Value) -> Value:
    x, eps = promote_to_float(x, eps)
    marked = p.identity(widen(x))
    (found,) = gradients([(activation(marked), p.broadcast_to(widen(eps), x.shape))], [marked])
    return p.cast(found, x.dtype)
