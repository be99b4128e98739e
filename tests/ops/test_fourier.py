import numpy as np
import pytest
from numpy.testing import assert_allclose

import samediff
from samediff import SameDiff, fft


@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_any_length_and_its_transpose(name, norm):
    """The signal is cut, kept or padded to odd and even lengths, all by one compiled function."""
    numbers = np.random.default_rng(0)
    sd = SameDiff()
    x = sd.placeholder("x", "float64" if name == "rfft" else "complex128", (None, 2))
    weights = sd.placeholder("weights", "float64" if name == "irfft" else "complex128", None)
    length = sd.placeholder("length", "float64", (None,))
    y = samediff.execute(name, x, samediff.shape(length)[0], 0, norm)
    run = sd.function([x, weights, length], [y, sd.grad(y, x, output_gradient=weights)])

    def normal(shape, like):
        parts = numbers.normal(size=(2, *shape))
        return parts[0] + 1j * parts[1] if like.dtype.kind == "c" else parts[0]

    for points, n in (5, 1), (5, 4), (5, 5), (2, 6), (2, 7), (0, 2):
        signal = normal((points, 2), x)
        padded = np.vstack([signal, np.zeros((n, 2))])
        expected = getattr(np.fft, name)(padded, n=n, axis=0, norm=norm)
        seed = normal(expected.shape, y)
        got, gradient = run(signal, seed, np.zeros(n))
        assert_allclose(got, expected, atol=1e-14)
        assert_allclose(np.vdot(gradient, signal).real, np.vdot(seed, expected).real, atol=1e-13)


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: fft.transform_pairs(np.ones(4)), samediff.ShapeError, "last axis of size 2"),
        (lambda: fft.transform_pairs(np.ones(2), "dct"), samediff.ArgumentError, "kind"),
        (lambda: fft.rfft(np.ones(4, complex)), samediff.DTypeError, "must be real"),
        (lambda: fft.fft(np.ones(4), axis=1), samediff.ShapeError, "out of range"),
        (lambda: fft.rfft(np.ones(0)), samediff.ShapeError, "at least one point"),
        (lambda: fft.irfft(np.ones(1)), samediff.ShapeError, "at least one point"),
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
    x, axis = sd.placeholder("x", "complex128", (1, 3)), sd.placeholder("axis", "int64", ())
    spectrum = np.arange(6.0).reshape(1, 3, 2) @ [1, 1j]
    got = samediff.fft.irfft(x, axis=axis).eval({x: spectrum, axis: 1})
    np.testing.assert_allclose(got, np.fft.irfft(spectrum, axis=1), atol=1e-12)
