"""Sizes that the data or the iteration decides, against NumPy and finite differences."""

import numpy as np
import pytest

import samediff
from samediff import SameDiff
from samediff.ir.value import toposort

numbers = np.random.default_rng(0)
MATRIX, VECTOR = numbers.normal(size=(6, 3)), numbers.normal(size=7)


def slope(function, x, direction):
    return (function(x + 1e-6 * direction) - function(x - 1e-6 * direction)) / 2e-6


@pytest.fixture
def check(backend):
    """Compares a value and its gradient, and gives the number of compilations.

    Second derivatives are checked on the reference back end, since they are slow to compile.
    """

    def check_call(function, expected, x, *others):
        y, first, *second = function(x, *others)
        np.testing.assert_allclose(y, expected(x, *others), atol=1e-12, strict=True)
        direction = numbers.normal(size=x.shape)
        wanted = slope(lambda x: np.sin(expected(x, *others)).sum(), x, direction)
        np.testing.assert_allclose((first * direction).sum(), wanted, atol=1e-6, rtol=1e-6)
        if second:
            wanted = slope(lambda x: (function(x, *others)[1] ** 2).sum(), x, direction)
            np.testing.assert_allclose((second[0] * direction).sum(), wanted, atol=1e-5, rtol=1e-5)

    def check_calls(build, expected, *calls):
        sd = SameDiff(backend=backend)
        inputs = [
            sd.placeholder(f"p{i}", x.dtype, (None, *x.shape[1:])[: x.ndim])
            for i, x in enumerate(calls[0])
        ]
        outputs = [build(sd, *inputs)]
        outputs.append(sd.grad(np.sin(outputs[0]).sum(), inputs[0]))
        if backend == "reference":
            outputs.append(sd.grad((outputs[1] ** 2).sum(), inputs[0]))
        function = sd.function(inputs, outputs)
        for feeds in calls:
            check_call(function, expected, *feeds)
        return function.compilations

    return check_calls


def repeated(step, state, items):
    for item in items:
        state = step(state, item)
    return state


def counted(sd, step, state, count):
    return sd.while_loop(lambda i, c: i < count, lambda i, c: (i + 1, step(c, i)), (0, state))[1]


def test_a_mask_compiles_once(check):
    calls = [VECTOR], [-abs(VECTOR)], [VECTOR[:3]]
    assert check(lambda sd, x: x[x > 0] ** 2, lambda x: x[x > 0] ** 2, *calls) == 1


def test_a_fed_bound_compiles_once(check):
    calls = ([MATRIX, np.int64(k)] for k in (1, 0, 6, 3))
    assert check(lambda sd, x, k: x[:k].sum(0), lambda x, k: x[:k].sum(0), *calls) == 1


def test_a_while_loop_of_any_length_compiles_once(check):
    def build(sd, x):
        return counted(sd, lambda c, i: np.tanh(c + x[i]), np.zeros(3), samediff.size_at(x, 0))

    def expected(x):
        return repeated(lambda c, row: np.tanh(c + row), np.zeros(3), x)

    assert check(build, expected, [MATRIX], [MATRIX[:0]], [numbers.normal(size=(100, 3))]) == 1


def test_a_mask_in_each_iteration(check):
    def build(sd, x):
        return sd.scan(lambda c, r: (c + r[r > 0].sum(), c * r[r < 0].sum()), 1.0, x)[1]

    def expected(x):
        before = np.cumsum([1, *np.maximum(x, 0).sum(1)])[:-1]
        return before * np.minimum(x, 0).sum(1)

    assert check(build, expected, [MATRIX], [MATRIX[:0]], [-abs(MATRIX)]) == 1


def test_a_slice_that_leaves_its_array_compiles_once_more(check):
    def step(x):
        return lambda c, i: np.tanh(c) + (x[i : i + 2] ** 2).sum()

    calls = ([VECTOR, np.int64(n)] for n in (3, 6, 9, 2, 8))
    compilations = check(
        lambda sd, x, n: counted(sd, step(x), 0.0, n),
        lambda x, n: repeated(step(x), np.float64(0), range(n)),
        *calls,
    )
    assert compilations == 2


def test_a_carry_that_grows(check):
    def step(c, i):
        return np.concatenate([np.tanh(c), c[-1:] * 2])

    calls = [VECTOR], [VECTOR[:2]]
    check(lambda sd, x: counted(sd, step, x, 3), lambda x: repeated(step, x, range(3)), *calls)


def test_a_carry_that_shrinks(check):
    def step(c, i):
        return c[c > i * 0.4 - 1] * 1.1

    check(
        lambda sd, x: sd.scan(lambda c, i: (step(c, i), None), x, np.arange(3.0))[0],
        lambda x: repeated(step, x, range(3)),
        *([VECTOR], [VECTOR[:2]], [-abs(VECTOR) - 5]),
    )


