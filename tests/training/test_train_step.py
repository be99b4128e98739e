"""What a training step changes, and what it leaves alone."""

import itertools
import sys

import numpy as np
import pytest

import samediff
from samediff import SameDiff, nn
from samediff.training import Adam, Listener, NonFiniteError, NoOp, Sgd

RANDOM = np.random.default_rng(1)
X, W = RANDOM.normal(size=(8, 4)), RANDOM.normal(size=(4, 3))


def linear(backend="cpu"):
    sd = SameDiff(backend=backend)
    y = (sd.placeholder("x", "float64", ("batch", 4)) @ sd.var("w", W)).rename("y")
    (0.5 * y**2).sum().rename("loss")
    return sd


def after_sgd(w, x):
    return w - 0.01 * x.T @ x @ w


def stateful(backend="cpu"):
    """A graph with weights, running statistics and random draws."""
    sd = SameDiff(backend=backend)
    sd.random.seed(3)
    x = sd.placeholder("x", "float64", ("batch", 4))
    y = nn.dropout(sd.batch_norm(x @ sd.var("w", W), name="norm"), 0.25, name="y")
    ((y - 1) ** 2).mean().rename("loss")
    return sd


def full_state(sd):
    graph = sd._graph
    arrays = {x.name: x.array.tobytes() for x in graph.tensors.values() if x.array is not None}
    state = {
        (x.name, key): array.tobytes()
        for x, each in graph.updater_state.items()
        for key, array in each.items()
    }
    return arrays, state, dict(graph.training_progress), graph.random_state.draws


def test_one_program_serves_every_batch_and_others_see_its_updates(backend):
    sd, w = linear(backend), W
    step, predict = sd.train_step(updater=Sgd(0.01)), sd.function("x", "y")
    for count in (8, 1, 5, 0, 8):
        x = X[:count]
        assert step({"x": x}) == pytest.approx(((x @ w) ** 2).sum() / 2)
        w = after_sgd(w, x)
        np.testing.assert_allclose(predict(X)[0], X @ w)
    assert (step.compilations, predict.compilations, sd.iteration) == (1, 1, 5)
    assert backend != "cpu" or " 0 bytes of packed weights" in step.explain()


def test_snapshots_never_change_though_results_share_a_pool():
    sd = SameDiff()
    w = sd.var("w", np.zeros(1 << 15))
    step, snapshots, addresses = sd.train_step(loss=w, updater=NoOp()), [], set()
    for i in range(30):
        step()
        addresses.add(w.value.ctypes.data)
        if i < 3:
            snapshots.append(w.value[5:])
    assert [set(x) for x in snapshots] == [{-1}, {-2}, {-3}]
    assert len(addresses) <= 6
    with pytest.raises(ValueError, match="WRITEABLE"):
        w.value.flags.writeable = True


def test_assignments_between_steps_are_respected(backend):
    sd = SameDiff(backend=backend)
    w = sd.var("w", np.zeros(100))
    large, small = sd.constant("large", np.ones(100)), sd.constant("small", 1.0)
    step = sd.train_step(loss=w * large * small, updater=NoOp())
    step()
    for variable, expected in ((w, 2), (large, -1), (small, -10)):
        variable.value = np.full(variable.shape, 3.0)
        step()
        assert set(w.value) == {expected}


def test_a_step_sees_edits_of_the_graph():
    sd = linear()
    step = sd.train_step(updater=Sgd(0.01))
    step({"x": X})
    w = after_sgd(W, X)
    sd.replace("y", lambda y: y + sd.var("b", np.zeros(3)))
    sd.replace("loss", lambda loss: 2 * loss)
    sd.convert_to_constants("w")
    step({"x": X})
    np.testing.assert_allclose(sd["w"].value, w)
    np.testing.assert_allclose(sd["b"].value, -0.02 * (X @ w).sum(0))
    assert (step.variables, step.trained_parameters, step.frozen_parameters) == (["b"], 3, 12)
    sd.convert_to_constants("b")
    with pytest.raises(samediff.GraphError, match=r"nothing to train.*15 parameters are frozen"):
        step({"x": X})


def test_the_state_follows_a_change_of_dtype():
    sd, twin = linear(), linear()
    steps = [each.train_step(updater=Adam(0.1)) for each in (sd, twin)]
    for step in steps:
        step({"x": X})
    sd.convert_dtypes("float32")
    for step in steps:
        step({"x": X[:3]})
    assert sd.updater_state("w")["M"].dtype == "float32"
    np.testing.assert_allclose(sd["w"].value, twin["w"].value, rtol=1e-5)


