"""The native interpreter of sizes agrees with Python's integers, whatever overflows."""

import itertools
import operator

import pytest

from samediff.backends.cpu.python.entry import driver
from samediff.backends.cpu.runtime.size_table import SizeTable
from samediff.shapes import sizes
from samediff.shapes.shape_env import Guard
from samediff.shapes.sizes import Symbol

A, B = Symbol("a", is_signed=True), Symbol("b", is_signed=True)
SMALL = [-7, -2, -1, 0, 1, 2, 6]
HUGE = [-(2**63), 1 - 2**63, -(2**32), 2**31, 2**32, 2**63 - 1, 2**64]
FORMULAS = [
    (A.size - 3 * B.size + 1, lambda a, b: a - 3 * b + 1),
    (A.size * B.size, operator.mul),
    (A.size // B.size, lambda a, b: a // b if b else 0),
    (sizes.maximum(A.size, B.size), max),
    (sizes.minimum(A.size * A.size, B.size), lambda a, b: min(a * a, b)),
]
RELATIONS = {"==": operator.eq, "!=": operator.ne, "<=": operator.le, ">": operator.gt}


def values_of(table, a, b):
    words, exact = table.evaluator(driver().evaluate)({A: a, B: b})
    assert exact is None or a in HUGE or b in HUGE
    return exact or words.tolist()


@pytest.mark.parametrize(("size", "expected"), FORMULAS)
def test_arithmetic(size, expected):
    table = SizeTable()
    word = table.word(size)
    for a, b in itertools.product(SMALL + HUGE, repeat=2):
        assert values_of(table, a, b)[word] == expected(a, b)


@pytest.mark.parametrize("relation", RELATIONS)
def test_guards(relation):
    table = SizeTable()
    word = table.condition(Guard(2 * A.size, relation, B.size))
    for a, b in itertools.product(SMALL + HUGE, repeat=2):
        assert values_of(table, a, b)[word] == RELATIONS[relation](2 * a, b)


def test_each_operation_runs_once_after_the_last_symbol_that_it_needs():
    n = Symbol("n").size
    table = SizeTable([A, B])
    for size in (n * n * A.size, n * n * A.size + B.size, A.size * B.size):
        table.word(size)
    assert [len(table.operations_after(x)) // 4 for x in (A, B)] == [1, 2]
