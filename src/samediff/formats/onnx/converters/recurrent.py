"""RNN, GRU and LSTM, each as a scan.

The catalogue's layers lack their clipping, coupled gates and activations for each direction.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from samediff.core.dtypes import working_type
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.onnx.node import OnnxNode, converts
from samediff.formats.operands import choice, in_dtype, iota
from samediff.graph_api import control
from samediff.graph_api.registry import execute, get_op
from samediff.ops import activations, creation, logic, shapes

Activation = Callable[[Any], Any]

# Each takes x, and then the parameters whose defaults are listed: alpha, and perhaps beta.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], tuple[float, ...]]] = {
    "relu": (activations.relu, ()),
    "tanh": (get_op("tanh"), ()),
    "sigmoid": (activations.sigmoid, ()),
    "softsign": (activations.softsign, ()),
    "softplus": (activations.softplus, ()),
    "elu": (activations.elu, (1.0,)),
    "leakyrelu": (activations.leaky_relu, (0.01,)),
    "hardsigmoid": (activations.hard_sigmoid, (0.2, 0.5)),
    "thresholdedrelu": (lambda x, alpha: logic.where(x > alpha, x, 0), (1.0,)),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: execute("tanh", x * beta) * alpha, (1.0, 1.0)),
}
_DEFAULTS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


def activation_named(name: str | bytes, *supplies: Iterator[float]) -> Activation:
    """The activation of this name. Its alpha and beta, if any, are the next of `supplies`."""
    name = name.decode(errors="replace") if isinstance(name, bytes) else name
    if name.lower() not in _ACTIVATIONS:
        raise UnsupportedError(f"the activation {name!r} is not supported")
    function, defaults = _ACTIVATIONS[name.lower()]
    parameters = [next(*pair) for pair in zip(supplies, defaults, strict=False)]
    return lambda x: function(x, *parameters)


def _activations(node: OnnxNode, directions: int) -> list[list[Activation]]:
    """Each direction's activations. They consume the alpha and beta attributes in order."""
    each = len(_DEFAULTS[node.op_type])
    names = node.take("activations", _DEFAULTS[node.op_type] * directions)
    supplies = [iter(node.take(f"activation_{name}", [])) for name in ("alpha", "beta")]
    if len(names) < each * directions:
        raise FormatError(f"there must be {each * directions} activations, got {len(names)}")

    found = [activation_named(name, *supplies) for name in names]
    return [found[each * i : each * (i + 1)] for i in range(directions)]


@dataclass(frozen=True)
class _Cell:
    """One direction's cell: maps the input's projection and the states to new states."""

    weights: Any
    bias: Any
    peepholes: Any
    functions: Sequence[Activation]
    clip: float | None
    couples_gates: bool
    resets_after: bool
    # Takes the place of the product with `weights`, in an LSTM.
    product: Activation | None

    def activate(self, which: int, x: Any) -> Any:
        return self.functions[which](x if self.clip is None else x.clip(-self.clip, self.clip))

    def rnn(self, projected: Any, h: Any) -> list[Any]:
        return [self.activate(0, projected + h @ self.weights + self.bias)]

    def gru(self, projected: Any, h: Any) -> list[Any]:
        units = shapes.size_at(self.weights, 0)
        (gates, new), (gate_weights, weights), (gate_bias, bias) = (
            shapes.split(each, [units * 2], -1) for each in (projected, self.weights, self.bias)
        )
        z, r = shapes.split(self.activate(0, gates + h @ gate_weights + gate_bias), 2, -1)
        kept = r * (h @ weights + bias) if self.resets_after else (r * h) @ weights + bias
        return [(1 - z) * self.activate(1, new + kept) + z * h]

    def lstm(self, projected: Any, h: Any, c: Any) -> list[Any]:
        own = h @ self.weights if self.product is None else self.product(h)
        i, o, f, new = shapes.split(projected + own + self.bias, 4, -1)
        if self.peepholes is not None:
            to_i, to_o, to_f = shapes.split(self.peepholes, 3)
            i, f = i + to_i * c, f + to_f * c
        i = self.activate(0, i)
        c = (1 - i if self.couples_gates else self.activate(0, f)) * c + i * self.activate(1, new)
        o = self.activate(0, o if self.peepholes is None else o + to_o * c)
        return [o * self.functions[2](c), c]


