"""Branches and loops, against the same computation in plain Python or unrolled."""

import numpy as np
import pytest

import samediff
from samediff import SameDiff, TensorArray, cond, math, scan, while_loop

numbers = np.random.default_rng(0)


@pytest.fixture
def sd(backend):
    return SameDiff(backend=backend)


def derivatives(sd, value, x, orders):
    found = [value]
    for _ in range(orders):
        found.append(sd.grad(found[-1], x))
    return found


def test_cond_and_its_derivatives(sd):
    x = sd.placeholder("x", "float64", ())
    y = cond(x > 0, lambda: x**3, lambda: math.exp(x * 2))
    function = sd.function([x], derivatives(sd, y, x, 3))
    assert function(2) == (8, 12, 12, 6)
    np.testing.assert_allclose(function(-1), np.exp(-2) * 2.0 ** np.arange(4))
    assert function.compilations == 1


def test_the_branch_not_taken_can_neither_fail_nor_spoil_a_gradient(sd):
    x, n = sd.placeholder("x", "float64", ()), sd.placeholder("n", "int64", ())
    root, quotient = cond(n != 0, lambda: (math.sqrt(x), 12 // n), lambda: (x, 0))
    function = sd.function([x, n], [root, quotient, sd.grad(root, x)])
    assert (function(4, 4), function(-1, 0)) == ((2, 3, 0.25), (-1, 0, 1))


def test_branches_of_different_shapes(sd):
    x = sd.placeholder("x", "float64", (None,))
    y = cond(x.sum() > 0, lambda: x[x.argmax()] * x[:2], lambda: x[:0])
    assert y.shape == (None,)
    assert [y.eval({x: each}).tolist() for each in ([1, 2, 3], [], [-1])] == [[3, 6], [], []]


def test_a_trip_count_that_depends_on_data(sd):
    x = sd.placeholder("x", "float64", ())
    count, power = while_loop(lambda n, y: y < 100, lambda n, y: (n + 1, y * x), [0, x])
    function = sd.function([x], [count, *derivatives(sd, power, x, 3)])
    for base in (200, 3, 1.01, 11, 1.002):
        n = int(np.ceil(np.log(100) / np.log(base)))
        grads = [base ** (n - k) * np.prod(n - np.arange(k)) for k in range(4)]
        np.testing.assert_allclose(function(base), [n - 1, *grads], rtol=1e-11)
    assert function.compilations == 1


def test_a_carry_that_only_steers_the_loop_gets_no_gradient(sd):
    a = sd.placeholder("a", "float64", (None,))

    def newton(root, error):
        better = (root + a / root) / 2
        return better, math.sqrt(math.square(better - root).sum())

    root, _ = while_loop(lambda root, error: error > 0, newton, (a, 1.0))
    value, grad = sd.function([a], [root, sd.grad(root, a)])([4, 9])
    np.testing.assert_allclose([value, grad], [[2, 3], [1 / 4, 1 / 6]])


def test_nested_loops_and_branches(sd):
    def program(x, loop, branch):
        def inner(j, y):
            return j + 1, branch(j % 3 == 0, lambda: y * x, lambda: y * 0.5 + x * x)

        def outer(i, y):
            return i + 1, loop(lambda j, y: j < i * i * 5, inner, (0, y))[1] * 0.25 + x

        return loop(lambda i, y: i < 4, outer, (0, x))[1]

    def python_loop(test, body, state):
        while test(*state):
            state = body(*state)
        return state

    x = sd.var("x", 1.25)
    polynomial = program(
        np.polynomial.Polynomial([0, 1]), python_loop, lambda c, a, b: a() if c else b()
    )
    got = sd.function([], derivatives(sd, program(x, while_loop, cond), x, 2))()
    np.testing.assert_allclose(got, [polynomial.deriv(k)(1.25) for k in range(3)], rtol=1e-12)


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_is_the_unrolled_loop(sd, reverse):
    w, u = (sd.var(name, numbers.normal(size=(5, 5)) / 2) for name in "wu")
    bias = sd.var("bias", np.linspace(-1, 1, 5))
    xs, start = (
        sd.placeholder("xs", "float64", (None, "batch", 5)),
        sd.placeholder("h", "float64", ("batch", 5)),
    )

    def cell(h, x):
        h = math.tanh(x @ u + h @ w + bias)
        return h, (h @ h.T).sum(1)

    def outputs(last, ys):
        first = sd.grad([last, ys * ys], [w, u, bias, xs, start])
        return [last, ys, *first, *sd.grad([g * g for g in first], [w, xs])]

    looped = sd.function([xs, start], outputs(*scan(cell, start, xs, reverse=reverse)))
    for length, batch in [(3, 2), (1, 4)]:
        h, ys = start, {}
        for t in range(length)[:: -1 if reverse else 1]:
            h, ys[t] = cell(h, xs[t])
        unrolled = sd.function(
            [xs, start],
            outputs(h, samediff.stack([ys[t] for t in range(length)])),
            backend="reference",
        )
        feeds = numbers.normal(size=(length, batch, 5)), numbers.normal(size=(batch, 5))
        for got, want in zip(looped(*feeds), unrolled(*feeds), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-10, atol=1e-12, strict=True)
    last, ys, dw, *_ = looped(np.ones((0, 2, 5)), np.ones((2, 5)))
    assert (last.tolist(), ys.shape, dw.any()) == ([[1] * 5] * 2, (0, 2), False)
    assert looped.compilations == 1


def test_carries_change_together_and_may_be_structures(sd):
    start = {"a": sd.constant("a", 0), "b": (1,)}
    last, seen = scan(
        lambda s, _: ({"a": s["b"][0], "b": (s["a"] + s["b"][0],)}, s["a"]), start, length=8
    )
    assert (seen.eval().tolist(), last["b"][0].eval()) == ([0, 1, 1, 2, 3, 5, 8, 13], 34)


def test_a_carry_can_be_a_matmuls_right_operand(sd):
    m = sd.var("m", [[1.0, 1.0], [1.0, 0.0]])
    power, _ = scan(lambda power, _: (m @ power, None), m, length=4)
    assert (m @ power).eval().tolist() == [[13, 8], [8, 5]]


def test_a_gradient_inside_a_loop_sees_paths_outside_it(sd):
    w = sd.var("w", 3.0)
    square = w * w
    _, grads = scan(
        lambda _, x: (None, sd.grad(square * x + w, w)), None, sd.constant("xs", [1.0, 2.0])
    )
    assert (grads.eval().tolist(), sd.grad(grads, w).eval()) == ([7, 13], 6)


def test_methods_of_the_graph_need_no_variable_to_start_from(sd):
    x = sd.var("x", 2.0)
    _, looped = sd.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * x), (0, 1.0))
    scanned, _ = sd.scan(lambda y, _: (y * x, None), 1.0, length=4)
    assert sd.function([], [looped, scanned, sd.cond(True, lambda: x, lambda: -x)])() == (8, 16, 2)
    with pytest.raises(samediff.GraphError, match="method of SameDiff"):
        while_loop(lambda y: y < 9, lambda y: y * x, 1.0)


