"""The fused recurrent operators. Their states are variable tensors, which start a call as zeros."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from samediff.core.dtypes import FLOAT32, INT32
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.operands import length_of
from samediff.formats.tflite.converters.fused import activation_of, rounded_to_bytes
from samediff.formats.tflite.node import LiteNode, converts
from samediff.formats.tflite.quantisation import quantisation_of
from samediff.graph_api import control
from samediff.graph_api.variable import Variable
from samediff.ops import activations, layers, products, shapes

# From the states and the input's projections, the next states. The first of them is the output.
Step: TypeAlias = Callable[[list[Variable], list[Variable]], list[Variable]]

# The positions of an LSTM's inputs. Each of these has one for the gates i, f, g and o.
_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES, _GAINS = 1, 5, 12, 20
_PEEPHOLES, _PROJECTION, _STATES = {0: 9, 1: 10, 3: 11}, 16, (18, 19)
# In a bidirectional LSTM, how much later the backward weights come, and where the states are.
_BACKWARD_LSTM, _BIDIRECTIONAL_STATES = 17, ((35, 36), (37, 38))
# Which of an integer LSTM's intermediate tensors is h before its projection.
_HIDDEN = 4
_NORM_EPSILON = 1e-8


def _products(node: LiteNode, x: Variable, positions: Sequence[int]) -> list[Variable]:
    """x times each of these inputs."""
    asymmetric = node.take("asymmetric", False)
    if node.is_hybrid(positions[0]):
        x = rounded_to_bytes(x, -1, asymmetric=asymmetric)
    return [products.matmul(x, node.weights(at), transpose_b=True) for at in positions]


def _plus_bias(node: LiteNode, x: Variable, position: int) -> Variable:
    if (bias := node.optional(position)) is None:
        return x
    if bias.dtype == INT32:
        if not (stated := node.source(position).quantization) or not stated.scale:
            raise FormatError("an integer bias needs a scale")
        bias = bias.astype(FLOAT32) * node.constant(stated.scale, FLOAT32)
    return x + bias


def _as_stored(node: LiteNode, x: Variable, position: int) -> Variable:
    """A state, rounded as its variable tensor would hold it."""
    quantisation = node.quantisation(position)
    return quantisation.rounded(x) if quantisation else x


def _as_output(node: LiteNode, x: Variable, position: int) -> Variable:
    """A state's integers are copied to the result, even if its scale is another."""
    state = node.quantisation(position)
    return state.codes(x) if state and state != quantisation_of(node.result()) else x


def _clipped(x: Variable, limit: float) -> Variable:
    return x.clip(-limit, limit) if limit > 0 else x


def _lstm(
    node: LiteNode, x: Variable, states: Sequence[int], shift: int = 0
) -> tuple[list[Variable], Step]:
    """The projections of x, and the step. The weights come `shift` inputs later than usual."""
    activation, cell_clip = activation_of(node), node.take("cell_clip", 0)
    projection_clip, is_diagonal = node.take("projection_clip", 0), node.take("is_diagonal", False)
    # Without weights, the input gate is one minus the forget gate.
    gates = range(node.optional(_INPUT_WEIGHTS + shift) is None, 4)
    has_gains = tuple(states) == _STATES and node.optional(_GAINS + 1) is not None
    is_integer = len(node.intermediates) == _HIDDEN + 1 and node.quantisation(0)
    hidden = quantisation_of(node.intermediates[_HIDDEN]) if is_integer else None

    def gate(k: int, total: Variable, c: Variable) -> Variable:
        if k in _PEEPHOLES and node.optional(_PEEPHOLES[k] + shift) is not None:
            total = total + c * node.weights(_PEEPHOLES[k] + shift)
        if has_gains:
            total = layers.layer_norm(total, node.input(_GAINS + k), epsilon=_NORM_EPSILON)
        total = _plus_bias(node, total, _BIASES + k + shift)
        return activation(total) if k == 2 else activations.sigmoid(total)

    def step(old: list[Variable], projected: list[Variable]) -> list[Variable]:
        (h, c), positions = old, [_RECURRENT_WEIGHTS + k + shift for k in gates]
        if is_diagonal:
            recurrent = [h * node.weights(at) for at in positions]
        else:
            recurrent = _products(node, h, positions)
        totals = {k: a + b for k, a, b in zip(gates, projected, recurrent, strict=True)}
        forget = gate(1, totals[1], c)
        admit = gate(0, totals[0], c) if 0 in totals else 1 - forget
        c = _clipped(forget * c + admit * gate(2, totals[2], c), cell_clip)
        c = _as_stored(node, c, states[1])
        h = gate(3, totals[3], c) * activation(c)
        if node.optional(_PROJECTION + shift) is None:
            state = node.quantisation(states[0])
            # The integers are copied to the state, even if its scale is another.
            if hidden and state and hidden != state:
                return [state.floats(hidden.codes(h)), c]
        else:
            (h,) = _products(node, hidden.rounded(h) if hidden else h, [_PROJECTION + shift])
            h = _clipped(_plus_bias(node, h, _PROJECTION + 1 + shift), projection_clip)
        return [_as_stored(node, h, states[0]), c]

    return _products(node, x, [_INPUT_WEIGHTS + k + shift for k in gates]), step


