"""Attention, as the operator of opset 23."""

from __future__ import annotations

from samediff import primitives as p
from samediff.core.dtypes import BOOL, FLOAT32
from samediff.formats.onnx.export.calls import has_operator, operator
from samediff.formats.onnx.export.operators.operands import may_be_zero, zero_padded
from samediff.formats.onnx.export.operators.registry import writes
from samediff.ops import attention
from samediff.primitives import Value
from samediff.shapes import guards, sizes
from samediff.shapes.sizes import Size


def _attended(
    queries: Value, keys: Value, values: Value, mask: Value | None, *, scaled: bool
) -> Value:
    """The operator takes (batch, heads, length, size), and broadcasts only its mask's first two."""
    masks = [] if mask is None else [p.cast(mask, BOOL)]
    *leading, rows, columns = guards.broadcast_shapes(
        (*queries.shape[:-1], 1),
        (*keys.shape[:-2], 1, keys.shape[-2]),
        (*values.shape[:-2], 1, 1),
        *(x.shape for x in masks),
    )
    front = sizes.product(leading[:-1]), sizes.product(leading[-1:])

    def with_four_axes(x: Value, *last: Size) -> Value:
        return p.reshape(p.broadcast_to(x, (*leading, *last)), (*front, *last))

    inputs = [
        with_four_axes(p.cast(x, FLOAT32), length, x.shape[-1])
        for x, length in ((queries, rows), (keys, columns), (values, columns))
    ]
    for visible in masks:
        own = (1, 1, *visible.shape[:-2])[-2:]
        is_shared = len(leading) <= 2
        inputs.append(
            p.broadcast_to(visible, (*own, rows, columns))
            if is_shared
            else with_four_axes(visible, rows, columns)
        )
    # onnxruntime refuses an empty input.
    inputs = [zero_padded(x, tuple(sizes.maximum(n, 1) for n in x.shape)) for x in inputs]
    shape = *inputs[0].shape[:-1], values.shape[-1]
    result = operator("Attention", inputs, FLOAT32, shape, scale=None if scaled else 1.0)
    for axis, size in enumerate((*front, rows)):
        result = result if size == shape[axis] else p.narrow(result, axis, 0, size)
    result = p.reshape(result, (*leading, rows, values.shape[-1]))
    for visible in masks:
        # Runtimes differ on a query that sees no key.
        result = p.select(p.reduce("max", visible, range(visible.ndim)[-1:]), result, 0)
    return result


def _fits(result: Value, *head_sizes: Size) -> bool:
    is_plain = result.dtype == FLOAT32 and not any(map(may_be_zero, head_sizes))
    return is_plain and has_operator("Attention")


@writes(attention.dot_product_attention)
def _attention(
    result: Value, queries: Value, keys: Value, values: Value, mask: Value | None, scaled: bool
) -> Value | None:
    if not _fits(result, queries.shape[-1], values.shape[-1]):
        return None
    return _attended(queries, keys, values, mask, scaled=scaled)


@writes(attention.multi_head_dot_product_attention)
def _multi_head_attention(
    result: Value, mask: Value | None, scaled: bool, **tensors: Value
) -> Value | None:
    if not _fits(result, tensors["wq"].shape[-1], tensors["wv"].shape[-1]):
        return None
    inputs = [tensors[x] for x in ("queries", "keys", "values", "wq", "wk", "wv", "wo")]
    return attention.in_heads(_attended, inputs, mask, scaled)
