"""The first mistakes of a NumPy, PyTorch or onnxruntime user get errors that say what to do."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

import samediff
from samediff import SameDiff
from samediff.training import Adam, EarlyStopping, Epoch, History, Sgd


@pytest.fixture
def sd():
    sd = SameDiff()
    x = sd.placeholder("x", "float32", ("batch", 4))
    (x @ sd.constant("w", np.ones((4, 3), "float32"))).rename("y")
    return sd


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda sd: samediff.relu, "use samediff.nn.relu"),
        (lambda sd: samediff.nn.conv2d, "use samediff.cnn.conv2d"),
        (lambda sd: samediff.math.concat, "use samediff.concat"),
        (lambda sd: samediff.jacrev, "samediff.jacobian"),
        (lambda sd: sd.run, "use output"),
        (lambda sd: samediff.optim, "samediff.training"),
        (lambda sd: sd.eval, "inference mode"),
        (lambda sd: sd["y"].exp, "use samediff.math.exp"),
        (lambda sd: sd["y"].detach, "stop_gradient"),
        (lambda sd: sd["y"].nonsense, "has no attribute 'nonsense'$"),
    ],
)
def test_a_missing_attribute_says_where_to_look(sd, attempt, message):
    with pytest.raises(AttributeError, match=message):
        attempt(sd)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda sd: len(sd["y"]), "size_at"),
        (lambda sd: len(sd["y"].sum()), "it is a scalar"),
        (lambda sd: sd["y"] / sd["y"].shape[0], "'batch' is a string.*size_at"),
        (lambda sd: math.exp(sd["w"][0, 0]), "not a number until it is run"),
        (lambda sd: sd["w"].__setitem__(0, 1), "cannot be changed in place"),
        (lambda sd: sd.placeholder("z", (None, 3), "float32"), r"dtype \(None, 3\)"),
        (lambda sd: sd.variables(kind="weights"), "kind must be one of"),
        (lambda sd: sd.function("x", "y")({"x": np.ones((1, 4))}), "an array, got dict"),
        (lambda sd: sd.calculate_gradients({"x": np.ones((1, 4))}), "no trainable variables"),
        (lambda sd: sd.train_step(optimizer="adam"), "pass updater="),
        (lambda sd: sd["y"].sum(dim=1), "no argument 'dim'; did you mean 'axis'"),
        (lambda sd: sd["y"].mean(1, keepdim=True), "did you mean 'keepdims'"),
        (lambda sd: sd.var("v", (3, 4)), "takes the initial values"),
        (lambda sd: sd.output({"y": np.ones((1, 3))}, "y"), r"sd.cut\(inputs=\['y'\]\)"),
        (lambda sd: sd.fit((np.ones((1, 4)), [0]), updater=Adam()), "name the placeholder"),
        (lambda sd: sd.cond(True, sd["y"], sd["y"]), "true_fn must be a function"),
        (lambda sd: sd.while_loop(lambda c: c, lambda c: c, (0, 1)), r"each loop variable \(2\)"),
        (lambda sd: sd.scan(lambda row: row, 0.0, sd["y"]), r"must take \(carry, x\)"),
        (lambda sd: samediff.op("f", gradient=lambda g: g)(lambda x: x), r"\(grad, out, x\)"),
        (lambda sd: samediff.op("f", result_type=lambda x: x)(lambda x, k=1: x), r"\(x, k\)"),
        (lambda sd: samediff.op("closure")(lambda x: x @ sd["w"])(sd["x"]), "as an argument"),
        (lambda sd: EarlyStopping(3), "score must be a name"),
    ],
)
def test_a_mistake_is_explained(sd, attempt, message):
    with pytest.raises(samediff.SameDiffError, match=message):
        attempt(sd)


@pytest.mark.parametrize(
    ("score", "mode", "best"),
    [
        ("accuracy", "auto", 2),
        ("validation_r2", "auto", 2),
        ("validation_head/top_5_accuracy", "auto", 2),
        ("validation_loss/recall", "auto", 1),
        ("accuracy", "min", 1),
        ("loss", "max", 2),
    ],
)
def test_early_stopping_knows_which_scores_should_rise(score, mode, best):
    epochs = [Epoch(number, {score: x}, 1.0) for number, x in enumerate([0.5, 0.1, 0.9])]
    run = SimpleNamespace(history=History(1, 0, epochs), validates=True, epoch=9, batch=0)
    stopper = EarlyStopping(score, mode=mode)
    stopper.on_fit_start(run)
    assert stopper.best_epoch == best


def test_an_export_that_drops_a_trained_head_is_refused(sd, tmp_path):
    sd.outputs = "y"
    tuned = (sd["y"] * sd.var("head", np.float32(3))).rename("tuned")
    sd.train_step(loss=tuned.sum(), updater=Sgd(1.0))({"x": np.zeros((1, 4))})
    with pytest.raises(samediff.UnsupportedError, match=r"'head'.* the outputs \['y'\]"):
        sd.save(tmp_path / "old.onnx")
    sd.outputs = [tuned]
    sd.save(tmp_path / "new.onnx")
    assert samediff.load(tmp_path / "new.onnx").outputs == ["tuned"]


def test_a_misspelt_score_is_not_an_empty_curve():
    history = History(1, 0, [Epoch(0, {"loss": 2.0}, 1.0)])
    assert (history.scores("loss"), history.scores("validation_loss")) == ({0: 2.0}, {})
    with pytest.raises(samediff.UnknownNameError, match=r"the scores are \['loss'\]"):
        history.scores("val_loss")


def test_a_loss_that_counts_errors_is_not_blamed_on_frozen_weights(sd):
    sd.convert_to_variables()
    with pytest.raises(samediff.GraphError, match="through integers, comparisons"):
        sd.train_step(loss=(sd["y"].argmax(1) != 0).mean(), updater=Adam())


def test_reprs_show_how_to_call(sd):
    assert repr(sd) == (
        "<SameDiff (x: float32[batch, 4]) -> (y: float32[batch, 3]); "
        "ops: 1; trainable values: 0; constant values: 12>"
    )
    samediff.unstack(sd["w"].ravel())
    assert " and 9 more)" in repr(sd)
    assert repr(samediff.sort) == "<op sort(x, axis=-1, *, descending=False)>"


def test_a_dynamic_size_is_none(sd):
    assert (sd["w"].size, sd["x"].size) == (12, None)
