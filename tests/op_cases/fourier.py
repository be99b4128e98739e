"""Fourier transforms, against NumPy's on complex arrays."""

import numpy as np

from op_cases.case import Case, uniform


def numpy_transform(name, x, **settings):
    signal = x if name.startswith("r") else x[..., 0] + 1j * x[..., 1]
    result = getattr(np.fft, name)(signal, **settings)
    return result if name.startswith("ir") else np.stack([result.real, result.imag], -1)


def transform(name, x, **settings):
    return Case(name, (x,), lambda x: numpy_transform(name, x, **settings), settings)


CASES = [
    transform("fft", uniform(3, 5, 2)),
    transform("ifft", uniform(3, 5, 2), n=4, norm="ortho"),
    transform("rfft", uniform(2, 3, 2), n=4, axis=1),
    transform("irfft", uniform(3, 4, 2)),
    transform("fftn", uniform(2, 3, 2), norm="forward"),
    transform("ifftn", uniform(2, 3, 4, 2), s=(2, 4), axes=(2, 1)),
    transform("rfftn", uniform(2, 3, 5), axes=(1, 2)),
    transform("irfftn", uniform(2, 3, 4, 2), s=(3, 5), axes=(2, 1)),
]
