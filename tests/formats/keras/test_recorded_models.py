"""Files that Keras 3 and tf-keras wrote, with their outputs.

`benchmarks/check_keras_layers.py --record` writes them, from the models of `keras_cases.py`.
"""

import numpy as np
import pytest

import samediff
from formats.keras.keras_files import recorded_file, recorded_names

FILES = recorded_names()


def recorded(name, backend="reference"):
    """The model, its feeds and Keras's outputs."""
    content, arrays = recorded_file(name)
    sd = samediff.load(content, backend=backend)
    return sd, dict(zip(sd.inputs, arrays, strict=False)), arrays[len(sd.inputs) :]


def files_of(case):
    return [name for name in FILES if name.startswith(f"{case}.")]


def assert_outputs(sd, feeds, expected):
    for found, wanted in zip(sd.output(feeds).values(), expected, strict=True):
        np.testing.assert_allclose(
            found, wanted, 2e-4, 2e-5 * max(1, abs(wanted).max()), strict=True
        )


@pytest.mark.sampled(12)
@pytest.mark.parametrize("name", FILES)
def test_outputs_are_those_of_keras(name):
    sd, feeds, expected = recorded(name)
    assert_outputs(sd, feeds, expected)
    assert_outputs(
        samediff.SameDiff.from_bytes(sd.to_bytes(), backend="reference"), feeds, expected
    )


def test_a_masked_model_compiles():
    assert_outputs(*recorded(files_of("masked_bidirectional_concat")[0], "cpu"))


@pytest.mark.parametrize("name", files_of("nested_and_frozen"))
def test_nested_models_keep_their_names_and_what_is_frozen(name):
    sd, _, _ = recorded(name)
    assert (sd.inputs, sd.outputs) == (["x", "y"], ["first", "second"])
    trained = [x.name.split("/")[::2] for x in sd.variables(kind="variable")]
    assert sorted(trained) == [["tower", x] for x in ("beta", "bias", "gamma", "kernel")]
    assert sd.convert_to_variables() == []


@pytest.mark.sampled(4)
@pytest.mark.parametrize("name", [name for name in FILES if name.startswith("random_")])
def test_noise_acts_only_in_training(name):
    sd, feeds, (expected,) = recorded(name)
    first, second = (sd.output(feeds, training=True)[sd.outputs[0]] for _ in range(2))
    assert not np.allclose(first, expected)
    assert not np.allclose(first, second)


def test_a_stateful_layer_goes_on_from_the_states_that_it_is_fed():
    sd, feeds, (expected,) = recorded(files_of("stateful")[0])
    ((name, x),), (layer,) = feeds.items(), sd.outputs
    states = sd.output({name: x[:, :2]}, [f"{layer}/next_state_{k}" for k in range(2)])
    carried = {key.replace("next_", ""): value for key, value in states.items()}
    assert_outputs(sd, {name: x[:, 2:], **carried}, [expected])
