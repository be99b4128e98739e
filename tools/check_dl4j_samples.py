"""Checks the Deeplearning4j reader on upstream's own test files, from 0.5.0 to 1.0.0-beta6.

    python tools/check_dl4j_samples.py dl4j-samples.zip dl4j-models.zip

Every network must load, run and make a training step. Upstream recorded the inputs for one
gradient alone. The others' recorded gradients check the names, shapes and order of the weights.
"""

import io
import re
import sys
import warnings
import zipfile
from pathlib import PurePosixPath

import numpy as np
import pytest

import samediff
from samediff.formats.dl4j.streams import JavaStream

UPSAMPLING = "regression_testing/100a/upsampling"
# The sizes that a network needs but does not declare.
SHAPES = {r"0[56]0_.*CNN": (2, 3, 28, 28), "CNN": (2, 3, 26, 26), "Cnn3d": (2, 3, 8, 8, 8)}


def custom_layer(layer):
    """Upstream's example: a dense layer with another activation for each half of its units."""
    inputs, size = layer.take("nin"), layer.take("nout")
    y = layer.input(0) @ layer.weight("W", [inputs, size]) + layer.weight("b", [size])
    first, second = layer.activation(), layer.activation("secondActivationFunction")
    return samediff.concat([first(y[:, : size // 2]), second(y[:, size // 2 :])], 1)


def load(content, name):
    if "CustomLayer" not in name:
        return samediff.load(content, backend="reference")
    with pytest.raises(samediff.UnsupportedError, match=r"CustomLayer \(1"):
        samediff.load(content)
    return samediff.load(content, backend="reference", converters={"CustomLayer": custom_layer})


def check_runs_and_trains(sd, name, is_line_search):
    (source,) = sd.inputs
    shape = next((x for key, x in SHAPES.items() if re.search(key, name)), None)
    shape = shape or [n if isinstance(n, int) else 2 for n in sd[source].shape]
    feeds = {source: np.random.default_rng(0).random(shape, np.float32) / 1000}
    (output,) = sd.output(feeds).values()
    assert np.isfinite(output).all()
    settings = {}
    if is_line_search:
        with pytest.raises(samediff.UnsupportedError, match="CONJUGATE_GRADIENT"):
            sd.train_step()
        settings["updater"] = samediff.training.Sgd()
    sd.train_step(**settings)(feeds | {"labels": np.full_like(output, 1 / output.shape[1])})
    assert sd.iteration == 1


def array_in(archive, name):
    return JavaStream(archive.read(name), name).array()


def with_parameters(content, flat_file):
    """The network with the vector in another file for its parameters, so cut as its own are."""
    changed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(changed, "w") as new:
        new.writestr("configuration.json", old.read("configuration.json"))
        new.writestr("coefficients.bin", flat_file)
    return samediff.load(changed.getvalue(), backend="reference")


def check_layout(samples, name):
    folder = PurePosixPath(name).parent
    cut = with_parameters(samples.read(name), samples.read(f"{folder}/flattenedGradients.bin"))
    files = [x for x in samples.namelist() if x.startswith(f"{folder}/gradients/")]
    assert len(files) == sum(x.kind == "variable" for x in cut.variables()) > 0
    for file in files:
        expected = array_in(samples, file)
        found = cut[PurePosixPath(file).stem].value
        np.testing.assert_array_equal(found.squeeze(), expected.squeeze(), file)


def check_gradient(samples, models):
    content = models.read("100a/upsampling/model.zip")
    (x,) = np.load(io.BytesIO(models.read("100a/upsampling/inputs.npz"))).values()
    feeds = {"input": x, "labels": array_in(samples, f"{UPSAMPLING}/labels.bin")}
    expected = with_parameters(content, samples.read(f"{UPSAMPLING}/gradient.bin"))
    for name, found in samediff.load(content).calculate_gradients(feeds).items():
        # Java's is that of the sum over the examples.
        np.testing.assert_allclose(len(x) * found, expected[name].value, 1e-3, 1e-5, err_msg=name)


def main(samples_path, models_path):
    warnings.simplefilter("error")
    with zipfile.ZipFile(samples_path) as samples, zipfile.ZipFile(models_path) as models:
        names = [x for x in samples.namelist() if samples.read(x).startswith(b"PK")]
        for name in names:
            print(name)
            content = samples.read(name)
            configuration = zipfile.ZipFile(io.BytesIO(content)).read("configuration.json")
            check_runs_and_trains(load(content, name), name, b"CONJUGATE" in configuration)
            if "integration" in name:
                check_layout(samples, name)
        check_gradient(samples, models)
    print(f"{len(names)} networks load, run and train, and the recorded gradient agrees")


if __name__ == "__main__":
    main(*sys.argv[1:])
