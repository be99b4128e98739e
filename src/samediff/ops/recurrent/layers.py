"""Recurrent layers over whole sequences. Inputs are projected for all steps outside the loop.

Args:
    x: Sequences of shape (time, batch, features).
    c: The initial cell state, which broadcasts to (batch, n); by default zeros.
    h: The initial hidden state, which broadcasts to (batch, n); by default zeros.
    lengths: The number of steps: one integer, or one for each sequence. Beyond it the input is
        ignored, the output is 0 and the state is held.
    direction: "forward", "reverse" or "bidirectional". With both directions, weights and states
        gain a first axis of size 2.
    merge: How the outputs of both directions are joined: "concat", "sum" or "stack".
    batch_first: Whether sequences are (batch, time, ...), in x and in the results.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from samediff import primitives as p
from samediff.core.errors import ArgumentError
from samediff.graph_api.registry import op
from samediff.ops import activations
from samediff.ops.products import matmul
from samediff.ops.recurrent.operands import Operands, columns, matrix_shape, step_mask, swap_layout
from samediff.ops.recurrent.sequences import (
    Direction,
    Directions,
    Merge,
    Values,
    masked_scan,
    without_padding,
)
from samediff.ops.recurrent.steps import (
    Activation,
    BlockLstm,
    Lstm,
    Sru,
    gru_step,
    gru_step_reset_after,
    sigmoid,
    tanh,
)
from samediff.primitives import Value

_ACTIVATIONS: dict[str, Activation] = {
    "elu": activations.elu,
    "hard_sigmoid": activations.hard_sigmoid,
    "identity": lambda x: x,
    "leaky_relu": activations.leaky_relu,
    "relu": activations.relu,
    "sigmoid": sigmoid,
    "softplus": activations.softplus,
    "softsign": activations.softsign,
    "tanh": tanh,
}


# By name and number of parameters.
_PARAMETERISED: dict[tuple[str, int], Callable[..., Value]] = {
    ("affine", 2): lambda x, alpha, beta: x * alpha + beta,
    ("elu", 1): activations.elu,
    ("leaky_relu", 1): activations.leaky_relu,
    ("scaled_tanh", 2): lambda x, alpha, beta: p.tanh(x * beta) * alpha,
    ("thresholded_relu", 1): lambda x, alpha: p.select(x <= alpha, 0, x),
}
ActivationSpec: TypeAlias = str | tuple[str, float] | tuple[str, float, float]


def _activation(spec: ActivationSpec) -> Activation:
    if isinstance(spec, tuple) and spec and (spec[0], len(spec) - 1) in _PARAMETERISED:
        name, *numbers = spec
        return lambda x: _PARAMETERISED[name, len(numbers)](x, *numbers)
    if not isinstance(spec, str) or spec not in _ACTIVATIONS:
        raise ArgumentError(
            f"an activation must be one of {tuple(_ACTIVATIONS)}, or a name with its parameters, "
            f"got {spec!r}"
        )
    return _ACTIVATIONS[spec]


@op("lstmLayer", "lstm_layer")
def lstm_layer(
    x: Value,
    c: Value | None = None,
    h: Value | None = None,
    lengths: Value | None = None,
    wx: Value | None = None,
    wh: Value | None = None,
    bias: Value | None = None,
    peepholes: Value | None = None,
    *,
    direction: Direction = "forward",
    merge: Merge = "concat",
    batch_first: bool = False,
    cell_clip: float | None = None,
    gate_activation: ActivationSpec = "sigmoid",
    cell_activation: ActivationSpec = "tanh",
    output_activation: ActivationSpec = "tanh",
) -> tuple[Value, ...]:
    """An LSTM with n units: (h at every step, the last h, the last c). Wx and wh must be given.

    `x @ wx + h @ wh + bias`, with wx of shape (features, 4 n) and wh (n, 4 n), splits into the sums
    for **i, f, g, o**, as in ND4J, Keras and PyTorch. The peepholes, (3 n,), split into pi, pf, po:

        c = gate(f + pf * c) * c + gate(i + pi * c) * cell(g), limited to +-cell_clip
        h = gate(o + po * c) * output(c)

    An activation is "sigmoid", "tanh", "identity", "relu", "leaky_relu", "elu", "hard_sigmoid",
    "softplus" or "softsign". Some take parameters: ("leaky_relu", a), ("elu", a), ("affine", a, b)
    for a * x + b, ("scaled_tanh", a, b) for a * tanh(b * x), and ("thresholded_relu", a), which is
    0 up to a. `samediff.rnn` describes layouts, states, lengths and directions.

    Args:
        wx: The input weights, of shape (features, 4 n). Required.
        wh: The recurrent weights, of shape (n, 4 n). Required.
        bias: A vector of shape (4 n,); by default zeros.
        gate_activation: The function `gate` above.
        cell_activation: The function `cell` above.
        output_activation: The function `output` above.

    Returns:
        h at every step, the last h, and the last c.
    """
    directions = Directions(direction, merge)
    lstm = Lstm(cell_clip, *map(_activation, (gate_activation, cell_activation, output_activation)))
    operands = Operands(x, c, h, wx, wh, bias, peepholes, stacked=directions.stacked)
    x = operands.sequence(x, batch_first)
    (time, batch, features), units = x.shape, matrix_shape(wh, "wh")[0]
    wx = operands.weights(wx, (features, 4 * units), "wx")
    wh = operands.weights(wh, (units, 4 * units), "wh")
    bias = operands.bias(bias, 4 * units, "the bias")
    peepholes = operands.optional(peepholes, 3 * units, "the peepholes")
    initial = [operands.state(h, (batch, units), "h"), operands.state(c, (batch, units), "c")]
    live = step_mask(lengths, time, batch)
    x = without_padding(x, live)

    def layer(select: Callable[[Value], Value], reverse: bool) -> tuple[Values, Values]:
        recurrent, to_gates = (select(wh), None if peepholes is None else select(peepholes))

        def step(states: Values, slices: Values) -> tuple[Values, Values]:
            sums = columns(slices[0] + matmul(states[0], recurrent), units, 1, 1, 1, 1)
            _, c, *_, h = lstm.step(sums, states[1], to_gates)
            return [h, c], [h]

        projected = matmul(x, select(wx)) + select(bias)
        return masked_scan(step, list(map(select, initial)), [projected], live, reverse=reverse)

    output, states = directions.run(layer)
    return operands.results([swap_layout(output, batch_first), *states])


@op("lstmBlock", "lstm_block", tensorflow="BlockLSTM")
def lstm_block(
    lengths: Value,
    x: Value,
    c: Value | None = None,
    h: Value | None = None,
    weights: Value | None = None,
    bias: Value | None = None,
    peepholes: Value | None = None,
    *,
    batch_first: bool = False,
    forget_bias: float = 0.0,
    cell_clip: float | None = None,
    return_gates: bool = False,
) -> tuple[Value, ...]:
    """`lstm_cell` over sequences.

    Args:
        weights: A matrix of shape (features + n, 4 n). Required.
        bias: A vector of shape (4 n,); by default zeros.

    Returns:
        (c, h) or, with `return_gates`, (i, c, f, o, g, tanh(c), h); each at every step.
    """
    operands = Operands(x, c, h, weights, bias, peepholes)
    x = operands.sequence(x, batch_first)
    cell = BlockLstm(operands, x, weights, bias, peepholes, forget_bias, cell_clip)
    time, batch, _ = x.shape
    shape, live = (batch, cell.units), step_mask(lengths, time, batch)

    def step(states: Values, slices: Values) -> tuple[Values, Values]:
        found = cell.step(slices[0], *states)
        states = [found[1], found[-1]]
        return states, found if return_gates else states

    initial = [operands.state(c, shape, "c"), operands.state(h, shape, "h")]
    _, outputs = masked_scan(step, initial, [cell.project(without_padding(x, live))], live)
    return operands.results([swap_layout(output, batch_first) for output in outputs])


@op("gru")
def gru(
    x: Value,
    h: Value | None = None,
    wx: Value | None = None,
    wh: Value | None = None,
    bias: Value | None = None,
    recurrent_bias: Value | None = None,
    lengths: Value | None = None,
    *,
    reset_after: bool = False,
    direction: Direction = "forward",
    merge: Merge = "concat",
    batch_first: bool = False,
) -> tuple[Value, ...]:
    """A GRU with n units: (h at every step, the last h). Wx and wh must be given.

    `a = x @ wx + bias` and `b(h) = h @ wh + recurrent_bias`, with wx of shape (features, 3 n) and
    wh (n, 3 n), split into parts for **r, u, c**, as in ND4J and PyTorch:

        r, u = sigmoid(a_r + b_r(h)), sigmoid(a_u + b_u(h))
        c = tanh(a_c + b_c(r * h)); with `reset_after`, as in PyTorch, tanh(a_c + r * b_c(h))
        h = u * h + (1 - u) * c

    `samediff.rnn` describes layouts, states, lengths and directions.

    Args:
        wx: The input weights, of shape (features, 3 n). Required.
        wh: The recurrent weights, of shape (n, 3 n). Required.
        bias: The input bias, of shape (3 n,); by default zeros.
        recurrent_bias: The recurrent bias, of shape (3 n,); by default zeros.
        reset_after: Whether the reset gate applies after the recurrent product, as in PyTorch.

    Returns:
        h at every step, and the last h.
    """
    directions = Directions(direction, merge)
    operands = Operands(x, h, wx, wh, bias, recurrent_bias, stacked=directions.stacked)
    x = operands.sequence(x, batch_first)
    (time, batch, features), units = x.shape, matrix_shape(wh, "wh")[0]
    wx = operands.weights(wx, (features, 3 * units), "wx")
    wh = operands.weights(wh, (units, 3 * units), "wh")
    bias = operands.bias(bias, 3 * units, "the bias")
    recurrent_bias = operands.bias(recurrent_bias, 3 * units, "recurrent_bias")
    initial, live = operands.state(h, (batch, units), "h"), step_mask(lengths, time, batch)
    x = without_padding(x, live)

    def layer(select: Callable[[Value], Value], reverse: bool) -> tuple[Values, Values]:
        for_x, for_h, x_bias, h_bias = map(select, (wx, wh, bias, recurrent_bias))
        if reset_after:
            sums, recurrent = [matmul(x, for_x) + x_bias], [for_h]
        else:
            # Parts of one product would be copied before the loop, and joined again after it.
            weights, biases, recurrent = (
                columns(each, units, 2, 1) for each in (for_x, x_bias + h_bias, for_h)
            )
            sums = [matmul(x, w) + b for w, b in zip(weights, biases, strict=True)]

        def step(states: Values, slices: Values) -> tuple[Values, Values]:
            (h,) = states
            if reset_after:
                h = gru_step_reset_after(slices[0], matmul(h, recurrent[0]) + h_bias, h)
            else:
                h = gru_step(slices, h, recurrent)[-1]
            return [h], [h]

        return masked_scan(step, [select(initial)], sums, live, reverse=reverse)

    output, states = directions.run(layer)
    return operands.results([swap_layout(output, batch_first), *states])


@op("sru")
def sru(
    x: Value,
    c: Value | None = None,
    mask: Value | None = None,
    weights: Value | None = None,
    bias: Value | None = None,
    *,
    batch_first: bool = False,
) -> tuple[Value, ...]:
    """A simple recurrent unit for each of x's n features: (h, c), both at every step.

    `x @ weights`, with weights of shape (n, 3 n) that must be given, splits into **g, f, r**. The
    bias, (2 n,), is added to the last two, and those pass through a sigmoid:

        c = f * c + (1 - f) * g
        h = r * tanh(c) + (1 - r) * x

    The mask, (batch, n), multiplies x at every step first, as for dropout.

    Args:
        mask: Factors for x, which broadcast to (batch, n); by default none.
        weights: A matrix of shape (n, 3 n). Required.
        bias: A vector of shape (2 n,); by default zeros.

    Returns:
        h and c, both at every step.
    """
    operands = Operands(x, c, mask, weights, bias)
    x = operands.sequence(x, batch_first)
    if mask is not None:
        x = x * operands.state(mask, x.shape[1:], "the mask")
    unit = Sru(operands, x, weights, bias)

    def step(states: Values, slices: Values) -> tuple[Values, Values]:
        forget, fresh = slices
        next_states = [states[0] * forget + fresh]
        return next_states, next_states

    initial = operands.state(c, x.shape[1:], "c")
    _, (cells,) = masked_scan(step, [initial], [unit.forget, unit.fresh], None)
    return operands.results(
        [swap_layout(each, batch_first) for each in (unit.output(cells), cells)]
    )