def _rnn(
    node: LiteNode, x: Variable, states: Sequence[int], shift: int = 0
) -> tuple[list[Variable], Step]:
    activation = activation_of(node)

    def step(old: list[Variable], projected: list[Variable]) -> list[Variable]:
        total = projected[0] + _products(node, old[0], [2 + shift])[0]
        return [activation(_plus_bias(node, total, 3 + shift))]

    return _products(node, x, [1 + shift]), step


def _initial(node: LiteNode, states: Sequence[int], batch: Any) -> list[Variable]:
    """A state may be stored flat, and a single row of zeros serves any batch."""
    rows = [x if x.ndim == 2 else x.reshape([batch, -1]) for x in map(node.input, states)]
    return [shapes.broadcast_to(x, [batch, length_of(x, 1)]) for x in rows]


def _run(
    node: LiteNode, cell: Callable[..., Any], states: Sequence[int], shift: int = 0
) -> Variable:
    """The outputs for a whole sequence. The weights that are shifted run backward."""
    time_major = node.take("time_major", False)
    x = node.input(0) if time_major else node.input(0).transpose(1, 0, 2)
    projected, step = cell(node, x, states, shift)

    def body(old: list[Variable], rows: list[Variable]) -> tuple[list[Variable], Variable]:
        new = step(old, rows)
        return new, new[0]

    first = _initial(node, states, length_of(x, 1))
    last, outputs = control.add_scan(node.graph, body, first, projected, None, shift > 0, None)
    node.updates.update(zip(states, last, strict=True))
    return _as_output(node, outputs if time_major else outputs.transpose(1, 0, 2), states[0])


@converts("LSTM", "RNN")
def _one_step(node: LiteNode) -> Variable:
    node.take_one_of("kernel_type", "full")
    cell, states = (_lstm, _STATES) if node.op_type == "LSTM" else (_rnn, (4,))
    projected, step = cell(node, node.input(0), states)
    new = step(_initial(node, states, length_of(node.input(0), 0)), projected)
    node.updates.update(zip(states, new, strict=True))
    return _as_output(node, new[0], states[0])


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _sequence_lstm(node: LiteNode) -> Variable:
    return _run(node, _lstm, _STATES)


@converts("UNIDIRECTIONAL_SEQUENCE_RNN")
def _sequence_rnn(node: LiteNode) -> Variable:
    return _run(node, _rnn, (4,))


@converts("BIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_RNN")
def _bidirectional(node: LiteNode) -> Any:
    is_lstm = node.op_type.endswith("LSTM")
    cell, shift = (_lstm, _BACKWARD_LSTM) if is_lstm else (_rnn, 4)
    forward, backward = _BIDIRECTIONAL_STATES if is_lstm else ((4,), (8,))
    if any(x is not None and 0 not in (x.shape or ()) for x in node.values[backward[-1] + 1 :]):
        raise UnsupportedError("an auxiliary input is not supported")
    both = _run(node, cell, forward), _run(node, cell, backward, shift)
    return shapes.concat(both, -1) if node.take("merges", False) else both


@converts("SVDF")
def _svdf(node: LiteNode) -> Variable:
    """Each filter keeps its latest responses to the input, and weights them over time."""
    rank, time_weights = node.take("rank"), node.weights(2)
    filters, memory = length_of(time_weights, 0), length_of(time_weights, 1)
    (latest,) = _products(node, node.input(0), [1])
    (state,) = _initial(node, [4], length_of(latest, 0))
    kept = state.reshape([-1, filters, memory])[..., 1:]
    history = shapes.concat([kept, _as_stored(node, latest, 4)[..., None]], -1)
    node.updates[4] = history.reshape([-1, filters * memory])
    totals = (history * time_weights).reshape([length_of(latest, 0), -1, rank * memory]).sum(-1)
    return activation_of(node)(_plus_bias(node, totals, 3))
