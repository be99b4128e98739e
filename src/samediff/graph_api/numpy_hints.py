"""Error hints: what to use for a function of NumPy or SciPy that does not take Variables."""

from __future__ import annotations

import importlib
import inspect
import sys
import traceback

from samediff.graph_api import hints

_CALLBACK = "samediff.op with result_type= runs any NumPy code in a graph"
_UPDATE = "x = x.at[index].set(values)"

# By the end of the function's name.
_REPLACEMENTS = {
    "apply_along_axis": "samediff.vmap",
    "binom": "scipy.special.gammaln",
    "block_diag": "np.block",
    "cdist": "np.linalg.norm(a[:, None] - b, axis=-1)",
    "cho_factor": "np.linalg.cholesky",
    "cho_solve": "samediff.linalg.triangular_solve twice, the second time with adjoint=True",
    "choice": "samediff.random.categorical or samediff.random.permutation",
    "comb": "scipy.special.gammaln",
    "convolve2d": "samediff.cnn.conv2d",
    "copyto": f"samediff.fill or {_UPDATE}",
    "correlate2d": "samediff.cnn.conv2d",
    "cumulative_trapezoid": "np.cumsum of the trapezoids",
    "factorial": "scipy.special.gamma(n + 1)",
    "fftconvolve": "np.convolve",
    "fill_diagonal": "x = samediff.math.set_diag(x, values)",
    "full": "samediff.fill or np.full_like",
    "interp1d": "np.interp",
    "lfilter": "samediff.scan",
    "logsumexp": "samediff.math.log_sum_exp",
    "lu_factor": "samediff.linalg.lu",
    "lu_solve": "np.linalg.solve",
    "odeint": "a fixed-step method in samediff.scan",
    "piecewise": "np.select",
    "place": "np.where",
    "polymul": "np.convolve",
    "put": _UPDATE,
    "put_along_axis": "samediff.scatter_update_along",
    "putmask": "np.where",
    "rgamma": "1 / scipy.special.gamma(x)",
    "resize": "np.tile and np.reshape",
    "roots": "np.linalg.eigvals of the companion matrix",
    "solve_ivp": "a fixed-step method in samediff.scan",
    "solve_triangular": "samediff.linalg.triangular_solve",
    "take": "samediff.gather",
    "vectorize": "samediff.vmap",
    "stats.cdf": "scipy.special.ndtr, gammainc or betainc",
    "stats.logcdf": "scipy.special.log_ndtr for a normal distribution",
    "stats.ppf": "scipy.special.ndtri for a normal distribution",
    "stats.pdf": "the density's formula, in NumPy and scipy.special",
    "stats.logpdf": "the density's formula, in NumPy and scipy.special",
    "add.at": "x = x.at[index].add(values)",
    "add.reduceat": "samediff.segment_sum",
    "maximum.at": "x = x.at[index].max(values)",
    "minimum.at": "x = x.at[index].min(values)",
    "multiply.at": "x = x.at[index].multiply(values)",
    "subtract.at": "x = x.at[index].add(-values)",
}
_KEYWORDS = {
    "out": "an array cannot be updated in place by a Variable, so write a = a + x for a += x",
    "where": "use np.where on the operands or on the result",
    "dtype": "use astype",
    "copy": "a Variable never changes, so use the result",
    "order": "a Variable has no layout, so leave it out",
}


def instead_of(name: str) -> str:
    """What to use for a function, which is given by its full name."""
    return _replacement(name) or f"{hints.nearest_ops(name.rpartition('.')[2])}{_CALLBACK}"


def _replacement(name: str) -> str:
    parts = name.split(".")
    found = _REPLACEMENTS.get(".".join(parts[-2:])) or _REPLACEMENTS.get(parts[-1])
    return f"use {found}" if found else hints.home_of(parts[-1])


def instead_of_keyword(keyword: str) -> str:
    return _KEYWORDS.get(keyword, f"leave it out, or else {_CALLBACK}")


def instead_of_conversion() -> str:
    """What to use for the code that is calling `np.asarray` on a Variable."""
    caller = _library_caller()
    if caller is None:
        return (
            "use np.stack for np.array([x, y]), np.hstack for np.r_, x.astype for "
            "np.asarray(x, dtype), samediff.gather(array, x) for array[x], and eval for its value"
        )
    hint = _in_numpy(caller) or instead_of(caller)
    if caller.startswith("numpy."):
        return f"{caller} converts it here; join a list of Variables with np.stack, or else {hint}"
    return f"{caller} converts its arguments; {hint}"


def _library_caller() -> str | None:
    """The function of NumPy or SciPy that the user's code is in a call of."""
    caller = None
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module, function = str(frame.f_globals.get("__name__")), frame.f_code.co_name
        if module.startswith("samediff"):
            continue
        if not module.startswith(("numpy.", "scipy.")):
            break
        # A decorator's wrapper stands for the function that it holds.
        for held in map(frame.f_locals.get, frame.f_code.co_freevars):
            if inspect.isfunction(held) and "wrapper" in function:
                module, function = held.__module__, held.__name__
        if function[0].isalpha():
            public = [part for part in module.split(".")[:2] if not part.startswith("_")]
            caller = ".".join([*public, function])
    return caller


def _in_numpy(name: str) -> str:
    """NumPy's function with the name of one of SciPy's, since that takes Variables."""
    package, *_, function = name.split(".")
    for home in ("numpy.fft", "numpy.linalg", "numpy") if package == "scipy" else ():
        if function in vars(importlib.import_module(home))["__all__"]:
            return f"use {home}.{function}"
    return ""
