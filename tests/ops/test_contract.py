"""Promotion, `out=`, and the ops whose edge cases the op contract spells out."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import samediff
from samediff import SameDiff, math

SIGNED = ["int8", "int16", "int32", "int64"]
UNSIGNED = ["uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
DTYPES = ["bool", *SIGNED, *UNSIGNED, *FLOATS]


def promoted(a, b):
    """NumPy's rule, but an integer widens no float, and uint64 joins no signed type."""
    floats = {dtype for dtype in (a, b) if dtype in FLOATS}
    if floats == {"float16", "bfloat16"}:
        return "float32"
    if floats:
        return max(floats, key=FLOATS.index)
    return None if "uint64" in (a, b) and {a, b} & set(SIGNED) else np.promote_types(a, b).name


def samples(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in FLOATS:
        info = ml_dtypes.finfo(dtype)
        values = [0, 0.1, 1, 2.5, 7, 1000, info.max, info.tiny, info.smallest_subnormal, np.inf]
        return np.array([*values, *(-float(v) for v in values), np.nan], dtype)
    info = np.iinfo(dtype)
    values = [0, 1, 2, 7, 100, info.max - 1, info.max]
    return np.array(values + [-1, -2, -7, info.min] * (dtype in SIGNED), dtype)


def assert_identical(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.name in FLOATS:
        got, want = got.astype(float), want.astype(float)
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(("a", "b"), list(itertools.product(DTYPES, repeat=2)))
def test_promotion(a, b):
    x, y = np.array([[0], [1]], a), np.array([1, 0, 1], b)
    if promoted(a, b) is None:
        with pytest.raises(samediff.DTypeError, match="no integer type holds both"):
            math.mul(x, y)
    else:
        assert_identical(math.mul(x, y), np.array([[0, 0, 0], [1, 0, 1]], promoted(a, b)))


@pytest.mark.parametrize(
    ("dtype", "number", "result"),
    [
        ("float16", 2.5, "float16"),
        ("float32", 7, "float32"),
        ("uint8", 7, "uint8"),
        ("int8", 2.5, "float64"),
        ("int8", 2.0, "float64"),
        ("bool", 7, "int64"),
        ("bool", 2.5, "float64"),
        ("int16", True, "int16"),
    ],
)
def test_python_numbers_take_the_other_type(dtype, number, result):
    want = np.array([number + 1], result)
    assert_identical(math.add(np.ones(1, dtype), number), want)
    x = SameDiff().placeholder("x", dtype, (1,))
    assert_identical((number + x).eval({x: [1]}), want)


def test_python_integer_outside_the_range():
    x = np.array([0, 255], np.uint8)
    with pytest.raises(samediff.DTypeError, match="300 does not fit uint8"):
        math.add(x, 300)
    assert_identical(math.div(x, 510), np.array([0, 0.5]))
    assert_identical(samediff.lt(x, 300), np.array([True, True]))
    assert_identical(samediff.gte(-1, x), np.array([False, False]))


def test_numpy_scalars_keep_their_type():
    assert math.add(np.ones(2, np.float32), np.float64(1)).dtype == np.float64


ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "floor_div": np.floor_divide,
    "floor_mod": np.mod,
    "mod": np.fmod,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "lt": np.less,
    "eq": np.equal,
}


@pytest.mark.parametrize("dtype", DTYPES[1:])
@pytest.mark.parametrize("op", ARITHMETIC)
def test_arithmetic_is_numpys_to_the_bit(op, dtype, backend):
    x, y = samples(dtype)[:, None], samples(dtype)
    if dtype not in FLOATS and op in ("floor_div", "floor_mod", "mod"):
        y = y[y != 0]
    working = "float32" if dtype in FLOATS[:2] else dtype
    with np.errstate(all="ignore"):
        want = ARITHMETIC[op](x.astype(working), y.astype(working))
        want = want if want.dtype == bool else want.astype(dtype)
    assert_identical(samediff.execute(op, x, y, backend=backend), want)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_remainders_are_exact_at_any_ratio(dtype):
    bits = np.random.default_rng(0).integers(0, 256, 8 * 4000, np.uint8)
    x, y = bits.view(dtype).reshape(2, -1)
    with np.errstate(all="ignore"):
        assert_identical(math.mod(x, y), np.fmod(x, y))


def test_integer_division_is_true_division():
    assert_identical(math.div(np.array([7, -1], np.int8), np.uint64(2)), np.array([3.5, -0.5]))


def test_integer_powers(backend):
    x, y = np.array([[-3], [0], [2]]), np.array([0, 1, 5, 39])
    assert_identical(math.pow(x, y, backend=backend), x**y)
    with pytest.raises(samediff.ExecutionError, match="negative power -1"):
        math.pow(x, y - 1, backend=backend)


@pytest.mark.parametrize("op", ["floor_div", "floor_mod", "mod", "truncate_div"])
def test_integer_division_by_zero_raises(op, backend):
    y = np.ones(100_003, np.int32)
    y[-2] = 0
    with pytest.raises(ZeroDivisionError, match="integer division by zero"):
        samediff.execute(op, y, y, backend=backend)


@pytest.mark.parametrize("target", [*SIGNED, *UNSIGNED])
@pytest.mark.parametrize("source", FLOATS)
def test_floats_saturate_to_integers(source, target, backend):
    x, info = samples(source), np.iinfo(target)
    wide = np.nan_to_num(x.astype(float)).tolist()
    want = np.array([min(max(int(value), info.min), info.max) for value in wide], target)
    assert_identical(samediff.cast_to(x, target, backend=backend), want)


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_every_half_float_converts_and_rounds_to_nearest_even(half):
    every = np.arange(2**16, dtype=np.uint16).view(half)
    with np.errstate(all="ignore"):
        single = every.astype(np.float32)
        assert_identical(samediff.cast_to(every, "float32"), single)
        middles = single[:-1] / 2 + single[1:] / 2
        near = np.concatenate(
            [single, middles, *(np.nextafter(middles, to) for to in (-np.inf, np.inf))]
        )
        assert_identical(samediff.cast_to(near, half), near.astype(half))


def test_float64_rounds_to_float16_only_once():
    just_above_a_tie = np.array([1 + 2.0**-11 + 2.0**-40])
    assert samediff.cast_to(just_above_a_tie, "float16")[0] == 1 + 2.0**-10


def test_a_gradient_passes_through_a_cast_between_floats(backend):
    sd = SameDiff(backend=backend)
    x = sd.var("x", [1.5, -2.0])
    assert_identical(sd.grad(samediff.cast_to(x, "float32") ** 2, x).eval(), np.array([3.0, -4.0]))


class TestOut:
    def test_fills_and_returns_the_array(self, backend):
        out = np.empty(3)
        assert math.add(np.arange(3.0), 10, out=out, backend=backend) is out
        assert out.tolist() == [10, 11, 12]

    @pytest.mark.parametrize("view", [np.s_[:-1], np.s_[1:], np.s_[:0:-1]])
    def test_overlap_changes_nothing(self, view):
        memory = np.arange(5001.0)
        want = memory[:-1] * memory[1:]
        math.mul(memory[:-1], memory[1:], out=memory[view])
        np.testing.assert_array_equal(memory[view], want)

    def test_several_results(self):
        x, y = np.array([2.0, 3.0]), np.array([5.0, 7.0])
        math.mul_bp(x, y, np.ones(2), out=(x, y))
        assert (x.tolist(), y.tolist()) == ([5, 7], [2, 3])

    def test_is_left_alone_by_an_error(self):
        y, out = np.arange(9000, -1, -1), np.full(9001, -5)
        with pytest.raises(ZeroDivisionError):
            math.floor_div(y, y, out=out)
        assert (out == -5).all()

    @pytest.mark.parametrize(
        ("out", "error", "message"),
        [
            (np.empty(3, np.float32), samediff.DTypeError, "is float64, but out= is float32"),
            (np.empty((1, 3)), samediff.ShapeError, r"shape \(3,\), but out= has \(1, 3\)"),
            (np.broadcast_to(0.0, 3), samediff.ArgumentError, "writable"),
            ((np.empty(3), np.empty(3)), samediff.ArgumentError, "1 results, but out= has 2"),
        ],
    )
    def test_must_fit(self, out, error, message):
        with pytest.raises(error, match=message):
            math.neg(np.ones(3), out=out)


def test_backprop_ops_keep_each_inputs_dtype():
    x, y = np.array([[1], [2]], np.float16), np.array([3, 4, 5], np.int64)
    dx, dy = math.mul_bp(x, y, np.ones((2, 3), np.float32))
    assert_identical(dx, np.array([[12], [12]], np.float16))
    assert_identical(dy, np.array([3, 3, 3]))


def test_backprop_ops_are_exact_on_integers_and_tell_equal_inputs_apart():
    sd = SameDiff()
    x = sd.constant("x", np.array([2**60 + 1]))
    assert [g.eval().tolist() for g in math.mul_bp(x, x, 1)] == [[2**60 + 1]] * 2


def test_divide_no_nan_and_all_its_derivatives_vanish_where_y_is_zero(backend):
    sd = SameDiff(backend=backend)
    x, y = sd.var("x", [1.0, 0.0, np.inf, np.nan]), sd.var("y", [0.0, -0.0, 0.0, 0.0])
    level = [math.divide_no_nan(x, y) * 3]
    for _ in range(4):
        assert all(each.eval().tolist() == [0] * 4 for each in level)
        level = [g for each in level for g in sd.grad(each, [x, y])]


def test_division_has_a_gradient_where_the_divisors_square_overflows():
    sd = SameDiff()
    y = sd.var("y", np.float32([2e-25, 4e24]))
    gradient = sd.grad(np.float32([3e-25, 5e24]) / y, y).eval()
    np.testing.assert_allclose(gradient, [-7.5e24, -3.125e-25], rtol=1e-6)


def test_power_has_finite_gradients_at_zero():
    sd = SameDiff()
    x, y = sd.var("x", [0.0, 0.0, 0.0, 2.0]), sd.var("y", [0.0, 1.0, 2.0, 0.0])
    dx, dy = sd.grad(x**y, [x, y])
    assert dx.eval().tolist() == [0, 1, 0, 0]
    assert dy.eval()[:3].tolist() == [0, 0, 0]
    assert sd.grad(dx, y).eval()[3] == 0.5


@pytest.mark.parametrize(
    ("dtype", "result"), [("int32", "int32"), ("uint8", "int32"), ("int64", "int64")]
)
def test_broadcast_dynamic_shape(dtype, result, backend):
    def broadcast(a, b):
        return samediff.broadcast_dynamic_shape(
            np.array(a, dtype), np.array(b, dtype), backend=backend
        )

    assert_identical(broadcast([1, 0, 4], [0, 1]), np.array([1, 0, 4], result))
    assert_identical(broadcast([], [2, 9]), np.array([2, 9], result))
    with pytest.raises(samediff.ExecutionError, match="do not broadcast"):
        broadcast([4, 0], [3])


@pytest.mark.parametrize(
    ("x", "q"), [("int32", "int32"), ("float32", "float64"), ("float32", "int8")]
)
def test_zeta_needs_one_floating_dtype(x, q):
    with pytest.raises(TypeError, match="floating and of one dtype"):
        math.zeta(np.ones(2, x), np.ones(2, q))


def test_float32_sums_do_not_drift():
    x = np.ones((4096, 2), np.float32)
    x[0] = 2**24
    assert samediff.sum(x, 0).tolist() == samediff.sum(x.T, 1).tolist() == [2**24 + 4096] * 2
    assert samediff.mean(np.float32([3e38, 3e38])) == np.float32(3e38)


def value_and_gradient(function, values, dtype, backend):
    sd = SameDiff(backend=backend)
    x = sd.var("x", values, dtype)
    y = function(x)
    return sd.function([], [y, sd.grad(y, x)])()


@pytest.mark.parametrize(
    ("function", "values", "dtype", "value", "gradient"),
    [
        (samediff.nn.softmax, [700, -np.inf, 700], "float32", [0.5, 0, 0.5], [0, 0, 0]),
        (samediff.nn.log_softmax, [-400, 0, 100], "float32", [-500, -100, 0], [1, 1, -2]),
        (math.log_sum_exp, [-np.inf, -2000, -2000], "float64", np.log(2) - 2000, [0, 0.5, 0.5]),
        (samediff.mean, [60000, 60000], "float16", 60000, [0.5, 0.5]),
        (lambda x: samediff.where(x > 0, x, 2), [np.nan, 3], "float32", [2, 3], [0, 1]),
        (lambda x: x % np.inf, [1.5], "float64", [1.5], [1]),
        (lambda x: x**3, [-2], "float64", [-8], [12]),
    ],
    ids=["softmax", "log_softmax", "log_sum_exp", "mean", "where", "remainder", "power"],
)
def test_extreme_values_spoil_neither_result_nor_gradient(
    function, values, dtype, value, gradient, backend
):
    for got, want in zip(
        value_and_gradient(function, values, dtype, backend), (value, gradient), strict=True
    ):
        np.testing.assert_allclose(got, want, rtol=1e-7, atol=1e-30)


def test_log_sum_exp_of_infinities(backend):
    x = np.array([[-np.inf, -np.inf], [np.inf, 0]])
    assert math.log_sum_exp(x, 1, backend=backend).tolist() == [-np.inf, np.inf]
