"""Recurrent layers and cells."""

from __future__ import annotations

from typing import Any

import numpy as np

from samediff.core.dtypes import BOOL
from samediff.core.errors import FormatError
from samediff.formats.backward import vjp
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call, as_vector, chosen
from samediff.formats.flatgraph.emitter import Emitter, Ref
from samediff.formats.flatgraph.operations.table import (
    map_op,
    reads,
    reads_backward,
    refuses,
    writes,
)

# By ND4J's number: our name, and how many float arguments it takes.
_ACTIVATIONS = (
    *(("tanh", 0), ("relu", 0), ("sigmoid", 0), ("affine", 2), ("leaky_relu", 1)),
    *(("thresholded_relu", 1), ("scaled_tanh", 2), ("hard_sigmoid", 0), ("elu", 1)),
    *(("softsign", 0), ("softplus", 0)),
)
_DIRECTIONS = (
    ("forward", "concat"),
    ("reverse", "concat"),
    *(("bidirectional", merge) for merge in ("sum", "concat", "stack")),
)
_OPTIONAL = ("bias", "lengths", "h", "c", "peepholes")
# Java's fields, which replace the arguments. It passes the last two in each other's place.
_ROLES = {"gate_activation": "gateAct", "cell_activation": "outAct", "output_activation": "cellAct"}
# The constants of Java's enums, as it spells them.
_JAVA_LAYOUTS = ("TNS", "NTS", "NST", "T2NS")
_JAVA_DIRECTIONS = ("FWD", "BWD", "BIDIR_SUM", "BIDIR_CONCAT", "BIDIR_EXTRA_DIM")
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
    # In reverse alone, ND4J has the padding before a sequence rather than after it.
    is_flipped = settings["direction"] == "reverse" and "lengths" in settings
    if is_flipped:
        x, settings["direction"] = call.add("reverse", x, int(batch_first)), "forward"
    sequence, *states = call.add(
        "lstmLayer", x, wx=wx, wh=wh, batch_first=batch_first, cell_clip=clip or None, **settings
    )
    if is_flipped:
        sequence = call.add("reverse", sequence, int(batch_first))
    if settings["merge"] == "stack":
        sequence = call.add("transpose", sequence, (1, 2, 0, 3) if batch_first else (0, 2, 1, 3))
    elif layout == 2:
        sequence = call.add("transpose", sequence, _TIME_LAST)
    return tuple(x for x, wanted in zip((sequence, *states), flags[5:], strict=True) if wanted)


@reads("lstmLayer_bp")
def _lstm_layer_gradients(call: Call) -> Any:
    """The inputs end with a gradient for each result. The lengths get zeros."""
    flags = call.bools(8)
    count = 3 + sum(flags[:5])
    given = call.operands(count + max(1, sum(flags[5:])))
    inputs, lengths = given[:count], 3 + flags[0] if flags[1] else None
    wrt = [i for i in range(count) if i != lengths]

    def forward(*sources: Any) -> Any:
        moved = dict(enumerate(inputs)) | dict(zip(wrt, sources, strict=True))
        return _lstm_layer(Call(call.graph, call.node, list(moved.values()), call.dtypes))

    found = list(vjp(forward, given[count:], *(inputs[i] for i in wrt)))
    if lengths is not None:
        found.insert(lengths, call.add("zeroslike", inputs[lengths]))
    return tuple(found)


