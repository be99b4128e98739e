"""Products of matrices and of vectors.

Args:
    transpose_a: Whether to swap the last two axes of a first.
    transpose_b: Whether to swap the last two axes of b first.
"""

from __future__ import annotations

from collections.abc import Sequence

from samediff import primitives as p
from samediff.core.dtypes import BOOL, INT64, working_type
from samediff.core.errors import ArgumentError, ShapeError
from samediff.graph_api.promotion import promote, promote_to_number, sum_type, widen
from samediff.graph_api.registry import op, takes_complex
from samediff.graph_api.settings import Axes, Sizes, read_axis
from samediff.ops.reductions import reduce_sum
from samediff.ops.shapes import at_least_one
from samediff.primitives import Value
from samediff.shapes import guards


@op("matmul", "mmul", tensorflow=("MatMul", "BatchMatMul", "BatchMatMulV2"), onnx="MatMul")
@takes_complex
def matmul(a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    """The matrix product a @ b, as in NumPy. Leading axes broadcast.

    Args:
        a: A tensor of shape (..., m, k), or a vector, which counts as a row.
        b: A tensor of shape (..., k, n), or a vector, which counts as a column.

    Returns:
        A tensor of shape (..., m, n), without the axis that a vector lacks.

    Examples:
        >>> samediff.matmul(np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([1.0, 10.0]))
        array([21., 43.])
    """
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
    # A batch of one on both sides stays a batch, so that the attention pass can match it.
    is_shared = right.shape[:-2] != batch and all(size == 1 for size in right.shape[:-2])
    left = p.broadcast_to(left, batch + left.shape[-2:])
    if is_shared:
        right = p.reshape(right, right.shape[-2:])
    else:
        right = p.broadcast_to(right, batch + right.shape[-2:])
    rows = a.shape[-2:-1]
    columns = b.shape[-1:] if b.ndim > 1 else ()
    return p.reshape(p.matmul(left, right), batch + rows + columns)


@op("batched_gemm", "batch_mmul")
@takes_complex
def batch_mmul(
    a: Sequence[Value], b: Sequence[Value], *, transpose_a: bool = False, transpose_b: bool = False
) -> tuple[Value, ...]:
    """`matmul` of each pair from two lists. The pairs may differ in shape.

    Args:
        a: A list of left operands.
        b: A list of as many right operands.

    Returns:
        A tuple with the product of each pair.
    """
    if len(at_least_one(a)) != len(b):
        raise ArgumentError(f"the lists must have one length, got {len(a)} and {len(b)}")
    return tuple(
        matmul(x, y, transpose_a=transpose_a, transpose_b=transpose_b)
        for x, y in zip(a, b, strict=True)
    )


@op("dot")
@takes_complex
def dot(x: Value, y: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """sum(x * y) over these axes, by default all. Unlike NumPy's, it is no matrix product.

    The inputs broadcast, and integers are multiplied and summed in 64 bits.

    Returns:
        One value for each position along the axes that are not reduced.
    """
    x, y = promote(x, y)
    wide = working_type(sum_type(x.dtype))
    total = reduce_sum(p.cast(x, wide) * p.cast(y, wide), axis, keepdims=keepdims)
    return p.cast(total, sum_type(x.dtype))


@op("cross", tensorflow="Cross")
@takes_complex
def cross(a: Value, b: Value, axis: Sizes = -1) -> Value:
    """The cross product of the vectors of size 3 along an axis. The other axes broadcast.

    Args:
        a: The first vectors.
        b: The second vectors.
        axis: The axis along which the vectors run, counted in the broadcast shape.

    Returns:
        A tensor in the broadcast shape of a and b.
    """
    a, b = promote_to_number(a, b)
    rank = max(a.ndim, b.ndim)
    along = read_axis(axis, rank)

    def components(x: Value) -> list[Value]:
        x = p.reshape(widen(x), (1,) * (rank - x.ndim) + x.shape)
        if not guards.equal(x.shape[along], 3, assume=True):
            raise ShapeError(f"the vectors must have size 3, got {guards.show(x.shape[along])}")
        return [p.narrow(x, along, i, 1) for i in range(3)]

    u, v = components(a), components(b)
    parts = [u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return p.cast(p.concat(parts, along), a.dtype)
