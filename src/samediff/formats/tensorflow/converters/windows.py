"""Convolution, pooling, and ops that move blocks of pixels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from samediff.core.dtypes import INT64
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.operands import choice, in_dtype, length_of
from samediff.formats.tensorflow.converters.direct import converts_directly
from samediff.formats.tensorflow.converters.operands import Extent, elements, fixed, larger
from samediff.formats.tensorflow.node import Converted, TensorFlowNode, converts
from samediff.graph_api.registry import get_op
from samediff.graph_api.variable import Variable
from samediff.ops.cnn import convolution, patches, pooling

converts_directly("BatchToSpaceND SpaceToBatchND")


class Geometry:
    """A node's data format, and those of its settings that have an entry for each axis."""

    def __init__(self, node: TensorFlowNode, rank: int | None = None) -> None:
        self._node = node
        self.rank = rank or (3 if "3D" in node.op_type else 2)
        letters = "DHW"[-self.rank :]
        last, first = f"N{letters}C", f"NC{letters}"
        if node.op_type == "Conv":
            is_last = choice(node, "data_format", "CHANNELS_LAST", "CHANNELS_FIRST")[-4:] == "LAST"
            self.data_format = last if is_last else first
        else:
            self.data_format = choice(node, "data_format", last, first)
        self.channel_axis = self.data_format.index("C")
        self.axes = [self.data_format.index(letter) for letter in letters]

    def spatial(self, entries: Sequence[Any], what: str, neutral: Any = 1) -> list[Any]:
        if len(entries) != self.rank + 2:
            raise FormatError(f"{what} must have {self.rank + 2} entries, got {len(entries)}")
        if entries[0] != neutral or entries[self.channel_axis] != neutral:
            raise UnsupportedError(f"{what} must be {neutral} for the batch and the channels")
        return [entries[axis] for axis in self.axes]

    def setting(self, name: str) -> list[Any]:
        is_optional = name == "dilations" and not self._node.take(name, [])
        return [1] * self.rank if is_optional else self.spatial(self._node.take(name), name)

    def padding(self) -> Any:
        mode = choice(self._node, "padding", "VALID", "SAME", "EXPLICIT")
        amounts = self._node.take("explicit_paddings", [])
        if mode != "EXPLICIT":
            return mode.lower()
        pairs = list(zip(amounts[::2], amounts[1::2], strict=False))
        return self.spatial(pairs, "explicit_paddings", (0, 0))

    def sliding(self, dilations: str = "dilations") -> dict[str, Any]:
        stride, dilation = self.setting("strides"), self.setting(dilations)
        return {"stride": stride, "padding": self.padding(), "dilation": dilation}


def convolve(
    node: TensorFlowNode, x: Variable, weights: Variable, rank: int | None = None
) -> Variable:
    """The forward convolution of the node's kind, with its settings."""
    geometry = Geometry(node, rank)
    options = geometry.sliding() | {"data_format": geometry.data_format}
    if node.op_type.startswith("Depthwise"):
        return convolution.depth_wise_conv2d(x, weights, **options)
    groups = length_of(x, geometry.channel_axis) // larger(length_of(weights, -2), 1)
    forward = (convolution.conv1d, convolution.conv2d, convolution.conv3d)[geometry.rank - 1]
    result = forward(x, weights, groups=groups, **options)
    return _with_channels(result, geometry, length_of(weights, -1))


def _with_channels(x: Variable, geometry: Geometry, channels: Extent) -> Variable:
    """x with a static rank, which a dynamic number of groups would otherwise hide."""
    if x.ndim is not None:
        return x
    axes = range(geometry.rank + 2)
    return x.reshape([channels if i == geometry.channel_axis else length_of(x, i) for i in axes])


