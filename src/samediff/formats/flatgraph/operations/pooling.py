"""Pooling, and local response normalisation."""

from __future__ import annotations

import math
from typing import Any

from samediff.core.dtypes import FLOATS
from samediff.core.errors import FormatError
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call, chosen
from samediff.formats.flatgraph.emitter import Ref
from samediff.formats.flatgraph.operations import windows
from samediff.formats.flatgraph.operations.table import (
    map_op,
    reads,
    reads_backward,
    refuses,
    writes,
)

_POOLS = {"maxpool2d": "HW", "avgpool2d": "HW", "maxpool3dnew": "DHW", "avgpool3dnew": "DHW"}

for _name in ("somepoolingpool2d", "somepoolingpool2d_bp", "pooling3dpool3dnew_bp"):
    refuses(_name, "which is Java's name for a pooling of no kind, and has no kernel")
for _name in (*_POOLS, "pnormpool2d"):
    reads_backward(f"{_name}_bp", _name)


@reads(*_POOLS, "pnormpool2d")
def _pool(call: Call) -> Any:
    name = call.op_type
    axes = _POOLS.get(name, "HW")
    kernel, settings, (extra, last) = windows.read_window(call, axes, 0, 0)
    settings["data_format"] = windows.data_format(axes, last)
    x = windows.without_skipped(call, call.operands(1)[0], kernel, settings)
    if name == "pnormpool2d":
        if extra < 1:
            raise FormatError(f"its power is {extra}")
        mean = call.add("avgpool2d", abs(x) ** extra, kernel, count_include_pad=True, **settings)
        return (mean * math.prod(kernel)) ** (1 / extra)
    if name.startswith("avg"):
        settings["count_include_pad"] = chosen((False, True), extra, "divisor")
    return call.add(name, x, kernel, **settings)


@reads("max_pool_with_argmax")
def _pool_with_argmax(call: Call) -> Any:
    """The indices are TensorFlow's. ND4J's kernel only counts upwards."""
    kernel, settings, (_, last) = windows.read_window(call, "HW", 0, 0)
    layout = windows.data_format("HW", last)
    maxima, places = call.add(
        call.op_type, *call.operands(1), kernel, data_format=layout, **settings
    )
    return maxima, places.astype(call.dtypes[-1] or places.dtype)


# Not written, since Java's gradient of it is wrong.
map_op("lrn", ints="depth_radius", floats="bias alpha beta", always={"axis": -1}, written=False)
reads_backward("lrn_bp", "lrn")


@writes(*_POOLS, "maxpool1d", "avgpool1d")
def _write_pool(node: BoundNode) -> Ref:
    out, (x,), is_mean = node.out, node.operands("x"), node.name.startswith("avg")
    rank, is_last = len(_POOLS.get(node.name, "W")), node["data_format"].endswith("C")
    window = windows.window_of(node, node.integers("kernel_size", rank))
    require(node.dtype in FLOATS and window.mode != "causal")
    if is_mean and node["count_include_pad"]:
        # Java's gradient never counts the padding, so it is made part of the input.
        x, window = windows.padded(out, x, window, is_last)
    for (before, after), size, step in zip(
        window.margins, window.kernel, window.dilation, strict=True
    ):
        # For a window of padding alone, ND4J gives NaN or the lowest finite number.
        require(before == after and before <= (size - 1) * step)
    if rank > 1:
        return _pooled(node, node.name, x, window, is_last)
    axis = 1 if is_last else 2
    rows = out.op("expand_dims", [x], x.dtype, ints=[axis], properties={"jaxis": axis})
    result = _pooled(node, node.name.replace("1d", "2d"), rows, window.with_rows(), is_last)
    return out.op("squeeze", [result], x.dtype, ints=[axis], properties={"squeezeDims": [axis]})


def _pooled(node: BoundNode, name: str, x: Ref, window: windows.Window, is_last: bool) -> Ref:
    is_2d = _POOLS[name] == "HW"
    # Java gives its three-dimensional kernels the width's fields before the height's.
    ints, fields = window.arguments("HW" if is_2d else "DWH", has_mode=is_2d)
    fields["type"] = name[:3].upper()
    fields |= {"isNHWC": is_last} if is_2d else {"isNCDHW": not is_last}
    return node.out.op(name, [x], node.dtype, ints=[*ints, 0, is_last], properties=fields)
