"""Hoists the gradient of a weight out of the loop that uses it.

    for t in steps: dw += x[t].T @ dy[t]    becomes    dw = concat(x).T @ concat(dy)

One large matmul of the stacked factors is far faster than a small one in each iteration. A bias's
gradient is likewise one sum over the stacked dy. In the loop, it would fuse with the kernel that
computes dy, and keep threads from sharing that kernel's rows.
"""

from __future__ import annotations

from collections.abc import Container, Iterable

from samediff import primitives as p
from samediff.primitives import Value
from samediff.shapes import sizes
from samediff.transforms.autodiff.reads_of_views import chain_of_views

# The matrices (left, right), with the same rows, of transpose(left) @ right.
Product = tuple[Value, Value]


def split_products(total: Value, varying: Container[Value]) -> tuple[list[Value], list[Product]]:
    """Splits a sum into its other terms, and its products of two `varying` matrices."""
    others, products, pending = [], [], [(total, False)]
    # Each sum is expanded only once, or else every level of reuse would double the terms.
    expanded: set[Value] = set()
    while pending:
        term, is_transposed = pending.pop()
        primitive = term.primitive if term.ndim == 2 else None
        if primitive in (p.add.primitive, p.TRANSPOSE) and term not in expanded:
            expanded.add(term)
            pending += [(x, is_transposed != (primitive is p.TRANSPOSE)) for x in term.inputs]
        elif primitive is p.MATMUL and all(x in varying for x in term.inputs):
            left, right = p.swap_last_axes(term.inputs[0]), term.inputs[1]
            products.append((right, left) if is_transposed else (left, right))
        else:
            others.append(p.swap_last_axes(term) if is_transposed else term)
    return (others, products) if products else ([total], [])


def summed_factor(total: Value, products: Iterable[Product]) -> Value | None:
    """The matrix whose rows `total` is the sum of, if it is stacked for one of these products."""
    total = total.inputs[0] if total.primitive is p.RESHAPE else total
    if total.primitive is not p.REDUCE or total.attributes != {"kind": "sum", "axes": (0,)}:
        return None
    (rows,), factors = total.inputs, (x for product in products for x in product)
    return rows if any(rows in chain_of_views(x) for x in factors) else None


def summed_over_iterations(left: Value, right: Value) -> Value:
    """The sum of a `Product`, given each of its matrices for all iterations."""
    left, right = (p.reshape(x, (sizes.product(x.shape[:2]), x.shape[2])) for x in (left, right))
    return p.matmul(p.swap_last_axes(left), right)
