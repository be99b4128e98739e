"""Holds Keras's layers against Keras 3 and tf-keras, saved as `.keras` and as `.h5`.

It compares outputs, and in training mode the outputs, gradients and running statistics. Each model
is also exported to ONNX and run by onnxruntime. `--record` writes what the tests replay.
"""

import argparse
import io
import logging
import lzma
import os
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Its plain CPU kernels take fewer layouts and dilations.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

import keras
import numpy as np
import onnxruntime
import tensorflow as tf
import tf_keras
from keras_cases import CASES

import samediff

RECORDED = Path(__file__).parents[1] / "tests" / "samples" / "keras.zip.xz"
IDS = np.int32([[1, 2, 3, 0, 0], [0, 0, 2, 1, 3], [3, 0, 1, 0, 2]])


def feed_for(x, random):
    shape, dtype = [3, *(size or 5 for size in x.shape[1:])], tf.as_dtype(x.dtype).name
    if dtype == "int32":
        return IDS
    values = random.normal(size=shape)
    return values > 0 if dtype == "bool" else values.astype(dtype)


def randomise(model, random):
    for weight in model.weights:
        values = random.normal(size=weight.shape) * 0.7
        weight.assign(abs(values) + 0.1 if "variance" in weight.name else values)


def results_of(model, feeds, name):
    """Keras's outputs, and the gradients in training mode of the sum of their sines."""
    structure = model.input if len(feeds) > 1 and isinstance(model.input, dict) else None
    inputs = [tf.constant(x) for x in feeds]
    given = tf.nest.pack_sequence_as(structure, inputs) if structure else inputs
    given = given[0] if len(inputs) == 1 else given
    found = {"outputs": tf.nest.flatten(model(given, training=False))}
    if not name.startswith(("random", "spectral", "stateful")):
        with tf.GradientTape() as tape:
            outputs = tf.nest.flatten(model(given, training=True))
            loss = sum(tf.reduce_sum(tf.sin(y)) for y in outputs)
        gradients = tape.gradient(loss, model.trainable_weights, unconnected_gradients="zero")
        found |= {"training": outputs, "gradients": list(map(tf.convert_to_tensor, gradients))}
        found["statistics"] = [x for x in model.non_trainable_weights if "moving" in x.name]
    return {key: [np.array(x) for x in arrays] for key, arrays in found.items()}


def assert_close(found, expected, what):
    assert len(found) == len(expected), f"{what}: {len(found)} arrays, not {len(expected)}"
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(
            a, b, 2e-4, 2e-5 * max(1, abs(b).max()), err_msg=what, strict=True
        )


def compare(path, feeds, weights, expected):
    sd = samediff.load(path)
    feeds, outputs = dict(zip(sd.inputs, feeds, strict=True)), sd.outputs
    assert_close(sd.output(feeds).values(), expected["outputs"], "outputs")
    sd.save(exported := path.with_suffix(".onnx"), outputs=outputs)
    session = onnxruntime.InferenceSession(exported)
    assert_close(session.run(outputs, feeds), expected["outputs"], "ONNX")
    if "training" not in expected:
        return
    assert_close(sd.output(feeds, training=True).values(), expected["training"], "training mode")
    # The weights are random, so their values tell which is which.
    stored = {
        x.value.tobytes(): x.name for x in sd.variables() if x.kind in ("variable", "constant")
    }
    trained, statistics = ([stored[x.tobytes()] for x in each] for each in weights)
    assert set(trained) == {x.name for x in sd.variables(kind="variable")}, "frozen weights differ"
    if trained:
        loss = sum(np.sin(sd[name]).sum() for name in outputs)
        gradients = sd.calculate_gradients(feeds, trained, loss=loss, training=True)
        assert_close([gradients[name] for name in trained], expected["gradients"], "gradients")
        sd.train_step(loss=loss, updater=samediff.training.Sgd(0))(feeds)
        assert_close([sd[name].value for name in statistics], expected["statistics"], "statistics")


def check(name, package, folder, recording):
    """The failures of one case, or None if this Keras cannot make or run its model."""
    random = np.random.default_rng(0)
    try:
        model = CASES[name](package)
    except (AttributeError, TypeError, ValueError):
        return None
    randomise(model, random)
    feeds = [feed_for(x, random) for x in model.inputs]
    paths = [folder / f"{name}.{package.__name__}{suffix}" for suffix in (".keras", ".h5")]
    if package is keras and name.startswith("shared_with"):
        paths.pop()  # this file does not say that the layer is shared
    for path in paths:
        model.save(path)
    statistics = [x for x in model.non_trainable_weights if "moving" in x.name]
    weights = [[np.array(x) for x in each] for each in (model.trainable_weights, statistics)]
    try:
        expected, failures = results_of(model, feeds, name), []
    except tf.errors.OpError:  # TensorFlow has no CPU kernel for it
        return None
    for path in paths:
        try:
            compare(path, feeds, weights, expected)
        except (AssertionError, KeyError, samediff.SameDiffError) as error:
            failures.append(f"{path.name}: {' '.join(str(error).split())[:300]}")
    if recording:
        # One of its files, so that all four kinds are there in equal numbers.
        path = paths[list(CASES).index(name) % len(paths)]
        np.savez(arrays := io.BytesIO(), *feeds, *expected["outputs"])
        recording.writestr(zipfile.ZipInfo(path.name), path.read_bytes())
        recording.writestr(zipfile.ZipInfo(f"{path.name}.npz"), arrays.getvalue())
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="parts of the names of the cases to run")
    parser.add_argument("--record", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    names = [x for x in CASES if not options.only or any(part in x for part in options.only)]
    recording = zipfile.ZipFile(archive := io.BytesIO(), "w") if options.record else None
    passed = failed = 0
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            results = [check(name, each, Path(folder), recording) for each in (keras, tf_keras)]
            failures = [line for each in results for line in each or ()]
            failures += [f"{name}: no Keras makes it"] if results == [None, None] else []
            passed, failed = passed + results.count([]), failed + len(failures)
            print(*failures, sep="\n", end="\n" * bool(failures), flush=True)
    if recording:
        recording.close()
        RECORDED.write_bytes(lzma.compress(archive.getvalue()))
    print(f"{passed} models passed in both kinds of file; {failed} files failed")
    return failed > 0


if __name__ == "__main__":
    sys.exit(main())
