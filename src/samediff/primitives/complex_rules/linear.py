"""Complex rules of the primitives that move, add and convert elements, and of running products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import BOOL, COMPLEX, COMPLEX128, DType, real_type
from samediff.core.errors import DTypeError
from samediff.ir.value import Value
from samediff.primitives.complex_parts import from_pairs, to_pairs
from samediff.primitives.complex_rules.formulas import expands
from samediff.primitives.cumulative import CUMULATE
from samediff.primitives.loops import scan
from samediff.primitives.scatters import SCATTERS
from samediff.primitives.windows import OVERLAP_ADD, WINDOWS
from samediff.shapes import sizes


def on_each_part(value: Value) -> Value:
    """f(x + iy) = f(x) + i f(y). Real operands, such as indices, serve both parts."""

    def applied(part: Callable[[Value], Value]) -> Value:
        inputs = [part(x) if x.dtype in COMPLEX else x for x in value.inputs]
        dtype = real_type(value.dtype)
        return value.primitive.apply(inputs, dtype, value.shape, **value.attributes)

    return p.from_parts(applied(p.real), applied(p.imag))


for _primitive in (
    *(p.RESHAPE, p.TRANSPOSE, p.BROADCAST, p.STRIDED_SLICE, WINDOWS),
    *(p.GATHER, p.CONCAT, p.PAD, p.SELECT),
    *(p.add.primitive, p.sub.primitive, p.neg.primitive, OVERLAP_ADD),
    p.STOP_GRADIENT,
):
    _primitive.complex_rule = on_each_part


def _on_pairs(value: Value) -> Value:
    """An update of both parts at once, so that it can be made in the array's own memory."""
    inputs = [to_pairs(x) if x.dtype in COMPLEX else x for x in value.inputs]
    attributes = dict(value.attributes)
    if value.primitive is p.UPDATE_SLICE:
        attributes = {"starts": (*attributes["starts"], 0), "steps": (*attributes["steps"], 1)}
    return from_pairs(value.primitive.apply(inputs, inputs[0].dtype, inputs[0].shape, **attributes))


for _primitive in p.UPDATE_SLICE, p.SCATTER_ADD, SCATTERS["update"]:
    _primitive.complex_rule = _on_pairs


@expands(p.UNDEFINED)
def _undefined(shape: Any, dtype: DType) -> Value:
    return p.from_parts(*(p.undefined(shape, real_type(dtype)) for _ in range(2)))


@expands(p.CAST)
def _cast(z: Value, dtype: DType) -> Value:
    if dtype == BOOL:
        return ~p.equal(z, 0)
    if dtype not in COMPLEX:
        raise DTypeError(
            f"converting {z.dtype} to {dtype} would drop the imaginary part; take real or abs first"
        )
    x = p.cast(p.real(z), real_type(dtype))
    return p.from_parts(x, p.cast(p.imag(z), x.dtype) if z.dtype in COMPLEX else p.zeros_like(x))


def _running_product(z: Value, *, exclusive: bool, reverse: bool) -> tuple[Value, Value]:
    """The product along the first axis, and those on the way. No real primitive gives them."""

    def step(carries: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
        before = p.from_parts(*carries)
        after = before * p.cast(p.from_parts(*slices), COMPLEX128)
        return [*p.parts(after)], [*p.parts(p.cast(before if exclusive else after, z.dtype))]

    one = p.full(z.shape[1:], 1, COMPLEX128)
    total, rows = scan(step, p.parts(one), p.parts(z), reverse=reverse)
    return p.cast(p.from_parts(*total), z.dtype), p.from_parts(*rows)


def _reduce(value: Value) -> Value:
    (z,), axes = value.inputs, value.attributes["axes"]
    if value.attributes["kind"] != "prod":
        return on_each_part(value)
    kept = [axis for axis in range(z.ndim) if axis not in axes]
    shape = sizes.product(z.shape[axis] for axis in axes), *(z.shape[axis] for axis in kept)
    factors = p.respell(p.transpose(z, [*axes, *kept]), shape)
    return p.respell(_running_product(factors, exclusive=False, reverse=False)[0], value.shape)


def _cumulate(value: Value) -> Value:
    (z,), settings = value.inputs, dict(value.attributes)
    if settings.pop("kind") == "sum":
        return on_each_part(value)
    axis = settings.pop("axis")
    order = [axis, *(each for each in range(z.ndim) if each != axis)]
    _, rows = _running_product(p.transpose(z, order), **settings)
    return p.transpose(rows, [order.index(each) for each in range(z.ndim)])


p.REDUCE.complex_rule, CUMULATE.complex_rule = _reduce, _cumulate