def _run(
    step: Callable[..., list[Any]], projected: Any, states: list[Any], live: Any, reverse: bool
) -> list[Any]:
    """h at every step, and the last states. Where `live` is false, states are held and h is 0."""

    def body(old: list[Any], slices: list[Any]) -> tuple[list[Any], Any]:
        new = step(slices[0], *old)
        if live is None:
            return new, new[0]
        held = [logic.where(slices[1], *pair) for pair in zip(new, old, strict=True)]
        return held, logic.where(slices[1], new[0], 0)

    sliced = [projected] if live is None else [projected, live]
    last, outputs = control.scan(body, states, sliced, reverse=reverse)
    if live is not None:
        # The standard is silent on a sequence of length 0, for which onnxruntime gives zeros.
        last = [logic.where(live.any(0), state, 0) for state in last]
    return [outputs, *last]


@converts("RNN", "GRU", "LSTM")
def recurrent_layer(node: OnnxNode, product: Callable[[int, int, Any], Any] | None = None) -> Any:
    """Convert a layer. `product(position, direction, x)` may replace an LSTM's weight matmuls."""
    dtype, batch_first = node.input(0).dtype, node.take("layout", 0)

    def operand(position: int, *, has_batch: bool = False) -> Any:
        found = node.optional(position) if position > 2 else node.input(position)
        if found is None:
            return None
        found = in_dtype(found, working_type(dtype))
        return found.transpose(1, 0, 2) if has_batch and batch_first else found

    x = operand(0, has_batch=True)
    weights, recurrent, biases, peepholes = map(operand, (1, 2, 3, 7))
    initial = [operand(i, has_batch=True) for i in ((5, 6) if node.op_type == "LSTM" else (5,))]
    # The weights have this size too.
    node.take("hidden_size", None)
    shape = [shapes.size_at(x, 1), shapes.size_at(recurrent, 2)]
    direction = choice(node, "direction", "forward", "reverse", "bidirectional")
    reversals = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    functions = _activations(node, len(reversals))
    couples, resets = (bool(node.take(x, 0)) for x in ("input_forget", "linear_before_reset"))
    clip, live = node.take("clip", None), None
    if (lengths := node.optional(4)) is not None:
        live = iota(x, shapes.size_at(x, 0))[:, None, None] < lengths[:, None]
        x = logic.where(live, x, 0)
    if biases is None:
        biases = creation.fill([len(reversals), shapes.size_at(weights, 1) * 2], 0, x.dtype)

    runs = []
    for i, reverse in enumerate(reversals):
        bias, recurrent_bias = shapes.split(biases[i], 2)
        peephole = None if peepholes is None else peepholes[i]
        own = product and functools.partial(product, 2, i)
        cell = _Cell(
            recurrent[i].T, recurrent_bias, peephole, functions[i], clip, couples, resets, own
        )
        states = [
            creation.fill(shape, 0, x.dtype)
            if each is None
            else shapes.broadcast_to(each[i], shape)
            for each in initial
        ]
        step = getattr(cell, node.op_type.lower())
        projected = x @ weights[i].T if product is None else product(1, i, x)
        runs.append(_run(step, projected + bias, states, live, reverse))
    outputs, *last = zip(*runs, strict=True)
    every = shapes.stack(outputs, 1)
    results = [every.transpose(2, 0, 1, 3) if batch_first else every]
    results += [shapes.stack(each, 1 if batch_first else 0) for each in last]
    return tuple(in_dtype(each, dtype) for each in results)
