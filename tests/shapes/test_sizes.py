"""Symbolic sizes against Python's own integers."""

import operator
import random

import pytest

from samediff.shapes import sizes
from samediff.shapes.sizes import Symbol

OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (operator.floordiv, operator.floordiv),
    (operator.mod, operator.mod),
    (sizes.minimum, min),
    (sizes.maximum, max),
]


@pytest.mark.parametrize("seed", range(10))
def test_expressions_keep_their_value_and_their_bounds(seed):
    choices = random.Random(seed)
    for _ in range(100):
        values = {Symbol(): choices.randint(0, 9) for _ in range(3)}
        known = [*((x.size, n) for x, n in values.items()), *((n, n) for n in (-3, 1, 2, 6))]
        for _ in range(8):
            (a, m), (b, n) = choices.choices(known, k=2)
            symbolic, plain = choices.choice(OPERATIONS)
            if n != 0 or plain not in (operator.floordiv, operator.mod):
                known.append((symbolic(a, b), plain(m, n)))
        for size, value in known:
            low, high = sizes.bounds(size)
            assert low <= sizes.evaluate(size, values) == value <= high


def test_equal_polynomials_are_one_expression():
    m, n = Symbol("m").size, Symbol("n").size
    assert (m + n) * (m - n) == m * m - n * n
    assert (m * n * 384) // (n * 32) == 12 * m
    assert m + 2 - m == 2


def test_a_polynomial_divides_by_its_factor():
    a, b, c = (Symbol().size for _ in range(3))
    assert (a * 4 + 1) * (b - c) * (c + 2) // ((b - c) * (c + 2)) == a * 4 + 1
    assert sizes.as_atom((a * b + a + 1) // (b + 1)) is not None
