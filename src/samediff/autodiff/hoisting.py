"""Takes the gradient of a weight out of the loop that uses it.

Adding a small product to the gradient in each iteration is far slower than keeping the factors and
multiplying them all at once.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass

from samediff import primitives as p
from samediff.core import sizes
from samediff.primitives import Value


@dataclass(frozen=True)
class Product:
    """transpose(left) @ right, for two matrices with the same rows."""

    left: Value
    right: Value


def split_products(total: Value, varying: Container[Value]) -> tuple[list[Value], list[Product]]:
    """The terms of a sum: any others, and the products of two `varying` matrices."""
    others, products, pending = [], [], [total]
    while pending:
        term = pending.pop()
        is_swapped = term.primitive is p.TRANSPOSE
        inner = term.inputs[0] if is_swapped else term
        if term.primitive is p.add.primitive:
            pending += term.inputs
        elif (
            inner.primitive is p.MATMUL
            and inner.ndim == 2
            and all(x in varying for x in inner.inputs)
        ):
            left, right = p.swap_last_axes(inner.inputs[0]), inner.inputs[1]
            products.append(Product(right, left) if is_swapped else Product(left, right))
        else:
            others.append(term)
    return (others, products) if products else ([total], [])


def summed_over_iterations(left: Value, right: Value) -> Value:
    """The sum of a `Product`, given each of its matrices for all iterations."""
    left, right = (p.reshape(x, (sizes.product(x.shape[:2]), x.shape[2])) for x in (left, right))
    return p.matmul(p.swap_last_axes(left), right)
