"""Gradients of indexing and of updates in loops cost what is read, not whole arrays."""

import functools

import numpy as np
import pytest

import samediff
from samediff import SameDiff, primitives as p
from samediff.compiler.passes.dead_code import eliminate_dead_results
from samediff.compiler.passes.simplify import simplify
from samediff.ir.traversal import walk
from samediff.ir.value import toposort
from samediff.primitives.in_place import is_update
from samediff.runtime import trace as tracing
from samediff.transforms.autodiff.reads_of_views import chain_of_views

ROWS, COLUMNS = 37, 3


def put(c, key, values, mode="set"):
    if isinstance(c, samediff.Variable):
        return getattr(c.at[key], mode)(values)
    c = c.copy()
    if mode == "set":
        c[key] = values
    else:
        {"add": np.add, "multiply": np.multiply, "max": np.maximum}[mode].at(c, key, values)
    return c


def whole(x):
    return x.astype("int64")


def sum_of_row(x, i):
    if not isinstance(x, samediff.Variable):
        return np.sin(x[i]).sum()
    return samediff.scan(lambda total, j: (total + np.sin(x[i, j]), ()), 0.0, np.arange(COLUMNS))[0]


def either(test, then, otherwise):
    if isinstance(test, samediff.Variable):
        return samediff.cond(test, then, otherwise)
    return then() if test else otherwise()


def across(step, c, *, scanned=False):
    """c = step(j, c) for each column j."""
    if not isinstance(c, samediff.Variable):
        return functools.reduce(lambda c, j: step(j, c), np.arange(COLUMNS), c)
    if scanned:
        return samediff.scan(lambda c, j: (step(j, c), ()), c, np.arange(COLUMNS))[0]
    return samediff.while_loop(lambda j, c: j < COLUMNS, lambda j, c: (j + 1, step(j, c)), (0, c))[
        1
    ]


def cell(i, j, c, x):
    """A step of dynamic time warping, with a soft minimum."""
    nearest = -np.log(np.exp(-c[i - 1, j]) + np.exp(-c[i, j - 1]) + np.exp(-c[i - 1, j - 1]))
    return put(c, (i, j), x[i, j] ** 2 + nearest)


def sometimes(i, j, c, x):
    return either(c[i, j] > 0, lambda: cell(i, j, c, x), lambda: c)


