"""Ops that read shapes, or rearrange elements without changing them.

Args:
    inputs: One or more tensors, which promote to one dtype.

Returns:
    A tensor with the elements of x, in the new shape.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from samediff import primitives as p
from samediff.core import limits
from samediff.core.dtypes import BOOL, INT32, INT64, INTEGERS, UINT32, as_dtype
from samediff.core.errors import ArgumentError, DTypeError, ExecutionError, Failure, ShapeError
from samediff.graph_api.promotion import promote
from samediff.graph_api.registry import op, takes_complex
from samediff.graph_api.settings import (
    Axes,
    Sizes,
    read_axes,
    read_axis,
    read_shape,
    read_shape_of_rank,
    read_size,
    read_sizes,
    read_sizes_of_rank,
)
from samediff.ops.casting import cast_any
from samediff.ops.indexing import drop_axis, slice_axis
from samediff.primitives import Value
from samediff.shapes import guards, shape_env, sizes
from samediff.shapes.guards import show_shape
from samediff.shapes.sizes import Size


@op("identity", tensorflow=("Identity", "DeepCopy", "CopyHost"), onnx="Identity")
@takes_complex
def identity(x: Value) -> Value:
    """x itself, under another name.

    Returns:
        x.
    """
    return x


@op("cast", "cast_to", tensorflow="Cast", onnx="Cast")
@takes_complex
def cast_to(x: Value, dtype: Any) -> Value:
    """Convert x to another dtype. Floats become integers by truncating and saturating; NaN gives 0.

    A complex number becomes real by losing its imaginary part.

    Args:
        dtype: The new dtype.

    Returns:
        A tensor in the shape of x. The gradient passes between floating dtypes, and from
        the integers that `quantize_linear` gave.

    Examples:
        >>> samediff.cast_to(np.array([-1.9, 2.5, 300.0]), "int8")
        array([ -1,   2, 127], dtype=int8)
    """
    return cast_any(x, as_dtype(dtype))


@op("shape_of", "shape", tensorflow="Shape", onnx="Shape")
@takes_complex
def shape_of(x: Value) -> Value:
    """The shape of x, as a tensor.

    Returns:
        An int64 vector.
    """
    return p.from_sizes(x.shape)


@op("size", tensorflow="Size", onnx="Size")
@takes_complex
def size_of(x: Value) -> Value:
    """The number of elements of x.

    Returns:
        An int64 scalar.
    """
    return p.from_sizes(x.size)


@op("size_at")
@takes_complex
def size_at(x: Value, axis: Sizes) -> Value:
    """The size of one axis of x.

    Args:
        axis: The axis.

    Returns:
        An int64 scalar.
    """
    return p.from_sizes(x.shape[read_axis(axis, x.ndim)])


@op("rank", tensorflow="Rank")
@takes_complex
def rank(x: Value) -> Value:
    """The number of axes of x.

    Returns:
        An int64 scalar.
    """
    return p.from_sizes(x.ndim)


@op("is_numeric_tensor")
@takes_complex
def is_numeric_tensor(x: Value) -> Value:
    """Whether x holds numbers rather than bools.

    Returns:
        A bool scalar.
    """
    return p.constant(x.dtype != BOOL)


_NO_BROADCAST = Failure(ExecutionError, "the shapes do not broadcast, at a size of {}")


@op("broadcast_dynamic_shape", tensorflow="BroadcastArgs")
def broadcast_dynamic_shape(x: Value, y: Value) -> Value:
    """The shape to which two shapes broadcast.

    Args:
        x: A shape, as an integer vector.
        y: Another shape.

    Returns:
        An int32 vector, or int64 if the dtype of an input needs that.
    """
    for each in (x, y):
        if each.dtype not in INTEGERS:
            raise DTypeError(f"a shape must be made of integers, got {each.dtype}")
        if each.ndim != 1:
            raise ShapeError(f"a shape must be a vector, got rank {each.ndim}")
    dtype = INT64 if any(v.dtype.itemsize == 8 or v.dtype == UINT32 for v in (x, y)) else INT32
    length = guards.larger(x.size, y.size)
    x, y = (p.concat([p.full((length - v.size,), 1, dtype), p.cast(v, dtype)], 0) for v in (x, y))
    result = p.select(p.equal(x, 1), y, x)
    fits = (p.equal(y, result) | p.equal(y, 1)) & (result >= 0)
    return p.checked(result, fits, _NO_BROADCAST)


@op("reshape", tensorflow="Reshape", onnx="Reshape")
@takes_complex
def reshape(x: Value, shape: Sizes, *, copy_zeros: bool = False, skip_zeros: bool = False) -> Value:
    """Arrange the elements of x, in row-major order, in another shape.

    Args:
        shape: The new shape. One size may be -1, and is then inferred.
        copy_zeros: Whether a 0 stands for the size of x at that axis, as in ONNX.
        skip_zeros: Whether a -1 beside a 0 is inferred from the sizes that are not 0, as in
            TensorFlow.

    Examples:
        >>> samediff.reshape(np.arange(6), (2, -1))
        array([[0, 1, 2],
               [3, 4, 5]])
    """
    wanted = read_sizes(shape, "the shape")
    env = shape_env.current()
    is_open = not env.is_export or any(sizes.bounds(n)[0] == -math.inf for n in wanted)
    if is_open and env.has_no_guards(*wanted):
        return p.reshape(x, _resolved_at_run_time(x, wanted, copy_zeros, skip_zeros))
    if copy_zeros:
        for axis, own in enumerate(x.shape[: len(wanted)]):
            if wanted[axis] != own and guards.equal(wanted[axis], 0, assume=False):
                wanted[axis] = own
    inferred_axes = [i for i, size in enumerate(wanted) if guards.equal(size, -1, assume=False)]
    known = sizes.product(read_shape([n for i, n in enumerate(wanted) if i not in inferred_axes]))
    if skip_zeros and len(inferred_axes) == 1 and guards.equal(known, 0, assume=False):
        own, others = (
            sizes.product(n for n in each if not guards.equal(n, 0, assume=False))
            for each in (x.shape, [n for i, n in enumerate(wanted) if i not in inferred_axes])
        )
        wanted[inferred_axes[0]] = own // others
    elif inferred_axes:
        divides = not guards.equal(known, 0, assume=False) and guards.equal(
            x.size % known, 0, assume=True
        )
        if len(inferred_axes) > 1 or not divides:
            raise ShapeError(f"cannot reshape {show_shape(x.shape)} to {show_shape(tuple(wanted))}")
        wanted[inferred_axes[0]] = x.size // known
    return p.reshape(x, wanted)


def _resolved_at_run_time(
    x: Value, wanted: list[Size], copy_zeros: bool, skip_zeros: bool
) -> list[Size]:
    """The shape of a reshape whose sizes are data, of which any may be 0 or -1."""
    given = [p.from_sizes(size) for size in wanted]
    for axis, own in enumerate(x.shape[: len(given)] if copy_zeros else ()):
        given[axis] = p.select(p.equal(given[axis], 0), p.from_sizes(own), given[axis])
    known = functools.reduce(p.mul, map(p.absolute, given))
    rest = p.floor_div(p.from_sizes(x.size), p.maximum(known, 1))
    if skip_zeros:
        count = p.from_sizes(sizes.product(sizes.maximum(n, 1) for n in x.shape))
        others = functools.reduce(p.mul, (p.maximum(size, 1) for size in given))
        rest = p.select(p.equal(known, 0), p.floor_div(count, others), rest)
    return [p.size_from_data(p.select(size < 0, rest, size)) for size in given]


@op("flatten_2d", onnx="Flatten")
@takes_complex
def flatten_2d(x: Value, axis: int = 1) -> Value:
    """Reshape x to a matrix.

    Args:
        axis: The first of the axes that make up the columns. Those before it make up the rows.
    """
    split = x.ndim if axis == x.ndim else read_axis(axis, x.ndim)
    return p.reshape(x, (sizes.product(x.shape[:split]), sizes.product(x.shape[split:])))


@op("flatten")
@takes_complex
def flatten(inputs: Sequence[Value], order: str = "C") -> Value:
    """Join the elements of a list of tensors into one vector.

    Args:
        order: "C" reads each tensor in row-major order, and "F" in column-major order.

    Returns:
        A vector.
    """
    if order not in ("C", "F"):
        raise ArgumentError(f"order must be 'C' or 'F', got {order!r}")
    ordered = [transpose(x) if order == "F" else x for x in promote(*at_least_one(inputs))]
    return p.concat([p.reshape(x, (x.size,)) for x in ordered], 0)


@op("transpose", "permute", tensorflow="Transpose", onnx="Transpose")
@takes_complex
def transpose(x: Value, axes: Axes = None) -> Value:
    """Permute the axes of x.

    Args:
        axes: Axis i of the result is axis `axes[i]` of x. By default the axes are reversed.

    Examples:
        >>> samediff.transpose(np.zeros((2, 3, 4)), (2, 0, 1)).shape
        (4, 2, 3)
    """
    if axes is None:
        return p.transpose(x, range(x.ndim)[::-1])
    return p.transpose(x, read_axes(read_sizes_of_rank(axes, x.ndim, "the axis"), x.ndim))


@op("expand_dims", tensorflow="ExpandDims", onnx="Unsqueeze")
@takes_complex
def expand_dims(x: Value, axis: Sizes) -> Value:
    """Insert axes of size 1.

    Args:
        axis: The position or positions of the new axes in the result.
    """
    added = read_sizes(axis, "the axis")
    axes, own = read_axes(added, x.ndim + len(added)), iter(x.shape)
    return p.reshape(x, [1 if i in axes else next(own) for i in range(x.ndim + len(added))])


@op("squeeze", tensorflow="Squeeze", onnx="Squeeze")
@takes_complex
def squeeze(x: Value, axis: Axes = None) -> Value:
    """Remove axes of size 1.

    Args:
        axis: The axis or axes to remove; by default all of size 1.
    """
    if axis is None:
        return p.reshape(x, [size for size in x.shape if not guards.equal(size, 1)])
    axes = read_axes(axis, x.ndim)
    for each in axes:
        if not guards.equal(x.shape[each], 1, assume=True):
            raise ShapeError(f"axis {each} has size {guards.show(x.shape[each])}, not 1")
    return p.reshape(x, [size for i, size in enumerate(x.shape) if i not in axes])


@op("broadcast_to", tensorflow="BroadcastTo", onnx="Expand")
@takes_complex
def broadcast_to(x: Value, shape: Sizes, *, both_ways: bool = False) -> Value:
    """Broadcast x to a shape.

    Args:
        shape: The shape of the result.
        both_ways: Whether the shape may broadcast to that of x too, as in ONNX's Expand.

    Returns:
        A tensor that repeats x along the broadcast axes.
    """
    wanted = tuple(read_shape_of_rank(shape, x.ndim))
    return p.broadcast_to(x, guards.broadcast_shapes(x.shape, wanted) if both_ways else wanted)


def at_least_one(inputs: Sequence[Value]) -> Sequence[Value]:
    if not inputs:
        raise ArgumentError("there must be at least one input")
    return inputs


@op("concat", "concatenate", tensorflow=("ConcatV2", "Concat"), onnx="Concat")
@takes_complex
def concat(inputs: Sequence[Value], axis: Sizes = 0) -> Value:
    """Join tensors along an existing axis.

    Args:
        axis: The axis to join along. The inputs' other sizes must agree.

    Returns:
        A tensor of the same rank as the inputs.

    Examples:
        >>> samediff.concat([np.array([1, 2]), np.array([3])])
        array([1, 2, 3])
    """
    parts = promote(*at_least_one(inputs))
    return p.concat(parts, read_axis(axis, parts[0].ndim))


@op("stack", tensorflow=("Pack", "Stack"))
@takes_complex
def stack(inputs: Sequence[Value], axis: Sizes = 0) -> Value:
    """Join tensors of one shape along a new axis.

    Args:
        axis: The position of the new axis in the result.

    Returns:
        A tensor with one axis more than the inputs.

    Examples:
        >>> samediff.stack([np.array([1, 2]), np.array([3, 4])], axis=1)
        array([[1, 3],
               [2, 4]])
    """
    parts = promote(*at_least_one(inputs))
    new = read_axis(axis, parts[0].ndim + 1)
    for part in parts:
        if not guards.same_shape(part.shape, parts[0].shape):
            raise ShapeError(
                f"cannot stack {show_shape(parts[0].shape)} and {show_shape(part.shape)}"
            )
    return p.concat([expand_dims(part, new) for part in parts], new)


@op("unstack", tensorflow=("Unpack", "Unstack"))
@takes_complex
def unstack(x: Value, axis: Sizes = 0, num: int | None = None) -> tuple[Value, ...]:
    """Split x into its slices along an axis: the inverse of `stack`.

    Args:
        axis: The axis to remove.
        num: The size of that axis. A graph needs it if the size is dynamic.

    Returns:
        A tuple of tensors, each with one axis fewer than x.
    """
    along = read_axis(axis, x.ndim)
    length = x.shape[along]
    count = guards.concrete(length, guess=-1) if num is None else read_size(num, "num")
    if not isinstance(count, int) or count < 0:
        raise ArgumentError(f"num must give the size of axis {along} as a fixed number")
    if not guards.equal(length, count, assume=True):
        raise ShapeError(f"axis {along} has size {guards.show(length)}, not {count}")
    limits.check_parts(count)
    return tuple(drop_axis(x, along, position) for position in range(count))


@op("split", tensorflow="Split")
@takes_complex
def split(x: Value, sections: int | Sequence[int], axis: Sizes = 0) -> tuple[Value, ...]:
    """Split x into parts along an axis, as NumPy's `split` does.

    Args:
        sections: The number of equal parts, or a list of the positions at which to cut.
        axis: The axis to split.

    Returns:
        A tuple of the parts.
    """
    along = read_axis(axis, x.ndim)
    length = x.shape[along]
    if isinstance(sections, int):
        if sections < 1 or not guards.equal(length % sections, 0, assume=True):
            raise ShapeError(
                f"cannot split a size of {guards.show(length)} in {sections} equal parts"
            )
        limits.check_parts(sections)
        step = length // sections
        return tuple(p.narrow(x, along, step * part, step) for part in range(sections))
    if not isinstance(sections, list | tuple):
        raise ArgumentError(f"sections must be an integer or a list, got {sections!r}")
    cuts = [read_size(cut, "a position") for cut in sections]
    bounds = zip([None, *cuts], [*cuts, None], strict=True)
    return tuple(slice_axis(x, along, start, stop, 1) for start, stop in bounds)
