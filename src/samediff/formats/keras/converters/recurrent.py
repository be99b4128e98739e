"""Recurrent layers, their cells and their wrappers.

A cell's converter returns a `Cell`, and the layer's converter runs that over the sequence.
"""

from __future__ import annotations

import dataclasses
from typing import Any

from samediff.core.errors import UnsupportedError
from samediff.formats.keras.converters.activations import activation
from samediff.formats.keras.converters.windows import windows_of
from samediff.formats.keras.layer import KerasLayer, converts
from samediff.formats.keras.specs import leaves, map_leaves
from samediff.formats.layers import recurrent
from samediff.formats.layers.axes import extent, fold_time, move_axis, unfold_time
from samediff.formats.layers.merging import Merge, merge
from samediff.formats.layers.objective import optional_input
from samediff.formats.layers.recurrent import Cell, GruCell, LstmCell, SimpleCell
from samediff.formats.layers.windows import Windows
from samediff.graph_api.variable import Variable
from samediff.ops import creation, rearranging

_MERGES: dict[str, Merge] = {"concat": "concat", "sum": "add", "ave": "average", "mul": "multiply"}


def _cell_parts(layer: KerasLayer, width: int, taps: list[int]) -> dict[str, Any]:
    """The arguments that all cells have, but for the bias."""
    layer.ignore("unit_forget_bias", "is_cudnn")
    rates = {key: layer.take(key, 0) for key in ("dropout", "recurrent_dropout")}
    # Keras falls back on implementation 1, with its draws for each gate, for recurrent dropout.
    is_per_gate = layer.take("implementation", 1 if taps else 2) != 2 or rates["recurrent_dropout"]
    return {
        "kernel": layer.weight("kernel", (*taps, None, width)),
        "recurrent_kernel": layer.weight("recurrent_kernel", (*taps, None, width)),
        "activation": activation(layer, default="tanh"),
        "drops_per_gate": bool(is_per_gate),
        "training": layer.training,
        **{key: rate if rate < 1 else 0 for key, rate in rates.items()},
    }


def _gate_activation(layer: KerasLayer) -> Any:
    return activation(layer, "recurrent_activation", "hard_sigmoid")


@converts("SimpleRNNCell")
def _simple_cell(layer: KerasLayer) -> Cell:
    parts = _cell_parts(layer, units := layer.take("units"), [])
    return SimpleCell(**parts, bias=layer.weight_if("use_bias", "bias", (units,)))


@converts("LSTMCell")
def _lstm_cell(layer: KerasLayer) -> Cell:
    parts = _cell_parts(layer, width := 4 * layer.take("units"), [])
    bias = layer.weight_if("use_bias", "bias", (width,))
    return LstmCell(**parts, bias=bias, gate_activation=_gate_activation(layer))


@converts("GRUCell")
def _gru_cell(layer: KerasLayer) -> Cell:
    parts = _cell_parts(layer, width := 3 * layer.take("units"), [])
    # The default has been true since TensorFlow 2, but a file without the setting is older.
    reset_after = layer.take("reset_after", False)
    bias = layer.weight_if("use_bias", "bias", (2, width) if reset_after else (width,))
    if reset_after and bias is not None:
        bias, parts["recurrent_bias"] = bias[0], bias[1]
    gate = _gate_activation(layer)
    return GruCell(**parts, bias=bias, gate_activation=gate, reset_after=reset_after)


@converts("ConvLSTMCell")
def _convolutional_cell(layer: KerasLayer) -> Cell:
    """It takes channels last."""
    size = layer.take("kernel_size")
    window = dataclasses.replace(windows_of(layer, len(size)), channels_first=False)
    ones = [1] * len(size)
    parts = _cell_parts(layer, width := 4 * layer.take("filters"), list(size))
    return LstmCell(
        **parts,
        bias=layer.weight_if("use_bias", "bias", (width,)),
        gate_activation=_gate_activation(layer),
        input_product=window.convolve,
        recurrent_product=Windows(size, ones, "same", ones, False).convolve,
    )


@converts("StackedRNNCells")
def _stacked_cells(layer: KerasLayer) -> list[Cell]:
    layer.ignore("reverse_state_order")
    return [cell for role in layer.spec.children for cell in leaves(layer.call(role))]


def _passed_mask(layer: KerasLayer) -> Variable | None:
    """From Keras 3.16, recurrent layers and their wrappers use a mask, but do not pass it on."""
    return layer.mask if layer.version < (3, 16) else None


