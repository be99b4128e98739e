"""Write `compiler/lowering/maths/coefficients.py`: `python tools/fit_polynomials.py`. Needs mpmath.

Each polynomial is the fit of the lowest degree that meets its tolerance: a Chebyshev fit, or a
minimax fit where the error is weighted.
"""

from pathlib import Path

import mpmath as mp
import numpy as np

TARGET = Path(__file__).parents[1] / "src/samediff/compiler/lowering/maths/coefficients.py"
mp.mp.dps = 60


def erf_ratio(square):
    """erf(x) / x - 1, in x**2, for x up to 1."""
    return mp.erf(mp.sqrt(square)) / mp.sqrt(square) - 1


def exp_rest(r):
    """(exp(r) - 1 - r) / r**2, for |r| up to log(2) / 2."""
    return mp.hyp1f1(1, 3, r) / 2


def atanh_rest(square):
    """(2 atanh(s) - 2 s) / s**3, in s**2, for s up to 0.21."""
    return 2 * mp.hyp2f1(1, 1.5, 2.5, square) / 3


def erfc_root(x):
    """2 (1 - sqrt(erfc(x))) / x - 1, for x up to 4."""
    return 2 * (1 - mp.sqrt(mp.erfc(x))) / x - 1


def erfc_root_weight(x):
    """The relative error of erf for a unit error of `erfc_root`."""
    return x * mp.sqrt(mp.erfc(x)) / mp.erf(x)


def scaled_erfc(t):
    """(1 + 2x) exp(x**2) erfc(x), in (x - 3) / (x + 3), for x from 0.5 until erfc underflows."""
    x = 3 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


def atan_rest(square):
    """(atan(x) - x) / x**3, in x**2, for x up to 0.5."""
    x = mp.sqrt(square)
    return (mp.atan(x) - x) / x**3 if square else mp.mpf(-1) / 3


def lgamma_ratio(shifted):
    """lgamma(x) / (x - 2), in x - 1.75, for x from 1.25 to 2.25."""
    x = shifted + mp.mpf(1.75)
    return mp.loggamma(x) / (x - 2) if x != 2 else mp.digamma(2)


def digamma_ratio(shifted):
    """digamma(x) / (x - its root), in x - 1.75, for x from 1.25 to 2.25."""
    x = shifted + mp.mpf(1.75)
    return mp.digamma(x) / (x - DIGAMMA_ROOT)


DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)
FITS = {
    "EXP_32": (exp_rest, (-0.3466, 0.3466), 1e-7),
    "EXP_64": (exp_rest, (-0.3466, 0.3466), 1e-17),
    "ERF_32": (erf_ratio, (0, 1), 1e-8),
    "ERF_64": (erf_ratio, (0, 1), 2e-17),
    "ERFC_32": (scaled_erfc, (-0.72, 0.56), 2e-8),
    "ERFC_64": (scaled_erfc, (-0.72, 0.81), 3e-17),
    "ATAN_32": (atan_rest, (0, 0.25), 4e-8),
    "ATAN_64": (atan_rest, (0, 0.25), 6e-17),
    "ATANH_64": (atanh_rest, (0, 0.0441), 3e-16),
    "LGAMMA": (lgamma_ratio, (-0.5, 0.5), 1e-17),
    "DIGAMMA": (digamma_ratio, (-0.5, 0.5), 3e-17),
}


def fit(function, interval, tolerance):
    for count in range(2, 40):
        coefficients, error = mp.chebyfit(function, interval, count, error=True)
        if error < tolerance:
            return [float(c) for c in reversed(coefficients)]
    raise ValueError(f"no polynomial fits {function.__name__}")


def weighted_fit(function, weight, top, tolerance):
    """A float32 polynomial on (0, top] with a small weighted error, by Lawson's algorithm.

    The coefficients are rounded one at a time, and the later ones make up for that.
    """
    x = top * (1 - np.cos(np.linspace(0, np.pi, 1500)[1:])) / 2
    y, weights = (np.array([float(f(mp.mpf(at))) for at in x]) for f in (function, weight))
    for count in range(2, 20):
        coefficients, rest = [], y
        for first in range(count):
            basis = (x[:, None] / top) ** np.arange(first, count) * weights[:, None]
            emphasis = np.ones_like(x)
            for _ in range(40):
                found = np.linalg.lstsq(basis * emphasis[:, None], rest * weights * emphasis)[0]
                errors = abs(basis @ found - rest * weights)
                emphasis *= np.sqrt(errors / errors.max())
            coefficients.append(float(np.float32(found[0] / top**first)))
            rest = rest - coefficients[-1] * x**first
        if abs(rest * weights).max() < tolerance:
            return coefficients
    raise ValueError(f"no polynomial fits {function.__name__}")


def parts(number, count):
    """Floats whose sum is the number, the largest first."""
    return [float(number), *parts(number - float(number), count - 1)] if count else []


def words_of_two_over_pi(count):
    with mp.workprec(64 * count + 64):
        return [f"0x{int(2 / mp.pi * 2 ** (64 * k)) % 2**64:016X}" for k in range(count)]


def tables():
    for name, (function, interval, tolerance) in FITS.items():
        yield name, function.__doc__, fit(function, interval, tolerance)
    yield "ERFC_ROOT_32", erfc_root.__doc__, weighted_fit(erfc_root, erfc_root_weight, 4, 1e-8)
    yield "HALF_PI_PARTS", "pi / 2, as a sum.", parts(mp.pi / 2, 3)
    yield "DIGAMMA_ROOT_PARTS", "The positive root of digamma, as a sum.", parts(DIGAMMA_ROOT, 2)
    yield "TWO_OVER_PI_WORDS", "2 / pi in base 2**64.", words_of_two_over_pi(20)


def main():
    lines = ['"""Written by `tools/fit_polynomials.py`. The constant term comes first."""']
    for name, meaning, entries in tables():
        lines += ["", f"# {meaning}", f"{name} = (", *(f"    {each}," for each in entries), ")"]
    TARGET.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
