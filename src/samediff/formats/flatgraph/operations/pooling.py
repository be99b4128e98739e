"""Pooling, and local response normalisation."""

from __future__ import annotations

import math
from typing import Any

from samediff.core.dtypes import FLOAT32, FLOAT64, FLOATS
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


map_op(
    "lrn",
    ints="depth_radius",
    floats="bias alpha beta",
    bools="_?",
    always={"axis": -1},
    written=False,
)
reads_backward("lrn_bp", "lrn")


@writes("lrn")
def _write_normalisation(node: BoundNode) -> Ref:
    """As a pooling along the channels, since Java's gradient of its own op is wrong."""
    out, dtype, (x,) = node.out, node.dtype, node.operands("x")
    require(dtype in (FLOAT32, FLOAT64) and len(x.shape or ()) == 4)
    (axis,), (before, after) = node.integers("axis", 1), node.integers("depth_radius", 2)
    order, size = [0, 1, 2, 3], before + 1 + after
    order[axis], order[3] = 3, order[axis]
    window = windows.Window([1, size], [1, 1], [1, 1], "valid", [(0, 0), (before, after)])
    squares = out.permute(out.op("multiply", [x, x], dtype), order)
    means = _pooled(node, "avgpool2d", *windows.padded(out, squares, window, False), False)
    factor = out.permute(means, order)
    steps = {"multiply": node["alpha"] * size, "add": node["bias"], "Pow": -node["beta"]}
    for name, number in steps.items():
        factor = out.op(name, [factor, out.constant(number, dtype)], dtype)
    return out.op("multiply", [x, factor], dtype)


@writes(*_POOLS, "maxpool1d", "avgpool1d")
def _write_pool(node: BoundNode) -> Ref:
    out, (x,), is_mean = node.out, node.operands("x"), node.name.startswith("avg")
    rank, is_last = len(_POOLS.get(node.name, "W")), node["data_format"].endswith("C")
    window = windows.window_of(node, node.integers("kernel_size", rank))
    counts_padding, ceil_mode = is_mean and node["count_include_pad"], node["ceil_mode"]
    require(node.dtype in FLOATS)
    if counts_padding or ceil_mode or window.mode == "causal" or not window.is_known_to_nd4j():
        slides = window.over(x, is_last, ceil_mode=ceil_mode)
        require(not (counts_padding and any(slide.overhang != 0 for slide in slides)))
        window = window.with_margins(slides)
    # For a window of padding alone, ND4J gives NaN or the lowest finite number.
    rows = zip(window.margins, window.kernel, window.dilation, strict=True)
    fits = all(max(pair) <= (size - 1) * step for pair, size, step in rows)
    is_padded = window.mode == "same" or any(map(any, window.margins))
    if max(window.dilation) > 1 and is_padded and not counts_padding:
        # The taps of a window may also lie on both sides of a small image.
        image = zip((x.shape or ())[1 if is_last else 2 :], window.dilation, strict=False)
        require(x.shape and all(isinstance(size, int) and size >= step for size, step in image))
    if fits and window.is_even and not counts_padding:
        return _pooled_any_rank(node, x, window, is_last)
    # The padding becomes part of the input. Java's gradient would never count it otherwise.
    require(fits or counts_padding)

    def pooled(images: Ref) -> Ref:
        fill = 0.0 if is_mean else -math.inf
        return _pooled_any_rank(node, *windows.padded(out, images, window, is_last, fill), is_last)

    if counts_padding or not is_mean:
        return pooled(x)
    return out.op("divide", [pooled(x), pooled(out.op("ones_as", [x], x.dtype))], x.dtype)


def _pooled_any_rank(node: BoundNode, x: Ref, window: windows.Window, is_last: bool) -> Ref:
    """ND4J has no pooling along one axis."""
    out, rank = node.out, len(window.kernel)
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
