"""Runs the rows of `op_cases` on complex inputs: each op computes as NumPy does, or refuses."""

import dataclasses

import numpy as np
import pytest
from op_cases import CASES
from op_cases.running import as_tuple, assert_results, build, map_inputs

import samediff

NARROWER = {"float64": "float32", "complex128": "complex64"}
# Where a row's own formula holds only for real numbers.
FORMULAS = {
    "reduce_sqnorm": lambda x: np.sum(abs(x) ** 2),
}


def with_complex_inputs(case):
    numbers = np.random.default_rng(0)

    def widened(x):
        return np.asarray(x + 1j * numbers.uniform(-1, 1, x.shape)) if x.dtype == float else x

    expected = FORMULAS.get(case.op, case.expected)
    return dataclasses.replace(case, args=map_inputs(case.args, widened), expected=expected)


def has_complex_input(case):
    found = []
    map_inputs(case.args, lambda x: found.append(x.dtype.kind == "c"))
    return any(found)


# These need real inputs, or drop a part. Other modules test them.
ROWS = [with_complex_inputs(x) for x in CASES if x.op not in ("complex", "cast", "rfft", "rfftn")]
ROWS = list(filter(has_complex_input, ROWS))
DEFINED = [x for x in ROWS if samediff.get_op(x.op).definition.takes_complex]


def test_other_ops_refuse_by_name():
    for case in ROWS:
        if not samediff.get_op(case.op).definition.takes_complex:
            with pytest.raises(samediff.DTypeError, match=f"{case.op} is not defined for complex"):
                build(case, lambda x: x.shape)


@pytest.mark.parametrize("case", DEFINED, ids=str)
def test_results(case):
    expected = as_tuple(case.expected(*case.args))
    sd, feeds, outputs = build(case, lambda x: (None,) * x.ndim)
    assert_results(
        sd.function(list(feeds), outputs, backend="reference")(*feeds.values()), expected
    )
    narrow = map_inputs(case.args, lambda x: x.astype(NARROWER.get(x.dtype.name, x.dtype)))
    results = samediff.execute(case.op, *narrow, **case.kwargs, backend="reference")
    for got, want in zip(as_tuple(results), map(np.asarray, expected), strict=True):
        assert got.dtype == NARROWER.get(want.dtype.name, want.dtype)
        np.testing.assert_allclose(got, want, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("case", DEFINED, ids=str)
def test_derivatives_to_second_order(case):
    """Each order is checked along a random direction against differences of the one before."""
    numbers = np.random.default_rng(1)

    def random(shape):
        return numbers.uniform(-1, 1, shape) + 1j * numbers.uniform(-1, 1, shape)

    def inner(tensors, arrays):
        return samediff.math.real(
            sum((x * y.conj()).sum() for x, y in zip(tensors, arrays, strict=True))
        )

    sd, feeds, outputs = build(case, lambda x: x.shape)
    directions = {x: random(x.shape) for x in feeds if x.dtype == complex}
    orders = [inner(outputs, [random(np.shape(y)) for y in as_tuple(case.expected(*case.args))])]
    for _ in range(2):
        orders.append(inner(sd.grad(orders[-1], list(directions)), directions.values()))
    function = sd.function(list(feeds), orders, backend="reference")

    def at(step):
        moved = (a + step * directions[x] if x in directions else a for x, a in feeds.items())
        return np.array(function(*moved))

    expected = np.zeros(2) if case.zero_gradient else (at(1e-6) - at(-1e-6))[:2] / 2e-6
    np.testing.assert_allclose(at(0)[1:], expected, rtol=2e-6, atol=2e-7)
