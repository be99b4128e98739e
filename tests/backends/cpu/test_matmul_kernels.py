"""Matmul at the edges of its tiles, blocks and K slices; weight constant folding and prepacking."""

import itertools
import weakref

import numpy as np
import pytest

import samediff
from samediff import SameDiff, math
from samediff.training import Sgd

numbers = np.random.default_rng(0)
SHAPES = [(2, 0, 3), (0, 2, 3), (5, 17, 15), (13, 33, 65), (151, 1030, 330), (1, 9, 200)]
SHAPES += [(3, 4200, 9), (4, 21, 4200), (300, 5, 20)]


def small_integers(shape, dtype):
    return numbers.integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int8"])
@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize("transpose_a", [False, True])
def test_dynamic_sizes(dtype, transpose_a, transpose_b):
    for (m, k, n), threads in zip(SHAPES, itertools.cycle([1, 2, 5]), strict=False):
        samediff.set_num_threads(threads)
        a, b = small_integers((m, k), dtype), small_integers((k, n), dtype)
        left, right = a.T.copy() if transpose_a else a, b.T.copy() if transpose_b else b
        got = samediff.matmul(left, right, transpose_a=transpose_a, transpose_b=transpose_b)
        np.testing.assert_array_equal(got, a @ b, strict=True)


@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize(("depth", "columns"), [(7, 40), (43, 300), (401, 300)])
def test_every_height_of_a_last_tile_and_block(transpose_a, depth, columns):
    sd, b = SameDiff(), small_integers((depth, columns), "float32")
    a = sd.placeholder("a", "float32", (depth, None) if transpose_a else (None, depth))
    function = sd.function([a], [(a.T if transpose_a else a) @ sd.constant("b", b)])
    for rows, threads in zip([*range(38), 97, 145, 700], itertools.cycle([1, 2, 5]), strict=False):
        samediff.set_num_threads(threads)
        x = small_integers((rows, depth), "float32")
        np.testing.assert_array_equal(function(x.T.copy() if transpose_a else x)[0], x @ b)


@pytest.mark.parametrize("columns", [2, 8, 20, 41, 64, 120])
@pytest.mark.parametrize("view", [lambda b: b[:530], lambda b: b.T, lambda b: b[::2, ::-1]])
def test_fixed_widths_of_weights_and_feeds(columns, view):
    shape = (columns, 530) if view(np.ones((2, 3))).shape == (3, 2) else (1060, columns)
    sd, b = SameDiff(), small_integers(shape, "float32")
    a, fed = sd.placeholder("a", "float32", (None, 530)), sd.placeholder("b", "float32", shape)
    function = sd.function([a, fed], [a @ view(fed), a @ view(sd.var("w", b))])
    for rows in (1, 4, 23):
        x = small_integers((rows, 530), "float32")
        for got in function(x, b):
            np.testing.assert_array_equal(got, x @ view(b), strict=True)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_long_k_axis_is_split(dtype):
    sd = SameDiff()
    a, b = sd.placeholder("a", dtype, ("n", 7)), sd.placeholder("b", dtype, ("n", 70))
    function = sd.function([a, b], [math.abs(a.T @ b) + 1])
    for length in (0, 3, 2047, 5001, 70_001):
        x, y = small_integers((length, 7), dtype), small_integers((length, 70), dtype)
        np.testing.assert_array_equal(function(x, y)[0], abs(x.T @ y) + 1, strict=True)
    assert "in parts" in function.explain()


def test_weight_constant_folding_reruns_when_weights_change():
    sd = SameDiff()
    x = sd.placeholder("x", "float64", (None, 100))
    w, bias = sd.var("w", np.zeros((100, 100))), sd.var("bias", np.zeros(100))
    function = sd.function([x], [x @ (w @ w.T + 1) + math.square(bias).sum(), bias * 2])
    for _ in range(3):
        w.value, bias.value, rows = (small_integers(n, float) for n in [(100, 100), 100, (3, 100)])
        want = rows @ (w.value @ w.value.T + 1) + (bias.value**2).sum(), bias.value * 2
        for _ in range(3):
            np.testing.assert_equal(function(rows), want)
    assert "kernels: 2 " in function.explain()


