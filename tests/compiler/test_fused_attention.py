"""Attention that is computed a few rows at a time, against NumPy."""

import re

import numpy as np
import pytest
import scipy.special

import samediff
from samediff import SameDiff, math, nn

numbers = np.random.default_rng(0)


def swapped(x):
    return np.swapaxes(x, -1, -2)


def expected(q, k, v, bias, incoming):
    """The result, and the gradients for q, k and v."""
    weights = scipy.special.softmax(q @ swapped(k) / 2 + bias, -1)
    slopes = incoming @ swapped(v)
    slopes = weights * (slopes - (slopes * weights).sum(-1, keepdims=True)) / 2
    return weights @ v, slopes @ k, swapped(slopes) @ q, swapped(weights) @ incoming


def with_softmax(q, k, v, bias):
    return nn.softmax(samediff.matmul(q, k, transpose_b=True) / 2 + bias) @ v


def spelled_out(q, k, v, bias):
    keys = k.transpose(*range(k.ndim - 2), k.ndim - 1, k.ndim - 2)
    weights = math.exp(bias + (q * 0.25) @ (keys * 2))
    return (weights / weights.sum(-1, keepdims=True)) @ v


def compiled(attend, batch=("b", 3), bias_shape=("b", 1, 1, "n")):
    sd = SameDiff()
    shapes = [(*batch, "m", 5), (*batch, "n", 5), (*batch, "n", 7), bias_shape, (*batch, "m", 7)]
    q, k, v, bias, incoming = inputs = [
        sd.placeholder(f"input{i}", "float64", shape) for i, shape in enumerate(shapes)
    ]
    result = attend(q, k, v, bias)

    def feeds(**sizes):
        return [numbers.normal(size=[sizes.get(n, n) for n in shape]) for shape in shapes]

    return sd.function(inputs, [result, *sd.grad(result * incoming, [q, k, v])]), feeds


@pytest.mark.parametrize("attend", [with_softmax, spelled_out])
@pytest.mark.parametrize(
    ("batch", "bias_shape"),
    [(("b", 3), ("b", 1, 1, "n")), ((2,), ("m", "n")), ((), ("m", 1)), ((1, 1), ("n",))],
)
def test_values_and_gradients(attend, batch, bias_shape):
    function, feeds = compiled(attend, batch, bias_shape)
    for b, m, n in [(2, 300, 70), (1, 1, 1), (3, 3, 600), (0, 4, 4), (2, 0, 9), (1, 129, 17)]:
        arrays, seen = feeds(b=b, m=m, n=n), set()
        for threads in (1, 3):
            samediff.set_num_threads(threads)
            results = function(*arrays)
            seen.add(b"".join(x.tobytes() for x in results))
        assert len(seen) == 1
        for got, want in zip(results, expected(*arrays), strict=True):
            np.testing.assert_allclose(got, want, rtol=0, atol=1e-11, strict=True)
    assert function.compilations == 1
    assert "attention" in function.explain()
    assert "matmul [" not in function.explain()


def test_one_long_matrix_of_fixed_size():
    arrays = [numbers.normal(size=shape) for shape in [(130, 4), (2100, 4), (2100, 3), (130, 3)]]
    sd = SameDiff()
    q, k, v, incoming = (sd.var(f"input{i}", x) for i, x in enumerate(arrays))
    result = with_softmax(q, k, v, 0.5)
    function = sd.function([], [result, *sd.grad(result * incoming, [q, k, v])])
    for got, want in zip(function(), expected(*arrays[:3], 0.5, arrays[3]), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-12)
    assert "attention" in function.explain()


def test_memory_grows_linearly_with_length():
    function, feeds = compiled(with_softmax)

    def arena(length):
        text = function.explain(*feeds(b=1, m=length, n=length))
        return int(re.search(r"memory: ([\d,]+)", text)[1].replace(",", ""))

    assert arena(20_000) <= 10.1 * arena(2_000)


