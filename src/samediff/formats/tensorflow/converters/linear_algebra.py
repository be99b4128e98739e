"""Products, linear systems and factorisations."""

from __future__ import annotations

import numpy as np

from samediff.core.dtypes import INT32
from samediff.formats.operands import in_dtype
from samediff.formats.tensorflow.converters.direct import converts_directly, direct
from samediff.formats.tensorflow.converters.operands import conjugated, fixed, transposed
from samediff.formats.tensorflow.node import CONVERTERS, Converted, TensorFlowNode, converts
from samediff.graph_api.variable import Variable
from samediff.ops import products
from samediff.ops.einsum import einsum
from samediff.ops.linalg import factorisations, systems

converts_directly("Cross MatrixDeterminant")


CONVERTERS.update(
    Cholesky=lambda node: factorisations.cholesky(node.input(0), symmetrize=False),
    Einsum=lambda node: in_dtype(einsum(node.take("equation"), *node.inputs), node.input(0).dtype),
    MatrixSolve=lambda node: systems.solve(*node.inputs, adjoint=node.take("adjoint", False)),
)


@converts("MatMul")
def _matmul(node: TensorFlowNode) -> Variable:
    options = {name: node.take(name, False) for name in ("transpose_a", "transpose_b")}
    return products.matmul(*node.inputs, **options)


@converts("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def _batch_matmul(node: TensorFlowNode) -> Variable:
    node.ignore("grad_x", "grad_y")
    dtype = node.take("Tout", node.input(0).dtype)
    a, b = (in_dtype(x, dtype) for x in node.exactly(2))
    adjoint_a, adjoint_b = node.take("adj_x", False), node.take("adj_y", False)
    a, b = conjugated(a) if adjoint_a else a, conjugated(b) if adjoint_b else b
    return products.matmul(a, b, transpose_a=adjoint_a, transpose_b=adjoint_b)


@converts("LogMatrixDeterminant")
def _log_determinant(node: TensorFlowNode) -> Converted:
    sign, logarithm = direct(node)
    return sign, in_dtype(logarithm, sign.dtype)


@converts("MatrixInverse")
def _inverse(node: TensorFlowNode) -> Converted:
    return conjugated(transposed(direct(node))) if node.take("adjoint", False) else direct(node)


@converts("MatrixTriangularSolve")
def _triangular_solve(node: TensorFlowNode) -> Variable:
    lower, adjoint = node.take("lower", True), node.take("adjoint", False)
    return systems.triangular_solve(*node.inputs, lower=lower, adjoint=adjoint)


@converts("MatrixSolveLs")
def _least_squares(node: TensorFlowNode) -> Variable:
    penalty = fixed(node, 2) if node.take("fast", True) else 0.0
    return systems.lstsq(node.input(0), node.input(1), l2_regularizer=penalty)


@converts("Lu")
def _lu(node: TensorFlowNode) -> Converted:
    factors, order = direct(node)
    return factors, in_dtype(order, node.take("output_idx_type", INT32))


@converts("Qr")
def _qr(node: TensorFlowNode) -> Converted:
    mode = "complete" if node.take("full_matrices", False) else "reduced"
    return factorisations.qr(node.input(0), mode)


@converts("Svd")
def _svd(node: TensorFlowNode) -> Converted:
    x, full = node.input(0), node.take("full_matrices", False)
    if not node.take("compute_uv", True):
        values = in_dtype(factorisations.svd(x, compute_uv=False), x.dtype)
        return values, np.zeros((), x.dtype), np.zeros((), x.dtype)
    u, values, vh = factorisations.svd(x, full_matrices=full)
    return in_dtype(values, x.dtype), u, conjugated(transposed(vh))


@converts("SelfAdjointEigV2")
def _eigh(node: TensorFlowNode) -> Converted:
    x = node.input(0)
    if node.take("compute_v", True):
        values, vectors = factorisations.eigh(x, symmetrize=False)
        return in_dtype(values, x.dtype), vectors
    return in_dtype(factorisations.eigvalsh(x, symmetrize=False), x.dtype), np.zeros((), x.dtype)


@converts("Eig")
def _eig(node: TensorFlowNode) -> Converted:
    if node.take("compute_v", True):
        return factorisations.eig(node.input(0))
    values = factorisations.eigvals(node.input(0))
    return values, np.zeros((), values.dtype)
