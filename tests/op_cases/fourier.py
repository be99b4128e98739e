"""Fourier transforms, against NumPy's. `tests/ops/test_complex_ops.py` adds complex inputs."""

import numpy as np

from op_cases.case import Case, uniform


def transform(name, x, **settings):
    return Case(name, (x,), lambda x: getattr(np.fft, name)(x, **settings), settings)


def on_pairs(kind, x, **settings):
    def expected(x, kind):
        signal = x if kind == "rfft" else x[..., 0] + 1j * x[..., 1]
        result = getattr(np.fft, f"{kind}n")(signal, **settings)
        return result if kind == "irfft" else np.stack([result.real, result.imag], -1)

    return Case("transform_pairs", (x, kind), expected, settings)


CASES = [
    transform("fft", uniform(3, 5)),
    transform("ifft", uniform(3, 5), n=4, norm="ortho"),
    transform("rfft", uniform(2, 3, 2), n=4, axis=1),
    transform("irfft", uniform(3, 4)),
    transform("fftn", uniform(2, 3), norm="forward"),
    transform("ifftn", uniform(2, 3, 4), s=(2, 4), axes=(2, 1)),
    transform("rfftn", uniform(2, 3, 5), axes=(1, 2)),
    transform("irfftn", uniform(2, 3, 4), s=(3, 5), axes=(2, 1)),
    on_pairs("fft", uniform(2, 3, 2), norm="forward"),
    on_pairs("ifft", uniform(2, 3, 4, 2), s=(2, 4), axes=(2, 1)),
    on_pairs("rfft", uniform(2, 3, 5), axes=(1, 2)),
]
