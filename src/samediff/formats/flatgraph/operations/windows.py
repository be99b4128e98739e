"""Convolutions, pooling and the rearrangements of images."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from samediff.core.errors import UnsupportedError
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call, as_vector, chosen
from samediff.formats.flatgraph.emitter import Long, Ref
from samediff.formats.flatgraph.operations.table import (
    map_op,
    map_ops,
    reads,
    reads_backward,
    refuses,
    writes,
)

# The spatial axes of each op, and its layouts of weights, where * stands for those axes.
_PLAIN, _TRANSPOSED = ("*IO", "OI*", "O*I"), ("*OI", "IO*", "I*O")
_CONVOLUTIONS = {
    "conv1d": ("W", _PLAIN),
    "conv2d": ("HW", _PLAIN),
    "conv3dnew": ("DHW", _PLAIN),
    "depthwise_conv2d": ("HW", _PLAIN),
    "sconv2d": ("HW", _PLAIN),
    "deconv2d": ("HW", _TRANSPOSED),
    "deconv3d": ("DHW", _TRANSPOSED),
}
_POOLS = {"maxpool2d": "HW", "avgpool2d": "HW", "maxpool3dnew": "DHW", "avgpool3dnew": "DHW"}
_MODES = (None, "same", "causal")


def _read_window(call: Call, axes: str, *more: int) -> tuple[list[int], dict[str, Any], list[int]]:
    """The kernel's size, our settings, and the arguments that follow the padding mode."""
    rank = len(axes)
    ints = call.ints(4 * rank + 1, *more)
    kernel, stride, padding, dilation = (ints[rank * i : rank * (i + 1)] for i in range(4))
    mode = chosen(_MODES[: 3 if rank == 1 else 2], ints[4 * rank], "padding mode")
    settings = {"stride": stride, "padding": mode or padding, "dilation": dilation}
    return kernel, settings, ints[4 * rank + 1 :]


def _skips_start(kernel: Sequence[Any], stride: Sequence[int], dilation: Sequence[int]) -> bool:
    """Whether ND4J's "same" padding can be negative, where ours stops at 0."""
    taps = (size if isinstance(size, int) and size > 0 else 1 for size in kernel)
    return any(s > (k - 1) * d + 2 for k, s, d in zip(taps, stride, dilation, strict=True))


def _check_padding(kernel: Sequence[Any], settings: dict[str, Any]) -> None:
    stride, dilation = settings["stride"], settings["dilation"]
    if settings["padding"] == "same" and _skips_start(kernel, stride, dilation):
        raise UnsupportedError("with 'same' padding and a stride far beyond its window")


def _kernel_of(weights: Any, layout: str, axes: str) -> list[Any]:
    """A node may give -1 for the kernel's size, which is then that of the weights."""
    found = dict(zip(layout, weights.shape or (), strict=False))
    return [found.get(axis) for axis in axes]


def _data_format(axes: str, channels_last: int) -> str:
    return f"N{axes}C" if channels_last else f"NC{axes}"


@reads(*_CONVOLUTIONS)
def _convolution(call: Call) -> Any:
    name = call.op_type
    axes, layouts = _CONVOLUTIONS[name]
    if name == "conv1d" and len(ints := call.node.ints) == 5:
        # Older releases have no dilation, and newer ones always give the layout.
        call = replace(call, node=replace(call.node, ints=[*ints[:3], 1, *ints[3:]]))
    _, settings, (last, layout) = _read_window(call, axes, 0, 0)
    settings["data_format"] = _data_format(axes, last)
    settings["weights_format"] = chosen(layouts, layout, "weight layout").replace("*", axes)
    weights = call.operands(2, 2)[1]
    _check_padding(_kernel_of(weights, settings["weights_format"], axes), settings)
    if name != "sconv2d":
        x, weights, bias = call.operands(2, 1)
        return call.add(name, x, weights, as_vector(bias), **settings)
    x, weights, points, bias = call.operands(2, 2)
    if points is not None and points.ndim == 4:
        return call.add(name, x, weights, points, as_vector(bias), **settings)
    return call.add("depthwise_conv2d", x, weights, as_vector(points), **settings)


@reads("deconv2d_tf")
def _backward_convolution(call: Call) -> Any:
    """ND4J requires the shape that it is given to be the one that `deconv2d` gives."""
    (shape, weights, x), (_, settings, (last,)) = call.operands(3), _read_window(call, "HW", 0)
    _check_padding(_kernel_of(weights, "HWOI", "HW"), settings)
    result = call.add("deconv2d", x, weights, data_format=_data_format("HW", last), **settings)
    fits = call.add("shape_of", result) == shape
    return call.add("checked", result, fits, "the result does not have the shape that is asked for")


