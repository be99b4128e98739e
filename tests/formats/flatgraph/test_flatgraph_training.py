"""What only training needs is kept in a .fb file, or refused, unless that is for inference."""

import json

import numpy as np
import pytest
from flat_files import VARIABLE, FlatFile
from numpy.testing import assert_allclose

import samediff
from samediff import SameDiff
from samediff.training import Adam, Sgd, TrainingConfig

X = np.array([[0.25, -1.0], [2.0, 0.75]])
WAY_FORWARD = r"(?s:.*)\.samediff.*outputs="

rounded = samediff.op("fb_rounded", gradient=lambda grad, out, x: grad)(lambda x: np.rint(x))
around_rule = samediff.op("fb_around_rule")(lambda x: rounded(x) + 1)
around_dropout = samediff.op("fb_around_dropout")(lambda x: samediff.nn.dropout(x) + 1)


def in_loop(function):
    return lambda sd, x: sd.scan(lambda carry, _: (function(carry), None), x, length=2)[0]


@pytest.mark.parametrize(
    ("build", "cause", "expected"),
    [
        (lambda sd, x: sd.nn.dropout(x), "what it does in training", X),
        (lambda sd, x: around_dropout(x), "what it does in training", X + 1),
        (in_loop(samediff.nn.dropout), "what it does in training", X),
        (lambda sd, x: sd.batch_norm(x, epsilon=3), "running statistics", X / 2),
        (lambda sd, x: rounded(x), "its custom gradient", np.rint(X)),
        (lambda sd, x: around_rule(x), "its custom gradient", np.rint(X) + 1),
        (in_loop(rounded), "its custom gradient", np.rint(X)),
    ],
)
def test_training_behaviour_is_left_out_only_for_inference(tmp_path, build, cause, expected):
    sd, file = SameDiff(), tmp_path / "m.fb"
    y = build(sd, sd.placeholder("x", "float64", (2, 2))).rename("y")
    with pytest.raises(samediff.UnsupportedError, match=cause + WAY_FORWARD):
        sd.save(file)
    assert not file.exists()
    sd.save(file, outputs=[y])
    assert_allclose(samediff.load(file)["y"].eval({"x": X}), expected)


def test_a_stopped_gradient_and_a_fixed_mode_are_kept(tmp_path):
    sd, stop = SameDiff(), samediff.get_op("stop_gradient")
    x = sd.placeholder("x", "float64", (2, 2))
    composed = samediff.op("fb_half_stopped")(lambda x: x * stop(x))
    (sd.nn.dropout(composed(x), training=False) + stop(x)).rename("y")
    sd.save(tmp_path / "m.fb")
    got = samediff.load(tmp_path / "m.fb").calculate_gradients({"x": X}, ["x"], loss="y")
    assert_allclose(got["x"], X)


@pytest.mark.parametrize(
    ("dtype", "updaters", "cause"),
    [("float16", [Adam()], "trained in float32"), ("float32", [Sgd(), Adam()], "began after")],
)
def test_updater_state_that_the_file_cannot_hold_is_refused(tmp_path, dtype, updaters, cause):
    sd, file = SameDiff(), tmp_path / "m.fb"
    loss = (sd.var("w", X, dtype) ** 2).sum()
    for updater in updaters:
        sd.train_step(loss=loss, updater=updater)({})
    with pytest.raises(samediff.UnsupportedError, match=cause + WAY_FORWARD):
        sd.save(file)
    sd.save(file, outputs=[loss])
    loaded = samediff.load(file)
    assert loaded.training_config is None
    assert (loaded["w"].value == sd["w"].value).all()


def test_an_unknown_updater_stops_only_training_under_the_files_configuration(tmp_path):
    file = FlatFile()
    file.op("reduce_sum", [file.stored("w", X, VARIABLE)], name="loss", op_type=6)
    config = {"updater": {"@class": "my.Lion"}, "minimize": False, "iterationCount": 4}
    file.graph.training_config = json.dumps(config | {"lossVariables": ["loss"]})
    sd = SameDiff.from_bytes(file.load(tmp_path).to_bytes())
    assert (sd["loss"].eval(), sd.losses, sd.iteration) == (X.sum(), ["loss"], 4)
    for attempt in (lambda: sd.train_step(updater=Sgd()), lambda: sd.save(tmp_path / "m.fb")):
        with pytest.raises(samediff.SameDiffError, match=r"my\.Lion"):
            attempt()
    sd.train_step(config=TrainingConfig(Sgd(1), maximize=True))({})
    assert_allclose(sd["w"].value, X + 1)


@pytest.mark.parametrize("has_variable", [True, False])
def test_constants_beside_variables_are_no_parameters(tmp_path, has_variable):
    file = FlatFile()
    y = file.op("mmul", [file.placeholder("x", "float64", (2, 2)), file.stored("c", X)])
    if has_variable:
        file.op("mmul", [y, file.stored("w", X, VARIABLE)])
    sd = file.load(tmp_path)
    assert sd["c"].tensor.is_parameter is (False if has_variable else None)
    assert [x.name for x in sd.convert_to_variables("c")] == ["c"]
