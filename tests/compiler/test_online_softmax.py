"""Attention that takes its keys a block at a time and skips hidden ones, against NumPy."""

import numpy as np
import pytest

import samediff
from samediff import SameDiff, nn

numbers = np.random.default_rng(0)
LOWEST = np.finfo(np.float32).min


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def compiled(attend, dtype="float32", features=("d", "e"), backend="cpu"):
    """`attend` takes q @ k.T, v, each query's distance from each key, and a bias for each key."""
    sd, (d, e) = SameDiff(backend=backend), features
    sd.random.seed(0)
    shapes = {"q": (2, "m", d), "k": (2, "n", d), "v": (2, "n", e), "bias": (2, 1, "n")}
    q, k, v, bias = inputs = [sd.placeholder(x, dtype, shape) for x, shape in shapes.items()]
    m, n = (samediff.size_at(x, 1) for x in (q, k))
    distances = (samediff.range(m) + n - m)[:, None] - samediff.range(n)
    return sd.function(inputs, [attend(q @ np.swapaxes(k, 1, 2), v, distances, bias)])


def arrays(m, n, d=5, e=11, dtype="float32"):
    shapes = (2, m, d), (2, n, d), (2, n, e), (2, 1, n)
    return [numbers.normal(size=shape).astype(dtype) for shape in shapes]


def check(function, attend, q, k, v, bias, tolerance=1e-5):
    seen = set()
    for threads in (1, 3):
        samediff.set_num_threads(threads)
        (got,) = function(q, k, v, bias)
        seen.add(np.nan_to_num(got).tobytes())
    assert len(seen) == 1
    m, n = q.shape[1], k.shape[1]
    with np.errstate(all="ignore"):
        distances = np.arange(n - m, n)[:, None] - np.arange(n)
        # Without BLAS, which may pass over zeros.
        want = attend(np.einsum("bmd,bnd->bmn", q, k), Values(v), distances, bias)
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance)
    assert "online softmax" in function.explain()


class Values:
    __array_ufunc__ = None

    def __init__(self, array):
        self.array = array

    def __rmatmul__(self, weights):
        return np.einsum("bmn,bne->bme", weights, self.array)


def plain(scores, v, distances, bias):
    return softmax(scores) @ v


def window(scores, v, distances, bias):
    return softmax(np.where((distances >= 0) & (distances < 70), scores / 3 + bias, -np.inf)) @ v


def additive(scores, v, distances, bias):
    return softmax(scores + np.where(distances < 0, LOWEST, bias)) @ v


def zero_if_hidden(scores, v, distances, bias):
    scores = scores + bias
    return np.where(scores.max(-1, keepdims=True) == -np.inf, 0, softmax(scores)) @ v


def zero_if_nan(scores, v, distances, bias):
    weights = softmax(np.tanh(scores) * -9 + bias)
    return np.where(np.isnan(weights), 0, weights) @ v


def divided_last(scores, v, distances, bias):
    powers = np.exp(scores + bias - (scores + bias).max(-1, keepdims=True))
    return (powers @ v) / powers.sum(-1, keepdims=True)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-13)])
def test_odd_sizes(dtype, tolerance):
    function = compiled(plain, dtype)
    sizes = [(33, 1, 1, 1), (47, 97, 3, 9), (300, 203, 17, 32), (32, 7, 8, 14), (5, 9, 2, 3)]
    for each in [*sizes, (40, 5, 0, 3), (40, 5, 3, 0), (0, 5, 3, 3)]:
        check(function, plain, *arrays(*each, dtype), tolerance)
    assert not function(*arrays(40, 0, dtype=dtype))[0].any()


@pytest.mark.parametrize("attend", [window, additive, zero_if_hidden, zero_if_nan, divided_last])
def test_masks(attend):
    function = compiled(attend, features=(5, 11))
    # With more queries than keys, the first rows see nothing.
    for m, n in [(270, 270), (40, 300), (150, 100)]:
        check(function, attend, *arrays(m, n))
    for hidden in (-np.inf, LOWEST, -1e9):
        q, k, v, bias = arrays(70, 250)
        bias[0, :, :120] = bias[0, :, 200:] = bias[1] = hidden
        check(function, attend, q, k, v, bias)


@pytest.mark.parametrize("attend", [window, additive, zero_if_hidden, zero_if_nan])
@pytest.mark.parametrize("number", [np.nan, np.inf])
def test_a_hidden_key_still_passes_on_what_is_not_finite(attend, number):
    function = compiled(attend, features=(5, 11))
    for which in range(3):
        feeds = arrays(250, 250)
        feeds[3][0, :, 150:] = feeds[3][1] = -np.inf
        feeds[which][:, 240, 2] = number
        check(function, attend, *feeds)


def test_a_large_product_outweighs_a_finite_mask():
    q, k, v, bias = arrays(70, 250)
    bias[..., 100:], q[..., 0], k[:, 240, 0] = -1e4, 1, 2e4
    check(compiled(zero_if_hidden, features=(5, 11)), zero_if_hidden, q, k, v, bias)


def test_dropout_and_a_gate_agree_with_the_reference():
    def attend(scores, v, distances, bias):
        weights = nn.softmax(np.where(distances >= 0, scores, -np.inf))
        return (nn.dropout(weights, 0.3, training=True) * bias) @ v

    feeds = arrays(50, 130)
    got, want = (compiled(attend, backend=x)(*feeds)[0] for x in ("cpu", "reference"))
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-5)
