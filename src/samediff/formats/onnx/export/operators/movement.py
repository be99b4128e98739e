"""Ops that cut, repeat, pad or rearrange elements."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INT32, INT64, UINT8
from samediff.formats.onnx.export.calls import like, operator_results, opset
from samediff.formats.onnx.export.operators.convolution import layout_of
from samediff.formats.onnx.export.operators.operands import (
    are_numbers,
    fixed,
    may_be_zero,
    on_images,
)
from samediff.formats.onnx.export.operators.quantization import looked_up
from samediff.formats.onnx.export.operators.registry import writes
from samediff.graph_api.promotion import convert
from samediff.graph_api.settings import Axes, Sizes, read_axes, read_axis, read_size, read_sizes
from samediff.ops import creation, indexing, rearranging, sequences, shapes
from samediff.ops.cnn import blocks
from samediff.ops.linalg import triangles
from samediff.ops.padding import pad, read_pairs
from samediff.primitives import Value
from samediff.shapes.sizes import Size

_TO_THE_END = 2**63 - 1
_WRAP_FROM = 19


@writes(creation.arange)
def _range(result: Value, start: Any, stop: Any, step: Any, dtype: Any) -> Value | None:
    bounds = (0, start, step) if stop is None else (start, stop, step)
    if result.dtype != INT64 or any(isinstance(x, float) for x in bounds):
        return None
    if any(isinstance(x, Value) and x.dtype in FLOATS for x in bounds):
        return None
    return like(result, "Range", *(p.from_sizes(read_size(x, "a bound")) for x in bounds))


def _vector(setting: Sizes) -> Value:
    """Slice bounds as an int64 vector. Computed bounds stay tensors, and get no size symbols."""
    if isinstance(setting, Value) and setting.dtype in (INT32, INT64):
        return p.cast(p.reshape(setting, (setting.size,)), INT64)
    return p.from_sizes(read_sizes(setting, "a bound"))


def _sliced(
    result: Value, x: Value, bounds: Sequence[Value], axes: Sequence[int], steps: Sequence[Size]
) -> Value | None:
    """Forwards only: going backwards, ONNX clamps a start that Python would not."""
    strides = fixed(steps)
    if not strides or min(strides) < 1:
        return None
    optional = [p.from_sizes(strides)] if max(strides) > 1 else []
    return like(result, "Slice", x, *bounds, p.from_sizes(axes), *optional)


@writes(indexing.strided_slice)
def _strided_slice(
    result: Value, x: Value, begin: Sizes, end: Sizes, strides: Axes, axes: Axes, **masks: int
) -> Value | None:
    if any(masks.values()):
        return None
    count = len(read_sizes(begin, "begin"))
    chosen = list(range(count)) if axes is None else read_axes(axes, x.ndim)
    steps = [1] * count if strides is None else read_sizes(strides, "strides")
    return _sliced(result, x, [_vector(begin), _vector(end)], chosen, steps)


@writes(indexing.get_item)
def _get_item(result: Value, x: Value, key: Sequence[Any], arrays: Sequence[Value]) -> Value | None:
    """Only for a key that holds nothing but slices."""
    if tuple(key) == indexing.ROWS and (rows := looked_up(result, x, arrays[0])) is not None:
        return rows
    cuts, axis = [], 0
    for item in key:
        if item == "...":
            axis += x.ndim - len(key) + 1
            continue
        if not isinstance(item, tuple) or item[0] != "slice":
            return None
        if any(bound is not None for bound in item[1:]):
            pairs = zip(item[1:], (0, _TO_THE_END, 1), strict=True)
            cuts.append((axis, *(read_size(d if n is None else n, "a slice") for n, d in pairs)))
        axis += 1
    if not cuts:
        return None
    axes, starts, stops, steps = zip(*cuts, strict=True)
    if any(isinstance(n, int) and abs(n) > _TO_THE_END for n in (*starts, *stops, *steps)):
        return None
    return _sliced(result, x, [p.from_sizes(starts), p.from_sizes(stops)], axes, steps)


@writes(shapes.flatten_2d)
def _flatten(result: Value, x: Value, axis: int) -> Value | None:
    return like(result, "Flatten", x, axis=axis) if x.ndim and are_numbers(axis) else None


@writes(shapes.split)
def _split(
    results: tuple[Value, ...], x: Value, sections: Any, axis: Sizes
) -> tuple[Value, ...] | None:
    along = read_axis(axis, x.ndim)
    lengths = [part.shape[along] for part in results]
    # Split points that decrease give overlapping parts, which Split cannot.
    if not isinstance(sections, int) and sum(lengths) != x.shape[along]:
        return None
    types = [(part.dtype, part.shape) for part in results]
    return operator_results("Split", [x, p.from_sizes(lengths)], types, axis=along)


@writes(rearranging.tile)
def _tile(result: Value, x: Value, repeats: Sizes) -> Value:
    counts = read_sizes(repeats, "repeats")
    x = p.reshape(x, (*[1] * (result.ndim - x.ndim), *x.shape))
    return like(result, "Tile", x, p.from_sizes([*[1] * (x.ndim - len(counts)), *counts]))


@writes(pad)
def _pad(
    result: Value, x: Value, padding: Sizes, mode: str, constant: Value | None, axes: Axes
) -> Value | None:
    chosen = read_axes(axes, x.ndim)
    pairs = dict(zip(chosen, read_pairs(padding, len(chosen)), strict=True))
    pads = fixed(pairs.get(axis, (0, 0))[end] for end in (0, 1) for axis in range(x.ndim))
    lacks_mode = mode == "symmetric" or (mode == "wrap" and opset() < _WRAP_FROM)
    if not pads or min(pads) < 0 or lacks_mode:
        return None
    if mode == "constant":
        fill = [] if constant is None else [p.reshape(convert(constant, x.dtype), ())]
        return like(result, "Pad", x, p.from_sizes(pads), *fill)
    # onnxruntime reflects or wraps by less than the length of the axis.
    widths = (max(pads[axis], pads[axis + x.ndim]) for axis in range(x.ndim))
    too_wide = (n and may_be_zero(size - n) for n, size in zip(widths, x.shape, strict=True))
    if mode != "edge" and any(too_wide):
        return None
    return like(result, "Pad", x, p.from_sizes(pads), mode=mode)


def _triangle(result: Value, x: Value, k: Sizes, upper: int) -> Value | None:
    if x.dtype not in (*FLOATS, BOOL, INT32, INT64):
        return None
    return like(result, "Trilu", x, p.from_sizes(read_size(k, "k")), upper=upper)


writes(triangles.triu)(partial(_triangle, upper=1))
writes(triangles.tril)(partial(_triangle, upper=0))


def _blocks(
    name: str, result: Value, x: Value, block_size: Sizes, data_format: str, **attributes: str
) -> Value | None:
    if x.dtype not in (FLOAT32, FLOAT64, UINT8):
        return None
    size = read_size(block_size, "block_size")
    return on_images(result, layout_of(data_format), name, x, blocksize=size, **attributes)


writes(blocks.depth_to_space)(partial(_blocks, "DepthToSpace"))


@writes(blocks.space_to_depth)
def _space_to_depth(result: Value, mode: str, **arguments: Any) -> Value | None:
    return _blocks("SpaceToDepth", result, **arguments) if mode == "DCR" else None


@writes(sequences.reverse_sequence)
def _reverse_sequence(
    result: Value, x: Value, lengths: Value, seq_axis: Sizes, batch_axis: Sizes
) -> Value | None:
    time, batch = read_axis(seq_axis, x.ndim), read_axis(batch_axis, x.ndim)
    if {time, batch} != {0, 1}:
        return None
    lengths = p.cast(lengths, INT64)
    return like(result, "ReverseSequence", x, lengths, time_axis=time, batch_axis=batch)
