"""Loops whose carries change shape, and how often their bodies are recorded."""

import numpy as np
import pytest

import samediff
from samediff import SameDiff, TensorArray, scan, while_loop


@pytest.fixture
def sd():
    return SameDiff(backend="reference")


def test_a_carry_of_fixed_size_grows(sd):
    x, seen = sd.placeholder("x", "float64", (1, 2)), []

    def body(c):
        seen.append(c.shape)
        return samediff.concat([c, c[-1:] * 2])

    y = while_loop(lambda c: c.sum() < 20, body, x)
    assert (seen, y.shape) == ([(1, 2), (None, 2)], (None, 2))
    rows, slope = sd.function([x], [y, sd.grad(y, x)])([[1, 2]])
    assert (rows.tolist(), slope.tolist()) == ([[1, 2], [2, 4], [4, 8]], [[7, 7]])


def test_one_change_may_lead_to_another(sd):
    def body(carries, _):
        a, b = carries
        return (b, samediff.concat([b, b])), a.sum()

    (a, b), sums = scan(body, (sd.var("x", [1.0]), np.ones(1)), length=4)
    assert (a.eval().shape, b.eval().shape, sums.eval().tolist()) == ((8,), (16,), [1, 1, 2, 4])


def test_a_named_size_does_not_stand_for_a_carry_that_shrinks(sd):
    x = sd.placeholder("x", "float64", ("n",))
    y, _ = scan(lambda c, low: (c[c > low], None), x, np.array([0.0, 2.0]))
    assert y.shape == (None,)
    assert y.eval({x: [3, -1, 1, 5]}).tolist() == [3, 5]


@pytest.mark.parametrize("shape", [(3, 2), ("n", 2), (None, 2)])
def test_a_body_that_changes_no_size_is_called_once(sd, shape):
    x, calls = sd.placeholder("x", "float64", shape), []
    y, _ = scan(lambda c, _: (calls.append(c.shape) or c * x, None), x, length=2)
    assert (calls, y.shape) == ([shape], shape)


def test_recording_again_leaves_nothing_behind():
    def build(first_size):
        sd = SameDiff(backend="reference")
        sd.random.seed(1)
        x = sd.placeholder("x", "float64", (first_size,))

        def body(c, _):
            w = sd.var("w", [1.0, 2.0])
            return samediff.concat([c[:0], w + sd.random.normal((2,), dtype="float64")]), None

        y, _ = scan(body, x, length=2)
        after = sd.random.normal((2,))
        results = sd.function([x], [y, after, sd["w"]])(np.ones(first_size))
        return [v.name for v in sd.variables()], [each.tolist() for each in results]

    assert build(1) == build(2)


@pytest.mark.parametrize("take", [lambda x, n: x[:n], lambda x, n: x[: n + 0]])
def test_a_body_may_read_a_size_that_only_seems_to_change(sd, take):
    x = sd.placeholder("x", "float64", (None,))
    y, _ = scan(lambda c, _: (take(x, c.shape[0]) * c.sum(), None), np.ones(2), x)
    assert y.eval({x: [1, 2, 3]}).tolist() == [18, 36]
    with pytest.raises(samediff.ShapeError, match="changes its shape"):
        y.eval({x: [1]})


def test_appending_to_a_tensor_array(backend):
    sd = SameDiff(backend=backend)
    x = sd.placeholder("x", "float32", (2,))
    _, powers = while_loop(
        lambda y, _: y.sum() < 30,
        lambda y, out: (y * x, out.append(y)),
        (x, TensorArray.empty((2,))),
    )
    function = sd.function([x], [powers.stack(), sd.grad(powers.stack(), x)])
    assert [each.tolist() for each in function([2, 3])] == [[[2, 3], [4, 9]], [5, 7]]
    assert function([20, 20])[0].shape == (0, 2)
    assert function.compilations == 1