def _given_states(layer: KerasLayer) -> list[Variable]:
    """Keras 2 lists them after the sequence, and Keras 3 has an argument for them."""
    given = layer.argument(None, "initial_state", None)
    return layer.inputs[1:] or ([] if given is None else leaves(given))


def _carried_states(layer: KerasLayer, cells: list[Cell], x: Variable) -> list[Variable]:
    """A stateful layer's states are optional inputs, which are zeros by default."""
    layer.refuse_training("is stateful, and carries its states from batch to batch")
    if x.ndim != 3:
        raise UnsupportedError("a stateful convolutional layer is not supported")
    widths = [extent(x.recurrent_kernel, 0) for x in cells for _ in range(x.state_count)]
    zeros = [creation.fill.add_to(layer.graph, [extent(x, 0), n], 0, x.dtype) for n in widths]
    names = [layer.conversion.free_name(f"{layer.path}/state_{k}") for k in range(len(zeros))]
    return list(map(optional_input, names, zeros))


@converts("RNN", "SimpleRNN", "GRU", "LSTM", "ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D")
def _recurrent(layer: KerasLayer) -> Any:
    layer.ignore("unroll")
    cells = leaves(layer.call("cell"))
    if not all(isinstance(cell, Cell) for cell in cells) or layer.take("num_constants", 0):
        raise UnsupportedError(f"its cell is not Keras's own; give a converter for {layer.name!r}")
    x, mask, states = layer.x, layer.mask, _given_states(layer)
    if is_time_major := layer.take("time_major", False):
        x, mask = move_axis(x, 0, 1), None if mask is None else move_axis(mask, 0, 1)
    if channels_first := layer.spec.children["cell"].config.get("data_format") == "channels_first":
        x, states = move_axis(x, 2, -1), [move_axis(state, 1, -1) for state in states]
    if is_stateful := layer.take("stateful", False) and not states:
        states = _carried_states(layer, cells, x)

    reverse, final = layer.take("go_backwards", False), list[Variable]()
    repeats = not layer.take("zero_output_for_mask", False)
    for cell in cells:
        own = states[len(final) : len(final) + cell.state_count] if states else None
        x, last, more = recurrent.run(cell, x, own, mask, reverse=reverse, repeats_output=repeats)
        final += more
    for number, state in enumerate(final if is_stateful else ()):
        layer.name_value(state, f"next_state_{number}")

    if channels_first:
        x, last, *final = move_axis(x, -1, 2), *(move_axis(y, -1, 1) for y in (last, *final))
    result = last
    if layer.take("return_sequences", False):
        # The outputs stay in the order in which they were computed, and the mask in the input's.
        result = rearranging.reverse(x, 1) if reverse else x
        result = move_axis(result, 1, 0) if is_time_major else result
        layer.output_mask = _passed_mask(layer)
    return [result, *final] if layer.take("return_state", False) else result


@converts("Bidirectional")
def _bidirectional(layer: KerasLayer) -> Any:
    layer.ignore("num_constants")
    states = _given_states(layer)
    halves = states[: len(states) // 2], states[len(states) // 2 :]
    (forward, *final), (backward, *more) = (
        leaves(layer.call(role, layer.input(0), initial_state=own or None, mask=layer.mask))
        for role, own in zip(layer.spec.children, halves, strict=True)
    )
    inner = layer.spec.children["forward_layer"].config
    if inner.get("return_sequences"):
        backward = rearranging.reverse(backward, 0 if inner.get("time_major") else 1)
    mode = layer.take("merge_mode", "concat")
    results = [forward, backward] if mode is None else [merge([forward, backward], _MERGES[mode])]
    layer.output_mask = [_passed_mask(layer) if inner.get("return_sequences") else None] * len(
        results
    )
    return [*results, *final, *more]


@converts("TimeDistributed")
def _time_distributed(layer: KerasLayer) -> Any:
    sequence, inner_mask = layer.input(0), None
    if layer.mask is not None and (layer.mask.ndim or 0) > 2:
        inner_mask = fold_time(layer.mask)
    found = leaves(layer.call("layer", map_leaves(fold_time, layer.args[0]), mask=inner_mask))
    layer.output_mask = _passed_mask(layer)
    if layer.version.major < 3 and (mask := layer.mask_of(found[0])) is not None:
        layer.output_mask = unfold_time(mask, sequence)
    elif layer.version.major < 3 and layer.mask is not None and inner_mask is not None:
        layer.output_mask = layer.mask.any(tuple(range(2, layer.mask.ndim or 0)))
    return [unfold_time(y, sequence) for y in found]
