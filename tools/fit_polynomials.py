"""Write `compiler/maths/coefficients.py`: `python tools/fit_polynomials.py`. Needs mpmath.

Each polynomial is the Chebyshev fit of the lowest degree that meets its tolerance.
"""

from pathlib import Path

import mpmath as mp

TARGET = Path(__file__).parents[1] / "src/samediff/compiler/maths/coefficients.py"
mp.mp.dps = 60


def erf_ratio(square):
    """erf(x) / x - 1, in x**2, for x up to 1."""
    return mp.erf(mp.sqrt(square)) / mp.sqrt(square) - 1


def log_erfc(shifted):
    """log erfc(x), in x - 1, for x from 1 to 4."""
    return mp.log(mp.erfc(shifted + 1))


def scaled_erfc(t):
    """(1 + 2x) exp(x**2) erfc(x), in (x - 3) / (x + 3), for x from 0.5 until erfc underflows."""
    x = 3 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


FITS = {
    "ERF_32": (erf_ratio, (0, 1), 1e-8),
    "ERF_64": (erf_ratio, (0, 1), 2e-17),
    "LOG_ERFC_32": (log_erfc, (0, 3), 2e-7),
    "ERFC_32": (scaled_erfc, (-0.72, 0.56), 2e-8),
    "ERFC_64": (scaled_erfc, (-0.72, 0.81), 3e-17),
}


def fit(function, interval, tolerance):
    for count in range(2, 40):
        coefficients, error = mp.chebyfit(function, interval, count, error=True)
        if error < tolerance:
            return [float(c) for c in reversed(coefficients)]
    raise ValueError(f"no polynomial fits {function.__name__}")


def main():
    lines = ['"""Written by `tools/fit_polynomials.py`. The constant term comes first."""']
    for name, (function, interval, tolerance) in FITS.items():
        lines += ["", f"# {function.__doc__}", f"{name} = ("]
        lines += [f"    {c!r}," for c in fit(function, interval, tolerance)]
        lines.append(")")
    TARGET.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
