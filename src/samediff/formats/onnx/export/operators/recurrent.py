"""LSTM and GRU layers.

ONNX's weights have the direction as their first axis, and the gates as rows, in another order than
ours.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import FLOAT32, INT32, INT64
from samediff.formats.onnx.export.calls import operator_results
from samediff.formats.onnx.export.operators.operands import UP_TO_FLOAT32, may_be_zero, zero_padded
from samediff.formats.onnx.export.operators.registry import writes
from samediff.ops.recurrent import layers
from samediff.primitives import Value
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape

# For each of ONNX's gates, its index among ours.
_LSTM_GATES, _PEEPHOLES, _GRU_GATES = (0, 3, 1, 2), (0, 2, 1), (1, 0, 2)
_ACTIVATIONS = {"sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu"}


@dataclass(frozen=True)
class _Layer:
    units: int
    direction: str
    merge: str
    batch_first: bool

    @property
    def directions(self) -> int:
        return 2 if self.direction == "bidirectional" else 1

    def vector(self, given: Value | None, gates: Sequence[int]) -> Value:
        shape = (self.directions, len(gates) * self.units)
        if given is None:
            return p.full(shape, 0, FLOAT32)
        return self._reorder_gates(p.reshape(given, shape), gates)

    def matrix(self, given: Value, gates: Sequence[int]) -> Value:
        stacked = p.reshape(given, (self.directions, *given.shape[-2:]))
        return self._reorder_gates(p.swap_last_axes(stacked), gates)

    def _reorder_gates(self, x: Value, gates: Sequence[int]) -> Value:
        rows = np.arange(len(gates) * self.units).reshape(len(gates), -1)[list(gates)]
        return p.gather(p.cast(x, FLOAT32), p.constant(rows.ravel()), 1)

    def run(
        self,
        results: Sequence[Value],
        name: str,
        x: Value,
        weights: Sequence[Value],
        lengths: Value | None,
        states: Sequence[Value | None],
        *more: Value,
        **attributes: Any,
    ) -> tuple[Value, ...]:
        x = self._swap_layout(p.cast(x, FLOAT32))
        time, batch, features = x.shape
        # onnxruntime aborts on an empty input, so it is given at least one step of one sequence.
        steps, rows = sizes.maximum(time, 1), sizes.maximum(batch, 1)
        shape, filled = (self.directions, batch, self.units), (self.directions, rows, self.units)
        taken, counts = p.from_sizes(time), None
        if lengths is not None:
            taken = p.reshape(p.cast(lengths, INT64), (lengths.size, 1))
            taken = p.broadcast_to(taken * p.from_sizes(sizes.minimum(time, 1)), (batch, 1))
            counts = zero_padded(p.reshape(p.cast(taken, INT32), (batch,)), (rows,))
        initial = [None if state is None else _broadcast_state(state, shape) for state in states]
        starts = [None if state is None else zero_padded(state, filled) for state in initial]
        inputs = [zero_padded(x, (steps, rows, features)), *weights, counts, *starts, *more]
        types = [(FLOAT32, (steps, *filled)), *[(FLOAT32, filled)] * len(states)]
        attributes |= {"hidden_size": self.units, "direction": self.direction}
        outputs, *last = operator_results(name, inputs, types, **attributes)
        found = [self._merged(p.strided_slice(outputs, [0] * 4, [1] * 4, (time, *shape)))]
        for old, new in zip(initial, (p.narrow(y, 1, 0, batch) for y in last), strict=True):
            # With no steps, the final state is the initial one.
            may_be_empty = may_be_zero(time) if lengths is None else old is not None
            first = 0 if old is None else old
            found.append(p.select(taken > 0, new, first) if may_be_empty else new)
        pairs = zip(found, results, strict=True)
        return tuple(p.cast(p.reshape(y, result.shape), result.dtype) for y, result in pairs)

    def _merged(self, outputs: Value) -> Value:
        if self.merge == "sum":
            outputs = p.reduce("sum", outputs, [1])
        if outputs.shape[1] == 1:
            return self._swap_layout(p.reshape(outputs, (outputs.shape[0], *outputs.shape[2:])))
        return p.transpose(outputs, (2, 0, 1, 3) if self.batch_first else (0, 2, 1, 3))

    def _swap_layout(self, sequence: Value) -> Value:
        return p.transpose(sequence, (1, 0, 2)) if self.batch_first else sequence


def _broadcast_state(state: Value, shape: Shape) -> Value:
    return p.broadcast_to(p.reshape(p.cast(state, FLOAT32), state.shape[-3:]), shape)


def _layer(result: Value, wh: Value, **layout: Any) -> _Layer | None:
    units = wh.shape[-2]
    if result.dtype not in UP_TO_FLOAT32 or not isinstance(units, int):
        return None
    return _Layer(units, **layout)


@writes(layers.lstm_layer)
def _lstm(
    results: tuple[Value, ...],
    x: Value,
    c: Value | None,
    h: Value | None,
    lengths: Value | None,
    wx: Value,
    wh: Value,
    bias: Value | None,
    peepholes: Value | None,
    cell_clip: float | None,
    gate_activation: str,
    cell_activation: str,
    output_activation: str,
    **layout: Any,
) -> tuple[Value, ...] | None:
    layer = _layer(results[0], wh, **layout)
    names = [_ACTIVATIONS.get(x) for x in (gate_activation, cell_activation, output_activation)]
    # ONNX's clip is on the gates' sums, not on the cell.
    if layer is None or cell_clip is not None or None in names:
        return None
    biases = p.concat([layer.vector(each, _LSTM_GATES) for each in (bias, None)], 1)
    weights = [layer.matrix(wx, _LSTM_GATES), layer.matrix(wh, _LSTM_GATES), biases]
    more = [] if peepholes is None else [layer.vector(peepholes, _PEEPHOLES)]
    functions = names * layer.directions
    return layer.run(results, "LSTM", x, weights, lengths, [h, c], *more, activations=functions)


@writes(layers.gru)
def _gru(
    results: tuple[Value, ...],
    x: Value,
    h: Value | None,
    wx: Value,
    wh: Value,
    bias: Value | None,
    recurrent_bias: Value | None,
    lengths: Value | None,
    reset_after: bool,
    **layout: Any,
) -> tuple[Value, ...] | None:
    layer = _layer(results[0], wh, **layout)
    if layer is None:
        return None
    biases = p.concat([layer.vector(each, _GRU_GATES) for each in (bias, recurrent_bias)], 1)
    weights = [layer.matrix(wx, _GRU_GATES), layer.matrix(wh, _GRU_GATES), biases]
    flag = int(bool(reset_after))
    return layer.run(results, "GRU", x, weights, lengths, [h], linear_before_reset=flag)
