"""Blocks, strided slices and views."""

from __future__ import annotations

import itertools
from typing import Any

from samediff.core.dtypes import INT64
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.constants import known_value
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call
from samediff.formats.flatgraph.emitter import Emitter, Long, Ref
from samediff.formats.flatgraph.operations.table import reads, writes


@reads("slice")
def _slice(call: Call) -> Any:
    x, begin, size = call.operands(1, 2)
    if begin is None:
        half = len(call.node.ints) // 2
        begin, size = call.node.ints[:half], call.node.ints[half:]
    return call.add("slice", x, begin, size)


@writes("slice")
def _write_slice(node: BoundNode) -> Ref:
    bounds = [node.out.vector(node[name]) for name in ("begin", "size")]
    return node.out.op("slice", [node.tensor("x"), *bounds], node.dtype)


# Our name for each mask, in ND4J's order, with Java's.
_MASKS = {
    "begin_mask": "beginMask",
    "ellipsis_mask": "ellipsisMask",
    "end_mask": "endMask",
    "new_axis_mask": "newAxisMask",
    "shrink_axis_mask": "shrinkAxisMask",
}


@reads("strided_slice", "stridedslice")
def _strided_slice(call: Call) -> Any:
    masks, listed = call.node.ints[:5], call.node.ints[5:]
    x, *bounds = call.operands(1 if len(call.inputs) == 1 else 4)
    if len(masks) < 5 or len(listed) % 3:
        raise FormatError("it needs five masks, and as many ends and strides as begins")
    count = len(listed) // 3
    bounds = bounds or [listed[count * i : count * (i + 1)] for i in range(3)]
    return call.add("strided_slice", x, *bounds, **dict(zip(_MASKS, masks, strict=True)))


# The first element of each index of a view is its kind.
_ALL, _NEW_AXIS = 2, 3
# A point's index and an interval's, which may be computed, are told apart by their lengths.
_POINT_SHAPE, _INTERVAL_SHAPE = (5,), (7,)


@reads("create_view")
def _view(call: Call) -> Any:
    """After three numbers, an index has a point, or a begin, end, step and "inclusive" flag."""
    (x, *indices), axis = call.operands(max(len(call.inputs), 1)), 0
    for index in indices:
        known = known_value(index)
        kind = None if known is None or not known.size else known.flat[0]
        numbers = index if known is None else known
        if index.shape == _POINT_SHAPE:
            x = call.add("gather", x, numbers[3], axis)
            continue
        if index.shape == _INTERVAL_SHAPE:
            end = numbers[4:5] + numbers[6:7]
            x = call.add("strided_slice", x, numbers[3:4], end, numbers[5:6], axes=[axis])
        elif kind == _NEW_AXIS:
            x = call.add("expand_dims", x, axis)
        elif kind != _ALL:
            raise UnsupportedError("with an index whose kind is not fixed")
        axis += 1
    return call.add("identity", x)


def _emit(out: Emitter, x: Ref, bounds: list[Any], masks: list[int]) -> Ref:
    """`bounds` are the begins, the ends and the strides."""
    fields: dict[str, Any] = dict(zip(_MASKS.values(), masks, strict=True))
    if not all(isinstance(each, list | tuple) and set(map(type, each)) == {int} for each in bounds):
        inputs = [x, *map(out.vector, bounds)]
        return out.op("strided_slice", inputs, x.dtype, ints=masks, properties=fields)
    for name, each in zip(("begin", "end", "strides"), bounds, strict=True):
        fields[name] = list(map(Long, each))
    ints = [*masks, *itertools.chain(*bounds)]
    return out.op("strided_slice", [x], x.dtype, ints=ints, properties=fields)


@writes("strided_slice")
def _write_strided_slice(node: BoundNode) -> Ref:
    """ND4J's op is for inputs of unknown rank. With `axes`, the other axes are taken whole.

    It refuses a bound beyond the size, and is wrong for a negative stride, and for whatever follows
    an ellipsis. Primitives have none of these.
    """
    out, masks = node.out, [node.fixed(name) for name in _MASKS]
    require(node.tensor("x").shape is None and node.is_fixed("strides"))
    require(node["strides"] is None or min(node.integers("strides"), default=1) > 0)
    bounds = [node.integers(x) if node.is_fixed(x) else node[x] for x in ("begin", "end")]
    if node["strides"] is not None:
        bounds.append(node.integers("strides"))
    elif isinstance(bounds[0], list):
        bounds.append([1] * len(bounds[0]))
    else:
        bounds.append(out.op("ones_as", [out.vector(bounds[0])], INT64))
    require(not masks[1] or (isinstance(bounds[2], list) and masks[1] == 1 << len(bounds[2]) - 1))
    if node["axes"] is not None:
        axes = node.integers("axes")
        require(axes and min(axes) >= 0 and not any(masks))
        places = [axes.index(i) if i in axes else 0 for i in range(max(axes) + 1)]
        whole = [i not in axes for i in range(len(places))]
        masks[0] = masks[2] = sum(flag << i for i, flag in enumerate(whole))
        require(isinstance(bounds[2], list))
        bounds[2] = [1 if flag else bounds[2][i] for i, flag in zip(places, whole, strict=True)]
        bounds[:2] = [_picked(out, each, places) for each in bounds[:2]]
    if not all(isinstance(each, list) for each in bounds):
        require(not masks[1] and not masks[3])
        bounds[1] = _clamped(out, node.tensor("x"), out.vector(bounds[1]))
    # ND4J reads bounds as 32-bit integers, and ONNX has larger ones for "to the end".
    limit = 2**31 - 1
    if isinstance(bounds[1], list):
        masks[2] |= sum((end >= limit) << i for i, end in enumerate(bounds[1]))
    bounds = [[max(-limit, min(n, limit)) for n in x] if isinstance(x, list) else x for x in bounds]
    return _emit(out, node.tensor("x"), bounds, masks)


def _clamped(out: Emitter, x: Ref, ends: Ref) -> Ref:
    """Ends from 0 to the size. In an input, ND4J takes -1 for the size."""

    def op(name: str, *inputs: Ref) -> Ref:
        return out.op(name, inputs, INT64)

    zero = out.constant(0)
    sizes = op("slice", op("shape_of", x), out.constant([0]), op("shape_of", ends))
    ends = op("subtract", ends, op("multiply", op("minimum", op("sign", ends), zero), sizes))
    return op("minimum", op("maximum", ends, zero), sizes)


def _picked(out: Emitter, bounds: Any, places: list[int]) -> Any:
    if isinstance(bounds, list):
        return [bounds[i] for i in places]
    picked = out.op("gather", [out.vector(bounds), out.constant(places)], INT64, ints=[0])
    picked.shape = (len(places),)
    return picked
