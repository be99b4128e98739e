"""The ufuncs of `scipy.special`, by name."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from samediff.graph_api.numpy_functions.operands import Table, common_float, floating, with_dtype
from samediff.graph_api.numpy_functions.ufuncs import UFUNCS, elementwise
from samediff.graph_api.registry import execute

_SAME_NAME = (
    "betainc betaln erf erfc erfcx erfinv expm1 log1p log_ndtr logit ndtr ndtri xlog1py xlogy"
)
_OPS = {
    **{name: name for name in _SAME_NAME.split()},
    **{f"{kind}v": f"bessel_{kind}" for kind in "jyik"},
    "expit": "sigmoid",
    "gamma": "tgamma",
    "gammainc": "igamma",
    "gammaincc": "igammac",
    "gammaln": "lgamma",
    "kn": "bessel_k",
    "log_expit": "log_sigmoid",
    "psi": "digamma",
    "yn": "bessel_y",
}
# (e**x - 1) / x has these Taylor coefficients, enough for |x| < 1 / 2.
_EXPREL_SERIES = [1 / math.factorial(k) for k in range(17, 0, -1)]


def _zeta(x: Any, q: Any) -> Any:
    dtype = common_float(x, q)
    return execute("zeta", with_dtype(x, dtype), with_dtype(q, dtype))


def _riemann_zeta(x: Any) -> Any:
    message = "zeta(x) on Variables is not continued below x = 1"
    return _zeta(execute("checked", x, ~(x < 1), message), 1)


def _gamma_sign(x: Any) -> Any:
    """The sign of gamma(x), away from its poles."""
    return np.where((x < 0) & (np.floor(x) % 2 == 1), np.int8(-1), np.int8(1))


def _beta(a: Any, b: Any) -> Any:
    sign = _gamma_sign(a) * _gamma_sign(b) * _gamma_sign(a + b)
    return sign * np.exp(execute("betaln", a, b))


def _exprel(x: Any) -> Any:
    x = floating(x)
    is_small = abs(x) < 0.5
    far = np.where(is_small, 1, x)
    near = np.polyval(np.array(_EXPREL_SERIES, x.dtype), np.where(is_small, x, 0))
    return np.where(is_small, near, np.where(x == math.inf, x, np.expm1(far) / far))


def _box_cox(logarithm: Any, power: Any) -> Any:
    """(x**power - 1) / power, from the logarithm of x."""
    is_finite = np.isfinite(logarithm)
    regular, edge = np.where(is_finite, logarithm, 0), np.where(is_finite, 0, logarithm)
    vanishes = power * edge < 0
    limit = np.where(vanishes, -1 / np.where(vanishes, power, np.ones_like(edge)), edge)
    return np.where(is_finite, regular * _exprel(power * regular), limit)


def _relative_entropy(x: Any, y: Any) -> Any:
    is_inside = (x > 0) & (y > 0)
    first, second = (np.where(is_inside, each, 1) for each in _floats(x, y))
    outside = np.where((x == 0) & (y >= 0), np.zeros_like(first), math.inf)
    result = np.where(is_inside, first * np.log(first / second), outside)
    return np.where(np.isnan(x) | np.isnan(y), math.nan, result)


def _floats(*operands: Any) -> list[Any]:
    return [with_dtype(x, common_float(*operands)) for x in operands]


def _huber(delta: Any, r: Any) -> Any:
    loss = np.where(abs(r) <= delta, r * r / 2, delta * (abs(r) - delta / 2))
    return np.where(delta < 0, math.inf, loss)


SPECIAL: Table = {
    **{name: elementwise(op) for name, op in _OPS.items()},
    **{f"{kind}{n}": elementwise(f"bessel_{kind}", n) for kind in "jyik" for n in (0, 1)},
    **{f"{k}{n}e": elementwise(f"bessel_{k}", n, scaled=True) for k in "ik" for n in (0, 1)},
    **{f"{kind}ve": elementwise(f"bessel_{kind}", scaled=True) for kind in "ik"},
    "_riemann_zeta": _riemann_zeta,
    "_zeta": _zeta,
    "beta": _beta,
    "boxcox": lambda x, power: _box_cox(np.log(_floats(x, power)[0]), power),
    "boxcox1p": lambda x, power: _box_cox(np.log1p(_floats(x, power)[0]), power),
    "cbrt": UFUNCS[np.cbrt],
    "chdtr": lambda freedom, x: execute("igamma", freedom / 2, x / 2),
    "chdtrc": lambda freedom, x: execute("igammac", freedom / 2, x / 2),
    "entr": lambda x: np.where(x < 0, -math.inf, -execute("xlogy", x, x)),
    "erfcinv": lambda x: execute("ndtri", x / 2) * -math.sqrt(0.5),
    "exp2": UFUNCS[np.exp2],
    "exp10": elementwise("pow", 10.0),
    "exprel": _exprel,
    "huber": _huber,
    "kl_div": lambda x, y: _relative_entropy(x, y) + np.where((x >= 0) & (y >= 0), y - x, 0),
    "loggamma": lambda x: np.where(x < 0, math.nan, execute("lgamma", x)),
    "rel_entr": _relative_entropy,
}