def _margins(node: BoundNode, rank: int) -> list[tuple[int, int]]:
    padding = node.fixed("padding")
    if isinstance(padding, str):
        require(padding in ("valid", "same") or (padding == "causal" and rank == 1))
        return [(0, 0)] * rank
    entries = padding if isinstance(padding, tuple) else (padding,)
    pairs = [x if isinstance(x, tuple) else (x,) for x in entries * (rank // len(entries))]
    return [(pair[0], pair[-1]) for pair in pairs]


def _write_window(
    node: BoundNode, axes: str, kernel: list[Any], padding: list[int]
) -> tuple[list[int], dict[str, Any]]:
    """The integer arguments up to the padding mode, and Java's fields."""
    require(all(isinstance(size, int) for size in kernel))
    rank, mode = len(axes), node["padding"]
    stride = kernel if node["stride"] is None else node.integers("stride", rank)
    groups = {"k": kernel, "s": stride, "p": padding, "d": node.integers("dilation", rank)}
    require(mode != "same" or not _skips_start(kernel, stride, groups["d"]))
    fields: dict[str, Any] = {
        letter + axis * (rank > 1): Long(size)
        for letter, sizes in groups.items()
        for axis, size in zip(axes, sizes, strict=True)
    }
    ints = [*map(int, fields.values()), _MODES.index(mode) if mode in _MODES else 0]
    return ints, fields | {"isSameMode": mode == "same"}


@writes(*_CONVOLUTIONS)
def _write_convolution(node: BoundNode) -> Ref:
    name, out = node.name, node.out
    axes, layouts = _CONVOLUTIONS[name]
    weight_names = ("depth_weights", "point_weights") if name == "sconv2d" else ("weights",)
    x, *weights = node.operands("x", *weight_names)
    given, wanted = node["weights_format"], layouts[0].replace("*", axes)
    require(weights[0].shape is not None)
    size = dict(zip(given, weights[0].shape or (), strict=True))
    weights = [out.permute(w, [given.index(letter) for letter in wanted]) for w in weights]
    is_last, margins = node["data_format"].endswith("C"), _margins(node, len(axes))
    if any(before != after for before, after in margins):
        require(layouts is _PLAIN)
        rows = [(0, 0), *margins, (0, 0)] if is_last else [(0, 0), (0, 0), *margins]
        x = out.op("pad", [x, out.constant(rows)], x.dtype, ints=[0])
        margins = [(0, 0)] * len(axes)
    ints, fields = _write_window(node, axes, [size[x] for x in axes], [x for x, _ in margins])
    fields["dataFormat"] = node["data_format"]

    def convolved(op: str, inputs: list[Ref]) -> Ref:
        return out.op(op, inputs, node.dtype, ints=[*ints, is_last], properties=fields)

    bias, groups = node.operands("bias"), node.fixed("groups") if name.startswith("conv") else 1
    if groups == 1:
        return convolved(name, [x, *weights, *bias])
    if name == "conv2d" and size["I"] == 1:
        split = out.reshape(weights[0], [size["H"], size["W"], groups, size["O"] // groups])
        return convolved("depthwise_conv2d", [x, split, *bias])
    channels = len(axes) + 1 if is_last else 1
    parts = [
        out.ops("split", [each], [node.dtype] * groups, ints=[groups, axis])
        for each, axis in zip([x, *weights, *bias], (channels, len(axes) + 1, 0), strict=False)
    ]
    results = [convolved(name, list(inputs)) for inputs in zip(*parts, strict=True)]
    return out.op("concat", results, node.dtype, ints=[channels])


refuses("max_pool_with_argmax", "whose indices upstream fills with a count")


@reads(*_POOLS)
def _pool(call: Call) -> Any:
    name = call.op_type
    axes = _POOLS[name]
    kernel, settings, (divisor, last) = _read_window(call, axes, 0, 0)
    _check_padding(kernel, settings)
    if name.startswith("avg"):
        settings["count_include_pad"] = chosen((False, True), divisor, "divisor")
    settings["data_format"] = _data_format(axes, last)
    return call.add(name, *call.operands(1), kernel, **settings)


@writes(*_POOLS)
def _write_pool(node: BoundNode) -> Ref:
    name = node.name
    axes, is_mean = _POOLS[name], name.startswith("avg")
    margins, is_last = _margins(node, len(axes)), node["data_format"].endswith("C")
    require(all(before == after for before, after in margins))
    kernel = node.integers("kernel_size", len(axes))
    ints, fields = _write_window(node, axes, kernel, [x for x, _ in margins])
    ints += [is_mean and bool(node["count_include_pad"]), is_last]
    fields["type"] = "AVG" if is_mean else "MAX"
    is_2d = axes == "HW"
    fields |= {"isNHWC": is_last, "extra": float(ints[-2])} if is_2d else {"isNCDHW": not is_last}
    return node.out.op(name, node.operands("x"), node.dtype, ints=ints, properties=fields)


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
    kernel, settings, _ = _read_window(call, "HW", 0)
    if any(call.node.floats):
        raise UnsupportedError("that pads with another number than 0")
    if settings["padding"] == "same":
        return _same_patches(call, kernel, call.node.ints[4:6], settings, 2)
    return call.add("im2col", *call.operands(1), kernel, **settings)


_PATCHES = map_op(
    "extract_image_patches",
    ints="kernel_size:2 stride:2 dilation:2 padding",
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


_LAST = {"data_format": ("NCHW", "NHWC")}
map_ops("depth_to_space space_to_depth", ints="block_size data_format", codes=_LAST)
for _rank, _axes in ((2, "HW"), (3, "DHW")):
    map_op(
        f"upsampling{_rank}d",
        ints=f"scale:{_rank} data_format?",
        codes={"data_format": (f"N{_axes}C", f"NC{_axes}")},
        defaults={"data_format": f"N{_axes}C"},
    )
map_op(
    "col2im", inputs="columns", ints="stride:2 padding:2 image_size:2 dilation:2 _", written=False
)
map_op("space_to_batch", inputs="x padding", ints="blocks", written=False)
map_op("batch_to_space", inputs="x crops", ints="blocks", written=False)
map_op("space_to_batch_nd", "space_to_batch", inputs="x blocks padding", written=False)
map_op("batch_to_space_nd", "batch_to_space", inputs="x blocks crops", written=False)

for _name in (*_CONVOLUTIONS, *_POOLS, "upsampling2d", "upsampling3d"):
    reads_backward(f"{_name}_bp", _name)
