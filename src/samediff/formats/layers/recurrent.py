"""Recurrent cells, and running one over sequences of shape (batch, time, ..., features).

A cell's inputs are projected for all steps outside the loop. Where one catalogue op computes the
whole layer, the graph gets that op, which exports as ONNX's LSTM or GRU.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple

from samediff.core.errors import ShapeError
from samediff.formats.layers.activations import Activation, linear
from samediff.formats.layers.axes import aligned, extents, fold_time, move_axis, unfold_time
from samediff.formats.layers.noise import dropout_factors
from samediff.formats.operands import rank_of
from samediff.graph_api.control import scan
from samediff.graph_api.variable import Variable
from samediff.ops import activations, creation, logic, products, shapes, special
from samediff.ops.recurrent import layers

States = list[Variable]
# Applies weights to a batch: a matmul, or for a convolutional cell a convolution.
Product = Callable[[Variable, Variable], Variable]

# The activations that `lstm_layer` knows by name.
_NAMED: dict[Any, Any] = {
    activations.hard_sigmoid: "hard_sigmoid",
    activations.relu: "relu",
    activations.sigmoid: "sigmoid",
    linear: "identity",
    special.tanh: "tanh",
}


class Run(NamedTuple):
    # Each step's output, at the position of that step's input.
    sequence: Variable
    # The output of the step that ran last.
    last: Variable
    states: States


@dataclass(frozen=True)
class Cell(ABC):
    """The last axis of each weight has a block of `units` columns for each gate."""

    kernel: Variable
    recurrent_kernel: Variable
    bias: Variable | None
    activation: Activation
    _: KW_ONLY
    # Rates of dropout on the input and on the state, with the same draws at every step.
    dropout: float = 0.0
    recurrent_dropout: float = 0.0
    drops_per_gate: bool = False
    training: bool | None = None
    input_product: Product = products.matmul
    recurrent_product: Product = products.matmul

    gates: ClassVar[int] = 1
    state_count: ClassVar[int] = 1

    @abstractmethod
    def step(self, projected: Variable, states: States, noise: Sequence[Variable]) -> States:
        """The next states, of which the first is the output."""

    def whole(self, x: Variable, states: States | None, direction: str) -> Run | None:
        """The layer as one op, if the catalogue has it."""
        return None

    def noise(self, like: Variable, shape: Sequence[Any], rate: float) -> list[Variable]:
        count = 0 if rate == 0 else self.gates if self.drops_per_gate else 1
        return [dropout_factors(like, shape, rate, self.training) for _ in range(count)]

    def recur(self, h: Variable, noise: Sequence[Variable]) -> list[Variable]:
        """The product of the state, for each gate."""
        if len(noise) > 1:
            pairs = zip(noise, self.blocks(self.recurrent_kernel), strict=True)
            return [self.recurrent_product(h * factors, w) for factors, w in pairs]
        dropped = h * noise[0] if noise else h
        return self.blocks(self.recurrent_product(dropped, self.recurrent_kernel))

    def blocks(self, x: Variable) -> list[Variable]:
        return list(shapes.split(x, self.gates, -1))

    def sums(self, projected: Variable, h: Variable, noise: Sequence[Variable]) -> list[Variable]:
        return [a + b for a, b in zip(self.blocks(projected), self.recur(h, noise), strict=True)]


class SimpleCell(Cell):
    def step(self, projected: Variable, states: States, noise: Sequence[Variable]) -> States:
        return [self.activation(*self.sums(projected, states[0], noise))]


@dataclass(frozen=True)
class LstmCell(Cell):
    """The gates are input, forget, candidate and output. The states are h and c."""

    gate_activation: Activation
    # Vectors for the input, forget and output gates.
    peepholes: Sequence[Variable] | None = None

    gates = 4
    state_count = 2

    def step(self, projected: Variable, states: States, noise: Sequence[Variable]) -> States:
        (i, f, g, o), c = self.sums(projected, states[0], noise), states[1]
        if self.peepholes:
            i, f = i + self.peepholes[0] * c, f + self.peepholes[1] * c
        c = self.gate_activation(f) * c + self.gate_activation(i) * self.activation(g)
        if self.peepholes:
            o = o + self.peepholes[2] * c
        return [self.gate_activation(o) * self.activation(c), c]

    def whole(self, x: Variable, states: States | None, direction: str) -> Run | None:
        gate, inner = _NAMED.get(self.gate_activation), _NAMED.get(self.activation)
        if gate is None or inner is None:
            return None
        h, c = states or (None, None)
        sequence, h, c = layers.lstm_layer(
            *(x, c, h, None, self.kernel, self.recurrent_kernel, self.bias),
            shapes.concat(self.peepholes) if self.peepholes else None,
            direction=direction,
            batch_first=True,
            gate_activation=gate,
            cell_activation=inner,
            output_activation=inner,
        )
        return Run(sequence, h, [h, c])


@dataclass(frozen=True)
class GruCell(Cell):
    """The gates are update, reset and candidate."""

    gate_activation: Activation
    # Whether the reset gate scales the state's product, rather than the state.
    reset_after: bool = False
    # Added to the state's product, with `reset_after` only.
    recurrent_bias: Variable | None = None

    gates = 3

    def step(self, projected: Variable, states: States, noise: Sequence[Variable]) -> States:
        (h,), inputs = states, self.blocks(projected)
        if self.reset_after:
            recurrent = self.recur(h, noise)
            if self.recurrent_bias is not None:
                pairs = zip(recurrent, self.blocks(self.recurrent_bias), strict=True)
                recurrent = [product + bias for product, bias in pairs]
            update, reset = (self.gate_activation(inputs[k] + recurrent[k]) for k in (0, 1))
            candidate = inputs[2] + reset * recurrent[2]
        else:
            weights = self.blocks(self.recurrent_kernel)
            dropped = [h * noise[k % len(noise)] if noise else h for k in range(3)]
            sums = (inputs[k] + dropped[k] @ weights[k] for k in (0, 1))
            update, reset = map(self.gate_activation, sums)
            candidate = inputs[2] + (reset * dropped[2]) @ weights[2]
        return [update * h + (1 - update) * self.activation(candidate)]

    def whole(self, x: Variable, states: States | None, direction: str) -> Run | None:
        if (self.gate_activation, self.activation) != (activations.sigmoid, special.tanh):
            return None
        weights = self.kernel, self.recurrent_kernel, self.bias, self.recurrent_bias
        sequence, h = layers.gru(
            *(x, states[0] if states else None, *map(self._reset_first, weights)),
            reset_after=self.reset_after,
            direction=direction,
            batch_first=True,
        )
        return Run(sequence, h, [h])

    def _reset_first(self, weight: Variable | None) -> Variable | None:
        if weight is None:
            return None
        update, reset, candidate = self.blocks(weight)
        return shapes.concat([reset, update, candidate], -1)


def run(
    cell: Cell,
    x: Variable,
    states: States | None = None,
    mask: Variable | None = None,
    *,
    reverse: bool = False,
    repeats_output: bool = False,
    resets_states: bool = False,
) -> Run:
    """Run a cell over sequences, from the given states or from zeros.

    Where the mask (batch, time) is false, the output is 0 and the states are held. With
    `repeats_output` the output is that of the step before. With `resets_states` the states are 0.
    """
    if states is not None and len(states) != cell.state_count:
        raise ShapeError(f"the cell has {cell.state_count} states, got {len(states)}")
    batch, _, *features = extents(x)
    inputs = [x * each for each in cell.noise(x, [batch, 1, *features], cell.dropout)] or [x]
    is_plain = mask is None and len(inputs) == 1 and not cell.recurrent_dropout and x.ndim == 3
    if is_plain and (found := cell.whole(inputs[0], states, "reverse" if reverse else "forward")):
        return found

    projected = _project(cell, inputs)
    *outer, width = extents(projected, [0, *range(2, rank_of(projected))])
    shape = [*outer, width // cell.gates]
    zeros = creation.fill.add_to(x.tensor.graph, shape, 0, projected.dtype)
    noise = cell.noise(zeros, shape, cell.recurrent_dropout)
    first = [shapes.broadcast_to(each, shape) for each in states or [zeros] * cell.state_count]

    def step(carry: tuple[Variable, States], now: Sequence[Any]) -> tuple[Any, Variable]:
        (previous, old), (part, is_live) = carry, now
        new = cell.step(part, old, noise)
        output = new[0]
        if is_live is not None:
            output = logic.where(is_live, output, previous if repeats_output else 0)
            pairs = zip(new, old, strict=True)
            new = [logic.where(is_live, a, 0 if resets_states else b) for a, b in pairs]
        return (output, new), output

    live = None if mask is None else move_axis(aligned(mask, rank_of(projected)), 1, 0)
    steps = move_axis(projected, 1, 0), live
    (last, final), outputs = scan(step, (zeros, first), steps, reverse=reverse)
    return Run(move_axis(outputs, 0, 1), last, final)


def _project(cell: Cell, inputs: Sequence[Variable]) -> Variable:
    """The input's product and the bias. There is one input, or one for each gate."""

    def product(x: Variable, weights: Variable) -> Variable:
        if x.ndim == 3:
            return cell.input_product(x, weights)
        return unfold_time(cell.input_product(fold_time(x), weights), x)

    if len(inputs) == 1:
        projected = product(inputs[0], cell.kernel)
    else:
        projected = shapes.concat(list(map(product, inputs, cell.blocks(cell.kernel))), -1)
    return projected if cell.bias is None else projected + cell.bias
