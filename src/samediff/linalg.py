"""Linear algebra."""

from samediff.ops.products import matmul, matmul as mmul

__all__ = ["matmul", "mmul"]
