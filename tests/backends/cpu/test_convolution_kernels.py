"""The fast forms of convolution, and the layouts that are chosen across a network."""

import os
import random
import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import samediff
from samediff import SameDiff, cnn, math, nn

numbers = np.random.default_rng(0)
SEEDS = range(*map(int, os.environ.get("SAMEDIFF_TEST_SEEDS", "0:40").split(":")))


def correlated(x, weights, padding):
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), *[(padding, padding)] * 2])
    with np.errstate(invalid="ignore"):
        return np.einsum("nchwij,ocij->nohw", sliding_window_view(padded, (3, 3), (2, 3)), weights)


def convolution(padding=1):
    sd = SameDiff()
    x = sd.placeholder("x", "float32", (None, 40, None, None))
    weights = sd.var("w", numbers.normal(size=(33, 40, 3, 3)), "float32")
    y = cnn.conv2d(x, weights, padding=padding, weights_format="OIHW")
    return sd.function([x], [y]), weights


@pytest.mark.parametrize("padding", [0, 1])
def test_any_image_and_new_weights(padding):
    function, weights = convolution(padding)
    for shape in [(2, 40, 16, 12), (1, 40, 3, 3), (3, 40, 9, 22), (0, 40, 5, 5)]:
        weights.value = numbers.normal(size=weights.shape).astype("float32")
        x = numbers.normal(size=shape).astype("float32")
        want = correlated(x, weights.value, padding)
        np.testing.assert_allclose(function(x)[0], want, 0, 4e-6 * np.abs(want).max(initial=0))


def test_an_infinity_or_nan_reaches_only_the_windows_that_hold_it():
    function, weights = convolution()
    x = numbers.normal(size=(1, 40, 12, 12)).astype("float32")
    x[0, 3, 5, 5], x[0, 7, 10, 1] = np.inf, np.nan
    for _ in range(2):
        np.testing.assert_allclose(function(x)[0], correlated(x, weights.value, 1), 0, 1e-4)
        weights.value = -weights.value


def test_a_pixel_changes_only_the_windows_that_hold_it():
    function, _ = convolution()
    x = np.zeros((1, 40, 16, 16), "float32")
    x[0, 0, 5, 5] = 1e20
    (y,) = function(x)
    assert y[..., 4:7, 4:7].all()
    y[..., 4:7, 4:7] = 0
    assert not y.any()


def test_whole_numbers_are_convolved_exactly():
    function, weights = convolution()
    weights.value = np.rint(weights.value * 9)
    x = numbers.integers(-99, 99, (1, 40, 12, 12)).astype("float32")
    np.testing.assert_array_equal(function(x)[0], correlated(x, weights.value, 1))


def test_a_residual_network_copies_no_patches_and_transposes_nothing():
    sd = SameDiff()
    x = sd.placeholder("x", "float32", ("batch", 16, 20, 20))

    def layer(x, name):
        return cnn.conv2d(x, sd.var(name, np.ones((3, 3, 16, 16), "float32")))

    first = nn.relu(layer(x, "a"))
    second = nn.relu(layer(first, "b") + first[:, :, 1:-1, 1:-1])
    text = sd.function([x], [layer(cnn.max_pooling2d(second, 2), "c").sum()]).explain()
    steps = re.findall(r"\d+  (\w+) ", text)
    assert steps[:4] == ["matmul", "matmul", "loop", "matmul"]


@pytest.mark.parametrize("padding", ["same", "causal", 1, 3])
def test_gradients_by_the_mirrored_convolution(padding):
    x, weights = numbers.normal(size=(1, 8, 6)), numbers.normal(size=(3, 8, 2))
    samediff.testing.check_gradients(
        lambda x, weights: math.tanh(cnn.conv1d(x, weights, padding=padding) / 4), x, weights
    )


def random_network(seed):
    choose, sd = random.Random(seed), SameDiff()
    weights = np.random.default_rng(seed)
    shape = (choose.choice([1, "batch"]), choose.choice([1, 3, 9]), 11, choose.choice([8, 12]))
    images = [sd.placeholder("x", "float64", shape)]

    def weight(*shape):
        return sd.var(f"w{len(sd.variables())}", weights.normal(size=shape) / 3)

    def convolve(x):
        taps, groups = choose.choice([1, 2, 3]), choose.choice([1, 1, 1, x.shape[1]])
        outputs = choose.choice([1, 4, 18]) if groups == 1 else groups
        kernel = weight(taps, taps, x.shape[1] // groups, outputs)
        options = {"stride": choose.choice([1, 1, 2]), "dilation": choose.choice([1, 1, 2])}
        return cnn.conv2d(x, kernel, weight(outputs), padding="same", groups=groups, **options)

    def partner(x):
        return choose.choice([y for y in images if y.shape == x.shape])

    def pool(x):
        kind = choose.choice([cnn.max_pooling2d, cnn.avg_pooling2d])
        return kind(x, choose.choice([2, 3]), stride=choose.choice([1, 2]), padding="same")

    steps = [
        *[convolve] * 4,
        pool,
        pool,
        math.tanh,
        lambda x: x * partner(x),
        lambda x: x * weight(x.shape[1], 1, 1) + weight(x.shape[3]),
        lambda x: samediff.concat([x, partner(x)], choose.choice([1, 2, 3])),
        lambda x: x - x.mean(choose.choice([1, (2, 3), (0, 2, 3)]), keepdims=True),
        lambda x: nn.softmax(x, 1),
        lambda x: x[:, ::-1, :: choose.choice([1, 2])],
        lambda x: nn.pad(x, [(0, 0), (0, 1), (1, 0), (0, 2)]),
        lambda x: samediff.gather(x, [0, 0, -1], choose.choice([1, 2, 3])),
        lambda x: x.transpose(0, *choose.sample([1, 2, 3], 3)),
        lambda x: x.reshape(-1, x.shape[1], x.shape[2] * x.shape[3], 1),
        lambda x: cnn.deconv2d(x, weight(2, 2, 3, x.shape[1]), stride=choose.choice([1, 2])),
    ]
    for step in [convolve, *choose.choices(steps, k=5)]:
        images.append(step(images[-1]))
    gradients = sd.grad(math.sin(images[-1]), [images[0], *sd.variables(kind="variable")])
    feed = weights.normal(size=[3 if size == "batch" else size for size in shape])
    return sd, [images[-1], *gradients], feed


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.sampled(3)
def test_random_networks_agree_with_the_reference(seed):
    sd, outputs, feed = random_network(seed)
    ours, theirs = (sd.function(["x"], outputs, backend=x)(feed) for x in ("cpu", "reference"))
    for got, want in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got, want, 0, 1e-11 * np.abs(want).max(initial=1), strict=True)
