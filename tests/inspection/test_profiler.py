"""The profiler times the compiled steps, and charges them to the user's ops."""

import json

import numpy as np
import pytest

import samediff
from samediff import SameDiff, SameDiffError
from samediff.inspection import profiling
from samediff.training import Adam


def test_time_goes_to_named_ops_and_their_passes(tmp_path):
    sd = SameDiff()
    x = sd.placeholder("x", "float32", (None, 64))
    w = sd.var("w", np.ones((64, 64), "float32"))
    hidden = samediff.math.tanh((x @ w).rename("product"), name="hidden")
    ordered = samediff.sort(hidden, name="ordered")
    (dw,) = sd.grad(hidden, [w])
    profile = sd.profile({"x": np.ones((32, 64), "float32")}, [ordered, dw], runs=3)

    ops = {(each.name, each.backward): each for each in profile.ops}
    assert {("product", False), ("product", True), ("hidden", True), ("ordered", False)} <= set(ops)
    assert "hidden" in ops["product", False].shared_with
    assert ops["product", False].shared_seconds > 0
    assert __file__ in ops["hidden", False].origin
    assert sum(each.seconds for each in profile.ops) == pytest.approx(profile.seconds)
    assert sum(each.seconds for each in profile.op_types) == pytest.approx(profile.seconds)
    assert "fused with" in str(profile)
    assert "more" in profile.table(1)

    profile.write_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(each["dur"] for each in events) == pytest.approx(3e6 * profile.seconds)
    assert sum(each["args"]["step"].startswith("host") for each in events) == 3
    assert [each["ts"] for each in events] == sorted(each["ts"] for each in events)
    with pytest.raises(SameDiffError, match="cannot write"):
        profile.write_trace(tmp_path / "missing" / "trace.json")
    with pytest.raises(SameDiffError, match="runs"):
        sd.profile({}, runs=0)


def test_every_iteration_of_a_long_loop_is_counted():
    sd = SameDiff()
    xs = sd.placeholder("xs", "float64", (None, 3))
    start = sd.constant("start", np.zeros(3))
    total, _ = samediff.scan(lambda c, x: (samediff.math.add(c, x, name="turn"), x), start, xs)
    function = sd.function([xs], [total], backend="cpu")
    with profiling() as outer, profiling() as inner:
        (result,) = function(np.ones((20_000, 3)))
    function(np.ones((5, 3)))
    np.testing.assert_array_equal(result, 20_000)
    for profile in (outer, inner):
        assert [each.steps for each in profile.ops if each.name == "turn"] == [20_000]


def test_errors_name_the_variable_and_pass_through_a_profile(backend):
    sd = SameDiff()
    index = sd.placeholder("index", "int64", (1,))
    samediff.gather(sd.var("table", np.ones(3)), index, name="picked")
    with profiling(), pytest.raises(IndexError, match="in 'picked'"):
        sd.output({"index": [7]}, backend=backend)


def test_an_empty_profile_says_so():
    with profiling() as profile:
        pass
    assert (str(profile), profile.ops, profile.seconds) == ("no compiled code ran", [], 0)


def test_a_training_step_shows_its_updater():
    sd = SameDiff(backend="cpu")
    x = sd.placeholder("x", "float32", (None, 8))
    product = (x @ sd.var("w", np.ones((8, 8), "float32"))).rename("product")
    step = sd.train_step(loss=(product * product).mean(), updater=Adam(1e-3))
    with profiling() as profile:
        step({"x": np.ones((4, 8), "float32")})
    passes = {(each.name, each.backward) for each in profile.ops}
    assert {("product", False), ("product", True), ("Adam", False)} <= passes