def test_several_losses_and_extra_outputs(backend):
    sd = linear(backend)
    unused, stopped = sd.var("unused", 1.0), sd.var("stopped", 2.0)
    extra = (sd["w"] * samediff.stop_gradient(stopped)).rename("extra")
    step = sd.train_step(loss=["loss", extra], updater=Sgd(0.01), outputs=["y", unused])
    result = step.run({"x": X})
    assert result.losses == pytest.approx({"loss": ((X @ W) ** 2).sum() / 2, "extra": 2 * W.sum()})
    assert result.loss == sum(result.losses.values())
    np.testing.assert_allclose(result.outputs["y"], X @ W)
    np.testing.assert_allclose(sd["w"].value, after_sgd(W, X) - 0.02)
    assert (step.variables, sd.losses) == (["w"], ["loss", "extra"])


def test_a_step_goes_through_a_loop(backend):
    sd = SameDiff(backend=backend)
    w = sd.var("w", 1.5)
    power, _ = samediff.scan(lambda c, x: (c * w * x, c), w, sd.constant("ones", np.ones(2)))
    assert sd.train_step(loss=power, updater=NoOp())() == 1.5**3
    assert w.value == 1.5 - 3 * 1.5**2


@pytest.mark.parametrize(
    ("feeds", "kind", "message"),
    [
        ({"x": X * np.nan}, NonFiniteError, "the loss 'loss' is nan at iteration 1"),
        ({"x": X[:, :3]}, samediff.ShapeError, "placeholder 'x' has shape"),
        ({"x": X, "w": W}, samediff.FeedError, "'w' is not a placeholder"),
        ({}, samediff.FeedError, "missing feed for placeholder 'x'"),
    ],
)
def test_a_step_that_fails_changes_nothing(feeds, kind, message, backend):
    sd, twin = stateful(backend), stateful(backend)
    step, twin_step = sd.train_step(updater=Adam()), twin.train_step(updater=Adam())
    assert step({"x": X}) == twin_step({"x": X})
    with pytest.raises(kind, match=message):
        step(feeds)
    assert full_state(sd) == full_state(twin)
    assert step({"x": X}) == twin_step({"x": X})


@pytest.mark.parametrize("setting", [{}, {"clip_value": 1}, {"clip_global_norm": 1}])
def test_a_gradient_that_is_not_finite_is_named(setting, backend):
    sd = SameDiff(backend=backend)
    loss = sd.var("fine", 1.0) + np.sqrt(sd.var("w", np.arange(37.0)[::-1])).sum()
    step, before = sd.train_step(loss=loss, updater=Adam(), **setting), full_state(sd)
    with pytest.raises(NonFiniteError, match="the gradient of 'w' is not finite"):
        step()
    assert full_state(sd) == before


def test_an_update_that_overflows_is_refused(backend):
    sd = SameDiff(backend=backend)
    w = sd.var("w", np.ones(2, "float16"))
    with pytest.raises(NonFiniteError, match="the update of 'w'"):
        sd.train_step(loss=w, updater=Sgd(1e6))()
    assert w.value.tolist() == [1, 1]


def interrupt_at(line):
    """A trace function that raises Ctrl-C's exception at that line of the step's own code."""
    lines = itertools.count()

    def trace(frame, event, argument):
        if not frame.f_globals["__name__"].startswith("samediff.training"):
            return None
        if event in ("line", "return") and next(lines) == line:
            raise KeyboardInterrupt
        return trace

    return trace


def test_ctrl_c_at_any_line_leaves_a_whole_number_of_steps():
    sd, twin = stateful(), stateful()
    step, twin_step = (x.train_step(updater=Adam(), accumulate=2) for x in (sd, twin))
    assert step({"x": X}) == twin_step({"x": X})
    outcomes, tracer = set(), sys.gettrace()
    for line in itertools.count():
        sys.settrace(interrupt_at(line))
        try:
            step({"x": X})
            break
        except KeyboardInterrupt:
            outcomes.add(sd.iteration - twin.iteration)
        finally:
            sys.settrace(tracer)
        if sd.iteration > twin.iteration:
            twin_step({"x": X})
        assert full_state(sd) == full_state(twin)
    assert outcomes == {0, 1}


def test_dropout_is_active_only_in_training(backend):
    sd = SameDiff(backend=backend)
    sd.random.seed(0)
    w = sd.var("w", np.ones(200))
    y = nn.dropout(w, name="y")
    assert set(sd.output()["y"]) == set(sd.calculate_gradients()["w"]) == {1}
    assert set(sd.output(training=True)["y"]) == {0, 2}
    assert set(sd.function([], y, training=True)()[0]) == {0, 2}
    assert set(sd.calculate_gradients(training=True)["w"]) == {0, 2}
    dropped = sd.train_step(updater=NoOp(), outputs=y).run().outputs["y"]
    assert set(dropped) == {0, 2}
    np.testing.assert_array_equal(w.value, 1 - dropped)
    np.testing.assert_array_equal(y.eval(), w.value)


