"""Split-K: cuts a matmul's long K axis into parts, so that threads can share a small result."""

from __future__ import annotations

from samediff.ir.value import Value
from samediff.shapes import sizes
from samediff.shapes.sizes import Size

_SMALL_RESULT = 1 << 15


def split_k_parts(contraction: Value) -> Size:
    """The number of parts, which is 1 where splitting would not pay."""
    b, count = contraction.inputs[1], contraction.size
    is_plain = b.dtype == contraction.dtype and not contraction.attributes["batch"]
    if not is_plain or not isinstance(count, int) or count > _SMALL_RESULT:
        return 1
    n, k = contraction.shape[-1], sizes.product(b.shape[:-1])
    # The parts' results must stay small beside the operands.
    worthwhile = k * (count // n + n) // (8 * count)
    return sizes.maximum(sizes.minimum(sizes.minimum(k // 2048, worthwhile // 2), 32) * 2, 1)