PAIR = np.array([0, 0, -1])
# Each gives the next c, from the counter, c and a captured x.
STEPS = {
    "row": lambda i, c, x: put(c, i, np.sin(c[i - 1])),
    "captured": lambda i, c, x: put(c, i, c[i - 1] * x[i] + np.sin(x[i - 1]) * x[0]),
    "first row": lambda i, c, x: put(c, i, np.sin(c[0] * c[i - 1])),
    "element": lambda i, c, x: put(c, (i, 1), np.sin(c[i - 1, 1] * x[i, 2])),
    "part of a row": lambda i, c, x: put(c, np.s_[i, 1:], np.sin(c[i - 1, :-1] * x[i, ::2])),
    "window": lambda i, c, x: put(c, np.s_[i : i + 2], np.sin(c[i - 1 : i + 1] * x[i : i + 2])),
    "read after": lambda i, c, x: put(d := put(c, i, x[i], "add"), i - 1, np.sin(d[i] * c[i])),
    "repeats": lambda i, c, x: put(c, i + PAIR, np.cos(c[i - PAIR] + x[:3])),
    "product": lambda i, c, x: put(c, i + PAIR, np.cos(c[i - PAIR]), "multiply"),
    "greatest": lambda i, c, x: put(c, i, np.sin(c[i - 1] + x[i]), "max"),
    "bound from the carry": lambda i, c, x: put(
        c, i, np.sin(x[(k := whole(c[i, 0] > 0) + i) : k + 1].sum(0) * c[i - 1])
    ),
    "inner loop": lambda i, c, x: put(c, i, np.sin(c[i - 1] + x[i - 1]) * sum_of_row(x, i) * x[i]),
    "branch": lambda i, c, x: put(
        c, i, np.sin(c[i - 1]) * either(i % 3 > 0, lambda: x[i] ** 2, lambda: np.ones(COLUMNS))
    ),
    "update in a branch": lambda i, c, x: sometimes(i, 1, c, x),
    "updates in both branches": lambda i, c, x: either(
        c[i, 0] > 0, lambda: put(c, i, np.sin(c[i - 1]) * c[i]), lambda: sometimes(i, 2, c, x)
    ),
    "read in a branch": lambda i, c, x: put(
        c, i, np.sin(either(i % 3 > 0, lambda: c[i - 1] ** 2, lambda: c[i + 1] * x[i]))
    ),
    "read in an inner loop": lambda i, c, x: put(c, i, c[i] * sum_of_row(c, i - 1)),
    "table": lambda i, c, x: across(lambda j, d: cell(i, j, d, x), c),
    "scanned table": lambda i, c, x: across(lambda j, d: cell(i, j, d, x), c, scanned=True),
    "branch in an inner loop": lambda i, c, x: across(lambda j, d: sometimes(i, j, d, x), c),
    "inner loop in a branch": lambda i, c, x: either(
        i % 3 > 0, lambda: across(lambda j, d: cell(i, j, d, x), c), lambda: c
    ),
    "transposed": lambda i, c, x: put(c, i, np.sin(c.T[:, i - 1] * x.T[:, i] + x.T[1, i])),
    "sliced": lambda i, c, x: put(c, i, np.sin(c[i - 1] * x[1:][i] + x[::-1, 1:][i, 0])),
    "window of views": lambda i, c, x: put(c, i, np.sin(x[1:].T.reshape(-1)[i : i + 3] * c[i - 1])),
    "view in an inner loop": lambda i, c, x: across(lambda j, d: put(d, (i, j), x.T[j, i] ** 2), c),
    "ragged": lambda i, c, x: put(c, i, np.sin(c[i - 1 : i + 9] ** 2).sum(0) / 9),
}


def looped(step, x):
    def body(i, c):
        return i + 1, step(i, c, x)

    if isinstance(x, samediff.Variable):
        return samediff.while_loop(lambda i, c: i < ROWS - 2, body, (1, x))[1]
    c = x
    for i in np.arange(1, ROWS - 2):
        c = step(i, c, x)
    return c


@pytest.fixture
def programs(monkeypatch):
    """The programs that are traced."""
    found, make = [], tracing.Program

    def record(*args, **kwargs):
        found.append(make(*args, **kwargs))
        return found[-1]

    monkeypatch.setattr(tracing, "Program", record)
    return found


def costly_in_loops(program):
    """The values that a loop computes or stacks in full, though they are as large as x."""
    outputs = eliminate_dead_results(simplify(eliminate_dead_results(program.outputs)))
    found = []
    for step in (region for x in walk(outputs) for region in x.regions):
        found += [x for label, x in step.results.items() if label[0] in ("residual", "saved")]
        free = (p.RESHAPE, p.PARAMETER, p.UNDEFINED)
        values = toposort(step.results.values())
        # A view of a parameter is read where it is indexed.
        made = (x for x in values if chain_of_views(x)[-1].primitive not in free)
        found += [x for x in made if x.primitive not in free and not is_update(x)]
    return [x for x in found if x.size == ROWS * COLUMNS and x.primitive.name != "result"]


def slope(function, x, direction, h=1e-6):
    return (function(x + h * direction) - function(x - h * direction)) / (2 * h)


@pytest.mark.parametrize("name", STEPS)
def test_a_loop_of_updates_keeps_and_touches_only_rows(name, programs):
    at, direction = np.random.default_rng(0).normal(size=(2, ROWS, COLUMNS))
    sd = SameDiff(backend="reference")
    x = sd.placeholder("x", "float64", at.shape)
    got = sd.grad(np.sin(looped(STEPS[name], x)).sum(), x).eval({x: at})
    want = slope(lambda y: np.sin(looped(STEPS[name], y)).sum(), at, direction)
    assert (got * direction).sum() == pytest.approx(want, rel=1e-6)
    assert costly_in_loops(programs[-1]) == []