@writes("lstmLayer")
def _write_lstm_layer(node: BoundNode) -> list[Ref]:
    out, direction, merge = node.out, node["direction"], node["merge"]
    is_double = direction == "bidirectional"
    mode = _DIRECTIONS.index((direction, merge if is_double else "concat"))
    require(mode != 4 or not node["batch_first"])
    require(direction != "reverse" or node["lengths"] is None)
    inputs = node.operands("x", "wx", "wh")
    require(all(len(w.shape or ()) == 2 + is_double for w in inputs[1:]))
    present = [
        name for name in _OPTIONAL if node[name] is not None and not _is_zero_state(node, name)
    ]
    for name in present:
        # ND4J does not broadcast states or lengths.
        given = node[name] if name == "lengths" else out.cast(node[name], node.dtype)
        rank = {"lengths": 1, "h": 2 + is_double, "c": 2 + is_double}.get(name, 1 + is_double)
        require(isinstance(given, Ref) and (given.shape is None or len(given.shape) == rank))
        batch = inputs[0].shape and inputs[0].shape[not node["batch_first"]]
        require(name in ("bias", "peepholes") or 1 not in (given.shape or ()) or batch == 1)
        inputs.append(given)
    layout = 3 if mode == 4 else int(bool(node["batch_first"]))
    floats = [float(node["cell_clip"] or 0)]
    ints = [layout, mode]
    fields: dict[str, Any] = {"lstmdataformat": _JAVA_LAYOUTS[layout], "cellClip": floats[0]}
    for role, java in _ROLES.items():
        # Java drops the parameters of an activation.
        require((node[role], 0) in _ACTIVATIONS)
        ints.append(_ACTIVATIONS.index((node[role], 0)))
        fields[java] = node[role].upper()
    bools = [*(name in present for name in _OPTIONAL), True, True, True]
    fields["directionMode"] = _JAVA_DIRECTIONS[mode]
    fields |= dict.fromkeys(("retFullSequence", "retLastH", "retLastC"), True)
    results = out.ops(
        "lstmLayer", inputs, node.dtypes, ints=ints, floats=floats, bools=bools, properties=fields
    )
    # Java's backward op loses the lengths and the states, and has a wrong slope for softplus.
    if {"lengths", "h", "c"} & set(present) or "SOFTPLUS" in fields.values():
        results = [_without_gradient(out, x) for x in results]
    sequence, *states = results
    return [out.permute(sequence, (0, 2, 1, 3)) if mode == 4 else sequence, *states]


def _is_zero_state(node: BoundNode, name: str) -> bool:
    return name in ("h", "c") and node.is_fixed(name) and not np.any(node.fixed(name))


def _without_gradient(out: Emitter, x: Ref) -> Ref:
    """x, through an op that Java refuses to differentiate."""
    return out.op("select", [out.cast(x, BOOL), x, x], x.dtype)


def _block_settings(call: Call, parts: list[Any], has_peepholes: int) -> dict[str, Any]:
    (c, h, weights, *peepholes, bias), (forget_bias, clip) = parts, call.floats(2)
    joined = call.add("concat", list(map(as_vector, peepholes))) if has_peepholes else None
    arrays = {"c": c, "h": h, "weights": weights, "bias": as_vector(bias), "peepholes": joined}
    cell_clip = clip if clip > 0 else None
    return arrays | {"forget_bias": forget_bias, "cell_clip": cell_clip, "return_gates": True}


@reads("lstmBlockCell")
def _lstm_cell(call: Call) -> Any:
    x, *parts = call.operands(8)
    return call.add("lstmBlockCell", x, **_block_settings(call, parts, *call.ints(1)))


@reads("lstmBlock")
def _lstm_block(call: Call) -> Any:
    """ND4J runs every step, whatever its first input gives as the length."""
    (_, x, *parts), (has_peepholes, layout) = call.operands(9), call.ints(2)
    batch_first = chosen((False, True, True), layout, "layout")
    x = call.add("transpose", x, _TIME_LAST) if layout == 1 else x
    length = call.add("size_at", x, int(batch_first))
    settings = _block_settings(call, parts, has_peepholes)
    result = call.add("lstmBlock", length, x, batch_first=batch_first, **settings)
    return tuple(call.add("transpose", y, _TIME_LAST) for y in result) if layout == 1 else result


@reads("gru")
def _gru(call: Call) -> Any:
    """ND4J's `gru` applies the reset gate after the product, unlike `gruCell` and its comments."""
    x, h, wx, wh, bias = call.operands(5)
    call.bools(0)
    return call.add("gru", x, h, wx, wh, as_vector(bias), reset_after=True)[0]


@reads("sru")
def _sru(call: Call) -> Any:
    """ND4J has time last, and its weights transposed."""
    x, weights, bias, c, mask = call.operands(4, 1)
    x, weights = call.add("transpose", x, _TIME_LAST), call.add("transpose", weights)
    result = call.add("sru", x, c, mask, weights, as_vector(bias), batch_first=True)
    return tuple(call.add("transpose", y, _TIME_LAST) for y in result)


reads_backward("gru_bp", "gru")
refuses("lstmCell", "which Java cannot put in a graph")
map_op("sruCell", inputs="x c weights bias", written=False)
map_op(
    "gruCell",
    inputs="x h gate_weights candidate_weights gate_bias candidate_bias",
    always={"return_gates": True},
    written=False,
)
