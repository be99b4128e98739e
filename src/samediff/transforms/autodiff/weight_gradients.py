"""Takes the gradient of a weight out of the loop that uses it.

Adding a small product to the gradient in each iteration is far slower than keeping the factors and
multiplying them all at once.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass

from samediff import primitives as p
from samediff.primitives import Value
from samediff.shapes import sizes


@dataclass(frozen=True)
class Product:
    """transpose(left) @ right, for two matrices with the same rows."""

    left: Value
    right: Value


def split_products(total: Value, varying: Container[Value]) -> tuple[list[Value], list[Product]]:
    """The terms of a sum: any others, and the products of two `varying` matrices."""
    others, products, pending = [], [], [(total, False)]
    # A sum that is met again stays whole, or else each level of sharing would double the terms.
    opened: set[Value] = set()
    while pending:
        term, is_swapped = pending.pop()
        if (
            term.ndim == 2
            and term.primitive in (p.add.primitive, p.TRANSPOSE)
            and term not in opened
        ):
            opened.add(term)
            pending += [(x, is_swapped != (term.primitive is p.TRANSPOSE)) for x in term.inputs]
        elif (
            term.ndim == 2 and term.primitive is p.MATMUL and all(x in varying for x in term.inputs)
        ):
            left, right = p.swap_last_axes(term.inputs[0]), term.inputs[1]
            products.append(Product(right, left) if is_swapped else Product(left, right))
        else:
            others.append(p.swap_last_axes(term) if is_swapped else term)
    return (others, products) if products else ([total], [])


def summed_over_iterations(left: Value, right: Value) -> Value:
    """The sum of a `Product`, given each of its matrices for all iterations."""
    left, right = (p.reshape(x, (sizes.product(x.shape[:2]), x.shape[2])) for x in (left, right))
    return p.matmul(p.swap_last_axes(left), right)
