"""Recurrent layers and cells."""

from __future__ import annotations

from typing import Any

from samediff.core.errors import FormatError
from samediff.formats.flatgraph.call import Call, as_vector, chosen
from samediff.formats.flatgraph.emitter import Ref
from samediff.formats.flatgraph.operations.table import reads, row, writes
from samediff.formats.flatgraph.use import Use, require

# By upstream's number: our name, and how many float arguments it takes.
_ACTIVATIONS = (
    *(("tanh", 0), ("relu", 0), ("sigmoid", 0), ("affine", 2), ("leaky_relu", 1)),
    *(("thresholded_relu", 1), ("scaled_tanh", 2), ("hard_sigmoid", 0), ("elu", 1)),
    *(("softsign", 0), ("softplus", 0)),
)
_IMPLIED: dict[Any, tuple[Any, ...]] = {
    "identity": ("affine", 1.0, 0.0),
    "leaky_relu": ("leaky_relu", 0.01),
    "elu": ("elu", 1.0),
}
_DIRECTIONS = (
    ("forward", "concat"),
    ("reverse", "concat"),
    *(("bidirectional", merge) for merge in ("sum", "concat", "stack")),
)
_OPTIONAL = ("bias", "lengths", "h", "c", "peepholes")
_ROLES = {"gate_activation": "gateAct", "cell_activation": "cellAct", "output_activation": "outAct"}
# Between (batch, feature, time) and (batch, time, feature).
_TIME_LAST = (0, 2, 1)


@reads("lstmLayer")
def _lstm_layer(call: Call) -> Any:
    (layout, direction, *codes), flags = call.ints(5), call.bools(8)
    present = [name for name, flag in zip(_OPTIONAL, flags, strict=False) if flag]
    x, wx, wh, *rest = call.operands(3 + len(present))
    settings = dict(zip(present, rest, strict=True))
    clip, *numbers = call.node.floats or [0]
    for role, code in zip(_ROLES, codes, strict=True):
        name, count = chosen(_ACTIVATIONS, code, "activation")
        if len(numbers) < count:
            raise FormatError(f"the parameters of {name} are missing")
        settings[role], numbers = (name, *numbers[:count]) if count else name, numbers[count:]
    settings["direction"], settings["merge"] = chosen(_DIRECTIONS, direction, "direction")
    batch_first = chosen((False, True, True, False), layout, "layout")
    x = call.add("transpose", x, _TIME_LAST) if layout == 2 else x
    sequence, *states = call.add(
        "lstmLayer", x, wx=wx, wh=wh, batch_first=batch_first, cell_clip=clip or None, **settings
    )
    if settings["merge"] == "stack":
        sequence = call.add("transpose", sequence, (1, 2, 0, 3) if batch_first else (0, 2, 1, 3))
    elif layout == 2:
        sequence = call.add("transpose", sequence, _TIME_LAST)
    return tuple(x for x, wanted in zip((sequence, *states), flags[5:], strict=True) if wanted)


@writes("lstmLayer")
def _write_lstm_layer(use: Use) -> list[Ref]:
    out, direction, merge = use.out, use["direction"], use["merge"]
    is_double = direction == "bidirectional"
    mode = _DIRECTIONS.index((direction, merge if is_double else "concat"))
    require(mode != 4 or not use["batch_first"])
    inputs = use.operands("x", "wx", "wh")
    require(all(len(w.shape or ()) == 2 + is_double for w in inputs[1:]))
    for name in (name for name in _OPTIONAL if use[name] is not None):
        # Upstream does not broadcast states or lengths.
        given = use[name] if name == "lengths" else out.cast(use[name], use.dtype)
        rank = {"lengths": 1, "h": 2 + is_double, "c": 2 + is_double}.get(name, 1 + is_double)
        require(isinstance(given, Ref) and (given.shape is None or len(given.shape) == rank))
        batch = inputs[0].shape and inputs[0].shape[not use["batch_first"]]
        require(name in ("bias", "peepholes") or 1 not in (given.shape or ()) or batch == 1)
        inputs.append(given)
    layout = 3 if mode == 4 else int(bool(use["batch_first"]))
    floats, fields = [float(use["cell_clip"] or 0)], {}
    for role, java in _ROLES.items():
        setting = _IMPLIED.get(use[role], use[role])
        name, *numbers = (setting,) if isinstance(setting, str) else setting
        require((name, len(numbers)) in _ACTIVATIONS)
        fields[java] = _ACTIVATIONS.index((name, len(numbers)))
        floats += numbers
    sequence, *states = out.ops(
        "lstmLayer",
        inputs,
        use.dtypes,
        ints=[layout, mode, *fields.values()],
        floats=floats,
        bools=[*(use[name] is not None for name in _OPTIONAL), True, True, True],
        properties=fields
        | {"LSTMDataFormat": layout, "LSTMDirectionMode": mode, "cellClip": floats[0]}
        | dict.fromkeys(("retFullSequence", "retLastH", "retLastC"), True),
    )
    return [out.permute(sequence, (0, 2, 1, 3)) if mode == 4 else sequence, *states]


def _block_settings(call: Call, parts: list[Any], has_peepholes: int) -> dict[str, Any]:
    (c, h, weights, *peepholes, bias), (forget_bias, clip) = parts, call.floats(2)
    joined = call.add("concat", list(map(as_vector, peepholes))) if has_peepholes else None
    arrays = {"c": c, "h": h, "weights": weights, "bias": as_vector(bias), "peepholes": joined}
    return arrays | {
        "forget_bias": forget_bias,
        "cell_clip": clip if clip > 0 else None,
        "return_gates": True,
    }


@reads("lstmBlockCell")
def _lstm_cell(call: Call) -> Any:
    x, *parts = call.operands(8)
    return call.add("lstmBlockCell", x, **_block_settings(call, parts, *call.ints(1)))


@reads("lstmBlock")
def _lstm_block(call: Call) -> Any:
    """Upstream runs every step, whatever its first input gives as the length."""
    (_, x, *parts), (has_peepholes, layout) = call.operands(9), call.ints(2)
    batch_first = chosen((False, True, True), layout, "layout")
    x = call.add("transpose", x, _TIME_LAST) if layout == 1 else x
    length, settings = (
        call.add("size_at", x, int(batch_first)),
        _block_settings(call, parts, has_peepholes),
    )
    made = call.add("lstmBlock", length, x, batch_first=batch_first, **settings)
    return tuple(call.add("transpose", each, _TIME_LAST) for each in made) if layout == 1 else made


@reads("gru")
def _gru(call: Call) -> Any:
    """Unlike `gruCell` and its own comments, it applies the reset gate after the product."""
    x, h, wx, wh, bias = call.operands(5)
    call.bools(0)
    return call.add("gru", x, h, wx, wh, as_vector(bias), reset_after=True)[0]


@reads("sru")
def _sru(call: Call) -> Any:
    """Upstream has time last, and its weights the other way round."""
    x, weights, bias, c, mask = call.operands(4, 1)
    x, weights = call.add("transpose", x, _TIME_LAST), call.add("transpose", weights)
    made = call.add("sru", x, c, mask, weights, as_vector(bias), batch_first=True)
    return tuple(call.add("transpose", each, _TIME_LAST) for each in made)


row("sruCell", inputs="x c weights bias", written=False)
row(
    "gruCell",
    inputs="x h gate_weights candidate_weights gate_bias candidate_bias",
    always={"return_gates": True},
    written=False,
)
