"""Copying, cutting, joining and rewriting graphs."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import samediff
from samediff import SameDiff
from samediff.editing import Pattern
from samediff.graph.graph import toposort_nodes
from samediff.graph_api.control import cond

X = np.array([[1.0, -2.0], [0.5, 3.0]])
W = np.array([0.5, 2.0])


@pytest.fixture
def sd():
    """y = sum(tanh(x * w))."""
    sd = SameDiff(backend="reference")
    x = sd.placeholder("x", "float64", ("batch", 2))
    h = (x * sd.var("w", W)).rename("h")
    np.tanh(h).rename("t").sum(axis=1, name="y")
    return sd


def state(sd):
    nodes = toposort_nodes(sd._graph.tensors.values())
    return sd.summary(), sd.outputs, sd.losses, [(x.serial, x.stream) for x in nodes]


def test_a_copy_is_independent(sd):
    sd["y"].mark_as_loss()
    sd.grad("y", "w")
    twin = copy.deepcopy(sd)
    assert (twin.summary(), twin.losses) == (sd.summary(), ["y"])
    twin["w"].value = W * 0
    assert_allclose(twin["w-grad"].eval({"x": X}), X.sum(0))
    assert_allclose(sd["y"].eval({"x": X}), np.tanh(X * W).sum(1))
    assert (twin["x"] + twin.placeholder("z", "float64", ("batch", 2))).shape == ("batch", 2)


def test_random_ops_keep_their_draws_in_copies_and_differ_after_a_join(sd):
    sd.random.normal(shape=(), name="noise")
    twin, part = sd.copy(), sd.cut(outputs="noise")
    twin.replace("h", lambda h: h + 1)
    assert len({float(each["noise"].eval()) for each in (sd, twin, part)}) == 1
    sd.join(sd, prefix="again")
    sd.random.normal(shape=(), name="last")
    assert len(set(map(float, sd.output({}, ["noise", "again/noise", "last"]).values()))) == 3


def test_cut_makes_placeholders_of_intermediates(sd):
    part = sd.cut(["h"], ["t"])
    assert (list(part), part.inputs, part.outputs) == (["h", "t"], ["h"], ["t"])
    assert part["t"].shape == ("batch", 2)
    assert_allclose(part["t"].eval({"h": X}), np.tanh(X))


def test_cut_at_one_of_several_results(sd):
    a, b = samediff.split(sd["x"], 2, axis=1, name=["a", "b"])
    part = sd.cut(a, (a - b).rename("gap"))
    assert_allclose(part.output({"x": X, "a": [[1.0], [1.0]]})["gap"], 1 - X[:, 1:])


def test_cut_keeps_the_meaning_of_gradients(sd):
    dw, dh = sd.grad("y", "w"), sd.grad("y", "h")
    assert_allclose(sd.cut("h", dh)["h-grad"].eval({"h": X}), np.cosh(X) ** -2)
    with pytest.raises(samediff.GraphError, match="cut at 'h': the derivative 'w-grad'"):
        sd.cut("h", dw)


def test_replace_reaches_earlier_functions_and_cached_gradients(sd, backend):
    y = sd["y"].mark_as_loss()
    function = sd.function(["x"], y, backend=backend)
    function(X), sd.output({"x": X}), sd.calculate_gradients({"x": X})
    sd.replace("t", sd["h"].astype("float32") * 3)
    assert (sd.outputs, y.dtype) == (["y"], "float32")
    assert_allclose(function(X)[0], 3 * X @ W)
    assert_allclose(sd.output({"x": X})["y"], 3 * X @ W)
    assert_allclose(sd.calculate_gradients({"x": X})["w"], 3 * X.sum(0))
    assert_allclose(sd["t"].eval({"x": X}), np.tanh(X * W))
    assert "t" not in sd.cut()


def test_a_function_that_lacks_a_new_feed_says_so(sd):
    function = sd.function(["x"], "y")
    sd.output({"x": X}, "y")
    sd.replace("w", sd.placeholder("z", "float64", (2,)))
    with pytest.raises(samediff.FeedError, match="missing feed for placeholder 'z'"):
        function(X)
    assert_allclose(sd["y"].eval({"x": X, "z": [0.0, 0.0]}), 0)


def test_replace_moves_outputs_and_losses(sd):
    sd["y"].mark_as_loss()
    part = sd.cut()
    part.replace("y", lambda y: y.mean(name="mean"))
    assert part.outputs == part.losses == ["mean"]
    assert [match.output.name for match in part.find_matches(Pattern("sum"))] == ["y"]
    sd.replace("y", "t")
    assert sd.outputs == sd.losses == ["t"]


def test_edits_reach_what_a_body_closes_over(sd):
    w = sd["w"]
    slope = cond(w[0] > 0, lambda: sd.grad(w * w * w, w), lambda: w).rename("slope")
    twin = sd.copy()
    twin.convert_dtypes("float32")
    twin.replace("w", twin.constant("v", [1, 2], "float32"))
    np.testing.assert_array_equal(twin["slope"].eval(), np.float32([3, 12]), strict=True)
    assert_allclose(slope.eval(), 3 * W**2)
    with pytest.raises(samediff.GraphError, match="the body of 'slope' takes a derivative"):
        sd.replace(w, lambda w: w * 2)
    with pytest.raises(samediff.GraphError, match="cannot be edited from the body"):
        cond(w[0] > 0, lambda: sd.replace("h", "x"), lambda: w)


def test_a_gradient_counts_only_the_uses_that_were_replaced():
    sd = SameDiff(backend="reference")
    a, b = sd.var("a", 2.0), sd.var("b", 3.0)
    da, db = sd.grad(a * b * b, [a, b])
    sd.replace(a, b)
    assert (da.eval(), db.eval()) == (9, 27)


def test_a_gradient_stays_with_a_value_that_ops_are_put_after(sd):
    dw = sd.grad("y", "w")
    sd.replace("w", lambda w: w * np.array([0.0, 1.0]))
    assert_allclose(dw.eval({"x": X}), (X / np.cosh(X * W) ** 2).sum(0) * [0, 1])


def fail(_):
    raise RuntimeError("the user's own")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda sd: sd.replace("h", "t"), "would make a cycle"),
        (lambda sd: sd.replace("t", lambda t: t.sum()), "axis 1 is out of range"),
        (lambda sd: sd.replace("t", lambda t: t > 0), "floating"),
        (lambda sd: sd.replace("h", lambda h: fail(h + 1)), "the user's own"),
        (lambda sd: sd.replace("h", SameDiff().var("v", 1.0)), "another graph"),
        (lambda sd: sd.replace("h", lambda h: None), "expected a Variable"),
        (lambda sd: sd.replace_matches(Pattern("tanh"), lambda m: sd["y"]), "cycle"),
        (lambda sd: sd.replace_matches(Pattern("tanh"), lambda m: m.output.sum()), "axis 1"),
        (lambda sd: sd.join(sd), "duplicate name 'x'"),
        (lambda sd: sd.join(sd, {"x": "y"}, prefix="b"), r"'x' takes float64\[batch, 2\]"),
        (lambda sd: sd.join(sd, {"h": "h"}, prefix="b"), "'h' is not a placeholder"),
        (lambda sd: sd.convert_dtypes({"x": "float32", "w": "int32"}), "'w' must be floating"),
        (lambda sd: sd.convert_dtypes({"h": "float32"}), "is not a placeholder, variable"),
        (lambda sd: sd.convert_dtypes("int32"), "must be floating"),
        (lambda sd: sd.convert_to_constants(["w", "x"]), "is not a variable or constant"),
        (lambda sd: sd.convert_to_variables("dense/*"), "nothing that matches"),
    ],
)
def test_a_failed_edit_changes_nothing(sd, edit, message):
    sd.grad("y", "w")
    before = state(sd)
    with pytest.raises((samediff.SameDiffError, RuntimeError), match=message):
        edit(sd)
    assert state(sd) == before
    assert_allclose(sd["y"].eval({"x": X}), np.tanh(X * W).sum(1))


def test_patterns(sd):
    sd["y"] * 2, sd["y"] * sd.constant("tenth", np.float32(0.1)), sd["x"] * sd["x"]

    def found(*args, **kwargs):
        return [match.output.name for match in sd.find_matches(Pattern(*args, **kwargs))]

    assert found("mul") == ["h", "multiply_1", "multiply_2", "multiply_3"]
    assert found("mul", "a", 2) == ["multiply_1"]
    assert found("mul", "a", 0.1) == ["multiply_2"]
    assert found(samediff.math.mul, "a", "a") == ["multiply_3"]
    assert found(name="*_[12]") == ["multiply_1", "multiply_2"]
    assert found(None, "a", Pattern(where=lambda x: x.kind == "variable")) == ["h"]
    assert found("sum", settings={"axis": 1, "keepdims": False}) == ["y"]
    assert found("sum", settings={"axis": 0}) == found("tanh", "a", "b") == []


def test_a_replaced_match_keeps_its_name_and_consumers(sd):
    t, function = sd["t"], sd.function(["x"], ["t", "y"])
    function(X)
    pattern = Pattern("tanh", Pattern("mul", "a", "b"))
    assert sd.replace_matches(pattern, lambda m: m["a"] + m["b"]) == [t]
    assert (sd["t"] is t, sd.outputs, sd.find_matches(pattern)) == (True, ["y"], [])
    assert_allclose(function(X)[1], (X + W).sum(1))
    assert list(sd.cut()) == ["x", "w", "t", "y"]
    sd.replace_matches(Pattern("add"), lambda m: m.output * 2)
    sd.replace_matches(Pattern("sum", "a"), lambda m: m["a"])
    assert_allclose(function(X), [2 * (X + W)] * 2)


def test_overlapping_matches_and_differentiated_values_are_left_alone(sd):
    last = np.negative(np.negative(np.negative(sd["y"])))
    assert len(sd.replace_matches(Pattern("neg", Pattern("neg", "a")), lambda m: m["a"])) == 1
    assert_allclose(last.eval({"x": X}), -np.tanh(X * W).sum(1))
    sd.grad("y", "h")
    assert sd.replace_matches(Pattern("tanh", Pattern("mul", "a", "b")), lambda m: m["a"]) == []


def test_join_keeps_gradients_with_respect_to_each_placeholder(sd):
    other = SameDiff()
    a, b = (other.placeholder(name, "float64") for name in "ab")
    other.grad(a * b * other.placeholder("c", "float64", ()), a)
    outputs = sd.join(other, {a: "y", "b": sd["y"]}, prefix="next")
    assert (sd.inputs, sd.outputs) == (["x", "next/c"], ["next/a-grad"])
    assert outputs["a-grad"].shape == ("batch",)
    assert_allclose(outputs["a-grad"].eval({"x": X, "next/c": 2}), 2 * np.tanh(X * W).sum(1))


def test_convert_dtypes(sd, backend):
    z = sd["y"].astype("float64") + sd.constant("steps", [1, 2])
    function = sd.function(["x"], z, backend=backend)
    function(X)
    sd.convert_dtypes("float32")
    assert z.dtype == sd["w"].value.dtype == function(X)[0].dtype == "float32"
    assert sd["steps"].dtype == "int64"
    assert_allclose(function(X)[0], np.tanh(X * W).sum(1) + np.array([1, 2]), rtol=1e-6)
    sd.convert_dtypes({"[xw]": "bfloat16", sd["steps"]: "int8"})
    assert (sd["y"].dtype.name, sd["steps"].dtype) == ("bfloat16", "int8")
    sd["w"].value = [1e30, 0]
    with pytest.raises(samediff.DTypeError, match=r"'w' holds .* overflows float16"):
        sd.convert_dtypes("float16")


def test_an_unfrozen_constant_is_no_longer_part_of_the_code(backend):
    sd = SameDiff(backend=backend)
    w = sd.constant("a/w", W)
    y = w * sd.constant("a/scale", 2.0) + sd.constant("a/steps", [0, 1])
    function = sd.function([], y)
    function()
    assert sd.convert_to_variables() == [w] == sd.variables(kind="variable")
    for value in (1.0, 2.0):
        w.value = [value, value]
        assert function()[0].tolist() == [2 * value, 2 * value + 1]
    assert function.compilations == 1
    assert [x.name for x in sd.convert_to_variables("a/*")] == ["a/w", "a/scale"]
    assert len(sd.convert_to_constants()) == 2
    assert sd.variables(kind="variable") == []


def test_edits_do_not_recurse():
    sd = SameDiff(backend="reference")
    y = start = sd.var("start", 0.0)
    for _ in range(1200):
        y = y + 1
    z = sd.var("other", 0.0)
    for _ in range(1200):
        z = z - 2
    sd.replace(start, z)
    sd.replace_matches(Pattern("add", "a", 1), lambda m: m["a"] + 3)
    assert sd.cut(outputs=y)[y.name].eval() == 1200
