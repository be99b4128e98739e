"""NumPy's own functions give the same on Variables as on arrays."""

import numpy as np
import pytest
import scipy.special

import samediff
from samediff import SameDiff
from samediff.graph_api.numpy_functions import COMPOSED_UFUNCS, FUNCTIONS, SPECIAL, UFUNCS

X = np.array([[0.9, -0.2, 0.3], [0.1, 0.8, -0.75], [0.25, 0.0, 0.6]])
CUBE = np.arange(27.0).reshape(3, 3, 3)
REDUCTIONS = "sum prod mean var std max amax min amin all any argmax argmin count_nonzero"

# The arguments after the array.
CALLS = [
    *((getattr(np, name), (1,), {"keepdims": True}) for name in REDUCTIONS.split()),
    *((f, (), {}) for f in (np.cumsum, np.cumprod, np.sort, np.argsort, np.round, np.ravel)),
    *((f, (), {}) for f in (np.zeros_like, np.ones_like, np.transpose, np.squeeze, np.flip)),
    *((f, (), {}) for f in (np.linalg.inv, np.linalg.det, np.linalg.slogdet, np.linalg.cholesky)),
    *((f, (X.T,), {}) for f in (np.dot, np.outer, np.tensordot, np.cross, np.linalg.solve)),
    *((f, (1,), {}) for f in (np.expand_dims, np.roll, np.triu, np.tril, np.dot, np.take)),
    (np.sum, (), {"dtype": "float32", "out": None}),
    (np.std, (), {"axis": (0, 1), "ddof": 1}),
    (np.sort, (), {"axis": None}),
    (np.where, (X, 2.0), {}),
    (np.clip, (0, None), {}),
    (np.astype, ("float32",), {}),
    (np.reshape, ((1, -1),), {}),
    (np.swapaxes, (0, -1), {}),
    (np.moveaxis, (0, -1), {}),
    (np.broadcast_to, ((2, 3, 3),), {}),
    (np.split, ([1],), {"axis": 1}),
    (np.tile, ((2, 1),), {}),
    (np.take, ([2, 0],), {"axis": 1}),
    (np.take_along_axis, (np.array([[2], [0], [1]]), 1), {}),
    (np.dot, (CUBE,), {}),
    (np.diff, (2, 0), {}),
    (np.pad, (1,), {"constant_values": 3}),
    (np.pad, (((1, 2), (0, 1)), "reflect"), {}),
    (np.linalg.norm, (), {"axis": 0}),
    (np.linalg.svd, (), {"compute_uv": False}),
]
# Factors are unique only up to their signs.
OTHERS = {
    np.concatenate: lambda x: (np.concatenate([x, X], axis=1), np.concatenate((X, x), None)),
    np.stack: lambda x: np.stack([X, x], -1),
    np.einsum: lambda x: np.einsum("ij,jk->ki", x, X, optimize=True),
    np.linalg.eigh: lambda x: [abs(each) for each in np.linalg.eigh(x)],
    np.linalg.qr: lambda x: [abs(each) for each in np.linalg.qr(x)],
    np.shape: lambda x: x.reshape(np.shape(x)[0], -1, 1),
    np.ndim: lambda x: x * np.ndim(x),
    np.size: lambda x: x * np.size(x),
    np.vstack: lambda x: (np.vstack([x, X[0]]), np.vstack([x[0, 0], 2.0])),
    np.hstack: lambda x: (np.hstack([x, X]), np.hstack([x[0], x[0, 0]])),
    np.diag: lambda x: (np.diag(x[:2]), np.diag(x[0])),
    np.trace: lambda x: (np.trace(x[:2]), np.trace(x * CUBE)),
    np.diff: lambda x: (np.diff(x), np.diff(x > 0)),
}


def assert_same(function, *arrays):
    sd = SameDiff(backend="reference")
    with np.errstate(all="ignore"):
        expected = function(*arrays)
    found = function(*(sd.constant(f"x{i}", x) for i, x in enumerate(arrays)))
    if not isinstance(expected, tuple | list):
        found, expected = [found], [expected]
    for variable, array in zip(found, expected, strict=True):
        rtol = 1e-6 if array.dtype == "float32" else 1e-12
        np.testing.assert_allclose(variable.eval(), array, rtol, 1e-14, strict=True)


ALL_UFUNCS = [*UFUNCS, *COMPOSED_UFUNCS, *(getattr(scipy.special, name) for name in SPECIAL)]


@pytest.mark.parametrize("ufunc", ALL_UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_ufuncs(ufunc):
    floating = any(types.startswith("d") for types in ufunc.types)
    arrays = (X, X.T + 0.3) if floating else (np.array([5, -6, 0]), np.array([3, 1, 2]))
    assert_same(ufunc, *arrays[: ufunc.nin])


@pytest.mark.parametrize("ufunc", COMPOSED_UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_composed_ufuncs_at_the_ends_of_the_range(ufunc):
    ends = np.array([-np.inf, -1e300, -2.5, 0, 1e-300, 1000, 1e300, np.inf])
    assert_same(ufunc, *(ends[:, None], ends)[: ufunc.nin])
    assert_same(lambda x: ufunc(*(x, 2)[: ufunc.nin]), np.float32([0.5, 3]))


def test_methods():
    assert_same(lambda x: (x.mT, x.swapaxes(0, 1), x.ravel(), x.dot(X), (x / 2).round()), CUBE)
    assert_same(lambda x: x[:2] * x[:2].size / len(x[:2]), CUBE)


@pytest.mark.parametrize(("function", "args", "kwargs"), CALLS)
def test_functions(function, args, kwargs):
    assert_same(lambda x: function(x, *args, **kwargs), X)


@pytest.mark.parametrize("function", OTHERS)
def test_other_functions(function):
    assert_same(OTHERS[function], X)


def test_every_function_is_tested():
    assert set(FUNCTIONS) == {call[0] for call in CALLS} | set(OTHERS)


def test_an_array_on_the_left_of_an_operator():
    assert_same(lambda x: (X - x * 2, X @ x, np.float64(2) ** x, x > X.T, x == X.T), X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (np.median, "numpy.median does not take Variables"),
        (np.spacing, "ufunc spacing does not take Variables"),
        (np.add.reduce, "ufunc add.reduce does not"),
        (lambda x: np.exp(x, where=X > 0), "numpy.exp on Variables takes no where="),
        (lambda x: X.copy().__iadd__(x), "cannot be updated in place"),
        (lambda x: np.sum(x, initial=1), "numpy.sum on Variables .* 'initial'"),
        (lambda x: np.reshape(x, -1, order="F"), "'order'"),
        (lambda x: np.linalg.norm(x, 1), "numpy.linalg.norm on Variables takes only"),
    ],
)
def test_an_unsupported_function_is_named_in_the_error(call, message):
    with pytest.raises(samediff.UnsupportedError, match=message):
        call(SameDiff().constant("x", X))
