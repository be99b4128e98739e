"""Answers NumPy's `__array_ufunc__` and `__array_function__` protocols from the tables."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from samediff.core.errors import UnsupportedError
from samediff.graph_api import numpy_hints
from samediff.graph_api.numpy_functions import (
    creation,
    differences,
    elementwise,
    fourier,
    indexing,
    joining,
    linalg,
    ordering,
    polynomials,
    products,
    reductions,
    shapes,
    statistics,
)
from samediff.graph_api.numpy_functions.operands import Table, with_dtype
from samediff.graph_api.numpy_functions.special import SPECIAL
from samediff.graph_api.numpy_functions.ufunc_methods import METHODS
from samediff.graph_api.numpy_functions.ufuncs import UFUNCS

FUNCTIONS: Table = {
    **creation.FUNCTIONS,
    **differences.FUNCTIONS,
    **elementwise.FUNCTIONS,
    **fourier.FUNCTIONS,
    **indexing.FUNCTIONS,
    **joining.FUNCTIONS,
    **linalg.FUNCTIONS,
    **ordering.FUNCTIONS,
    **polynomials.FUNCTIONS,
    **products.FUNCTIONS,
    **reductions.FUNCTIONS,
    **shapes.FUNCTIONS,
    **statistics.FUNCTIONS,
}

# These only choose NumPy's algorithm, or allow it a shortcut.
_IMMATERIAL = {"assume_unique", "kind", "optimize", "overwrite_input", "stable", "subok"}


def call_function(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    name = f"{function.__module__}.{function.__name__}"
    if function not in FUNCTIONS:
        raise UnsupportedError(f"{name} does not take Variables; {numpy_hints.instead_of(name)}")
    return _call(name, FUNCTIONS[function], args, kwargs)


def call_ufunc(
    ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: Mapping[str, Any]
) -> Any:
    # SciPy's are known by name, since it is slow to import.
    is_special = getattr(sys.modules.get("scipy.special._ufuncs"), ufunc.__name__, None) is ufunc
    function = SPECIAL.get(ufunc.__name__) if is_special else UFUNCS.get(ufunc)
    name = f"{'scipy.special' if is_special else 'numpy'}.{ufunc.__name__}"
    name += "" if method == "__call__" else f".{method}"
    if function is None or method not in ("__call__", *METHODS):
        raise UnsupportedError(f"{name} does not take Variables; {numpy_hints.instead_of(name)}")
    if method != "__call__":
        return _call(name, functools.partial(METHODS[method], ufunc), inputs, options)
    options = dict(options)
    dtype = options.pop("dtype", None)
    return _call(name, function, [with_dtype(x, dtype) for x in inputs], options)


def _call(
    name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    signature = inspect.signature(function)
    taken = signature.parameters
    options = {k: v for k, v in kwargs.items() if k in taken or not _has_no_effect(k, v)}
    if refused := [key for key in options if key not in taken]:
        hint = numpy_hints.instead_of_keyword(refused[0])
        raise UnsupportedError(f"{name} on Variables takes no {refused[0]}=; {hint}")
    try:
        signature.bind(*args, **options)
    except TypeError as error:
        bare = [x.replace(annotation=x.empty) for x in taken.values()]
        takes = inspect.Signature(bare)
        raise UnsupportedError(f"{name} on Variables takes only {takes}: {error}") from None
    return function(*args, **options)


def _has_no_effect(keyword: str, value: Any) -> bool:
    if keyword == "order":
        return value in (None, "C", "K", "A")
    return value is None or keyword in _IMMATERIAL or (keyword == "where" and value is True)
