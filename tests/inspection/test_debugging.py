"""The debug mode names the first op to give NaN."""

import numpy as np
import pytest

import samediff
from samediff import SameDiff, math
from samediff.inspection import NanError, detect_nan
from samediff.training import Adam


@pytest.fixture
def sd():
    graph = SameDiff()
    graph.placeholder("x", "float32", (None,))
    return graph


def test_the_first_op_is_named_with_its_line_and_inputs(sd):
    math.sqrt(math.log((sd["x"] - 1).rename("shifted"), name="culprit")).sum()
    assert sd.find_nan({"x": [3, 4]}) is None
    found = sd.find_nan({"x": [0, 1.5, 4]})
    assert (found.kind, found.name, found.op, found.backward) == ("nan", "culprit", "log", False)
    assert [(x.name, x.low, x.high) for x in found.inputs] == [("shifted", -1, 3)]
    assert found.result.nans == 1
    assert "math.sqrt(math.log(" in str(found)


def test_the_backward_pass_is_told_apart(sd):
    root = math.sqrt(sd["x"], name="root")
    loss = (root * root).sum()
    assert sd.find_nan({"x": [0, 1]}, loss) is None
    found = sd.find_nan({"x": [0, 1]}, sd.grad(loss, ["x"]))
    assert (found.name, found.op, found.backward) == ("root", "sqrt", True)
    assert "x" in [x.name for x in found.inputs]


def test_infinity_is_optional_but_explains_a_nan(sd):
    large = math.exp(sd["x"], name="large")
    ratio = (large * 2 / large).rename("ratio")
    assert sd.find_nan({"x": [100]}, large) is None
    assert sd.find_nan({"x": [100]}, ratio, infinity=True).name == "large"
    found = sd.find_nan({"x": [100]}, ratio)
    assert (found.name, found.infinity_from.name) == ("ratio", "large")


def test_what_an_op_masks_is_not_blamed(sd):
    @samediff.op("log_or_zero")
    def log_or_zero(x):
        return samediff.where(x > 0, math.log(x), 0)

    x = sd["x"]
    safe = math.divide_no_nan(x, x)
    outputs = [log_or_zero(x), safe, *sd.grad(safe, [x]), sd.jacobian(safe, [x])[0]]
    assert sd.find_nan({"x": [-1, 0, 2]}, outputs, infinity=True) is None


@pytest.mark.parametrize("source", ["placeholder", "variable", "constant"])
def test_a_nan_in_an_input_is_not_blamed_on_an_op(sd, source):
    def value(kind):
        return np.float32([1, np.nan if kind == source else 2])

    y = sd["x"] * sd.var("w", value("variable")) + sd.constant("c", value("constant"))
    found = sd.find_nan({"x": value("placeholder")}, y)
    name = {"placeholder": "x", "variable": "w", "constant": "c"}[source]
    assert (found.source, found.name, found.op) == (source, name, None)
    assert "already holds NaN" in str(found)


def test_inside_a_loop_and_its_gradient(sd):
    def body(total, x):
        root = math.sqrt(x, name="root")
        return total + root * root, x

    total, _ = samediff.scan(body, sd.constant("zero", np.float32(0)), sd["x"])
    found = sd.find_nan({"x": [1, 4, -9, 16]}, total)
    assert (found.name, found.iterations, found.inputs[0].low) == ("root", (2,), -9)
    found = sd.find_nan({"x": [1, 0, 9, 16]}, sd.grad(total, ["x"]))
    assert (found.name, found.iterations, found.backward) == ("root", (1,), True)


def test_any_call_raises_under_the_context_manager(sd, backend):
    function = sd.function("x", math.log(sd["x"], name="y"), backend=backend)
    function([1])
    with detect_nan():
        np.testing.assert_array_equal(function([1])[0], [0])
        with pytest.raises(NanError, match="log gives NaN in 'y'"):
            function([-1])
        with pytest.raises(FloatingPointError, match="sqrt gives NaN"):
            math.sqrt(np.float16([-1]), backend=backend)
    assert np.isnan(function([-1])[0]).all()


def test_only_the_branch_that_is_taken_in_a_while_loop_counts(sd):
    def body(count, y):
        return count + 1, samediff.cond(count < 2, lambda: y - 1, lambda: math.log(y, name="late"))

    steps = sd.placeholder("steps", "int64", ())
    _, y = samediff.while_loop(lambda count, y: count < steps, body, (steps * 0, sd["x"]))
    outputs = [y, *sd.grad(y, ["x"])]
    assert sd.find_nan({"x": [0.5], steps: 2}, outputs) is None
    found = sd.find_nan({"x": [0.5], steps: 3}, outputs)
    assert (found.name, found.iterations, found.inputs[0].low) == ("late", (2,), -1.5)


def test_a_training_step_raises_and_changes_nothing(sd):
    w = sd.var("w", np.float32([1, 2]))
    root = math.sqrt(sd["x"] * w, name="root")
    step = sd.train_step(loss=(root * root).sum(), updater=Adam(0.1))
    with detect_nan():
        assert step({"x": [1, 2]}) == pytest.approx(5)
        before = w.value.copy()
        with pytest.raises(NanError, match="sqrt gives NaN in the backward pass of 'root'"):
            step({"x": [0, 2]})
        np.testing.assert_array_equal(w.value, before)
        w.value = np.float32([np.nan, 1])
        with pytest.raises(NanError, match="the variable 'w' already holds NaN"):
            step({"x": [1, 2]})
