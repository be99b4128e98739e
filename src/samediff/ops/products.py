"""Matrix products."""

from __future__ import annotations

from samediff import primitives as p
from samediff.core import guards
from samediff.core.dtypes import BOOL, INT64
from samediff.core.errors import ShapeError
from samediff.ops.promotion import promote
from samediff.ops.registry import op
from samediff.primitives import Value


@op("matmul", "mmul", tensorflow=("MatMul", "BatchMatMul", "BatchMatMulV2"), onnx="MatMul")
def matmul(a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    """a @ b, as in NumPy: leading axes broadcast, and a vector is a row or a column."""
    if a.ndim < 1 + transpose_a or b.ndim < 1 + transpose_b:
        raise ShapeError(f"ranks {a.ndim} and {b.ndim} are too low for this matrix product")
    a, b = promote(a, b)
    if a.dtype == BOOL:
        counts = matmul(
            p.cast(a, INT64), p.cast(b, INT64), transpose_a=transpose_a, transpose_b=transpose_b
        )
        return p.cast(counts, BOOL)
    a = p.swap_last_axes(a) if transpose_a else a
    b = p.swap_last_axes(b) if transpose_b else b
    left = p.reshape(a, (1, *a.shape)) if a.ndim == 1 else a
    right = p.reshape(b, (*b.shape, 1)) if b.ndim == 1 else b
    batch = guards.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    left = p.broadcast_to(left, batch + left.shape[-2:])
    if all(size == 1 for size in right.shape[:-2]):
        right = p.reshape(right, right.shape[-2:])
    else:
        right = p.broadcast_to(right, batch + right.shape[-2:])
    rows = a.shape[-2:-1]
    columns = b.shape[-1:] if b.ndim > 1 else ()
    return p.reshape(p.matmul(left, right), batch + rows + columns)
