"""Recurrent cells, which compute a single time step.

Args:
    x: The input, of shape (..., features).
    c: The cell state, which broadcasts to (..., n).
    h: The hidden state, which broadcasts to (..., n).
"""

from __future__ import annotations

from samediff.graph_api.registry import op
from samediff.ops.products import matmul
from samediff.ops.recurrent.operands import Operands, matrix_shape
from samediff.ops.recurrent.steps import BlockLstm, Sru, gru_step
from samediff.primitives import Value
from samediff.primitives.linalg.matrices import split_rows


@op("lstmBlockCell", "lstm_cell", tensorflow="LSTMBlockCell")
def lstm_cell(
    x: Value,
    c: Value,
    h: Value,
    weights: Value,
    bias: Value | None = None,
    peepholes: Value | None = None,
    *,
    forget_bias: float = 0.0,
    cell_clip: float | None = None,
    return_gates: bool = False,
) -> tuple[Value, ...]:
    """One step of an LSTM with n units.

    `concat([x, h]) @ weights + bias` splits into the sums for **i, g, f, o**, as in TensorFlow. See
    `lstm_layer` for the equations.

    Args:
        weights: A matrix of shape (features + n, 4 n).
        bias: A vector of shape (4 n,); by default zeros.

    Returns:
        The next (c, h) or, with `return_gates`, (i, c, f, o, g, tanh(c), h).
    """
    operands = Operands(x, c, h, weights, bias, peepholes)
    x = operands.step(x)
    cell = BlockLstm(operands, x, weights, bias, peepholes, forget_bias, cell_clip)
    shape = (*x.shape[:-1], cell.units)
    found = cell.step(cell.project(x), operands.state(c, shape, "c"), operands.state(h, shape, "h"))
    return operands.results(found if return_gates else [found[1], found[-1]])


@op("gruCell", "gru_cell", tensorflow="GRUBlockCell")
def gru_cell(
    x: Value,
    h: Value,
    gate_weights: Value,
    candidate_weights: Value,
    gate_bias: Value | None = None,
    candidate_bias: Value | None = None,
    *,
    return_gates: bool = False,
) -> Value | tuple[Value, ...]:
    """One step of a GRU with n units: the next h, which is u * h + (1 - u) * c.

    The gates are **r, u** = sigmoid(concat([x, h]) @ gate_weights + gate_bias), and the candidate
    is c = tanh(concat([x, r * h]) @ candidate_weights + candidate_bias).

    Args:
        gate_weights: A matrix of shape (features + n, 2 n).
        candidate_weights: A matrix of shape (features + n, n).
        gate_bias: A vector of shape (2 n,); by default zeros.
        candidate_bias: A vector of shape (n,); by default zeros.

    Returns:
        The next h or, with `return_gates`, (r, u, c, h).
    """
    operands = Operands(x, h, gate_weights, candidate_weights, gate_bias, candidate_bias)
    x = operands.step(x)
    features, units = x.shape[-1], matrix_shape(candidate_weights, "candidate_weights")[1]
    sums, wh = [], []
    for name, weights, bias, width in [
        ("gate", gate_weights, gate_bias, 2 * units),
        ("candidate", candidate_weights, candidate_bias, units),
    ]:
        joined = operands.weights(weights, (features + units, width), f"{name}_weights")
        for_x, for_h = split_rows(joined, features)
        sums.append(matmul(x, for_x) + operands.bias(bias, width, f"{name}_bias"))
        wh.append(for_h)
    found = operands.results(gru_step(sums, operands.state(h, (*x.shape[:-1], units), "h"), wh))
    return found if return_gates else found[-1]


@op("sruCell", "sru_cell")
def sru_cell(x: Value, c: Value, weights: Value, bias: Value | None = None) -> tuple[Value, ...]:
    """One step of `sru`, a simple recurrent unit for each of the n features of x.

    Args:
        weights: A matrix of shape (n, 3 n).
        bias: A vector of shape (2 n,); by default zeros.

    Returns:
        The next (h, c).
    """
    operands = Operands(x, c, weights, bias)
    x = operands.step(x)
    unit = Sru(operands, x, weights, bias)
    c = operands.state(c, x.shape, "c") * unit.forget + unit.fresh
    return operands.results([unit.output(c), c])
