"""Memory that is reserved while a program runs, and sizes that overflow then."""

import numpy as np
import pytest
from guard_pages import SIDES, guard_pages
from processes import forked

import samediff
from samediff import AllocationError, SameDiff
from samediff.backends.cpu.runtime import blocks
from samediff.core import memory

X = np.random.default_rng(0).normal(size=(5, 6))


def function_of(build, *shapes):
    sd = SameDiff(backend="cpu")
    feeds = [sd.placeholder(f"x{i}", "float64", shape) for i, shape in enumerate(shapes)]
    return sd.function(feeds, [build(*feeds)])


def outer_sum(x):
    return samediff.cumsum(x[:, None] * x, 0)[-1].sum()


def test_a_size_from_data_that_cannot_fit_leaves_the_function_usable():
    function = function_of(lambda x: outer_sum(x[x > 0]), (None,))
    for _ in range(2):
        assert function(np.array([1.0, -1, 2]))[0] == 9
        with pytest.raises(AllocationError, match="cannot allocate 8,796,093,022,208 bytes"):
            function(np.ones(2**20))


def fourth_power(x):
    n = samediff.size(x)
    return samediff.cumsum(samediff.broadcast_to(x, [n, n, n, n]), 0)[-1].sum()


def test_a_size_from_data_does_not_wrap_around():
    function = function_of(lambda x: fourth_power(x[x > 0]), (None,))
    assert function(np.array([1.0, -1, 2]))[0] == 24
    with pytest.raises(AllocationError, match="sizes have 64 bits"):
        function(np.ones(2**16))
    assert function(np.array([1.0, -1, 2]))[0] == 24


@pytest.mark.parametrize("costly", [outer_sum, fourth_power])
def test_only_the_branch_that_is_taken_needs_memory(costly):
    function = function_of(lambda x: samediff.cond(x[0] > 0, lambda: costly(x), x.sum), (None,))
    assert function(np.ones(1))[0] == 1
    assert function(-np.ones(2**20))[0] == -(2**20)
    with pytest.raises(AllocationError):
        function(np.ones(2**20))


def test_large_blocks_are_kept_only_while_calls_use_them(monkeypatch):
    monkeypatch.setattr(blocks, "_idle", [])
    monkeypatch.setattr(blocks, "_ALWAYS_KEPT_BYTES", 1 << 20)
    function = function_of(lambda x: outer_sum(x[x > 0]), (None,))

    def kept_after(length):
        assert function(np.ones(length))[0] == length**2
        return sum(map(len, blocks._idle[0]._arrays))

    assert kept_after(1000) >= 8_000_000
    assert kept_after(100) <= 1 << 20
    monkeypatch.setattr(memory, "capacity", lambda: 32_000_000)
    assert kept_after(1000) <= 4_000_000


def test_a_late_result_outlasts_the_next_call():
    function = function_of(lambda x: x[x > 0], (None,))
    results = [function(row)[0] for row in X]
    assert [x.tolist() for x in results] == [row[row > 0].tolist() for row in X]


def growing_products(x):
    """Each turn multiplies by a longer slice, whose packing must stay in the loop."""

    def turn(i, total):
        return i + 1, total + (x[:, :i] @ x.T[:i]).sum()

    return samediff.while_loop(lambda i, _: i < 6, turn, (0, x[:0].sum()))[1]


def appended(x):
    def turn(i, rows):
        return i + 1, samediff.concat([rows, rows[-1:] * 2])

    return samediff.while_loop(lambda i, _: i < 200, turn, (0, x))[1]


@pytest.mark.parametrize("side", SIDES)
@forked
def test_blocks_against_guard_pages(side):
    with guard_pages(side):
        products = sum((X[:, :i] @ X.T[:i]).sum() for i in range(6))
        np.testing.assert_allclose(function_of(growing_products, X.shape)(X)[0], products)
        rows = X[:1] * 2.0 ** np.arange(201)[:, None]
        np.testing.assert_array_equal(function_of(appended, (None, 6))(X[:1])[0], rows)