@pytest.mark.parametrize(
    "name", ["captured", "window", "repeats", "update in a branch", "table", "sliced"]
)
def test_second_derivatives(name, programs):
    at, direction = np.random.default_rng(0).normal(size=(2, ROWS, COLUMNS)) / 2
    sd = SameDiff(backend="cpu" if name == "window" else "reference")
    x = sd.placeholder("x", "float64", at.shape)
    first = (sd.grad(np.sin(looped(STEPS[name], x)).sum(), x) * direction).sum()
    second = (sd.grad(first, x) * direction).sum().eval({x: at})
    assert costly_in_loops(programs[-1]) == []

    def loss(y):
        return np.sin(looped(STEPS[name], y)).sum()

    want = slope(lambda y: slope(loss, y, direction, 1e-4), at, direction, 1e-4)
    assert second == pytest.approx(want, rel=1e-4)


def test_half_floats_accumulate_in_place(programs):
    at, direction = np.random.default_rng(0).uniform(0, 1, (2, ROWS, COLUMNS)).astype("float16")
    sd = SameDiff(backend="reference")
    x = sd.placeholder("x", "float16", at.shape)
    got = sd.grad(looped(STEPS["captured"], x).sum(), x).eval({x: at})
    want = slope(lambda y: looped(STEPS["captured"], y).sum(), *np.float64([at, direction]))
    assert (got * np.float64(direction)).sum() == pytest.approx(want, rel=1e-3)
    assert costly_in_loops(programs[-1]) == []


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_several_lookups_share_one_table_of_gradients(dtype, programs):
    sd = SameDiff(backend="reference")
    x = sd.placeholder("x", dtype, (4, 1))
    got = sd.grad(x[[0, 0]].sum() + 3 * x[[2]].sum() + x[[0], [0]].sum(), x)
    assert got.eval({x: np.ones((4, 1), dtype)}).ravel().tolist() == [3, 0, 3, 0]
    assert not [v for v in walk(programs[-1].outputs) if v.primitive.name == "add" and v.size == 4]


def test_an_unchanged_carry_is_neither_carried_nor_stacked(backend, programs):
    at, direction = np.random.default_rng(0).normal(size=(2, ROWS, COLUMNS)) / 4

    def step(h, w):
        return np.tanh(h @ w.T @ w), w

    def loss(w):
        return step(*step(*step(np.ones((1, COLUMNS)), w)))[0].sum() + (w * w).sum()

    sd = SameDiff(backend=backend)
    x = sd.placeholder("x", "float64", at.shape)
    (h, w), _ = sd.scan(lambda c, _: (step(*c), ()), (np.ones((1, COLUMNS)), x), length=3)
    got = sd.grad(h.sum() + (w * w).sum(), x).eval({x: at})
    assert (got * direction).sum() == pytest.approx(slope(loss, at, direction), rel=1e-6)
    outputs = eliminate_dead_results(simplify(programs[-1].outputs))
    forward = next(v for v in walk(outputs) if v.regions)
    assert all(v.shape != at.shape for v in forward.regions[0].results.values())


def test_a_loop_that_appends_keeps_only_the_rows_that_it_reads(programs):
    def step(c):
        return np.concatenate([c, np.sin(c[-1:] + c[0])])

    at, direction = np.random.default_rng(0).normal(size=(2, 2, COLUMNS))
    sd = SameDiff(backend="reference")
    x = sd.placeholder("x", "float64", (None, COLUMNS))
    y = samediff.while_loop(lambda c: samediff.size_at(c, 0) < 5, step, x)
    got = sd.grad(np.sin(y).sum(), x).eval({x: at})
    want = slope(lambda c: np.sin(step(step(step(c)))).sum(), at, direction)
    assert (got * direction).sum() == pytest.approx(want, rel=1e-6)
    loop = next(v for v in walk(eliminate_dead_results(programs[-1].outputs)) if v.regions)
    stacked = [v for label, v in loop.regions[-1].results.items() if label[0] != "carry"]
    assert all(isinstance(v.size, int) for v in stacked)
