"""Ops that make a tensor from sizes and bounds.

Args:
    x: The tensor whose shape is copied.
    dtype: The dtype of the result; by default that of x.

Returns:
    A tensor in the shape of x.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from samediff import primitives as p
from samediff.core.dtypes import DIFFERENTIABLE, FLOAT64, FLOATS, INT64, as_dtype
from samediff.core.errors import ArgumentError, ExecutionError, Failure, ShapeError
from samediff.graph_api.promotion import common_type, convert, promote, promote_to_float, to_double
from samediff.graph_api.registry import op, takes_complex
from samediff.graph_api.settings import Sizes, read_shape, read_size
from samediff.ops.shapes import at_least_one
from samediff.primitives import Value
from samediff.shapes import guards, shape_env, sizes

Bound: TypeAlias = float | Sizes

_LONGEST_RANGE = 2.0**62
_ENDLESS = Failure(ExecutionError, "a range needs finite bounds and a step that is not 0")


@op("fill", "full", tensorflow="Fill")
@takes_complex
def fill(shape: Sizes, value: Value, dtype: Any = None) -> Value:
    """A tensor of the given shape, filled with a value.

    Args:
        shape: The shape of the result.
        value: A scalar, or a tensor that broadcasts to the shape.
        dtype: The dtype of the result; by default that of the value.

    Returns:
        The filled tensor.
    """
    typed = convert(value, value.dtype if dtype is None else as_dtype(dtype))
    return p.broadcast_to(typed, read_shape(shape))


@op("zeroslike", "zeros_like", tensorflow="ZerosLike")
@takes_complex
def zeros_like(x: Value, dtype: Any = None) -> Value:
    """Zeros in the shape of x."""
    return p.full(x.shape, 0, x.dtype if dtype is None else as_dtype(dtype))


@op("ones_as", "ones_like", tensorflow="OnesLike")
@takes_complex
def ones_like(x: Value, dtype: Any = None) -> Value:
    """Ones in the shape of x."""
    return p.full(x.shape, 1, x.dtype if dtype is None else as_dtype(dtype))


@op("set_scalar", "scalar_set")
@takes_complex
def scalar_set(x: Value, value: Value) -> Value:
    """Copies of a value, in the shape and the dtype of x.

    Args:
        value: A scalar, or a tensor that broadcasts to x.
    """
    return p.broadcast_to(convert(value, x.dtype), x.shape)


def _is_floating(bound: Bound) -> bool:
    return bound.dtype in FLOATS if isinstance(bound, Value) else isinstance(bound, float)


def _integer_range(start: Any, stop: Any, step: Any) -> Value:
    first, last = read_size(start, "start"), read_size(stop, "stop")
    stride = read_size(step, "step")
    if shape_env.current().has_no_guards(stride) and not isinstance(stride, int):
        count = sizes.maximum(-((first - last) // stride), 0)
        return p.iota(count) * p.from_sizes(stride) + p.from_sizes(first)
    stride = guards.concrete(stride, guess=1)
    if stride == 0:
        raise ArgumentError("step must not be 0")
    span = last - first if stride > 0 else first - last
    count = guards.larger(sizes.ceil_div(span, abs(stride)), 0)
    return p.iota(count) * stride + p.from_sizes(first)


def _scalar(bound: Bound) -> Value:
    if isinstance(bound, int | float):
        return p.number(bound)
    if not isinstance(bound, Value):
        return p.from_sizes(read_size(bound, "a bound of a range"))
    if not guards.equal(bound.size, 1, assume=True):
        raise ShapeError(f"a range takes scalars, got shape {guards.show_shape(bound.shape)}")
    return p.reshape(bound, ())


def _float_range(start: Value, stop: Value, step: Value) -> Value:
    start, stop, step = (p.cast(x, FLOAT64).folded() for x in (start, stop, step))
    # Folding each float here gives constant bounds a fixed size. A count has no gradient to lose.
    steps = p.ceil(((stop - start).folded() / step).folded()).folded()
    count = p.maximum(p.cast(steps, INT64), 0)
    is_finite = p.absolute(steps).folded() < _LONGEST_RANGE
    length = p.size_from_data(p.checked(count, is_finite, _ENDLESS))
    return start + p.cast(p.iota(length), FLOAT64) * step


@op("range", "arange", tensorflow="Range", onnx="Range")
def arange(start: Bound, stop: Bound | None = None, step: Bound = 1, dtype: Any = None) -> Value:
    """The numbers start, start + step and so on, up to but not including `stop`.

    Args:
        start: The first number. Without `stop`, it is the end, and the range starts at 0.
        stop: The end of the range.
        step: The difference between neighbours, which must not be 0.
        dtype: The dtype of the result. By default integers give int64, and floats their promoted
            dtype. Only Variables have a dtype here: a NumPy scalar counts as a Python number.

    Returns:
        A vector.

    Examples:
        >>> samediff.range(2, 10, 3)
        array([2, 5, 8])
    """
    given = (0, start, step) if stop is None else (start, stop, step)
    if any(map(_is_floating, given)):
        bounds = list(map(_scalar, given))
        values, default = _float_range(*bounds), common_type(bounds)
    else:
        values, default = _integer_range(*given), INT64
    return p.cast(values, default if dtype is None else as_dtype(dtype))


@op("lin_space", "linspace", tensorflow="LinSpace")
@takes_complex
def linspace(
    start: Value, stop: Value, num: Sizes, dtype: Any = None, *, endpoint: bool = True
) -> Value:
    """Evenly spaced values from start to stop.

    Args:
        start: The first value, a scalar or a tensor.
        stop: The last value, which broadcasts with `start`.
        num: The number of values.
        dtype: The dtype of the result; by default the bounds' floating dtype, or float64. As in
            NumPy, an integer dtype rounds down.
        endpoint: Whether `stop` itself is included.

    Returns:
        A tensor with a new first axis of size `num`.
    """
    result = promote_to_float(start, stop)[0].dtype if dtype is None else as_dtype(dtype)
    start, stop = p.broadcast(*promote(to_double(start), to_double(stop)))
    (count,) = read_shape(read_size(num, "num"))
    positions = p.positions_along(count, 0, start.ndim + 1)
    gaps = p.maximum(p.from_sizes(count - 1 if endpoint else count), 1)
    values = start + p.cast(positions, start.dtype) * ((stop - start) / p.cast(gaps, start.dtype))
    values = p.select(p.equal(positions, gaps), stop, values)
    return p.cast(values if result in DIFFERENTIABLE else p.floor(values), result)


@op("meshgrid")
@takes_complex
def meshgrid(inputs: Sequence[Value], *, indexing: str = "xy") -> tuple[Value, ...]:
    """Coordinate grids: each vector of a list, broadcast over the grid that they span together.

    Args:
        inputs: One or more vectors.
        indexing: With "ij", vector i runs along axis i. "xy" swaps the first two axes.

    Returns:
        A tuple with one grid for each vector.
    """
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"indexing must be 'xy' or 'ij', got {indexing!r}")
    axes = list(range(len(at_least_one(inputs))))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shape = [inputs[axis].size for axis in axes]
    return tuple(
        p.broadcast_to(p.reshape(x, [x.size if axis == i else 1 for axis in axes]), shape)
        for i, x in enumerate(inputs)
    )
