"""Products, linear systems and factorisations."""

from __future__ import annotations

import numpy as np

from samediff.core.dtypes import INT32
from samediff.formats.operands import in_dtype
from samediff.formats.tensorflow.converters.operands import fixed, transposed
from samediff.formats.tensorflow.converters.table import converts, converts_directly, direct
from samediff.formats.tensorflow.node import Converted, TensorFlowNode
from samediff.graph_api.variable import Variable
from samediff.ops import products
from samediff.ops.einsum import einsum
from samediff.ops.linalg import factorisations, systems

converts_directly("Cross LogMatrixDeterminant MatrixDeterminant")


@converts("MatMul")
def _matmul(node: TensorFlowNode) -> Variable:
    options = {name: node.take(name, False) for name in ("transpose_a", "transpose_b")}
    return products.matmul(*node.inputs, **options)


@converts("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def _batch_matmul(node: TensorFlowNode) -> Variable:
    node.ignore("grad_x", "grad_y")
    dtype = node.take("Tout", node.input(0).dtype)
    return products.matmul(
        *(in_dtype(x, dtype) for x in node.inputs),
        transpose_a=node.take("adj_x", False),
        transpose_b=node.take("adj_y", False),
    )


@converts("Einsum")
def _einsum(node: TensorFlowNode) -> Variable:
    return in_dtype(einsum(node.take("equation"), *node.inputs), node.input(0).dtype)


@converts("MatrixInverse")
def _inverse(node: TensorFlowNode) -> Converted:
    return transposed(direct(node)) if node.take("adjoint", False) else direct(node)


@converts("MatrixSolve")
def _solve(node: TensorFlowNode) -> Variable:
    return systems.solve(*node.inputs, adjoint=node.take("adjoint", False))


@converts("MatrixTriangularSolve")
def _triangular_solve(node: TensorFlowNode) -> Variable:
    lower, adjoint = node.take("lower", True), node.take("adjoint", False)
    return systems.triangular_solve(*node.inputs, lower=lower, adjoint=adjoint)


@converts("MatrixSolveLs")
def _least_squares(node: TensorFlowNode) -> Variable:
    penalty = fixed(node, 2) if node.take("fast", True) else 0.0
    return systems.lstsq(node.input(0), node.input(1), l2_regularizer=penalty)


@converts("Cholesky")
def _cholesky(node: TensorFlowNode) -> Variable:
    return factorisations.cholesky(node.input(0), symmetrize=False)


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
        return factorisations.svd(x, compute_uv=False), np.zeros((), x.dtype), np.zeros((), x.dtype)
    u, values, vh = factorisations.svd(x, full_matrices=full)
    return values, u, transposed(vh)


@converts("SelfAdjointEigV2")
def _eigh(node: TensorFlowNode) -> Converted:
    x = node.input(0)
    if node.take("compute_v", True):
        return factorisations.eigh(x, symmetrize=False)
    return factorisations.eigvalsh(x, symmetrize=False), np.zeros((), x.dtype)
