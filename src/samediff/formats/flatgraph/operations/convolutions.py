"""Plain, depthwise, separable and transposed convolutions."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from samediff.core.dtypes import FLOATS
from samediff.core.errors import FormatError
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call, as_vector, chosen
from samediff.formats.flatgraph.emitter import Ref
from samediff.formats.flatgraph.operations import windows
from samediff.formats.flatgraph.operations.table import reads, reads_backward, refuses, writes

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


def _kernel_of(weights: Any, layout: str, axes: str) -> list[Any]:
    """A node may give -1 for the kernel's size, which is then that of the weights."""
    found = dict(zip(layout, weights.shape or (), strict=False))
    return [found.get(axis) for axis in axes]


@reads(*_CONVOLUTIONS)
def _convolution(call: Call) -> Any:
    name = call.op_type
    axes, layouts = _CONVOLUTIONS[name]
    if name == "conv1d" and len(ints := call.node.ints) == 5:
        # Older releases have no dilation, and newer ones always give the layout.
        call = replace(call, node=replace(call.node, ints=[*ints[:3], 1, *ints[3:]]))
    _, settings, (last, layout) = windows.read_window(call, axes, 0, 0)
    settings["data_format"] = windows.data_format(axes, last)
    settings["weights_format"] = chosen(layouts, layout, "weight layout").replace("*", axes)
    x, weights, *rest = call.operands(2, 2 if name == "sconv2d" else 1)
    kernel = _kernel_of(weights, settings["weights_format"], axes)
    if layouts is _TRANSPOSED:
        return _transposed(call, name, [x, weights, as_vector(rest[0])], kernel, settings)
    x = windows.without_skipped(call, x, kernel, settings)
    if name == "sconv2d" and rest[0] is not None and rest[0].ndim == 4:
        return call.add(name, x, weights, rest[0], as_vector(rest[1]), **settings)
    name = "depthwise_conv2d" if name == "sconv2d" else name
    return call.add(name, x, weights, as_vector(rest[0]), **settings)


def _transposed(
    call: Call, name: str, inputs: list[Any], kernel: list[Any], settings: dict[str, Any]
) -> Any:
    shifts = [gap // 2 for gap in windows.gaps(kernel, settings)]
    result = call.add(name, *inputs, **settings)
    # What rolls around from the end is in a gap, and so holds only the bias.
    for axis, shift in enumerate(shifts, 1 if settings["data_format"].endswith("C") else 2):
        result = call.add("roll", result, shift, axis) if shift else result
    return result


for _name in _CONVOLUTIONS.keys() - {"sconv2d"}:
    reads_backward(f"{_name}_bp", _name)


@reads("sconv2d_bp")
def _separable_backward(call: Call) -> Any:
    """Here the gradient is the second input."""
    if len(call.inputs) < 3:
        raise FormatError(f"{len(call.inputs)} inputs are too few")
    x, grad, *weights = call.inputs
    return call.backward(_convolution, "sconv2d", [x, *weights], grad)


refuses("deconv3d_tf", "which has no kernel in Java")


@reads("deconv2d_tf")
def _backward_convolution(call: Call) -> Any:
    """ND4J requires the shape that it is given to be the one that `deconv2d` gives."""
    shape, weights, x = call.operands(3)
    _, settings, (last, layout) = windows.read_window(call, "HW", 0, 0)
    settings["data_format"] = windows.data_format("HW", last)
    settings["weights_format"] = chosen(_TRANSPOSED, layout, "weight layout").replace("*", "HW")
    kernel = _kernel_of(weights, settings["weights_format"], "HW")
    result = _transposed(call, "deconv2d", [x, weights], kernel, settings)
    fits = call.add("shape_of", result) == shape
    return call.add("checked", result, fits, "the result does not have the shape that is asked for")


@writes(*_CONVOLUTIONS)
def _write_convolution(node: BoundNode) -> Ref:
    name, out = node.name, node.out
    axes, layouts = _CONVOLUTIONS[name]
    weight_names = ("depth_weights", "point_weights") if name == "sconv2d" else ("weights",)
    x, *weights = node.operands("x", *weight_names)
    given, wanted = node["weights_format"], layouts[0].replace("*", axes)
    require(weights[0].shape is not None and node.dtype in FLOATS)
    size = dict(zip(given, weights[0].shape or (), strict=True))
    weights = [out.permute(w, [given.index(letter) for letter in wanted]) for w in weights]
    is_last = node["data_format"].endswith("C")
    window = windows.window_of(node, [size[axis] for axis in axes])
    if not window.is_known_to_nd4j():
        require(layouts is _PLAIN)
        window = window.with_margins(window.over(x, is_last))
    if not window.is_even:
        require(layouts is _PLAIN)
        x, window = windows.padded(out, x, window, is_last)
    ints, fields = window.arguments(axes, has_mode=layouts is _PLAIN)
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
        out.ops(
            "split",
            [each],
            [node.dtype] * groups,
            ints=[groups, axis],
            properties={"numSplit": groups, "splitDim": axis},
        )
        for each, axis in zip([x, *weights, *bias], (channels, len(axes) + 1, 0), strict=False)
    ]
    return out.concat([convolved(name, list(each)) for each in zip(*parts, strict=True)], channels)
