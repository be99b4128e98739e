"""Products, diagonals and factorisations."""

from __future__ import annotations

from typing import Any

from samediff.core.dtypes import BOOL, INT32
from samediff.core.errors import FormatError
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call
from samediff.formats.flatgraph.emitter import Emitter, Ref
from samediff.formats.flatgraph.operations.reductions import reduction
from samediff.formats.flatgraph.operations.table import (
    map_op,
    map_ops,
    reads,
    reads_backward,
    refuses,
    writes,
)
from samediff.formats.operands import rank_of


def _is_square(node: BoundNode) -> bool:
    shape = node.tensor("a").shape
    return shape is None or shape[-1] == shape[-2]


def _same_batch(a: Ref, b: Ref) -> bool:
    """Whether both are matrices with the same batch shape, as far as is known."""
    if a.shape is None or b.shape is None:
        return True
    return len(a.shape) == len(b.shape) > 1 and a.shape[:-2] == b.shape[:-2]


def _are_matrices(node: BoundNode) -> bool:
    return _same_batch(node.tensor("a"), node.tensor("b"))


def _has_one_solution(node: BoundNode) -> bool:
    """ND4J inverts the normal equations, which a wide matrix makes singular."""
    rows, columns = (node.tensor("a").shape or (None, None))[-2:]
    is_tall = isinstance(rows, int) and isinstance(columns, int) and rows >= columns
    return _are_matrices(node) and bool(is_tall or node.fixed("l2_regularizer"))


for _name in ("eig", "sqrtm"):
    refuses(_name, "which Java cannot put in a graph")
# ND4J's importers add a flag that asks to compute in place.
map_op("matrix_determinant", inputs="a", bools="_?")
map_ops("matrix_inverse logdet", inputs="a", bools="_?", written=False)
map_op("cholesky", inputs="a", written=False)
map_op("lu", inputs="a", ints="_?", when=_is_square)
map_op("solve", inputs="a b", bools="adjoint?", written=False)
map_op("triangular_solve", inputs="a b", bools="lower? adjoint?", written=False)
map_op("lstsq solve_ls", inputs="a b", floats="l2_regularizer?", bools="_?", when=_has_one_solution)
map_ops("diag diag_part trace", bools="_?", written=False)
map_op("triu", ints="k?", written=False)
map_op("triu_bp", inputs="x eps", ints="k?", written=False)
map_op("matrix_set_diag", inputs="x diagonal", bools="_?", written=False)
map_op("matrix_band_part", inputs="x lower? upper?", ints="lower? upper?", written=False)
map_op("cross", inputs="a b", written=False)


def swap_last_axes(call: Call, x: Any) -> Any:
    rank = rank_of(x)
    return x if rank < 2 else call.add("transpose", x, [*range(rank - 2), rank - 1, rank - 2])


@reads("matmul", "mmul")
def _matmul(call: Call) -> Any:
    """The second float scales a third input, which only the import of ONNX's Gemm gives."""
    (a, b, bias), flips = call.operands(2, 1), call.ints(0, 0, 0, 0)
    alpha, beta = call.floats(0, 1, 0)
    flip_a, flip_b = (bool(flip) and x.ndim != 1 for flip, x in zip(flips, (a, b), strict=False))
    product = call.add("matmul", a, b, transpose_a=flip_a, transpose_b=flip_b)
    product = swap_last_axes(call, product) if flips[2] else product
    product = product if alpha == 1 else product * alpha
    return product if bias is None or not beta else product + bias * beta


def matmul(out: Emitter, a: Ref, b: Ref, flip_a: bool = False, flip_b: bool = False) -> Ref:
    fields = {"transposeA": flip_a, "transposeB": flip_b, "transposeResult": False}
    return out.op("matmul", [a, b], a.dtype, ints=[flip_a, flip_b, 0], properties=fields)


@writes("matmul")
def _write_matmul(node: BoundNode) -> Ref:
    a, b = node.operands("a", "b")
    require(_same_batch(a, b) and node.dtype != BOOL and 0 not in (a.shape or ()))
    return matmul(node.out, a, b, bool(node["transpose_a"]), bool(node["transpose_b"]))


@reads("batched_gemm")
def _batched_gemm(call: Call) -> Any:
    """The inputs are the factors alpha and beta, all left operands, and all right ones."""
    count, odd = divmod(len(call.inputs) - 2, 2)
    if count < 1 or odd or len(call.node.ints) < 2:
        raise FormatError("it needs two factors, pairs of matrices and two flags")
    (alphas, _, *matrices), (flip_a, flip_b) = call.inputs, map(bool, call.node.ints[:2])
    alphas = call.add("broadcast_to", alphas.flatten(), [count])
    return tuple(
        call.add("matmul", a, b, transpose_a=flip_a, transpose_b=flip_b) * alphas[i]
        for i, (a, b) in enumerate(zip(matrices[:count], matrices[count:], strict=True))
    )


@reads("tensordot", "tensormmul")
def _tensordot(call: Call) -> Any:
    """The integer arguments hold, for each operand, a count and then that many axes."""
    count, *rest = call.node.ints or [-1]
    if count < 0 or len(rest) != 2 * count + 1:
        raise FormatError(f"{call.node.ints} are not two lists of axes")
    return call.add("tensordot", *call.operands(2), (rest[:count], rest[count + 1 :]))


reads_backward("matmul_bp", "matmul")
reads_backward("tensormmul_bp", "tensordot")


@reads("matrix_diag")
def _matrix_diag(call: Call) -> Any:
    (x,) = call.operands(1)
    diagonal = call.add("eye", call.add("size_at", x, -1), dtype="bool")
    return call.add("select", diagonal, x[..., None], 0)


@reads("matrix_diag_part")
def _matrix_diag_part(call: Call) -> Any:
    (x,) = call.operands(1)
    count = call.add("minimum", call.add("size_at", x, -1), call.add("size_at", x, -2))
    positions = call.add("range", count)
    return x[..., positions, positions]


@reads("log_matrix_determinant")
def _log_absolute_determinant(call: Call) -> Any:
    return call.add("slogdet", *call.operands(1))[1]


@writes("logdet")
def _write_logdet(node: BoundNode) -> Ref:
    """From the pivots, since ND4J's op takes only symmetric positive definite matrices."""
    out, dtype = node.out, node.dtype
    factors, _ = out.ops("lu", node.operands("a"), [dtype, INT32])
    pivots = out.op("abs", [out.op("matrix_diag_part", [factors], dtype)], dtype)
    return reduction(out, "reduce_sum", [out.op("log", [pivots], dtype)], [-1], keepdims=False)


@reads("qr")
def _qr(call: Call) -> Any:
    return call.add("qr", *call.operands(1), "complete" if call.bools(0, False)[0] else "reduced")


@reads("svd")
def _svd(call: Call) -> Any:
    (a,), (full, vectors, _) = call.operands(1), call.ints(2, 0)
    result = call.add("svd", a, full_matrices=bool(full), compute_uv=bool(vectors))
    return (result[1], result[0], swap_last_axes(call, result[2])) if vectors else result


@writes("svd")
def _write_svd(node: BoundNode) -> list[Ref]:
    """The vectors' signs would be ND4J's own, so only the values are written."""
    require(not node["compute_uv"])
    ints = [bool(node["full_matrices"]), 0, 16]
    return node.out.ops("svd", node.operands("a"), node.dtypes, ints=ints)
