"""Epsilons, factors and masks on the way to a narrower dtype."""

import numpy as np
import pytest

import samediff
from samediff import SameDiff

ROWS = np.array([[0, 0], [3, 4]])
UNIT = [[0, 0], [0.6, 0.8]]


def unit(x, epsilon=1e-12):
    return x / np.sqrt((x * x).sum(-1, keepdims=True) + epsilon)


@samediff.op("unit_with_setting")
def unit_with_setting(x, *, epsilon=1e-12):
    return unit(x, epsilon)


@samediff.op("unit_with_literal")
def unit_with_literal(x):
    return unit(x)


def in_a_branch_in_a_loop(sd, x):
    def body(count, rows):
        return count + 1, sd.cond(count < 9, lambda: unit(rows.astype("float32")), lambda: rows)

    return sd.while_loop(lambda count, rows: count < 2, body, (0, x))[1]


SPELLINGS = {
    "constant": lambda sd, x: unit(x, sd.constant("epsilon", np.float32(1e-12))),
    "number": lambda sd, x: unit(x),
    "maximum": lambda sd, x: x / np.maximum(np.sqrt((x * x).sum(-1, keepdims=True)), 1e-12),
    "setting": lambda sd, x: sd.nn.rms_norm(x, epsilon=1e-12) * 0.5**0.5,
    "default of a user's op": lambda sd, x: unit_with_setting(x),
    "scan": lambda sd, x: sd.scan(lambda _, row: (None, unit(row)), None, x)[1],
    "branch in a loop": in_a_branch_in_a_loop,
}


@pytest.fixture
def sd(backend):
    sd = SameDiff(backend=backend)
    sd.placeholder("x", "float32", ("batch", 2))
    return sd


@pytest.mark.parametrize("name", SPELLINGS)
def test_an_epsilon_stays_above_zero(name, sd):
    SPELLINGS[name](sd, sd["x"]).rename("y")
    original = sd.copy()
    sd.convert_dtypes("float16")
    for graph, dtype in (sd, "float16"), (original, "float32"):
        for each in graph, SameDiff.from_bytes(graph.to_bytes(), backend="reference"):
            result = each["y"].eval({"x": ROWS})
            assert result.dtype == dtype
            np.testing.assert_allclose(result, UNIT, atol=2 * np.finfo(dtype).eps)


def test_a_setting_that_is_used_in_float32_is_left_alone(sd):
    y = sd.nn.rms_norm(sd["x"], epsilon=1e-12)
    sd.convert_dtypes("float16")
    np.testing.assert_allclose(y.eval({"x": [[1e-4, 1e-4]]}), 1, atol=1e-3)


def test_weights_are_only_rounded(sd):
    w = sd.constant("w", np.float32([[1e-12, 0.1], [2, -3]]))
    sd["x"] @ w
    sd.convert_dtypes("float16")
    np.testing.assert_array_equal(w.value, np.float16([[0, 0.1], [2, -3]]))


def test_a_huge_bound_may_become_infinite(sd):
    y = np.minimum(sd["x"], 1e30)
    sd.convert_dtypes("float16")
    assert y.eval({"x": ROWS}).tolist() == ROWS.tolist()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda sd, x: x + (x < 0).astype("float32") * -1e9, "multiply .* overflows float16"),
        (lambda sd, x: np.where(x > 0, x, -(10**9)), "select .* overflows float16"),
        (lambda sd, x: sd.cond(x.sum() > 0, lambda: x - 1e9, lambda: x), "overflows float16"),
        (lambda sd, x: x + sd.constant("mask", np.float32(-1e9)), "'mask' .* overflows float16"),
        (lambda sd, x: x * 1e-9, "is 0 in float16"),
        (lambda sd, x: x * sd.constant("scale", np.float32(1e-9)), "'scale' .* is 0 in float16"),
        (lambda sd, x: unit_with_literal(x), "uses 1e-12, which float16 cannot hold"),
    ],
)
def test_a_number_without_a_safe_replacement_is_refused(build, message, sd):
    y = build(sd, sd["x"])
    before = y.eval({"x": ROWS})
    with pytest.raises(samediff.DTypeError, match=message):
        sd.convert_dtypes("float16")
    np.testing.assert_array_equal(y.eval({"x": ROWS}), before, strict=True)
