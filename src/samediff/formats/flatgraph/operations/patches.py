"""Ops that copy windows of images, repeat pixels, or move blocks of them."""

from __future__ import annotations

from typing import Any

from samediff.core.dtypes import FLOATS
from samediff.core.errors import UnsupportedError
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call
from samediff.formats.flatgraph.emitter import Long, Ref
from samediff.formats.flatgraph.operations import windows
from samediff.formats.flatgraph.operations.table import map_op, reads, reads_backward, writes

_UPSAMPLINGS = {"upsampling2d": "HW", "upsampling3d": "DHW"}


def _same_patches(
    call: Call, kernel: list[int], before: list[int], settings: dict[str, Any], start: int
) -> Any:
    """As many patches as "same" padding gives, but padded by `before` at the start.

    `start` is the first spatial axis.
    """
    (x,), name = call.operands(1), call.op_type
    spans = [(k - 1) * d for k, d in zip(kernel, settings["dilation"], strict=True)]
    padding = list(zip(before, spans, strict=True))
    result = call.add(name, x, kernel, **settings | {"padding": padding})
    counts = [
        (call.add("size_at", x, axis) + step - 1) // step
        for axis, step in enumerate(settings["stride"], start)
    ]
    size = [*[-1] * 4, *counts] if name == "im2col" else [-1, *counts, -1]
    return call.add("slice", result, [0] * len(size), size)


@reads("im2col")
def _im2col(call: Call) -> Any:
    """In "same" mode, ND4J still pads by the amounts that it is given."""
    kernel, settings, _ = windows.read_window(call, "HW", 0)
    if any(call.node.floats):
        raise UnsupportedError("that pads with another number than 0")
    if settings["padding"] == "same":
        return _same_patches(call, kernel, call.node.ints[4:6], settings, 2)
    return call.add("im2col", *call.operands(1), kernel, **settings)


@writes("im2col")
def _write_im2col(node: BoundNode) -> Ref:
    (x,), window = node.operands("x"), windows.window_of(node, node.integers("kernel_size", 2))
    require(node.dtype in FLOATS)
    x, window = windows.padded(node.out, x, window.with_margins(window.over(x, False)), False)
    ints, fields = window.arguments("HW", has_mode=True)
    return node.out.op("im2col", [x], node.dtype, ints=ints, properties=fields)


reads_backward("im2col_bp", "im2col")
_PATCHES = map_op(
    "extract_image_patches",
    ints="kernel_size:2 stride:2 dilation:2 padding",
    bools="_?",
    codes={"padding": ("valid",)},
)


@reads("extract_image_patches")
def _patches(call: Call) -> Any:
    """ND4J's "same" pads by one pixel or none at the start, whatever the sizes are."""
    ints = call.ints(7)
    if not ints[6]:
        return _PATCHES.read(call)
    kernel, stride, dilation = ints[:2], ints[2:4], ints[4:6]
    before = [int(k * d > 2) for k, d in zip(kernel, dilation, strict=True)]
    return _same_patches(call, kernel, before, {"stride": stride, "dilation": dilation}, 1)


@reads("dilation2d")
def _dilation(call: Call) -> Any:
    x, weights, rates, strides = call.operands(2, 2)
    is_listed = rates is None or strides is None
    same, *listed = call.ints(9) if is_listed else call.ints(1, *[0] * 8)
    if is_listed:
        rates, strides = listed[:4], listed[4:]
    steps = {"stride": strides[1:3], "dilation": rates[1:3]}
    return call.add("dilation2d", x, weights, **steps, padding="same" if same else "valid")


@reads(*_UPSAMPLINGS)
def _upsampling(call: Call) -> Any:
    axes, ints = _UPSAMPLINGS[call.op_type], call.node.ints
    if len(ints) == 1:
        # Java's overload with one scale is for NCHW.
        return call.add(call.op_type, *call.operands(1), ints[0])
    # In three dimensions, Java repeats the first scale before the layout.
    call.ints(len(axes), *[0] * (len(axes) - 1))
    is_last = len(ints) == len(axes) or not ints[-1]
    layout = windows.data_format(axes, is_last)
    return call.add(call.op_type, *call.operands(1), ints[: len(axes)], data_format=layout)


@reads("upsampling2d_bp", "upsampling3d_bp")
def _upsampling_backward(call: Call) -> Any:
    """The shapes give the scales, and the last integer gives the layout."""
    (x, grad), name = call.operands(2), call.op_type.removesuffix("_bp")
    axes, is_last = _UPSAMPLINGS[name], not (call.node.ints or [0])[-1]
    spatial = [(1 if is_last else 2) + i for i in range(len(axes))]
    scales = [call.add("size_at", grad, i) // call.add("size_at", x, i) for i in spatial]

    def forward(inner: Call) -> Any:
        return inner.add(
            name, *inner.inputs, scales, data_format=windows.data_format(axes, is_last)
        )

    return call.backward(forward, name, [x], grad)


@writes(*_UPSAMPLINGS)
def _write_upsampling(node: BoundNode) -> Ref:
    """Always with the channels first, since Java's gradient assumes so in two dimensions."""
    out, rank, (x,) = node.out, len(_UPSAMPLINGS[node.name]), node.operands("x")
    require(node.dtype in FLOATS)
    # Java cannot load the three-dimensional op without a fifth integer.
    ints = [*node.integers("scale", rank), *[1] * (rank - 1)]
    if not node["data_format"].endswith("C"):
        return out.op(node.name, [x], node.dtype, ints=ints)
    x = out.permute(x, [0, rank + 1, *range(1, rank + 1)])
    return out.permute(out.op(node.name, [x], node.dtype, ints=ints), [0, *range(2, rank + 2), 1])


for _name in ("depth_to_space", "space_to_depth"):
    map_op(
        _name,
        ints="block_size data_format",
        codes={"data_format": ("NCHW", "NHWC")},
        written=False,
    )


@writes("depth_to_space", "space_to_depth")
def _write_blocks(node: BoundNode) -> Ref:
    (size,), is_last = node.integers("block_size", 1), node["data_format"] == "NHWC"
    fields = {"block_size": Long(size), "isNHWC": Long(is_last)}
    x = node.operands("x")
    return node.out.op(node.name, x, node.dtype, ints=[size, is_last], properties=fields)


map_op(
    "col2im", inputs="columns", ints="stride:2 padding:2 image_size:2 dilation:2 _", written=False
)
map_op("space_to_batch", inputs="x padding", ints="blocks", written=False)
# Java gives a block size for each axis, of which the kernel reads the first.
map_op("batch_to_space", inputs="x crops", ints="blocks _?", written=False)
map_op("space_to_batch_nd", "space_to_batch", inputs="x blocks padding", bools="_?", written=False)
map_op("batch_to_space_nd", "batch_to_space", inputs="x blocks crops", bools="_?", written=False)
