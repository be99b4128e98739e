"""The kernels for Fourier transforms, against NumPy."""

import numpy as np
import pytest
from guard_pages import guard_pages
from numpy.testing import assert_allclose, assert_array_equal

import samediff
from samediff import SameDiff
from samediff.graph.graph import Definition
from samediff.primitives import Value
from samediff.primitives.fourier import dft

KINDS = "fft", "ifft", "rfft", "irfft"
numbers = np.random.default_rng(0)


def transform(x, kind, axes, lengths=None, norm="backward"):
    """The primitive itself, whose complex numbers are pairs."""

    def definition(x: Value) -> Value:
        return dft(x, kind, axes, lengths or [x.shape[axis] for axis in axes], norm)

    return samediff.Op(Definition(kind, definition))(x)


def pairs(z):
    return np.stack([z.real, z.imag], -1) if np.iscomplexobj(z) else z


def assert_as_numpy(kind, shape, axes, dtype, side, norm="backward", declared=None):
    lengths, shape = [shape[axis] for axis in axes], list(shape)
    if kind == "irfft":
        shape[axes[-1]] = lengths[-1] // 2 + 1
    z = numbers.normal(size=shape) + (0 if kind == "rfft" else 1j * numbers.normal(size=shape))
    feed = pairs(z).astype(dtype)
    sd = SameDiff(backend="cpu")
    sizes = [
        n if axis in axes or axis == len(shape) else declared for axis, n in enumerate(feed.shape)
    ]
    x = sd.placeholder("x", dtype, feed.shape if declared is None else sizes)
    function = sd.function([x], [transform(x, kind, axes, lengths, norm)])
    with guard_pages(side):
        (got,) = function(feed)
    expected = pairs(getattr(np.fft, f"{kind}n")(z, lengths, axes, norm))
    assert_allclose(got, expected, rtol=0, atol=6 * np.finfo(dtype).eps * abs(expected).max())
    return function.explain()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("length", "dtype", "side"),
    [
        (1, "float32", "after"),
        (2, "float64", "before"),
        (15, "float32", "before"),
        (84, "float64", "after"),
        (128, "float32", "after"),
    ],
)
def test_along_the_minor_axis(kind, length, dtype, side):
    assert "host steps: none" in assert_as_numpy(kind, (3, length), [1], dtype, side)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("shape", "axes", "dtype", "norm", "declared"),
    [
        ((2, 12, 10), [1, 2], "float32", "ortho", None),
        ((5, 6, 3), [1, 0], "float64", "forward", None),
        ((8, 11), [0], "float32", "backward", "signals"),
    ],
)
def test_along_other_axes(kind, shape, axes, dtype, norm, declared):
    assert "host steps: none" in assert_as_numpy(kind, shape, axes, dtype, "after", norm, declared)


@pytest.mark.parametrize(
    ("shape", "on_host"), [((8192, 2), "none"), ((143,), "none"), ((17,), "dft"), ((8200,), "dft")]
)
def test_the_limits_of_the_kernel(shape, on_host):
    assert f"host steps: {on_host}" in assert_as_numpy("fft", shape, [0], "float64", "after")


@pytest.mark.parametrize("length", [8, 9])
def test_unpaired_terms_are_real(length):
    sd = SameDiff(backend="cpu")
    x, z = sd.placeholder("x", "float64", (length,)), sd.placeholder("z", "float64", (5, 2))
    function = sd.function(
        [x, z], [transform(x, "rfft", [0]), transform(z, "irfft", [0], [length])]
    )
    signal, unpaired = numbers.normal(size=length), [0, 4] if length == 8 else [0]
    spoiled = pairs(np.fft.rfft(signal))
    spoiled[unpaired, 1] = np.nan
    spectrum, again = function(signal, spoiled)
    assert_array_equal(spectrum[unpaired, 1], 0)
    assert_allclose(again, signal)


def test_a_loop_specialises_on_a_symbolic_length():
    sd = SameDiff(backend="cpu")
    x = sd.placeholder("x", "float64", ("n", 2))
    twice = sd.scan(lambda z, _: (transform(z, "fft", [0]), ()), x, length=2)[0]
    looped, plain = sd.function([x], [twice]), sd.function([x], [transform(x, "fft", [0])])
    for length in 6, 8:
        z = numbers.normal(size=length) + 1j
        assert_allclose(looped(pairs(z))[0], pairs(np.fft.fft(np.fft.fft(z))), atol=1e-14)
        assert_allclose(plain(pairs(z))[0], pairs(np.fft.fft(z)), atol=1e-14)
    assert "host steps: none" in looped.explain()
    assert (looped.compilations, plain.compilations) == (2, 1)


def test_a_loops_gradient_does_not_transform_its_state_again():
    def step(u, _):
        return samediff.fft.irfft(samediff.fft.rfft(u) ** 2), ()

    sd = SameDiff(backend="cpu")
    x = sd.placeholder("x", "float64", (8,))
    function = sd.function([x], [sd.grad(sd.scan(step, x, length=2)[0], x)])
    u = numbers.normal(size=8)
    # Each step squares the sum.
    assert_allclose(function(u)[0], np.full(8, 4 * u.sum() ** 3))
    assert function.explain().count("fft of 8") == 4
