"""What a user of NumPy, PyTorch or onnxruntime tries first gets an answer that says what to do."""

import math

import numpy as np
import pytest

import samediff
from samediff import SameDiff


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
        (lambda sd: samediff.grad, "sd.grad"),
        (lambda sd: sd.run, "use output"),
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
    ],
)
def test_a_mistake_is_explained(sd, attempt, message):
    with pytest.raises(samediff.SameDiffError, match=message):
        attempt(sd)


def test_reprs_show_how_to_call(sd):
    assert repr(sd) == (
        "<SameDiff (x: float32[batch, 4]) -> (y: float32[batch, 3]); "
        "ops: 1; trainable values: 0; constant values: 12>"
    )
    samediff.unstack(sd["w"].ravel())
    assert " and 9 more)" in repr(sd)
    assert repr(samediff.sort) == "<op sort(x, axis=-1, *, descending=False)>"


def test_an_open_size_is_none(sd):
    assert (sd["w"].size, sd["x"].size) == (12, None)
