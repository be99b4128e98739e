"""Which copies aliasing removes, and that those which it must keep give the right results."""

import re

import numpy as np
import pytest

import samediff
from samediff import SameDiff

X = np.arange(48.0).reshape(6, 8)


def compiled(build, *feeds, donate=()):
    sd = SameDiff(backend="cpu")
    inputs = [sd.placeholder(f"x{i}", x.dtype, x.shape) for i, x in enumerate(feeds)]
    return sd.function(inputs, build(*inputs), donate=[inputs[i] for i in donate])


def array_copies(function):
    """For each copy of more than a scalar, whether it runs inside a loop."""
    found, depth = [], 0
    for step in re.findall(r"^ +\d+  (.*?):", function.explain(), re.MULTILINE):
        depth += (step == "loop") - (step == "end loop")
        if step.startswith("copy") and step != "copy [1]":
            found.append(depth > 0)
    return found


def for_each_row(body, *carries):
    def step(i, *state):
        return i + 1, *body(i, *state)

    return samediff.while_loop(lambda i, *_: i < 6, step, (0, *carries))[1:]


def test_a_feed_is_copied_once_for_a_chain_of_updates():
    function = compiled(lambda x: x.at[1].set(0).at[:, 2].add(1).at[[4, 4]].add(2), X)
    want, fed = X.copy(), X.copy()
    want[1] = 0
    want[:, 2] += 1
    want[4] += 4
    np.testing.assert_array_equal(function(fed)[0], want)
    np.testing.assert_array_equal(fed, X)
    assert "copies: 1\n" in function.explain()


@pytest.mark.parametrize(("setting", "in_loops"), [("1", []), ("0", [True] * 4)])
def test_a_branch_in_a_loop_updates_its_carry_in_place(monkeypatch, setting, in_loops):
    monkeypatch.setenv("SAMEDIFF_ALIASING", setting)

    def body(i, c):
        return [samediff.cond(i % 2 == 0, lambda: c.at[i].set(c[i - 1] + 1), lambda: c)]

    function, want = compiled(lambda x: for_each_row(body, x), X), X.copy()
    for i in (0, 2, 4):
        want[i] = want[i - 1] + 1
    np.testing.assert_array_equal(function(X)[0], want)
    assert array_copies(function) == [False, *in_loops]


def test_old_elements_are_read_before_the_update():
    def swap(i, c):
        first, last = c[i], c[5 - i // 2]
        return [c.at[i].set(last).at[5 - i // 2].set(first)]

    function, want = compiled(lambda x: for_each_row(swap, x * 1.5), X), X * 1.5
    for i in range(6):
        want[[i, 5 - i // 2]] = want[[5 - i // 2, i]]
    np.testing.assert_array_equal(function(X)[0], want)
    assert array_copies(function) == []


def test_two_carries_may_be_updated_from_each_other():
    def body(i, a, b):
        return a.at[i].set(b[i - 1]), b.at[i].set(a[i] + 1)

    function = compiled(lambda x: for_each_row(body, x * 2, x * 3), X)
    a, b = X * 2, X * 3
    for i in range(6):
        a[i], b[i] = b[i - 1], a[i] + 1
    np.testing.assert_array_equal(function(X), [a, b])
    assert array_copies(function) == []


def test_other_readers_go_before_the_writer():
    def build(x):
        doubled = x * 2
        return doubled.at[0].set(7), doubled.sum(0)

    function = compiled(build, X, donate=[0])
    updated, total = function(X.copy())
    assert updated.tolist() == [[7] * 8, *(2 * X[1:]).tolist()]
    np.testing.assert_array_equal(total, 2 * X.sum(0))
    assert array_copies(function) == []


def test_an_operand_that_is_read_later_keeps_its_copy():
    function = compiled(lambda x: x.at[0].set(0)[::-1] + x, X, donate=[0])
    np.testing.assert_array_equal(function(X.copy())[0], np.vstack([0 * X[:1], X[1:]])[::-1] + X)
    assert False in array_copies(function)


def test_an_update_that_overlaps_its_source_reads_the_old_elements():
    x = np.arange(3000.0)
    function = compiled(lambda x: x.at[1:].set(x[:-1]), x, donate=[0])
    assert function(x.copy())[0].tolist() == [0, *range(2999)]


def test_carries_may_swap_and_be_transposed():
    def body(i, a, b, c):
        return b, a.at[i].add(1), c.T + i

    a, b, c = X.copy(), -X, X[:, :6].copy()
    got = compiled(lambda *x: for_each_row(body, *x), a, b, c)(a, b, c)
    for i in range(6):
        a[i] += 1
        a, b, c = b, a, c.T + i
    for result, want in zip(got, (a, b, c), strict=True):
        np.testing.assert_array_equal(result, want)


def test_a_matmul_sees_a_matrix_that_was_updated_in_place():
    def build(x, w):
        w = w * 2
        before = x @ w.T
        return x @ w.at[0].set(before[0, 0]).T

    w = 2 * X
    w[0] = (X @ w.T)[0, 0]
    np.testing.assert_array_equal(compiled(build, X, X)(X, X)[0], X @ w.T)


def test_appending_and_its_gradient_copy_nothing_in_their_loops():
    sd = SameDiff(backend="cpu")
    x, first = sd.placeholder("x", "float64", (6, 8)), sd.placeholder("first", "float64", (None, 8))
    (grown,) = for_each_row(lambda i, c: [samediff.concat([c, x[i][None] * 3], axis=0)], first)
    function = sd.function([x, first], [grown, sd.grad((grown * grown).sum(), x)])
    rows, gradient = function(X, X[:1])
    np.testing.assert_array_equal(rows, np.vstack([X[:1], 3 * X]))
    np.testing.assert_array_equal(gradient, 18 * X)
    assert True not in array_copies(function)
