"""Turns a NumPy routine on a stack of matrices into a primitive's reference."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import Array, DType, double_type
from samediff.core.errors import LinAlgError
from samediff.ir.batching import MATRICES
from samediff.ir.value import Gradients, Primitive, Value, unexpanded
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape

SINGULAR = "the matrix is singular"
INDEFINITE = "the matrix is not positive definite"
NEGATIVE = "the determinant is negative, so the matrix is not positive definite"
DIVERGED = "the factorisation did not converge"


def on_matrices(
    name: str, reference: Callable[..., Array], vjp: Callable[..., Gradients] | None
) -> Primitive:
    """A primitive that treats each matrix on its own, and takes complex ones whole."""
    return Primitive(name, "other", reference, vjp, batching=MATRICES, complex_rule=unexpanded)


def on_stacks(routine: Callable[..., Any], failure: str) -> Callable[..., Array]:
    """A reference that calls `routine` on float64 or complex128 arrays with one batch axis.

    LAPACK may never return on a non-finite matrix. So such a matrix in the first operand is
    replaced by the identity, and its results by NaN. A tuple of results is packed into one vector
    per matrix, which `unpacked` splits again.
    """

    def reference(a: Array, *others: Array, **attributes: Any) -> Array:
        batch = a.shape[:-2]
        count = math.prod(batch)
        stacks = [
            x.astype(double_type(x.dtype)).reshape(count, *x.shape[-2:]) for x in (a, *others)
        ]
        non_finite = ~np.isfinite(stacks[0]).all((1, 2))
        stacks[0][non_finite] = np.eye(*a.shape[-2:])
        try:
            result = routine(*stacks, **attributes)
        except LinAlgError:
            raise
        except np.linalg.LinAlgError:
            raise LinAlgError(failure) from None
        if isinstance(result, tuple):
            result = np.hstack([x.reshape(count, math.prod(x.shape[1:])) for x in result])
        result[non_finite] = np.nan
        return np.reshape(result, batch + result.shape[1:])

    return reference


def or_nan(routine: Callable[..., Array]) -> Callable[..., Array]:
    """A routine on stacks, with NaN where it would raise. The result is like the last operand."""

    def attempt(*stacks: Array) -> Array:
        try:
            return routine(*stacks)
        except np.linalg.LinAlgError:
            if len(stacks[0]) == 1:
                return np.full_like(stacks[-1], np.nan)
        halves = zip(*(np.array_split(x, 2) for x in stacks), strict=True)
        return np.concatenate([attempt(*half) for half in halves])

    return attempt


def unpacked(
    primitive: Primitive,
    a: Value,
    shapes: Sequence[Shape],
    dtype: DType | None = None,
    **attributes: Any,
) -> list[Value]:
    """The results of a routine that has several, given the shape of each for one matrix."""
    batch = a.shape[:-2]
    lengths = [sizes.product(shape) for shape in shapes]
    packed = primitive.apply(
        (a,), a.dtype if dtype is None else dtype, (*batch, sum(lengths)), **attributes
    )
    parts = p.split(packed, len(batch), lengths)
    return [p.reshape(part, batch + shape) for part, shape in zip(parts, shapes, strict=True)]