def test_control_flow_on_arrays_runs_eagerly():
    assert cond(False, lambda: 1, lambda: 2) == 2
    assert while_loop(lambda x: x.sum() < 20, lambda x: x * 2, np.ones(3)).tolist() == [8] * 3
    assert scan(lambda total, x: (total + x, total), 0, np.arange(5))[1].tolist() == [0, 0, 1, 3, 6]


def test_loops_are_native_and_errors_in_them_are_raised():
    sd = SameDiff()
    table, stop = sd.constant("table", np.arange(100)), sd.placeholder("stop", "int64", ())
    _, total = while_loop(lambda i, _: i < stop, lambda i, t: (i + 1, t + table[i]), (stop * 0, 0))
    function = sd.function([stop], [total])
    assert function(100) == (4950,)
    assert "host steps: none" in function.explain()
    with pytest.raises(IndexError, match="index 100 is out of range"):
        function(101)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: cond(x.sum(), lambda: x, lambda: x), "must be bool, got float32"),
        (lambda x: cond(x > 0, lambda: x, lambda: x), r"one element, got shape \(3,\)"),
        (lambda x: cond(x[0] > 0, lambda: x, lambda: x > 0), "give float32 and bool"),
        (lambda x: cond(x[0] > 0, lambda: x, lambda: (x, x)), "give 1 and 2 results"),
        (lambda x: while_loop(lambda y: y[0] > 0, lambda y: y[None], x), r"\(3,\) to \(1, 3\)"),
        (lambda x: while_loop(lambda y: y[0] > 0, lambda y: y > 0, x), "float32 to bool"),
        (lambda x: scan(lambda c, y: c, x, x), r"must return \(carry, y\)"),
        (lambda x: scan(lambda c, y: (c, y), x, x, length=2), r"cannot scan \(3,\) for 2"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(samediff.SameDiffError, match=message):
        mistake(SameDiff().var("x", np.ones(3, "float32")))


def test_a_value_cannot_leak_from_a_body():
    sd, leaked = SameDiff(), []
    x = sd.var("x", 1.0)
    cond(x > 0, lambda: leaked.append(x * 2) or x, lambda: x)
    assert sd.outputs == ["cond"]
    with pytest.raises(samediff.GraphError, match="only as a result"):
        leaked[0] + 1


def test_tensor_array(sd):
    rows = sd.var("rows", [[1.0, 2.0], [3.0, 4.0]])
    array = TensorArray.zeros(4, (2,), "float64").unstack(rows).scatter([3], rows[:1] * 10)
    array = array.write(0, array.read(1) * array.read(3))
    assert array.size().eval() == 4
    assert array.concat().eval().tolist() == [30, 80, 3, 4, 0, 0, 10, 20]
    assert sd.grad(array.gather([0, 2]), rows).eval().tolist() == [[30, 40], [10, 20]]
    with pytest.raises(IndexError):
        array.read(4).eval()


def test_a_loop_fills_a_tensor_array_and_is_differentiated(sd):
    x, n = sd.var("x", 2.0), sd.placeholder("n", "int64", ())
    powers = TensorArray.zeros(n, (), "float64").write(0, x)
    _, powers = while_loop(
        lambda i, _: i < n, lambda i, out: (i + 1, out.write(i, out.read(i - 1) * x)), (1, powers)
    )
    values, grad, curvature = sd.function([n], derivatives(sd, powers.stack(), x, 2))(3)
    assert (values.tolist(), grad, curvature) == ([2, 4, 8], 1 + 4 + 12, 2 + 12)


def test_each_iteration_draws_new_numbers_and_its_gradient_sees_the_same_draw(sd):
    x = sd.var("x", np.ones(64))
    _, dropped = scan(
        lambda _, scale: (None, samediff.nn.dropout(x * scale, training=True)),
        None,
        sd.constant("s", [1.0] * 3),
    )
    rows, gradient = sd.function([], [dropped, sd.grad(dropped, x)])()
    assert len({row.tobytes() for row in rows}) == 3
    np.testing.assert_array_equal(gradient, rows.sum(0))


def test_sizes_that_depend_on_data_compile_once(sd):
    x = sd.placeholder("x", "float64", (None,))
    positive = x[x > 0]
    large = positive[positive > 1]
    function = sd.function([x], [large, sd.grad(positive * positive, x)])
    for values in ([1, -2, 3], [-1, -1, -1], [5, 6, 7], [], [2]):
        got, gradient = function(values)
        assert got.tolist() == [v for v in values if v > 1]
        assert gradient.tolist() == [2 * max(v, 0) for v in values]
    assert function.compilations == 1


def test_the_gradient_of_sums_that_share_their_terms_in_a_loop():
    sd = SameDiff()
    w = sd.placeholder("w", "float64", (2, 2))

    def step(h, _):
        doubled = w
        for _ in range(40):
            doubled = doubled + doubled
        return h @ doubled, h

    last, _ = sd.scan(step, np.eye(2), np.zeros(1))
    np.testing.assert_array_equal(sd.grad(last, w).eval({w: np.eye(2)}), np.full((2, 2), 2.0**40))


def test_a_random_op_on_plain_numbers_draws_new_numbers_in_a_body(backend):
    sd = SameDiff(backend=backend)

    @samediff.op("jittered")
    def jittered(x):
        return x + samediff.random.uniform(shape=())

    zero = sd.constant("zero", 0.0)
    _, draws = sd.scan(lambda c, _: (c, samediff.random.normal(shape=())), zero, length=3)
    _, fixed = sd.scan(lambda c, _: (c, c + samediff.random.normal(seed=1)), zero, length=3)
    chosen = sd.cond(True, lambda: samediff.random.uniform(shape=()), lambda: 0.0)
    function = sd.function([], [draws, chosen, jittered(zero)])
    assert len({x for _ in range(2) for each in function() for x in each.flat}) == 10
    assert len(set(fixed.eval())) == 1


def test_a_loop_on_arrays_uses_the_seed_of_eager_ops():
    def walk():
        samediff.random.seed(5)
        return samediff.scan(lambda c, _: (c, samediff.random.normal()), 0.0, length=3)[1].tolist()

    assert walk() == walk()
    assert len(set(walk())) == 3


def test_a_body_that_never_runs_cannot_fail(backend):
    sd = SameDiff(backend=backend)
    x, count = sd.placeholder("x", "float64", ("n", "m")), sd.placeholder("count", "int64", ())
    w = sd.var("w", 2.0)
    _, total = sd.while_loop(lambda i, _: i < count, lambda i, c: (i + 1, c * x[0].max()), (0, w))
    last, rows = sd.scan(lambda c, row: (c + x[-1].sum(), row - x[0]), w, x)
    function = sd.function([x, count], [total, sd.grad(total + last, w), last, rows])
    for _ in range(2):
        *numbers, empty = function(np.zeros((0, 3)), 0)
        assert (numbers, empty.shape) == ([2, 2, 2], (0, 3))
        assert function([[1, 3]], 2)[:3] == (18, 10, 6)
    with pytest.raises(samediff.OutOfRangeError, match="index 0 is out of range"):
        function(np.zeros((0, 3)), 1)
