"""Primitives that only choose which element is read: index arithmetic in a kernel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from samediff.core.dtypes import Array, DType, Scalar
from samediff.core.errors import ShapeError
from samediff.ir.batching import ELEMENTWISE, BatchAxis, BatchRule
from samediff.ir.value import PRIMITIVES, Primitive, Value, constant, from_sizes
from samediff.primitives.sources import iota
from samediff.shapes import guards, shape_env, sizes
from samediff.shapes.guards import show_shape
from samediff.shapes.sizes import Size


def _reshape_reference(x: Array, shape: tuple[int, ...]) -> Array:
    return x.reshape(shape)


# A reshape may merge a batch axis with others, which `transforms/batching/axes.py` follows.
RESHAPE = Primitive(
    "reshape",
    "view",
    _reshape_reference,
    lambda grad, out, x, shape: (respell(grad, x.shape),),
    symbolic_eval=_reshape_reference,
    batching=BatchRule(lambda value: ()),
)


def reshape(x: Value, shape: Sequence[Size]) -> Value:
    shape = tuple(shape)
    if shape == x.shape:
        return x
    if not guards.equal(x.size, sizes.product(shape), assume=True):
        raise ShapeError(f"cannot reshape {show_shape(x.shape)} to {show_shape(shape)}")
    return respell(x, shape)


def respell(x: Value, shape: Sequence[Size]) -> Value:
    """A reshape without a guard, to sizes that are known to hold as many elements."""
    shape = tuple(shape)
    return x if shape == x.shape else RESHAPE.apply((x,), x.dtype, shape, shape=shape)


def _transposed_axes(value: Value) -> Iterator[BatchAxis]:
    return (BatchAxis((source,), axis) for axis, source in enumerate(value.attributes["axes"]))


def _vectorise_transpose(value: Value, count: Size, mapped: Sequence[bool], x: Value) -> Value:
    return transpose(x, [0, *(axis + 1 for axis in value.attributes["axes"])])


TRANSPOSE = Primitive(
    "transpose",
    "view",
    np.transpose,
    lambda grad, out, x, axes: (transpose(grad, inverse_order(axes)),),
    symbolic_eval=np.transpose,
    batching=BatchRule(_transposed_axes, _vectorise_transpose),
)


def transpose(x: Value, axes: Sequence[int]) -> Value:
    """Axis i of the result is axis `axes[i]` of x."""
    if sorted(axes) != list(range(x.ndim)):
        raise ShapeError(f"{tuple(axes)} is not an order of the axes of {show_shape(x.shape)}")
    if list(axes) == sorted(axes):
        return x
    return TRANSPOSE.apply((x,), x.dtype, tuple(x.shape[i] for i in axes), axes=tuple(axes))


def inverse_order(axes: Sequence[int]) -> list[int]:
    """The transposition that undoes this one."""
    return sorted(range(len(axes)), key=axes.__getitem__)


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(destination, source)
    return transpose(x, order)


def swap_last_axes(x: Value) -> Value:
    return transpose(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


# Only a literal 1 is broadcast, so a symbolic size that turns out to be 1 needs a guard. An export
# has no guards, and may broadcast any size that differs from the result's.
# The VJP rule is a sum, so `reductions.py` attaches it.
BROADCAST = Primitive(
    "broadcast", "view", np.broadcast_to, None, np.broadcast_to, batching=ELEMENTWISE
)


def broadcast_to(x: Value, shape: Sequence[Size]) -> Value:
    shape = tuple(shape)
    if x.shape == shape:
        return x
    padded = (1,) * (len(shape) - x.ndim) + x.shape
    if x.ndim <= len(shape) and shape_env.compiling_env():
        x = _repeated_if_one(reshape(x, padded), shape) if _may_be_one(padded, shape) else x
        padded = (1,) * (len(shape) - x.ndim) + x.shape
    source = [_source_size(have, want) for have, want in zip(padded, shape, strict=False)]
    if x.ndim > len(shape) or None in source:
        raise ShapeError(f"cannot broadcast {show_shape(x.shape)} to {show_shape(shape)}")
    x = reshape(x, [size for size in source if size is not None])
    return x if x.shape == shape else BROADCAST.apply((x,), x.dtype, shape, shape=shape)


def _may_be_one(have: Sequence[Size], want: Sequence[Size]) -> list[int]:
    """The axes whose size, in some iteration of a loop, may be 1 rather than the wanted one."""
    return [
        axis
        for axis, (own, wanted) in enumerate(zip(have, want, strict=True))
        if own != wanted and shape_env.current().has_no_guards(own)
    ]


def _repeated_if_one(x: Value, shape: Sequence[Size]) -> Value:
    """x with the wanted sizes on those axes, by a gather whose step is 0 where a size is 1."""
    for axis in _may_be_one(x.shape, shape):
        own, wanted = x.shape[axis], shape[axis]
        if not guards.equal((own - 1) * (own - wanted), 0, assume=True):
            raise ShapeError(
                f"cannot broadcast {show_shape(x.shape)} to {show_shape(tuple(shape))}"
            )
        indices = iota(wanted) * from_sizes(sizes.one_if_at_most(2, own))
        spread = (*x.shape[:axis], wanted, *x.shape[axis + 1 :])
        # By name, since `movement` imports this module.
        x = PRIMITIVES["gather"].apply((x, indices), x.dtype, spread, axis=axis)
    return x


def _source_size(have: Size, want: Size) -> Size | None:
    if have in (1, want) or (not isinstance(have, int) and shape_env.current().is_export):
        return have
    if sizes.when_known(have) != "per iteration" == sizes.when_known(want) and guards.equal(
        have, 1
    ):
        return 1
    if guards.equal(have, want, assume=True):
        return have
    return 1 if guards.equal(have, 1, assume=True) else None


def broadcast(*values: Value) -> list[Value]:
    shape = guards.broadcast_shapes(*(x.shape for x in values))
    return [broadcast_to(x, shape) for x in values]


def repeated(x: Value, count: Size) -> Value:
    """`count` copies of x, along a new first axis."""
    return broadcast_to(respell(x, (1, *x.shape)), (count, *x.shape))


def full(shape: Sequence[Size], value: Scalar, dtype: DType) -> Value:
    return broadcast_to(constant(value, dtype), shape)


def positions_along(length: Size, axis: int, rank: int) -> Value:
    """0 to length - 1 along one axis of an int64 array whose other sizes are 1."""
    return reshape(iota(length), [length if i == axis else 1 for i in range(rank)])


def zeros_like(x: Value) -> Value:
    return full(x.shape, 0, x.dtype)


def under_views(x: Value) -> Value:
    """The value that x is a view of, or x itself."""
    while x.primitive.role == "view":
        (x,) = x.inputs
    return x


def under_reshapes(x: Value) -> Value:
    while x.primitive is RESHAPE:
        (x,) = x.inputs
    return x
