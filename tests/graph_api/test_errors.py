"""Each error names its cause and the user's line."""

import inspect
import pickle

import numpy as np
import pytest

import samediff
from samediff import SameDiff, math


@pytest.fixture
def sd():
    sd = SameDiff()
    x = sd.placeholder("x", "float32", ("batch", 3))
    sd.placeholder("ids", "int32", ("batch",))
    (x * 2).rename("y")
    return sd


ROWS = np.ones((2, 3))
MISTAKES = [
    (lambda sd: math.add(sd["x"]), TypeError, r"add\(x, y\) got 1 argument"),
    (lambda sd: samediff.execute("zeta", 1.0, 2.0, 3.0), TypeError, r"zeta\(x, q\) got 3"),
    (lambda sd: sd.function(["x"], ["y"])(), TypeError, r"takes 1 feed \(x\), but got 0"),
    (lambda sd: math.zeta(sd["x"], sd["ids"]), TypeError, "zeta.*got float32 and int32"),
    (lambda sd: sd["x"] & 1, TypeError, "bitwise_and.*not defined for float32"),
    (lambda sd: sd["x"][sd["y"]], TypeError, "indices must be integers, got float32"),
    (lambda sd: math.exp(np.array(["a"])), TypeError, "exp: x: dtype str.* is not supported"),
    (lambda sd: sd.placeholder("z", "datetime64", ()), TypeError, "datetime64 is not supported"),
    (lambda sd: sd.var("z", [1, 2]), TypeError, "variable 'z' must be floating"),
    (lambda sd: sd["ids"].eval({"ids": [0.5]}), TypeError, "'ids' is int32, but got float64"),
    (lambda sd: sd.grad("y", ["ids"]), TypeError, "'ids' is int32"),
    (lambda sd: sd["x"].sum(2), ValueError, "axis 2 is out of range for rank 2"),
    (lambda sd: sd["x"].sum(0.5), TypeError, "axis must be made of integers"),
    (lambda sd: sd["x"].var(ddof=None), TypeError, "ddof must be a number, got None"),
    (lambda sd: sd["x"] @ 2.0, ValueError, "matmul.*ranks 2 and 0"),
    (lambda sd: sd["x"][0, 0, 0], ValueError, "too many indices for rank 2"),
    (lambda sd: sd["x"][:, 3], IndexError, "index 3 is out of range for an axis of size 3"),
    (lambda sd: sd.output({"x": np.ones(3)}, "y"), ValueError, "'x'.*rank 1 instead of 2"),
    (lambda sd: sd["x"] + np.ones(4), ValueError, r"add.*\(batch, 3\) and \(4,\) do not"),
    (lambda sd: math.add(ROWS, ROWS.T), ValueError, r"add.*\(2, 3\) and \(3, 2\) do not"),
    (lambda sd: sd["x"] @ ROWS, ValueError, "inner sizes 3 and 2 differ"),
    (lambda sd: samediff.reshape(ROWS, (4, -1)), ValueError, r"reshape \(2, 3\) to \(4, -1\)"),
    (lambda sd: sd.output({"x": ROWS.T}, "y"), ValueError, r"'x' has shape.*got \(3, 2\)"),
    (lambda sd: sd.output({"x": ROWS, "ids": [1]}, ["y", "ids"]), ValueError, "'batch' is 2"),
    (lambda sd: sd.output({"x": [[1], [2, 3]]}, "y"), ValueError, "'x' cannot be made an array"),
    (lambda sd: sd.output({}, ["y"]), ValueError, "missing feed for placeholder 'x'"),
    (lambda sd: sd.function([], ["y"]), ValueError, "missing feed for placeholder 'x'"),
    (lambda sd: sd.output({"x": ROWS, "idz": 1}, "y"), ValueError, "unknown feed 'idz'.*'ids'"),
    (lambda sd: sd.output({"x": ROWS, "y": ROWS}, "y"), ValueError, "'y' is not a placeholder"),
    (lambda sd: sd.placeholder("x", "int8", ()), ValueError, "duplicate name 'x'"),
    (lambda sd: math.exp(sd["x"], name="y"), ValueError, "duplicate name 'y'"),
    (lambda sd: sd["y"].rename("ids"), ValueError, "duplicate name 'ids'"),
    (lambda sd: sd["idz"], KeyError, "no variable named 'idz'; did you mean 'ids'"),
    (lambda sd: sd["x"] + SameDiff().var("w", 1.0), ValueError, "different graphs"),
    (lambda sd: bool(sd["x"] > 0), TypeError, "no truth value"),
    (lambda sd: sd["x"][sd["x"].sum() > 0], NotImplementedError, "a single bool"),
    (lambda sd: sd.function("x", "y", backend="tpu"), ValueError, "no back end 'tpu'"),
    (lambda sd: samediff.set_num_threads(0), ValueError, "number of threads"),
    (lambda sd: samediff.fill((2**30, 2**25), 1.0), MemoryError, "cannot allocate"),
]


@pytest.mark.parametrize(
    ("mistake", "builtin", "cause"), MISTAKES, ids=[row[2] for row in MISTAKES]
)
def test_mistake(sd, mistake, builtin, cause):
    with pytest.raises(samediff.SameDiffError, match=cause) as caught:
        mistake(sd)
    assert isinstance(caught.value, builtin)
    assert f"{__file__}:{mistake.__code__.co_firstlineno}:" in str(caught.value)


def test_errors_at_run_time_name_the_line_that_made_the_op(backend):
    sd = SameDiff(backend=backend)
    x, ids = sd.placeholder("x", "float32", (None,)), sd.placeholder("ids", "int64", (None,))
    line = inspect.currentframe().f_lineno
    picked = x[ids]
    total = x + ids
    with pytest.raises(IndexError, match=rf"(?s)get_item: index -4 is out.*made by.*:{line + 1}:"):
        picked.eval({x: [1, 2, 3], ids: [0, 2, -4]})
    with pytest.raises(ValueError, match=rf"(?s)add.*\(2,\) and \(3,\).*made by.*:{line + 2}:"):
        total.eval({x: [1, 2], ids: [0, 2, -4]})
    assert picked.eval({x: [1, 2, 3], ids: [-3]}) == 1


@pytest.mark.parametrize("index", [3, -4, 2**62, np.uint64(2**64 - 1)])
def test_a_bad_index_is_caught_forward_and_backward(index, backend):
    sd = SameDiff(backend=backend)
    table = sd.var("table", np.ones((3, 40)))
    rows = samediff.gather(table, np.array([index]))
    for each in (rows, sd.grad(rows, table)):
        with pytest.raises(samediff.OutOfRangeError):
            each.eval()


def test_nothing_can_be_gathered_from_an_empty_axis(backend):
    with pytest.raises(samediff.OutOfRangeError):
        samediff.gather(np.ones((0, 4)), [0], backend=backend)


def test_errors_survive_pickling():
    with pytest.raises(samediff.ShapeError) as caught:
        math.add(ROWS, ROWS.T)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