def test_a_carry_that_broadcasts_in_the_first_iteration(check):
    check(
        lambda sd, x: counted(sd, lambda c, i: np.tanh(c + x), x[:1], 3),
        lambda x: repeated(lambda c, i: np.tanh(c + x), x[:1], range(3)),
        *([MATRIX], [MATRIX[:1]]),
    )


def test_branches_with_sizes_of_their_own(check):
    compilations = check(
        lambda sd, x: sd.cond(x[0] > 0, lambda: x[x > 0] ** 2, lambda: np.sin(x[:2])),
        lambda x: x[x > 0] ** 2 if x[0] > 0 else np.sin(x[:2]),
        *([VECTOR], [-VECTOR]),
    )
    assert compilations == 1


def test_rows_whose_sizes_turn_out_equal(check):
    check(
        lambda sd, x: sd.scan(lambda c, r: (c, r[r > 0][:1] ** 2), 0.0, x, reverse=True)[1],
        lambda x: np.array([r[r > 0][:1] ** 2 for r in x]),
        [np.c_[MATRIX, np.arange(1, 7)]],
    )


def test_rows_of_different_sizes_are_refused(backend):
    sd = SameDiff(backend=backend)
    x = sd.placeholder("x", "float64", (None, 2))
    function = sd.function([x], [sd.scan(lambda c, r: (c, r[r > 0]), 0.0, x)[1]])
    with pytest.raises(samediff.ExecutionError, match="outputs of different shapes"):
        function([[1, 2], [3, -4]])
    assert function([[1, -2], [-3, 4]])[0].tolist() == [[1], [4]]


def test_a_while_loop_over_a_mask_inside_a_scan(check):
    def grown(c):
        return c * 1.5 + np.sin(c) ** 2

    def build(sd, x):
        def step(total, r):
            c = sd.while_loop(lambda c: (c.sum() < 5) & (samediff.size(c) > 0), grown, r[r > 0])
            return total + (c**2).sum() / 10, None

        return sd.scan(step, 0.0, x)[0]

    def step(total, r):
        c = r[r > 0]
        while c.sum() < 5 and c.size:
            c = grown(c)
        return total + (c**2).sum() / 10

    check(build, lambda x: repeated(step, np.float64(0), x), [MATRIX])


def test_a_computed_bound_may_be_negative(backend):
    sd = SameDiff(backend=backend)
    end = sd.placeholder("end", "int64", (1,))
    y = samediff.strided_slice(sd.constant("x", VECTOR), [1], end, [-1])
    assert y.shape == (None,)
    assert y.eval({end: [-8]}).tolist() == VECTOR[1:-8:-1].tolist()


def test_a_guard_outlives_the_loop_that_it_makes_idle(backend):
    sd = SameDiff(backend=backend)
    x, n = sd.placeholder("x", "float64", (None,)), sd.placeholder("n", "int64", ())
    y = counted(sd, lambda c, i: sd.cond(n > 1, lambda: x[i:], lambda: c), np.zeros(2), n)
    value, gradient = (sd.function([x, n], [each]) for each in (y, sd.grad(y.sum(), x)))
    assert [value([4, 5, 6], k)[0].tolist() for k in (1, 3)] == [[0, 0], [6]]
    assert [gradient([4, 5, 6], k)[0].tolist() for k in (1, 3)] == [[0, 0, 0], [0, 0, 1]]


def test_a_speculation_is_checked_though_it_leaves_a_carry_unchanged(backend):
    sd = SameDiff(backend=backend)
    x, n = sd.placeholder("x", "float64", (None,)), sd.placeholder("n", "int64", ())

    def add_if_short(total, i):
        return sd.cond(samediff.size_at(x[i : i + 2], 0) < 2, lambda: total + x[0], lambda: total)

    y = counted(sd, add_if_short, 0.0, n)
    value, gradient = (sd.function([x, n], [each]) for each in (y, sd.grad(y, x)))
    assert [value([4, 5, 6], k)[0] for k in (2, 5)] == [0, 12]
    assert [gradient([4, 5, 6], k)[0].tolist() for k in (2, 5)] == [[0, 0, 0], [3, 0, 0]]


def test_each_hint_is_computed_from_where_the_last_one_stopped(backend, monkeypatch):
    compiled, compiler_for = [], samediff.backends.compiler_for

    def spy(program):
        compiled.append(sum(x.primitive.name == "cos" for x in toposort(program.outputs)))
        return compiler_for(backend)(program)

    def layers(x):
        for _ in range(4):
            x = np.cos(x * 3)
            x = x[x > -0.9] + x[-x < 0.9]
        return x

    monkeypatch.setattr(samediff.backends, "compiler_for", lambda name: spy)
    sd = SameDiff(backend=backend)
    x = sd.placeholder("x", "float64", (None,))
    np.testing.assert_allclose(sd.function([x], [layers(x)])(VECTOR)[0], layers(VECTOR), rtol=1e-11)
    assert (sum(compiled[:-1]), compiled[-1]) == (4, 4)