@converts("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def _convolution(node: TensorFlowNode) -> Variable:
    return convolve(node, node.input(0), node.input(1))


@converts("Conv")
def _convolution_of_any_rank(node: TensorFlowNode) -> Variable:
    node.ignore("groups")
    rank = len(node.take("strides")) - 2
    if node.take("batch_dims", 1) != 1 or rank not in (1, 2, 3):
        raise UnsupportedError("there must be one batch axis, and one to three spatial axes")
    return convolve(node, node.input(0), node.input(1), rank)


@converts("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def _transposed_convolution(node: TensorFlowNode) -> Variable:
    weights, x, geometry = node.input(1), node.input(2), Geometry(node)
    options, cuts, extras = geometry.sliding(), [], []
    # The shape of the result may be given without its batch and channels.
    if node.input(0).shape == (geometry.rank,):
        image, channels = elements(node.input(0)), length_of(weights, -2)
    else:
        shape = elements(node.input(0), geometry.rank + 2)
        image, channels = [shape[axis] for axis in geometry.axes], shape[geometry.channel_axis]
    for i, (axis, wanted) in enumerate(zip(geometry.axes, image, strict=True)):
        span = (length_of(weights, i) - 1) * options["dilation"][i] + 1
        covered = (length_of(x, axis) - 1) * options["stride"][i] + span
        if isinstance(options["padding"], str):
            before = larger(covered - wanted, 0) // 2 if options["padding"] == "same" else 0
        else:
            before = options["padding"][i][0]
        cuts.append([before, larger(covered - before - wanted, 0)])
        extras.append(larger(wanted + before - covered, 0))
    result = (convolution.deconv2d if geometry.rank == 2 else convolution.deconv3d)(
        x,
        weights,
        output_padding=extras,
        groups=channels // larger(length_of(weights, -2), 1),
        data_format=geometry.data_format,
        **options | {"padding": cuts},
    )
    return _with_channels(result, geometry, channels)


def pool(node: TensorFlowNode, x: Variable) -> Any:
    """The forward pooling of the node's kind, with its settings."""
    geometry = Geometry(node)
    if node.op_type.endswith("V2"):
        kernel, strides = fixed(node, -2), fixed(node, -1)
    else:
        kernel, strides = node.take("ksize"), node.take("strides")
    forward = get_op(tensorflow=node.op_type.replace("Grad", ""))
    options = {"padding": geometry.padding(), "data_format": geometry.data_format}
    if "Argmax" in node.op_type:
        options["include_batch_in_index"] = node.take("include_batch_in_index", False)
    elif geometry.data_format == "NHWC" and kernel[:3] == strides[:3] == [1, 1, 1] != kernel[1:]:
        # Pooling across channels: read as NCHW, they are the width.
        return forward(x, kernel[2:], stride=strides[2:], **options | {"data_format": "NCHW"})
    stride = geometry.spatial(strides, "strides")
    return forward(x, geometry.spatial(kernel, "ksize"), stride=stride, **options)


@converts("MaxPool", "MaxPoolV2", "MaxPool3D", "AvgPool", "AvgPool3D")
def _pool(node: TensorFlowNode) -> Converted:
    return pool(node, node.input(0))


@converts("MaxPoolWithArgmax")
def _pool_with_positions(node: TensorFlowNode) -> Converted:
    values, positions = pool(node, node.input(0))
    return values, in_dtype(positions, node.take("Targmax", INT64))


@converts("Dilation2D")
def _dilation(node: TensorFlowNode) -> Variable:
    return pooling.dilation2d(*node.inputs, **Geometry(node).sliding("rates"))


@converts("ExtractImagePatches")
def _patches(node: TensorFlowNode) -> Variable:
    geometry = Geometry(node)
    kernel = geometry.setting("ksizes")
    return patches.extract_image_patches(node.input(0), kernel, **geometry.sliding("rates"))


@converts("DepthToSpace", "SpaceToDepth")
def _depth_blocks(node: TensorFlowNode) -> Converted:
    move, data_format = get_op(tensorflow=node.op_type), Geometry(node).data_format
    return move(node.input(0), node.take("block_size"), data_format=data_format)


@converts("BatchToSpace", "SpaceToBatch")
def _batch_blocks(node: TensorFlowNode) -> Converted:
    return get_op(tensorflow=node.op_type)(node.input(0), node.take("block_size"), node.input(1))
