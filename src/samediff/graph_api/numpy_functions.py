"""NumPy's ufuncs and common functions on Variables, each mapped to ops with the same meaning."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from samediff.core.errors import ArgumentError, ShapeError, UnsupportedError
from samediff.graph_api.registry import execute
from samediff.graph_api.settings import read_axis
from samediff.graph_api.variable import Variable

_SAME_NAME = (
    "add subtract multiply divide floor_divide power negative sign square reciprocal sqrt floor "
    "ceil exp expm1 log log1p sin cos tan sinh cosh tanh maximum minimum matmul equal not_equal "
    "less less_equal greater greater_equal isnan isinf isfinite logical_and logical_or "
    "logical_xor logical_not bitwise_and bitwise_or bitwise_xor left_shift right_shift"
)
_WITH_INVERSES = ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")

# The op for each ufunc.
UFUNCS: dict[np.ufunc, str] = {
    getattr(np, name): op
    for name, op in {
        **{name: name for name in _SAME_NAME.split()},
        **{f"arc{name}": f"a{name}" for name in _WITH_INVERSES},
        "absolute": "abs",
        "fmod": "mod",
        "invert": "toggle_bits",
        "positive": "identity",
        "remainder": "floor_mod",
        "rint": "round",
    }.items()
}

# The op for each ufunc of scipy.special, by name, since SciPy is slow to import.
SPECIAL = {"erf": "erf", "erfc": "erfc", "expit": "sigmoid", "gammaln": "lgamma", "psi": "digamma"}


def _stacked_pair(x: Any, y: Any) -> Any:
    """x and y, promoted and broadcast, along a new last axis."""
    return execute("where", np.array([True, False]), *map(_with_last_axis, (x, y)))


def _with_last_axis(x: Any) -> Any:
    return x if type(x) in (bool, int, float) else np.expand_dims(x, -1)


COMPOSED_UFUNCS: dict[np.ufunc, Callable[..., Any]] = {
    np.exp2: lambda x: execute("pow", 2.0, x),
    np.log2: lambda x: execute("log", x, 2),
    np.log10: lambda x: execute("log", x, 10),
    np.hypot: lambda x, y: execute("norm2", _stacked_pair(x, y), -1),
    np.logaddexp: lambda x, y: execute("reduce_logsumexp", _stacked_pair(x, y), -1),
    np.trunc: lambda x: np.where(x < 0, np.ceil(x), np.floor(x)),
}


def _forward_to(op: str, parameters: str) -> Callable[..., Any]:
    """A function with these NumPy parameters, which it passes to `op` in the same order.

    A parameter ending in `?` is optional, and those after `*` are passed by keyword.
    """
    leading, _, trailing = parameters.partition("*")
    kind = inspect.Parameter
    positional = [
        kind(x.rstrip("?"), kind.POSITIONAL_OR_KEYWORD, default=None if "?" in x else kind.empty)
        for x in leading.split()
    ]
    keywords = [kind(name, kind.KEYWORD_ONLY, default=None) for name in trailing.split()]
    signature = inspect.Signature(positional + keywords)

    def call(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs)
        return execute(op, *given.args, **given.kwargs)

    call.__signature__ = signature  # type: ignore[attr-defined]
    return call


def _rank(x: Any) -> int:
    rank = x.ndim if isinstance(x, Variable) else np.ndim(x)
    if rank is None:
        raise UnsupportedError(f"the rank of {x!r} must be known for this NumPy function")
    return rank


def _dot(a: Any, b: Any) -> Any:
    if 0 in (_rank(a), _rank(b)):
        return execute("multiply", a, b)
    return execute("matmul", a, b) if _rank(b) <= 2 else execute("tensordot", a, b, (-1, -2))


def _move_axes(move: Callable[..., Any], a: Any, first: Any, second: Any) -> Any:
    # NumPy works out the order, on an empty array whose sizes are the numbers of its axes.
    return execute("transpose", a, move(np.empty(range(_rank(a))), first, second).shape)


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    return execute("clip", a, min if a_min is None else a_min, max if a_max is None else a_max)


def _concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Any:
    if axis is None:
        return execute("concat", [np.ravel(x) for x in arrays])
    return execute("concat", arrays, axis)


def _at_least_rank(rank: int, x: Any) -> Any:
    missing = rank - _rank(x)
    return np.expand_dims(x, tuple(range(missing))) if missing > 0 else x


def _hstack(tup: Sequence[Any]) -> Any:
    parts = [_at_least_rank(1, x) for x in tup]
    return execute("concat", parts, 0 if _rank(parts[0]) == 1 else 1)


def _diag(v: Any) -> Any:
    if _rank(v) not in (1, 2):
        raise ShapeError(f"numpy.diag takes a vector or a matrix, got {v!r}")
    return execute("diag" if _rank(v) == 1 else "diag_part", v)


def _diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    if n < 0:
        raise ArgumentError(f"numpy.diff: n must not be negative, got {n}")
    before = (slice(None),) * read_axis(axis, _rank(a))
    for _ in range(n):
        later, earlier = a[*before, 1:], a[*before, :-1]
        a = later != earlier if a.dtype == bool else later - earlier
    return a


def _pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = None) -> Any:
    return execute("pad", array, pad_width, mode, constant_values)


# For each function, one that takes those of its parameters that we support.
FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.sum: _forward_to("sum", "a axis? * dtype keepdims"),
    np.prod: _forward_to("prod", "a axis? * dtype keepdims"),
    np.mean: _forward_to("mean", "a axis? * dtype keepdims"),
    np.var: _forward_to("variance", "a axis? * ddof keepdims"),
    np.std: _forward_to("standard_deviation", "a axis? * ddof keepdims"),
    np.max: _forward_to("max", "a axis? * keepdims"),
    np.amax: _forward_to("max", "a axis? * keepdims"),
    np.min: _forward_to("min", "a axis? * keepdims"),
    np.amin: _forward_to("min", "a axis? * keepdims"),
    np.all: _forward_to("all", "a axis? * keepdims"),
    np.any: _forward_to("any", "a axis? * keepdims"),
    np.argmax: _forward_to("argmax", "a axis? * keepdims"),
    np.argmin: _forward_to("argmin", "a axis? * keepdims"),
    np.count_nonzero: _forward_to("count_nonzero", "a axis? * keepdims"),
    np.cumsum: _forward_to("cumsum", "a axis?"),
    np.cumprod: _forward_to("cumprod", "a axis?"),
    np.sort: _forward_to("sort", "a axis?"),
    np.argsort: _forward_to("argsort", "a axis?"),
    np.where: _forward_to("where", "condition x y"),
    np.clip: _clip,
    np.round: _forward_to("round", "a"),
    np.astype: _forward_to("cast", "x dtype"),
    np.zeros_like: _forward_to("zeros_like", "a dtype?"),
    np.ones_like: _forward_to("ones_like", "a dtype?"),
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a: a.size,
    np.reshape: _forward_to("reshape", "a shape"),
    np.ravel: lambda a: execute("reshape", a, -1),
    np.transpose: _forward_to("transpose", "a axes?"),
    np.swapaxes: lambda a, axis1, axis2: _move_axes(np.swapaxes, a, axis1, axis2),
    np.moveaxis: lambda a, source, destination: _move_axes(np.moveaxis, a, source, destination),
    np.expand_dims: _forward_to("expand_dims", "a axis"),
    np.squeeze: _forward_to("squeeze", "a axis?"),
    np.broadcast_to: _forward_to("broadcast_to", "array shape"),
    np.concatenate: _concatenate,
    np.stack: _forward_to("stack", "arrays axis?"),
    np.vstack: lambda tup: execute("concat", [_at_least_rank(2, x) for x in tup]),
    np.hstack: _hstack,
    np.pad: _pad,
    np.diff: _diff,
    np.diag: _diag,
    np.trace: lambda a: execute("trace", np.moveaxis(a, (0, 1), (-2, -1))),
    np.split: lambda ary, indices_or_sections, axis=0: list(
        execute("split", ary, indices_or_sections, axis)
    ),
    np.tile: _forward_to("tile", "A reps"),
    np.flip: _forward_to("reverse", "m axis?"),
    np.roll: _forward_to("roll", "a shift axis?"),
    np.take: lambda a, indices, axis=None: execute(
        "gather", np.ravel(a) if axis is None else a, indices, 0 if axis is None else axis
    ),
    np.take_along_axis: _forward_to("take_along_axis", "arr indices axis?"),
    np.triu: _forward_to("triu", "m k?"),
    np.tril: _forward_to("tril", "m k?"),
    np.dot: _dot,
    np.outer: lambda a, b: execute("tensordot", np.ravel(a), np.ravel(b), 0),
    np.tensordot: _forward_to("tensordot", "a b axes?"),
    np.einsum: lambda equation, /, *operands, optimize=None: execute("einsum", equation, *operands),
    np.cross: _forward_to("cross", "a b"),
    np.linalg.solve: _forward_to("solve", "a b"),
    np.linalg.inv: _forward_to("matrix_inverse", "a"),
    np.linalg.det: _forward_to("matrix_determinant", "a"),
    np.linalg.slogdet: _forward_to("slogdet", "a"),
    np.linalg.cholesky: lambda a: execute("cholesky", a, symmetrize=False),
    np.linalg.eigh: lambda a: execute("eigh", a, symmetrize=False),
    np.linalg.qr: _forward_to("qr", "a mode?"),
    np.linalg.svd: lambda a, full_matrices=True, compute_uv=True: execute(
        "svd", a, full_matrices=full_matrices, compute_uv=compute_uv
    ),
    np.linalg.norm: lambda x, *, axis=None, keepdims=False: execute(
        "norm2", x, axis, keepdims=keepdims
    ),
}


def call_ufunc(
    ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: Mapping[str, Any]
) -> Any:
    name = ufunc.__name__ + ("" if method == "__call__" else f".{method}")
    function = _function_for(ufunc) if method == "__call__" else None
    if function is None:
        raise UnsupportedError(f"the ufunc {name} does not take Variables; use samediff's ops")
    if options:
        hint = "; an array cannot be updated in place by a Variable" * ("out" in options)
        raise UnsupportedError(f"numpy.{name} on Variables takes no {next(iter(options))}={hint}")
    return function(*inputs)


def _function_for(ufunc: np.ufunc) -> Callable[..., Any] | None:
    is_special = getattr(sys.modules.get("scipy.special"), ufunc.__name__, None) is ufunc
    op = SPECIAL.get(ufunc.__name__) if is_special else UFUNCS.get(ufunc)
    return COMPOSED_UFUNCS.get(ufunc) if op is None else functools.partial(execute, op)


def call_function(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    name = f"{function.__module__}.{function.__name__}"
    if function not in FUNCTIONS:
        raise UnsupportedError(f"{name} does not take Variables; use samediff's ops")
    signature = inspect.signature(FUNCTIONS[function])
    options = {k: v for k, v in kwargs.items() if v is not None or k in signature.parameters}
    try:
        signature.bind(*args, **options)
    except TypeError as error:
        takes = ", ".join(signature.parameters)
        raise UnsupportedError(f"{name} on Variables takes only ({takes}): {error}") from None
    return FUNCTIONS[function](*args, **options)
