"""Polynomials, and their product: the convolution of two vectors."""

from __future__ import annotations

import functools
from typing import Literal, TypeAlias

from samediff import primitives as p
from samediff.core.dtypes import BOOL, COMPLEX, FLOATS, INT64, working_type
from samediff.core.errors import ShapeError
from samediff.graph_api.promotion import promote, promote_to_number, widen
from samediff.graph_api.registry import op, takes_complex
from samediff.graph_api.settings import require_literal
from samediff.ir.value import Gradients
from samediff.ops.indexing import drop_axis
from samediff.ops.searching import vector
from samediff.primitives import Value
from samediff.primitives.loops import scan
from samediff.primitives.windows import windows
from samediff.shapes import guards, shape_env, sizes
from samediff.shapes.sizes import Size

Mode: TypeAlias = Literal["full", "same", "valid"]

# Up to this many coefficients are written out, so that they fuse into one kernel.
_LONGEST_UNROLLED = 32


@op("polyval")
@takes_complex
def polyval(coefficients: Value, x: Value) -> Value:
    """Evaluate a polynomial by Horner's rule, as NumPy's `polyval` does.

    Args:
        coefficients: The coefficients along the first axis, from the highest power down. Any other
            axes broadcast with x.
        x: Where to evaluate it.

    Returns:
        A tensor in the broadcast shape of x and one coefficient.

    Examples:
        >>> samediff.math.polyval(np.array([1, 0, -1]), np.array([2, 3]))
        array([3, 8])
    """
    if coefficients.ndim == 0:
        raise ShapeError("the coefficients must have an axis, but are a scalar")
    coefficients, x = promote_to_number(coefficients, x)
    dtype, coefficients, x = x.dtype, widen(coefficients), widen(x)
    count, shape = coefficients.shape[0], guards.broadcast_shapes(coefficients.shape[1:], x.shape)
    is_known = shape_env.compiling_env() and sizes.when_known(count) == "before"
    if is_known and guards.at_most(count, _LONGEST_UNROLLED):
        count = guards.concrete(count, guess=0)
    total = p.full(shape, 0, x.dtype)
    if isinstance(count, int) and count <= _LONGEST_UNROLLED:
        for position in range(count):
            total = total * x + drop_axis(coefficients, 0, position)
    else:
        (total,), _ = scan(lambda sums, row: ([sums[0] * x + row[0]], []), [total], [coefficients])
    return p.cast(total, dtype)


def _reversed(x: Value) -> Value:
    return p.narrow(x, 0, x.size - 1, x.size, -1)


def _sums(x: Value, y: Value, skipped: Size, count: Size) -> Value:
    """`count` elements of the full convolution, after the first `skipped`."""
    taps = y.size

    def windows_of(signal: Value) -> Value:
        padded = p.pad(signal, [taps - 1], [1], (x.size + 2 * (taps - 1),))
        used = p.narrow(padded, 0, skipped, count + taps - 1)
        return windows(used, ((0, 1), (0, 1)), (count, taps))

    def rule(grad: Value, out: Value, x: Value, y: Value) -> Gradients:
        # Each gradient is a convolution too. The windows' own rule would store all the terms.
        return [
            _sums(grad, _reversed(b), b.size - 1 - skipped, a.size) for a, b in ((x, y), (y, x))
        ]

    # A tap that is not finite must not meet the padding.
    is_inside = windows_of(p.full(x.shape, True, BOOL))
    terms = p.select(is_inside, windows_of(x) * _reversed(y), 0)
    total = p.reshape(p.reduce("sum", terms, [1]), (count,))
    return p.custom_vjp(total, (x, y), rule) if x.dtype in FLOATS else total


@op("convolve")
@takes_complex
def convolve(x: Value, y: Value, mode: Mode = "full") -> Value:
    """The discrete convolution of two vectors, summed directly, as NumPy's `convolve` is.

    Args:
        x: A vector of n elements.
        y: A vector of m elements.
        mode: "full" gives all n + m - 1 sums, "same" the middle max(n, m), and "valid" those in
            which the vectors overlap completely.

    Returns:
        A vector.

    Examples:
        >>> samediff.math.convolve(np.array([1, 2, 3]), np.array([1, 1]))
        array([1, 3, 5, 3])
    """
    require_literal(mode, Mode, "mode")
    x, y = promote(vector(x, "x", may_be_empty=False), vector(y, "y", may_be_empty=False))
    # Either order gives the same sums, but the shorter vector makes the cheaper kernel.
    if not guards.at_most(y.size, x.size, assume=True):
        x, y = y, x
    shorter = guards.smaller(x.size, y.size)
    skipped = {"full": 0, "same": (shorter - 1) // 2, "valid": shorter - 1}[mode]
    dropped = {"full": 0, "same": shorter - 1, "valid": 2 * (shorter - 1)}[mode]
    sums = functools.partial(_sums, skipped=skipped, count=x.size + y.size - 1 - dropped)
    if x.dtype in COMPLEX:
        (a, b), (c, d) = p.parts(x), p.parts(y)
        return p.from_parts(sums(a, c) - sums(b, d), sums(a, d) + sums(b, c))
    working = INT64 if x.dtype == BOOL else working_type(x.dtype)
    return p.cast(sums(p.cast(x, working), p.cast(y, working)), x.dtype)
