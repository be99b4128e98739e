"""The matrix exponential, by scaling and squaring."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64, INT64
from samediff.graph_api.promotion import to_double, to_float
from samediff.graph_api.registry import op, takes_complex
from samediff.ops.linalg.operands import square
from samediff.primitives import Value
from samediff.primitives.linalg.matrices import identity_matrix
from samediff.primitives.loops import while_loop

# The Taylor series has this many blocks of this many terms. At norm 1, the rest is below 1e-18.
_BLOCKS, _BLOCK = 5, 4


def _norm(a: Value) -> Value:
    """The 1-norm of each matrix, with both axes kept."""
    return p.reduce("max", p.reduce("sum", p.absolute(a), [a.ndim - 2]), [a.ndim - 1])


def _halvings(a: Value) -> Value:
    """How often to halve each matrix, for the series to converge.

    The norms of a**4 and a**5 bound the series' remainder (Al-Mohy and Higham, 2009, theorem 4.2).
    They can be far below those of a, and needless squarings would lose accuracy.
    """
    second = p.matmul(a, a)
    fourth = p.matmul(second, second)
    growth = p.maximum(p.log(_norm(fourth)) / 4, p.log(_norm(p.matmul(fourth, a))) / 5)
    growth = p.select(growth < math.inf, growth, p.log(_norm(a)))
    is_large = (growth > 0) & (growth < math.inf)
    return p.cast(p.select(is_large, p.ceil(growth / math.log(2)), 0), INT64)


def _series(a: Value) -> Value:
    """The Taylor series, as a polynomial in a**4 (Paterson and Stockmeyer, 1973)."""
    powers = [identity_matrix(a.shape[-1], a), a]
    while len(powers) <= _BLOCK:
        powers.append(p.matmul(powers[-1], a))

    def block(number: int) -> Value:
        terms = [powers[k] * (1 / math.factorial(number * _BLOCK + k)) for k in range(_BLOCK)]
        return functools.reduce(p.add, reversed(terms))

    total = block(_BLOCKS - 1)
    for number in reversed(range(_BLOCKS - 1)):
        total = p.matmul(total, powers[_BLOCK]) + block(number)
    return total


@op("expm")
@takes_complex
def expm(a: Value) -> Value:
    """The exponential of each square matrix. Its error is small relative to the result's norm.

    Returns:
        The exponentials, in the shape of a.

    Examples:
        >>> samediff.linalg.expm(np.array([[0.0, 2.0], [0.0, 0.0]]))
        array([[1., 2.],
               [0., 1.]])
    """
    a = to_float(square(a))
    wide = to_double(a)
    halvings = _halvings(p.stop_gradient(wide))
    most = p.reshape(p.reduce("max", halvings, range(a.ndim)), ())

    def squared(carries: Sequence[Value]) -> list[Value]:
        power, done = carries
        return [p.select(done < halvings, p.matmul(power, power), power), done + 1]

    scale = p.cast(p.power(0.5, p.cast(halvings, FLOAT64)), wide.dtype)
    start = [_series(wide * scale), p.constant(0, INT64)]
    result, _ = while_loop(lambda carries: carries[1] < most, squared, start)
    return p.cast(result, a.dtype)
