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
from samediff.formats.flatgraph.operations.table import reads, reads_backward, refuses, writes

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
    return call.add(call.op_type, *call.operands(1), kernel, data_format=layout, **settings)


@writes(*_POOLS)
def _write_pool(node: BoundNode) -> Ref:
    name = node.name
    axes, is_mean = _POOLS[name], name.startswith("avg")
    margins, is_last = windows.margins_of(node, len(axes)), node["data_format"].endswith("C")
    require(all(before == after for before, after in margins) and node.dtype in FLOATS)
    (x,), kernel = node.operands("x"), node.integers("kernel_size", len(axes))
    counts_padding = is_mean and bool(node["count_include_pad"])
    if axes == "DHW" and counts_padding:
        # In three dimensions, Java's gradient never counts the padding.
        require(node["padding"] != "same")
        x, margins = windows.padded(node, x, margins, is_last), [(0, 0)] * 3
        counts_padding = False
    padding = [before for before, _ in margins]
    # Java gives its three-dimensional kernels the width's fields before the height's.
    names = "HW" if axes == "HW" else "DWH"
    ints, fields = windows.write_window(node, names, kernel, padding, has_mode=axes == "HW")
    fields["type"] = "AVG" if is_mean else "MAX"
    if axes == "HW":
        fields |= {"isNHWC": is_last, "extra": float(counts_padding)}
    else:
        fields["isNCDHW"] = not is_last
    ints += [counts_padding, is_last]
    return node.out.op(name, [x], node.dtype, ints=ints, properties=fields)