def test_weights_that_are_asked_for_are_kept_whole():
    sd = SameDiff()
    x = sd.placeholder("x", "float64", (2, None, 4))
    weights = nn.softmax(samediff.matmul(x, x, transpose_b=True))
    array = numbers.normal(size=(2, 200, 4))
    got, attended = sd.function([x], [weights, weights @ x])(array)
    np.testing.assert_allclose(got, scipy.special.softmax(array @ swapped(array), -1), atol=1e-14)
    np.testing.assert_allclose(attended, got @ array, atol=1e-13)


def test_masks_dropout_and_heads_agree_with_the_reference():
    def run(backend):
        sd = SameDiff(backend=backend)
        sd.random.seed(3)
        x = sd.placeholder("x", "float64", (2, "n", 12))
        heads = x.reshape(2, -1, 3, 4).transpose(0, 2, 1, 3)
        places = samediff.cumsum(samediff.ones_like(x[0, :, 0]), 0)
        scores = samediff.matmul(heads, heads, transpose_b=True)
        weights = nn.softmax(samediff.where(places[:, None] >= places, scores, -np.inf))
        once = (nn.dropout(weights, 0.25) @ heads).transpose(0, 2, 1, 3)
        twice = nn.dot_product_attention(once, once, once, once[..., :1] > -1)
        (slope,) = sd.grad(twice * twice, [x])
        function = sd.function([x], [twice, slope, *sd.grad(slope * slope, [x])], training=True)
        return function(np.random.default_rng(0).normal(size=(2, 150, 12)))

    for got, want in zip(run("cpu"), run("reference"), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-11 * np.abs(want).max())


def test_second_derivatives():
    q, k, v = (numbers.normal(size=(2, 3, 2)) for _ in "qkv")
    samediff.testing.check_gradients(lambda *xs: with_softmax(*xs, 0.5), q, k, v)


def test_a_mask_behind_a_long_chain_of_ops():
    def attend(q, k, v, bias):
        for _ in range(600):
            bias = -bias
        return with_softmax(q, k, v, bias)

    function, feeds = compiled(attend, (2,), (2, "m", "n"))
    arrays = feeds(m=4, n=6)
    np.testing.assert_allclose(function(*arrays)[0], expected(*arrays)[0], atol=1e-13)


def as_keras_writes_it(q, k, v, bias):
    q, k, v = (x.transpose(0, 2, 1, 3) for x in (q, k, v))
    weights = nn.softmax(np.einsum("aecd,abcd->acbe", k, q / 2) + bias)
    return np.einsum("acbe,aecd->abcd", weights, v).transpose(0, 2, 1, 3)


def with_merged_heads(q, k, v, bias):
    def merged(x):
        return x.reshape(samediff.size_at(x, 0) * 3, *(samediff.size_at(x, i) for i in (2, 3)))

    def split(x):
        return x.reshape(samediff.size_at(q, 0), 3, *(samediff.size_at(x, i) for i in (1, 2)))

    scores = split(merged(q) @ swapped(merged(k)) / 2) + bias
    return split(nn.softmax(merged(scores)) @ merged(v))


def in_a_branch(q, k, v, bias):
    return samediff.cond(
        bias.sum() < 1e9,
        lambda: with_softmax(q, k, v, bias),
        lambda: q @ k.transpose(0, 1, 3, 2) @ v,
    )


def in_a_loop(q, k, v, bias):
    _, rows = samediff.scan(lambda _, xs: ((), with_softmax(*xs)), (), (q, k, v, bias))
    return rows


@pytest.mark.parametrize("attend", [as_keras_writes_it, with_merged_heads, in_a_branch, in_a_loop])
def test_other_spellings_and_places(attend):
    function, feeds = compiled(attend)
    arrays = feeds(b=2, m=140, n=9)
    for got, want in zip(function(*arrays), expected(*arrays), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-11, strict=True)
    assert "attention [" in function.explain()
