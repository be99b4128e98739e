"""Matrix products, dense layers and einsum."""

from __future__ import annotations

import re
from collections.abc import Sequence

from samediff import primitives as p
from samediff.core.dtypes import FLOATS
from samediff.formats.onnx.export.calls import OPERATOR, like
from samediff.formats.onnx.export.operators.integer_operands import as_uint8
from samediff.formats.onnx.export.operators.operands import cast_like, fixed, may_be_zero
from samediff.formats.onnx.export.operators.quantization import quantized_product
from samediff.formats.onnx.export.operators.registry import writes
from samediff.graph.graph import Tensor
from samediff.graph_api.settings import Sizes, read_axis
from samediff.ops import arithmetic, einsum, layers, products
from samediff.primitives import Value
from samediff.shapes.sizes import Size


@writes(products.matmul)
def _matmul(
    result: Value, a: Value, b: Value, transpose_a: bool, transpose_b: bool
) -> Value | None:
    if result.dtype not in FLOATS:
        return None if transpose_a or transpose_b else _integer_product(result, a, b)
    if not transpose_a and (product := quantized_product(result, a, b, transpose_b)) is not None:
        return product
    a, b = cast_like(result, a, b)
    if a.ndim == b.ndim == 2 and (transpose_a or transpose_b):
        return like(result, "Gemm", a, b, transA=int(transpose_a), transB=int(transpose_b))
    a = p.swap_last_axes(a) if transpose_a else a
    return like(result, "MatMul", a, p.swap_last_axes(b) if transpose_b else b)


def _integer_product(result: Value, a: Value, b: Value) -> Value | None:
    left, right = as_uint8(a), as_uint8(b, per_column=True)
    if left is None or right is None or may_be_zero(a.shape[-1]):
        return None
    return like(result, "MatMulInteger", left[0], right[0], left[1], right[1])


def _is_row(bias: Value, product: Value) -> bool:
    """Whether the bias is a row that Gemm can add to the product."""
    columns = product.shape[-1:]
    fits = bias.dtype == product.dtype and bias.shape in (columns, (1, *columns))
    return product.ndim == 2 and fits


@writes(layers.linear)
def _linear(result: Value, x: Value, weights: Value, bias: Value | None) -> Value | None:
    if result.dtype not in FLOATS or not x.dtype == weights.dtype == result.dtype:
        return None
    plain = products.matmul(x, weights)
    if (product := quantized_product(plain, x, weights, False)) is None:
        if bias is not None and x.ndim == weights.ndim == 2 and _is_row(bias, result):
            return like(result, "Gemm", x, weights, bias)
        product = like(plain, "MatMul", x, weights)
    return product if bias is None else arithmetic.add(product, bias)


@writes(layers.relu_layer)
def _relu_layer(result: Value, x: Value, weights: Value, bias: Value | None) -> Value | None:
    total = _linear(result, x, weights, bias)
    return None if total is None else like(result, "Relu", total)


def _is_read_once(tensor: Tensor) -> bool:
    graph = tensor.graph
    nodes = {x.producer for x in graph.tensors.values() if x.producer}
    reads = sum(node.inputs.count(tensor) for node in nodes)
    return reads == 1 and tensor not in graph.declared_outputs


@writes(arithmetic.add)
def _add(result: Value, x: Value, y: Value) -> Value | None:
    """Fuses a bias and a matmul that has no other consumer into one Gemm."""
    if x.primitive is not p.CUSTOM_VJP or x.tensor is None or not _is_row(y, x):
        return None
    product = x.inputs[0]
    if product.primitive is not OPERATOR or product.attributes["name"] not in ("MatMul", "Gemm"):
        return None
    if [each.ndim for each in product.inputs] != [2, 2] or not _is_read_once(x.tensor):
        return None
    return like(result, "Gemm", *product.inputs, y, **product.attributes["settings"])


@writes(layers.bias_add)
def _bias_add(result: Value, x: Value, bias: Value, axis: Sizes) -> Value | None:
    return _add(result, x, bias) if read_axis(axis, x.ndim) == 1 else None


@writes(einsum.einsum)
def _einsum(result: Value, equation: str, operands: Sequence[Value]) -> Value | None:
    """Only for one or two operands, without broadcasting or repeated labels.

    More operands need a contraction order.
    """
    equation = equation.replace(" ", "")
    if result.dtype not in FLOATS or not re.fullmatch(r"[a-z]+(,[a-z]+)?->[a-z]*", equation):
        return None
    # onnxruntime crashes on an empty operand.
    if not all(fixed(x.shape) for x in operands):
        return None
    size_of: dict[str, Size] = {}
    for labels, x in zip(equation.partition("->")[0].split(","), operands, strict=True):
        pairs = zip(labels, x.shape, strict=True)
        if len(set(labels)) < len(labels) or any(size_of.setdefault(k, n) != n for k, n in pairs):
            return None
    return like(result, "Einsum", *cast_like(result, *operands), equation=equation)