def test_a_weight_chosen_by_control_flow_is_not_prepacked():
    sd = SameDiff()
    x, iterations = (
        sd.placeholder("x", "float64", (2, 9)),
        sd.placeholder("iterations", "int64", ()),
    )
    first, second = (sd.var(name, small_integers((9, 9), float)) for name in "ab")
    chosen = samediff.cond(iterations > 0, lambda: second * 2, lambda: first * 2)
    last = samediff.while_loop(
        lambda n, w: n > 0, lambda n, w: (n - 1, second), (iterations, first)
    )[1]
    function, rows = (
        sd.function([x, iterations], [x @ chosen, x @ last]),
        small_integers((2, 9), float),
    )
    for count, w in [(0, first), (2, second), (0, first)]:
        np.testing.assert_equal(function(rows, count), (rows @ w.value * 2, rows @ w.value))


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scans_weight_gradient_is_computed_outside_the_loop(reverse):
    def recur(start, xs, w):
        def step(state, x):
            inner = math.tanh(state @ w + x)
            return math.tanh(samediff.matmul(inner, w, transpose_b=True)), inner

        return samediff.scan(step, start, xs, reverse=reverse)

    arrays = [numbers.normal(size=shape) for shape in [(2, 9), (4, 2, 9), (9, 9)]]
    samediff.testing.check_gradients(recur, *arrays)
    sd = SameDiff()
    inputs = [sd.placeholder(f"input{i}", "float64", x.shape) for i, x in enumerate(arrays)]
    text = sd.function(inputs, sd.grad(recur(*inputs)[0], inputs[2:])).explain()
    assert text.count("matmul [2, 9] over 9") == 4
    assert text.count("matmul [9, 9] over 8") == 2


@pytest.mark.parametrize(
    ("shape", "use"),
    [
        ((300, 75), lambda x, w: x[:, :300] @ w),
        ((75, 300), lambda x, w: x[:, :300] @ w.T),
        ((3, 100, 130), lambda x, w: x[:, :100] @ w),
        ((70, 9, 6, 5), lambda x, w: x[:, :270] @ w.transpose(2, 3, 1, 0).reshape(270, 70)),
    ],
)
def test_a_packed_constant_is_not_held_twice_and_can_still_be_read_and_trained(shape, use):
    sd, array, rows = SameDiff(), small_integers(shape, float), small_integers((5, 300), float)
    x, w = sd.placeholder("x", "float64", (None, 300)), sd.constant("w", array)
    original, y = weakref.ref(w.tensor.array), use(x, w)
    first, second = sd.function([x], [y]), sd.function([x], [y * 2, w.sum()])
    for _ in range(2):
        np.testing.assert_array_equal(first(rows)[0], use(rows, array))
        assert original() is None
        np.testing.assert_array_equal(w.value, array, strict=True)
        np.testing.assert_array_equal(SameDiff.from_bytes(sd.to_bytes())["w"].value, array)
        w.value = array = -array
        original = weakref.ref(w.tensor.array)
    first(rows)
    np.testing.assert_equal(second(rows), (use(rows, array) * 2, array.sum()))
    sd.convert_to_variables([w])
    sd.train_step(loss=w.sum(), updater=Sgd(1))()
    np.testing.assert_array_equal(first(rows[:2])[0], use(rows[:2], array - 1))


@pytest.mark.parametrize(("depth", "columns"), [(27, 64), (14, 24), (5, 8)])
def test_many_rows_by_a_small_weight_with_the_epilogue_in_registers(depth, columns):
    sd, b, bias = SameDiff(), *(small_integers(x, "float32") for x in ((depth, columns), columns))
    a = sd.placeholder("a", "float32", (None, 131, depth))
    skip = sd.placeholder("skip", "float32", (None, 131, columns))
    result = samediff.nn.relu(a @ sd.constant("b", b) + sd.constant("bias", bias)) + skip
    function = sd.function([a, skip], [result], donate=[skip])
    for count, threads in (0, 1), (1, 1), (2, 5), (3, 2):
        samediff.set_num_threads(threads)
        x, y = (small_integers((count, 131, n), "float32") for n in (depth, columns))
        np.testing.assert_array_equal(function(x, y.copy())[0], (x @ b + bias).clip(0) + y)


def test_an_epilogue_in_registers_reads_rows_scalars_and_tables():
    sd, ids = SameDiff(), numbers.integers(0, 5, 130)
    x, b, gains, table = (
        small_integers(n, "float32") for n in ((130, 8), (8, 32), (130, 1), (5, 32))
    )
    arrays = x, gains, ids, np.array(3, "float32")
    fed = [sd.placeholder(f"x{i}", each.dtype, each.shape) for i, each in enumerate(arrays)]
    first, second = (fed[0] @ sd.constant(name, b) for name in "bc")
    results = [first * fed[1] + fed[3], second + sd.constant("table", table)[fed[2]]]
    expected = [x @ b * gains + 3, x @ b + table[ids]]
    np.testing.assert_array_equal(sd.function(fed, results)(*arrays), expected)
