"""The recurrent layers. A masked step has the output 0, and resets the states to 0."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from samediff.formats.dl4j.layer import Dl4jLayer, converts
from samediff.formats.dl4j.layouts import from_channels_last, to_channels_last
from samediff.formats.layers.recurrent import Cell, LstmCell, SimpleCell, States, run
from samediff.graph_api.variable import Variable
from samediff.ops import shapes, statistics


def _lstm_cell(layer: Dl4jLayer, suffix: str = "") -> LstmCell:
    size, has_peepholes = layer.take("nout"), layer.op_type != "LSTM"
    kernel = layer.weight(f"W{suffix}", [layer.take("nin"), 4 * size])
    recurrent = layer.weight(f"RW{suffix}", [size, 4 * size + 3 * has_peepholes])
    bias = layer.weight(f"b{suffix}", [4 * size], role="bias")

    def reordered(w: Variable) -> Variable:
        candidate, forget, output, input = (w[..., k * size : (k + 1) * size] for k in range(4))
        return shapes.concat([input, forget, candidate, output], -1)

    return LstmCell(
        reordered(kernel),
        reordered(recurrent),
        reordered(bias),
        activation=layer.activation(),
        gate_activation=layer.activation("gateActivationFn", "sigmoid"),
        # The last three columns are the peepholes of the forget, output and input gates.
        peepholes=[recurrent[:, k] for k in (-1, -3, -2)] if has_peepholes else None,
    )


def _outputs(
    layer: Dl4jLayer, cell: Cell, x: Variable, mask: Variable | None, *, reverse: bool = False
) -> Variable:
    found = run(cell, to_channels_last(layer, x), None, mask, reverse=reverse, resets_states=True)
    return from_channels_last(layer, found.sequence)


@converts("LSTM", "GravesLSTM")
def _lstm(layer: Dl4jLayer) -> Variable:
    mask = layer.mask if layer.context.forces_mask else None
    return _outputs(layer, _lstm_cell(layer), layer.dropped_input(), mask)


@converts("GravesBidirectionalLSTM")
def _graves_bidirectional(layer: Dl4jLayer) -> Variable:
    x, forward, backward = layer.input(0), _lstm_cell(layer, "F"), _lstm_cell(layer, "B")
    ahead = _outputs(layer, forward, x, layer.mask)
    return ahead + _outputs(layer, backward, x, layer.mask, reverse=True)


@dataclass(frozen=True)
class _NormalisedCell(Cell):
    """A simple cell with a layer norm on each of its two products."""

    gains: Sequence[Variable]
    shift: Variable

    def step(self, projected: Variable, states: States, noise: Sequence[Variable]) -> States:
        products = projected, states[0] @ self.recurrent_kernel
        pairs = zip(products, self.gains, strict=True)
        first, second = (statistics.standardize(x, -1) * gain for x, gain in pairs)
        return [self.activation(first + self.shift + second)]


@converts("SimpleRnn")
def _simple_rnn(layer: Dl4jLayer) -> Variable:
    size, activation = layer.take("nout"), layer.activation()
    weights = layer.weight("W", [layer.take("nin"), size]), layer.weight("RW", [size, size])
    bias = layer.weight("b", [size])
    cell: Cell = SimpleCell(*weights, bias, activation)
    if layer.take("hasLayerNorm", False):
        gains = shapes.split(layer.weight("g", [2 * size]), 2)
        cell = _NormalisedCell(*weights, None, activation, gains, bias)
    return _outputs(layer, cell, layer.dropped_input(), layer.mask)
