import numpy as np
import pytest
from numpy.testing import assert_allclose
from op_cases.fourier import numpy_transform

import samediff
from samediff import SameDiff, fft


@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_any_length_and_its_transpose(name, norm):
    """The signal is cut, kept or padded to odd and even lengths, all by one compiled function."""
    numbers = np.random.default_rng(0)
    sd = SameDiff()
    x = sd.placeholder("x", "float64", (None, 2))
    weights = sd.placeholder("weights", "float64", None)
    length = sd.placeholder("length", "float64", (None,))
    y = samediff.execute(name, x, samediff.shape(length)[0], 0, norm)
    run = sd.function([x, weights, length], [y, *sd.grad(y * weights, [x])])
    for points, n in (5, 1), (5, 4), (5, 5), (2, 6), (2, 7), (0, 2):
        signal = numbers.normal(size=(points, 2))
        padded = np.vstack([signal, np.zeros((n, 2))])
        expected = numpy_transform(name, padded, n=n, axis=0, norm=norm)
        seed = numbers.normal(size=expected.shape)
        got, gradient = run(signal, seed, np.zeros(n))
        assert_allclose(got, expected, atol=1e-14)
        assert_allclose((gradient * signal).sum(), (seed * expected).sum(), atol=1e-13)


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: fft.fft(np.ones(4)), samediff.ShapeError, "last axis of size 2"),
        (lambda: fft.fft(np.ones((4, 2)), axis=1), samediff.ShapeError, "out of range"),
        (lambda: fft.rfft(np.ones(0)), samediff.ShapeError, "at least one point"),
        (lambda: fft.irfft(np.ones((1, 2))), samediff.ShapeError, "at least one point"),
        (lambda: fft.rfftn(np.ones(())), samediff.ShapeError, "no axis"),
        (lambda: fft.rfft(np.ones(4), norm="unit"), samediff.ArgumentError, "norm"),
        (lambda: fft.rfftn(np.ones(4), (2, 2), 0), samediff.ArgumentError, "2 lengths for 1"),
    ],
)
def test_bad_arguments(call, error, cause):
    with pytest.raises(error, match=cause):
        call()


def test_irfft_takes_its_length_from_an_axis_that_is_fed():
    sd = samediff.SameDiff()
    x, axis = sd.placeholder("x", "float64", (1, 3, 2)), sd.placeholder("axis", "int64", ())
    spectrum = np.arange(6.0).reshape(1, 3, 2)
    got = samediff.fft.irfft(x, axis=axis).eval({x: spectrum, axis: 1})
    np.testing.assert_allclose(got, np.fft.irfft(spectrum @ [1, 1j], axis=1), atol=1e-12)
