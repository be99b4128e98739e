"""Labels and optional inputs, as the readers of layers add them."""

import json
import pickle

import numpy as np
import onnx
import pytest
from threaded_workers import ThreadedWorkers
from typer.testing import CliRunner

import samediff
from samediff import SameDiff
from samediff.cli.app import app
from samediff.core.errors import FeedError, ShapeError, UnsupportedError
from samediff.formats.layers.objective import add_labels, optional_input
from samediff.training import Sgd, TrainingConfig

X = np.arange(12.0).reshape(4, 3) / 10
Y = np.array([[1.0], [0.0], [2.0], [1.0]])
MASK, WEIGHTS = (np.arange(12).reshape(4, 3) % 4 > 0) * 1.0, np.array([1.0, 0.0, 2.0, 0.5])
BATCH = {"x": X, "y": Y, "mask": MASK, "weights": WEIGHTS}


def model(backend="reference"):
    sd = SameDiff(backend=backend)
    x = sd.placeholder("x", "float64", (None, 3))
    mask = optional_input("mask", np.ones_like(x))
    sd.outputs = guess = ((x * mask) @ sd.var("w", np.ones((3, 1)))).rename("guess")
    errors = (guess - add_labels(sd._graph, "y", "float64", (None, 1)))[:, 0] ** 2
    (errors * optional_input("weights", np.ones_like(errors))).mean(name="loss").mark_as_loss()
    sd.training_config = TrainingConfig(Sgd(0.1))
    return sd


def gradient(w=1.0, mask=1.0, weights=1.0):
    rows = X * mask
    return rows.T @ (2 * (rows @ (w * np.ones((3, 1))) - Y) * np.reshape(weights, (-1, 1))) / len(X)


@pytest.mark.parametrize(
    "copy", [lambda sd: sd, SameDiff.copy, lambda sd: pickle.loads(pickle.dumps(sd))]
)
def test_roles_are_listed_apart_and_kept(copy):
    sd = copy(model())
    assert (sd.inputs, sd.labels, sd.optional_inputs) == (["x"], ["y"], ["mask", "weights"])
    np.testing.assert_allclose(sd.calculate_gradients(BATCH)["w"], gradient(1, MASK, WEIGHTS))


def test_a_cut_keeps_the_roles_of_what_it_needs():
    whole, part = model().cut(outputs=["loss"]), model().cut(inputs=["mask"], outputs=["guess"])
    assert (whole.labels, whole.optional_inputs) == (["y"], ["mask", "weights"])
    assert (sorted(part.inputs), part.labels, part.optional_inputs) == (["mask", "x"], [], [])


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_an_optional_input_is_fed_or_has_its_default(backend):
    sd = model(backend)
    np.testing.assert_allclose(sd.output({"x": X})["guess"][:, 0], X.sum(1))
    masked = sd.function(["mask", "x"], "guess")
    for rows in 4, 1, 2:
        np.testing.assert_allclose(masked(MASK[:rows], X[:rows])[0][:, 0], (X * MASK).sum(1)[:rows])


@pytest.mark.parametrize("shape", [(4,), (4, 1), (4, 1, 1)])
def test_a_feed_of_the_leading_axes_is_repeated(shape):
    found = model().output({"x": X, "mask": WEIGHTS.reshape(shape)})["guess"]
    np.testing.assert_allclose(found[:, 0], X.sum(1) * WEIGHTS)


@pytest.mark.parametrize("shape", [(3,), (1, 3), (4, 2), (4, 3, 2)])
def test_a_feed_of_another_shape_is_refused(shape):
    with pytest.raises(ShapeError, match=r"'mask' has shape \(4, 3\) in this call"):
        model().output({"x": X, "mask": np.ones(shape)})


def test_each_step_may_feed_other_optional_inputs():
    sd, w = model(), 1.0
    step = sd.train_step()
    for given in {}, {"mask": MASK}, {}, {"weights": WEIGHTS, "mask": MASK}, {"mask": MASK}:
        step({"x": X, "y": Y[:, 0], **given})
        w = w - 0.1 * gradient(w, **given)
        np.testing.assert_allclose(sd["w"].value, w)
    with pytest.raises(FeedError, match="'guess' is not a placeholder"):
        step({**BATCH, "guess": Y})


def test_fit_and_its_validation_take_optional_inputs():
    sd = model()
    history = sd.fit(BATCH, validation_data=BATCH)
    w = 1 - 0.1 * gradient(1, MASK, WEIGHTS)
    np.testing.assert_allclose(sd["w"].value, w)
    errors = ((X * MASK) @ w - Y)[:, 0] ** 2
    np.testing.assert_allclose(history.validation_losses, [np.mean(errors * WEIGHTS)])


def test_workers_share_optional_inputs_by_rows():
    sd = model()
    workers = ThreadedWorkers(sd, 2, ["loss"], sd.training_config, backend="reference")
    for given in {}, {"mask": MASK}:
        _, found = workers.run({"x": X, **given}, ["guess"])
        np.testing.assert_allclose(found["guess"][:, 0], (X * given.get("mask", 1)).sum(1))
    workers.run({**BATCH, "y": Y[:, 0]})
    workers.run({"x": X, "y": Y})
    w = 1 - 0.1 * gradient(1, MASK, WEIGHTS)
    np.testing.assert_allclose(workers.arrays(["w"])["w"], w - 0.1 * gradient(w))


@pytest.mark.parametrize("suffix", [".onnx", ".fb"])
def test_other_formats_get_the_model_without_its_objective(suffix, tmp_path):
    sd, path = model(), tmp_path / f"model{suffix}"
    sd.fit(BATCH, clip_norm=1.0)
    sd.save(path)
    loaded = samediff.load(path, backend="reference")
    assert (loaded.inputs, loaded.outputs, loaded.losses) == (["x"], ["guess"], [])
    np.testing.assert_allclose(loaded.output({"x": X})["guess"], X @ sd["w"].value)
    if suffix == ".onnx":
        assert [x.name for x in onnx.load(path).graph.input] == ["x"]


def test_a_missing_loss_is_refused_until_one_is_given():
    sd = model()
    sd._graph.losses, sd._graph.missing_loss = [], "the loss 'dice' is not supported"
    sd = SameDiff.from_bytes(sd.to_bytes(), backend="reference")
    with pytest.raises(UnsupportedError, match="'dice' is not supported; pass loss="):
        sd.fit(BATCH)
    sd.fit(BATCH, loss="loss")
    assert sd.fit(BATCH).losses


def test_the_command_line_knows_the_roles(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SAMEDIFF_BACKEND", "reference")
    model().save("m.samediff")
    for name, array in BATCH.items():
        np.save(name, array)

    def run(line):
        result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
        assert result.exit_code == 0
        return result.stdout

    report = json.loads(run("inspect m.samediff --json"))
    listed = [[x["name"] for x in report[key]] for key in ("inputs", "labels", "optional_inputs")]
    assert listed == [["x"], ["y"], ["mask", "weights"]]
    run("run m.samediff x.npy mask=mask.npy -o guess.npy")
    np.testing.assert_allclose(np.load("guess.npy")[:, 0], (X * MASK).sum(1))
    run("train m.samediff x.npy weights=weights.npy --labels y.npy --epochs 1 -o t.samediff")
    trained = samediff.load("t.samediff")["w"].value
    np.testing.assert_allclose(trained, 1 - 0.1 * gradient(weights=WEIGHTS))
