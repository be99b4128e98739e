"""The arithmetic of one time step, given the input's projection for each gate.

A gate's derivative is taken from its value, which the loop saves. The backward pass thus evaluates
no exponential, at the price of a slope that is 0 once a gate rounds to 1.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from samediff import primitives as p
from samediff.core.errors import ArgumentError
from samediff.ops import activations
from samediff.ops.arithmetic import clip_by_value
from samediff.ops.products import matmul
from samediff.ops.recurrent.operands import Operands, columns, matrix_shape
from samediff.primitives import Value
from samediff.primitives.linalg.matrices import split_rows
from samediff.primitives.saved_values import saved_result

Activation = Callable[[Value], Value]


def sigmoid(x: Value) -> Value:
    return saved_result(activations.sigmoid(x), x, lambda grad, y: grad * (y * (1 - y)))


def tanh(x: Value) -> Value:
    return saved_result(p.tanh(x), x, lambda grad, y: grad * ((1 - y) * (1 + y)))


@dataclass(frozen=True)
class Lstm:
    cell_clip: float | None
    gate: Activation = sigmoid
    candidate: Activation = tanh
    output: Activation = tanh

    def __post_init__(self) -> None:
        if self.cell_clip is not None and not self.cell_clip > 0:
            raise ArgumentError(f"cell_clip must be positive or None, got {self.cell_clip!r}")

    def step(self, sums: Sequence[Value], c: Value, peepholes: Value | None) -> list[Value]:
        """(i, c, f, o, g, output(c), h), from the sums for i, f, g and o."""
        i, f, g, o = sums
        if peepholes is not None:
            to_i, to_f, to_o = columns(peepholes, c.shape[-1], 1, 1, 1)
            i, f = i + to_i * c, f + to_f * c
        i, f, g = self.gate(i), self.gate(f), self.candidate(g)
        c = f * c + i * g
        if self.cell_clip is not None:
            c = clip_by_value(c, -self.cell_clip, self.cell_clip)
        o, exposed = self.gate(o if peepholes is None else o + to_o * c), self.output(c)
        return [i, c, f, o, g, exposed, o * exposed]


class BlockLstm:
    """An LSTM with TensorFlow's weights: one matrix for x and h, with gates in order i, g, f, o."""

    def __init__(
        self,
        operands: Operands,
        x: Value,
        weights: Value | None,
        bias: Value | None,
        peepholes: Value | None,
        forget_bias: float,
        cell_clip: float | None,
    ) -> None:
        features, units = x.shape[-1], matrix_shape(weights, "the weights")[1] // 4
        weights = operands.weights(weights, (features + units, 4 * units), "the weights")
        self.units = units
        self._wx, self._wh = split_rows(weights, features)
        self._bias = operands.bias(bias, 4 * units, "the bias")
        self._peepholes = operands.optional(peepholes, 3 * units, "the peepholes")
        self._forget_bias, self._lstm = forget_bias, Lstm(cell_clip)

    def project(self, x: Value) -> Value:
        return matmul(x, self._wx) + self._bias

    def step(self, projected: Value, c: Value, h: Value) -> list[Value]:
        i, g, f, o = columns(projected + matmul(h, self._wh), self.units, 1, 1, 1, 1)
        return self._lstm.step([i, f + self._forget_bias, g, o], c, self._peepholes)


def gru_step(sums: Sequence[Value], h: Value, wh: Sequence[Value]) -> list[Value]:
    """(r, u, candidate, h). `sums` and `wh` have a part for r and u, and one for the candidate."""
    r, u = map(sigmoid, columns(sums[0] + matmul(h, wh[0]), h.shape[-1], 1, 1))
    candidate = tanh(sums[1] + matmul(r * h, wh[1]))
    return [r, u, candidate, u * h + (1 - u) * candidate]


def gru_step_reset_after(of_x: Value, of_h: Value, h: Value) -> Value:
    """The next h, from the projections of x and of h, which have parts for r, u and c."""
    (xr, xu, xc), (hr, hu, hc) = (columns(x, h.shape[-1], 1, 1, 1) for x in (of_x, of_h))
    r, u = sigmoid(xr + hr), sigmoid(xu + hu)
    # Saved alone, since the backward pass needs no other part of the product.
    hc = saved_result(hc, hc, lambda grad, _: grad)
    return u * h + (1 - u) * tanh(xc + r * hc)


class Sru:
    """The simple recurrent unit of Lei and Zhang (2017), whose gates depend on x alone."""

    def __init__(
        self, operands: Operands, x: Value, weights: Value | None, bias: Value | None
    ) -> None:
        units = x.shape[-1]
        weights = operands.weights(weights, (units, 3 * units), "the weights")
        candidate, f, r = columns(matmul(x, weights), units, 1, 1, 1)
        f_bias, r_bias = columns(operands.bias(bias, 2 * units, "the bias"), units, 1, 1)
        self._x, self._r = x, activations.sigmoid(r + r_bias)
        # The next c is c * forget + fresh.
        self.forget = activations.sigmoid(f + f_bias)
        self.fresh = (1 - self.forget) * candidate

    def output(self, c: Value) -> Value:
        return self._r * p.tanh(c) + (1 - self._r) * self._x