def test_batch_norm_keeps_running_statistics(backend):
    sd = SameDiff(backend=backend)
    y = sd.batch_norm(sd.placeholder("x", "float64", ("batch", 4)), momentum=0.25)
    assert sd.outputs == ["batch_norm"]
    step, predict = sd.train_step(updater=Sgd(0), outputs=y), sd.function("x", y)
    mean, variance = 0, 1
    for x in (X, X[:3] + 5):
        normalised = (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5)
        np.testing.assert_allclose(sd.output({"x": x}, training=True)[y.name], normalised)
        np.testing.assert_allclose(step.run({"x": x}).outputs[y.name], normalised)
        mean, variance = 0.75 * mean + x.mean(0) / 4, 0.75 * variance + x.var(0, ddof=1) / 4
        np.testing.assert_allclose(predict(X)[0], (X - mean) / np.sqrt(variance + 1e-5))
    assert predict.compilations == 1
    assert step.variables == ["batch_norm/gamma", "batch_norm/beta"]


def test_a_batch_norm_that_is_refused_adds_nothing():
    sd = stateful()
    x, names = sd["x"], list(sd)
    with pytest.raises(samediff.GraphError, match="duplicate name"):
        sd.batch_norm(x, name="y")
    with pytest.raises(samediff.ShapeError, match="a known size at axis 0"):
        sd.batch_norm(x, axis=0)
    assert list(sd) == names
    with pytest.raises(samediff.UnsupportedError, match="branch or loop"):
        samediff.cond(x.sum() > 0, lambda: sd.batch_norm(x), lambda: x)
    assert [sd.batch_norm(x).name for _ in range(2)] == ["batch_norm", "batch_norm_1"]


def test_a_copy_or_a_cut_continues_training_like_the_original():
    sd = stateful()
    step = sd.train_step(updater=Adam(0.1))
    step({"x": X})
    before, others = full_state(sd), [sd.copy(), sd.cut(inputs=["x"], outputs=["loss"])]
    for other in others:
        other.train_step()({"x": X[:5]})
    assert full_state(sd) == before
    step({"x": X[:5]})
    assert [full_state(other) for other in others] == [full_state(sd)] * 2


def test_a_saved_graph_continues_training_like_the_original(tmp_path, backend):
    sd = stateful(backend)
    sd.train_step(updater=Sgd())({"x": X})
    step = sd.train_step(updater=Adam(0.1), accumulate=2)
    for count in (8, 7, 6):
        step({"x": X[:count]})
    sd.save(tmp_path / "model.samediff")
    loaded = samediff.load(tmp_path / "model.samediff", backend=backend)
    assert loaded.train_step()({"x": X}) == step({"x": X})
    assert full_state(loaded) == full_state(sd)
    np.testing.assert_array_equal(loaded["y"].eval({"x": X}), sd["y"].eval({"x": X}))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("length", [3, 50_000])
def test_later_steps_never_write_over_weights_that_are_still_held(dtype, length):
    sd = SameDiff()
    w = sd.var("w", np.zeros(length), dtype)
    step = sd.train_step(loss=w.astype("float32").sum(), updater=Sgd(1))
    holders = [lambda x: x, lambda x: x[1:], lambda x: None, lambda x: x.view("u1").view(dtype)]
    held = {}
    for number in range(1, 13):
        step()
        held[number] = holders[number % 4](w.value)
    assert all(x is None or (x == -number).all() for number, x in held.items())
    assert not w.value.flags.writeable


def test_a_short_last_accumulation_is_applied_in_each_epoch(backend):
    sd, w, changes = linear(backend), W, []

    class Updates(Listener):
        def on_update(self, run, made):
            changes.append(made["w"])

    options = {"batch_size": 3, "accumulate": 2, "shuffle": False, "listeners": Updates()}
    sd.fit({"x": X}, updater=Sgd(0.01), epochs=2, **options)
    for _ in range(2):
        w = after_sgd(w, X[:6] / 2**0.5)  # the mean of two batches' gradients
        w = after_sgd(w, X[6:])
    np.testing.assert_allclose(sd["w"].value, w)
    np.testing.assert_allclose(W + sum(changes), w)
    assert sd.iteration == 6


def test_a_flush_counts_as_one_update():
    sd, twin = linear(), linear()
    step, plain = sd.train_step(updater=Adam(0.1), accumulate=3), twin.train_step(updater=Adam(0.1))
    for rows in X[:4], X[4:]:
        assert not step.flush()
        step({"x": rows}), step({"x": rows}), plain({"x": rows})
        assert step.flush()
    np.testing.assert_allclose(sd["w"].value, twin["w"].value)
