"""Ops that repeat pixels, or move blocks of them to the channels or the batch and back.

Args:
    scale: How often each element is repeated: one integer, or one for each spatial axis.
    block_size: The side of a square block.
    mode: The order of the stacked channels: (row, column, channel) for "DCR", as in TensorFlow, or
        (channel, row, column) for "CRD", as in PyTorch.
    blocks: The block size for each spatial axis, or one size for two spatial axes.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from samediff import primitives as p
from samediff.core.errors import ArgumentError, ShapeError
from samediff.graph_api.registry import op
from samediff.graph_api.settings import Sizes, read_sizes
from samediff.ops.cnn.layout import Layout, reorder
from samediff.ops.cnn.window import Margins, fixed_per_axis, fixed_size, per_axis, read_margins
from samediff.primitives import Value
from samediff.shapes import guards
from samediff.shapes.guards import show, show_shape
from samediff.shapes.sizes import Size


def _interleaved(first: Iterable[Size], second: Iterable[Size]) -> list[Size]:
    return [size for pair in zip(first, second, strict=True) for size in pair]


def _divided(size: Size, divisor: int, what: str) -> Size:
    if not guards.equal(size % divisor, 0, assume=True):
        raise ShapeError(f"{what} is {show(size)}, which is not a multiple of {divisor}")
    return size // divisor


def _upsample(x: Value, scale: Sizes, layout: Layout) -> Value:
    rank = len(layout.spatial)
    factors: list[Size] = [1] * x.ndim
    factors[layout.start : layout.start + rank] = per_axis(scale, rank, "scale")
    single = p.reshape(x, _interleaved(x.shape, [1] * x.ndim))
    repeated = p.broadcast_to(single, _interleaved(x.shape, factors))
    return p.reshape(repeated, [n * factor for n, factor in zip(x.shape, factors, strict=True)])


@op("upsampling2d")
def upsampling2d(x: Value, scale: Sizes = 2, *, data_format: str = "NCHW") -> Value:
    """Nearest-neighbour upsampling of "NCHW" or "NHWC" images by whole factors.

    Returns:
        The images, `scale` times as large along each spatial axis.
    """
    return _upsample(x, scale, Layout.of(x, "HW", data_format))


@op("upsampling3d")
def upsampling3d(x: Value, scale: Sizes = 2, *, data_format: str = "NCDHW") -> Value:
    """`upsampling2d` along three axes, of "NCDHW" or "NDHWC" volumes.

    Returns:
        The volumes, `scale` times as large along each spatial axis.
    """
    return _upsample(x, scale, Layout.of(x, "DHW", data_format))


def _block_orders(layout: Layout, mode: str) -> tuple[str, str]:
    """The axes with blocks in space, and in depth. The letters h and w run within a block."""
    if mode not in ("DCR", "CRD"):
        raise ArgumentError(f"mode must be 'DCR' or 'CRD', got {mode!r}")
    depth = "hwC" if mode == "DCR" else "Chw"
    return layout.letters.replace("HW", "HhWw"), layout.letters.replace("C", depth)


def _regroup(x: Value, split: dict[str, Size], letters: str, wanted: str) -> Value:
    return reorder(p.reshape(x, [split[letter] for letter in letters]), letters, wanted)


@op("space_to_depth", tensorflow="SpaceToDepth", onnx="SpaceToDepth")
def space_to_depth(
    x: Value, block_size: Sizes, *, mode: str = "DCR", data_format: str = "NCHW"
) -> Value:
    """Turn each square block of an image into one pixel. With "CRD", PyTorch's `pixel_unshuffle`.

    Returns:
        Images with the height and width divided by `block_size`, and `block_size`**2 times as many
        channels.
    """
    layout, block = Layout.of(x, "HW", data_format), fixed_size(block_size, "block_size")
    in_space, in_depth = _block_orders(layout, mode)
    size = dict(zip(data_format, x.shape, strict=True))
    size["H"] = _divided(size["H"], block, "the height")
    size["W"] = _divided(size["W"], block, "the width")
    moved = _regroup(x, size | {"h": block, "w": block}, in_space, in_depth)
    size["C"] = size["C"] * block * block
    return p.reshape(moved, list(size.values()))


@op("depth_to_space", tensorflow="DepthToSpace", onnx="DepthToSpace")
def depth_to_space(
    x: Value, block_size: Sizes, *, mode: str = "DCR", data_format: str = "NCHW"
) -> Value:
    """The inverse of `space_to_depth`. With "CRD", it is PyTorch's `pixel_shuffle`.

    Returns:
        Images with the height and width multiplied by `block_size`, and the number of channels
        divided by `block_size`**2.
    """
    layout, block = Layout.of(x, "HW", data_format), fixed_size(block_size, "block_size")
    in_space, in_depth = _block_orders(layout, mode)
    size = dict(zip(data_format, x.shape, strict=True))
    size["C"] = _divided(size["C"], block * block, "the number of channels")
    moved = _regroup(x, size | {"h": block, "w": block}, in_depth, in_space)
    size["H"], size["W"] = size["H"] * block, size["W"] * block
    return p.reshape(moved, list(size.values()))


def _read_blocks(x: Value, blocks: Sizes) -> list[int]:
    is_scalar = blocks.ndim == 0 if isinstance(blocks, Value) else isinstance(blocks, int)
    rank = 2 if is_scalar else len(read_sizes(blocks, "blocks"))
    if x.ndim <= rank:
        raise ShapeError(f"the shape {show_shape(x.shape)} lacks a batch and {rank} spatial axes")
    return fixed_per_axis(blocks, rank, "blocks")


def _blocks_first(spatial: int, rank: int) -> list[int]:
    """The axes of (batch, count, block, count, block, ...) with the blocks moved to the front."""
    end = 2 * spatial + 1
    return [*range(2, end, 2), 0, *range(1, end, 2), *range(end, rank + spatial)]


@op("space_to_batch", tensorflow=("SpaceToBatch", "SpaceToBatchND"))
def space_to_batch(x: Value, blocks: Sizes, padding: Margins = 0) -> Value:
    """Pad with zeros, cut into blocks, and make one image for each position within a block.

    Args:
        x: A tensor of shape (batch, spatial..., rest...), such as NHWC images.
        padding: One amount, or for each spatial axis an amount or a pair (before, after).

    Returns:
        A tensor whose padded spatial sizes are divided by `blocks`. Its first axis runs over
        (position in the block, batch).
    """
    block = _read_blocks(x, blocks)
    margins = read_margins(padding, len(block), "padding")
    batch, rest = x.shape[0], x.shape[len(block) + 1 :]
    padded = [n + before + after for n, (before, after) in zip(x.shape[1:], margins, strict=False)]
    counts = [_divided(n, b, "a padded size") for n, b in zip(padded, block, strict=True)]
    if (batch, *padded, *rest) != x.shape:
        corner = [0, *(before for before, _ in margins), *[0] * len(rest)]
        x = p.pad(x, corner, [1] * x.ndim, (batch, *padded, *rest))
    split = p.reshape(x, (batch, *_interleaved(counts, block), *rest))
    moved = p.transpose(split, _blocks_first(len(block), x.ndim))
    return p.reshape(moved, (math.prod(block) * batch, *counts, *rest))


@op("batch_to_space", tensorflow=("BatchToSpace", "BatchToSpaceND"))
def batch_to_space(x: Value, blocks: Sizes, crops: Margins = 0) -> Value:
    """The inverse of `space_to_batch`.

    Args:
        x: A tensor of shape (batch, spatial..., rest...), such as NHWC images.
        crops: What to cut off the result: one amount, or for each spatial axis an amount or a pair
            (before, after).

    Returns:
        A tensor whose spatial sizes are multiplied by `blocks` and then cropped, and whose batch is
        divided by the number of elements in a block.
    """
    block = _read_blocks(x, blocks)
    margins = read_margins(crops, len(block), "crops")
    batch = _divided(x.shape[0], math.prod(block), "the batch size")
    counts, rest = x.shape[1 : len(block) + 1], x.shape[len(block) + 1 :]
    order = _blocks_first(len(block), x.ndim)
    split = p.reshape(x, (*block, batch, *counts, *rest))
    moved = p.transpose(split, [order.index(axis) for axis in range(split.ndim)])
    result = p.reshape(moved, (batch, *(n * b for n, b in zip(counts, block, strict=True)), *rest))
    for axis, (before, after) in enumerate(margins, 1):
        length = result.shape[axis]
        if not guards.at_most(before + after, length, assume=True):
            raise ShapeError(f"cannot crop {show(before + after)} from a size of {show(length)}")
        result = p.narrow(result, axis, before, length - before - after)
    return result
