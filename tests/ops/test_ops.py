"""Runs every row of `op_cases` eagerly, in a graph with dynamic sizes, and through derivatives."""

import warnings

import numpy as np
import pytest
from op_cases import CASES
from op_cases.running import as_tuple, assert_results, build, is_differentiable, map_inputs

import samediff


def test_every_op_has_a_row():
    assert {op.name for op in samediff.list_ops()} == {case.op for case in CASES}


@pytest.mark.parametrize("case", CASES, ids=str)
def test_eager(case, backend):
    results = samediff.execute(case.op, *case.args, **case.kwargs, backend=backend)
    assert_results(as_tuple(results), case.expected(*case.args))


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float32", 4e-6), ("float16", 4e-3), ("bfloat16", 3e-2)]
)
@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.sampled(6)
def test_low_precision_floats(case, dtype, tolerance):
    narrow = map_inputs(case.args, lambda x: x.astype(dtype) if x.dtype == float else x)
    wide = map_inputs(narrow, lambda x: x.astype(float) if x.dtype == dtype else x)
    has_floats = repr(narrow) != repr(wide)
    results = as_tuple(samediff.execute(case.op, *narrow, **case.kwargs))
    for got, want in zip(results, map(np.asarray, as_tuple(case.expected(*wide))), strict=True):
        narrowed = {"float64": dtype, "complex128": "complex64"} if has_floats else {}
        if case.op.startswith("irfft"):  # its input becomes complex64
            narrowed["float64"] = "float32"
        assert got.dtype == narrowed.get(want.dtype.name, want.dtype)
        wider = complex if want.dtype.kind == "c" else float
        scale = np.abs(want.astype(wider)).max(initial=1)
        np.testing.assert_allclose(got.astype(wider), want, rtol=0, atol=tolerance * scale)


@pytest.mark.parametrize(
    "shape_of",
    [lambda x: x.shape, lambda x: (None,) * x.ndim, lambda x: None],
    ids=["fixed", "dynamic sizes", "unknown rank"],
)
@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.sampled(3)
def test_graph_and_inferred_type(case, shape_of):
    sd, feeds, outputs = build(case, shape_of)
    results = sd.function(list(feeds), outputs)(*feeds.values())
    assert_results(results, case.expected(*case.args))
    for variable, result in zip(outputs, results, strict=True):
        assert variable.dtype == result.dtype
        if shape_of(result) == result.shape != () and not case.sized_by_data:
            assert variable.shape == result.shape
        elif variable.shape is not None:
            assert all(a in (None, b) for a, b in zip(variable.shape, result.shape, strict=True))


def outcome(case, args, backend):
    """The results, or the class of our own error."""
    try:
        return as_tuple(samediff.execute(case.op, *args, **case.kwargs, backend=backend))
    except samediff.SameDiffError as error:
        return type(error)


def assert_back_ends_agree(case, args):
    got, want = (outcome(case, args, backend) for backend in (None, "reference"))
    if isinstance(got, tuple) and isinstance(want, tuple):
        assert_results(got, want, tolerance=1e-5 if any(x.itemsize < 8 for x in want) else 1e-11)
    else:
        assert got == want
    return got


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int64"])
@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.sampled(8)
def test_discrete_dtypes_are_computed_alike_or_refused_alike(case, dtype):
    def discrete(x):
        return np.nan_to_num(np.ceil(abs(x)), posinf=9).astype(dtype) if x.dtype == float else x

    assert_back_ends_agree(case, map_inputs(case.args, discrete))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_empty_input(case):
    """The first axis is emptied in every input where it is as long as in the first."""
    lengths = []
    map_inputs(case.args, lambda x: lengths.extend(x.shape[:1]))
    args = map_inputs(case.args, lambda x: x[:0] if x.ndim and len(x) == lengths[0] else x)
    results = assert_back_ends_agree(case, args)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            expected = case.expected(*args)
    except Exception:  # the reference formula does not handle empty arrays
        return
    assert isinstance(results, tuple) != case.refuses_empty
    if not case.refuses_empty:
        assert_results(results, expected)


@pytest.mark.parametrize("case", list(filter(is_differentiable, CASES)), ids=str)
@pytest.mark.sampled(4, backend="cpu")
def test_derivatives_to_third_order(case, backend):
    """Each order is checked along a random direction against differences of the one before."""
    numbers = np.random.default_rng(1)
    sd, feeds, outputs = build(case, lambda x: x.shape)
    directions = {x: numbers.uniform(-1, 1, x.shape) for x in feeds if x.dtype == float}
    weights = [numbers.uniform(0.5, 1.5, np.shape(y)) for y in as_tuple(case.expected(*case.args))]
    orders = [sum((y * weight).sum() for y, weight in zip(outputs, weights, strict=True))]
    for _ in range(3):
        grads = sd.grad(orders[-1], list(directions))
        orders.append(sum((g * d).sum() for g, d in zip(grads, directions.values(), strict=True)))
    function = sd.function(list(feeds), orders, backend=backend)

    def at(step):
        return np.array(
            function(
                *(a + step * directions[x] if x in directions else a for x, a in feeds.items())
            )
        )

    step = 1e-6
    expected = np.zeros(3) if case.zero_gradient else (at(step) - at(-step))[:3] / (2 * step)
    np.testing.assert_allclose(at(0)[1:], expected, rtol=2e-6, atol=2e-7)
