"""One step of each optimiser of the domain ai.onnx.preview.training."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from samediff.core.dtypes import FLOAT64
from samediff.core.errors import FormatError
from samediff.formats.onnx.node import Converted, OnnxNode, converts
from samediff.formats.operands import choice, in_dtype
from samediff.ops import arithmetic, logic

_DOMAIN = "ai.onnx.preview.training"
# The defaults, as the float32 attributes that they are.
_EPSILON, _ALPHA, _BETA = 9.999999974752427e-07, 0.8999999761581421, 0.9990000128746033


def _rate_and_count(node: OnnxNode) -> tuple[Any, Any]:
    return in_dtype(node.input(0), FLOAT64), in_dtype(node.input(1), FLOAT64)


def _updated(node: OnnxNode, rate: Any, slots: int, update: Callable[..., Any]) -> Any:
    """Inputs come by kind, as results do: all the weights, their gradients, then each slot."""
    tensors, decay = node.inputs[2:], node.take("norm_coefficient", 0.0)
    count, extra = divmod(len(tensors), 2 + slots)
    if extra or not count:
        raise FormatError(f"it needs {2 + slots} inputs for each weight")
    results = []
    for x, gradient, *state in (tensors[start::count] for start in range(count)):
        results.append(update(in_dtype(rate, x.dtype), x, decay * x + gradient, *state))
    return tuple(x for kind in zip(*results, strict=True) for x in kind)


@converts(f"{_DOMAIN}.Adagrad")
def _adagrad(node: OnnxNode) -> Converted:
    (rate, count), epsilon = _rate_and_count(node), node.take("epsilon", _EPSILON)

    def update(rate: Any, x: Any, gradient: Any, squares: Any) -> Any:
        squares = squares + gradient * gradient
        return x - rate * gradient / (arithmetic.sqrt(squares) + epsilon), squares

    return _updated(node, rate / (1 + count * node.take("decay_factor", 0.0)), 1, update)


@converts(f"{_DOMAIN}.Momentum")
def _momentum(node: OnnxNode) -> Converted:
    (rate, count), alpha = _rate_and_count(node), node.take("alpha")
    beta = logic.where(count > 0, node.take("beta"), 1.0)
    looks_ahead = choice(node, "mode", "standard", "nesterov") == "nesterov"

    def update(rate: Any, x: Any, gradient: Any, velocity: Any) -> Any:
        velocity = alpha * velocity + in_dtype(beta, x.dtype) * gradient
        return x - rate * (gradient + alpha * velocity if looks_ahead else velocity), velocity

    return _updated(node, rate, 1, update)


@converts(f"{_DOMAIN}.Adam")
def _adam(node: OnnxNode) -> Converted:
    (rate, count), epsilon = _rate_and_count(node), node.take("epsilon", _EPSILON)
    alpha, beta = node.take("alpha", _ALPHA), node.take("beta", _BETA)
    kept = 1 - node.take("norm_coefficient_post", 0.0)

    def update(rate: Any, x: Any, gradient: Any, mean: Any, square: Any) -> Any:
        mean = alpha * mean + (1 - alpha) * gradient
        square = beta * square + (1 - beta) * gradient * gradient
        return kept * (x - rate * mean / (arithmetic.sqrt(square) + epsilon)), mean, square

    correction = arithmetic.sqrt(1 - beta**count) / (1 - alpha**count)
    return _updated(node, rate * logic.where(count > 0, correction, 1), 2, update)
