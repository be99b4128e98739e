"""Checks the Keras reader's ops and preprocessing layers against Keras 3 and tf-keras.

Each case is a function of some inputs. The peer builds a model of it and saves it in both formats,
and we compare the outputs, their dtypes, and the gradients by the floating inputs. At the end it
lists the classes of `keras.ops` that the reader refuses.

    python benchmarks/check_keras_ops.py [PATTERN]
"""

import argparse
import contextlib
import fnmatch
import importlib
import os
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

os.environ.update(KERAS_BACKEND="tensorflow", TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0")

import keras
import tensorflow as tf
import tf_keras
from keras_layer_cases import KERAS_LAYERS, TF_LAYERS
from keras_op_cases import KERAS_OPS, TF_FUNCTIONS

import samediff
from samediff.formats.keras.converters import CONVERTERS

GROUPS = {
    "ops": KERAS_OPS,
    "layers": KERAS_LAYERS,
    "tf_functions": TF_FUNCTIONS,
    "tf_layers": TF_LAYERS,
}
OP_MODULES = "core", "einops", "image", "linalg", "math", "nn", "numpy"


def build(peer, case):
    inputs = []
    for x in case.inputs:
        shape = [None if axis in case.open_axes else n for axis, n in enumerate(x.shape)][1:]
        inputs.append(peer.Input(shape, dtype="string" if x.dtype.kind == "O" else x.dtype.name))
    outputs = tf.nest.flatten(case.function(*inputs))
    return peer.Model(inputs if len(inputs) > 1 else inputs[0], outputs)


def peer_results(model, case, rng):
    """For each output: its value, random weights, and the gradients of its weighted sum."""
    tensors = [tf.constant(x) for x in case.inputs]
    floating = [x for x in tensors if x.dtype.is_floating]
    given = tensors if len(tensors) > 1 else tensors[0]
    # Traced, as in `predict`: some layers of Keras 3 treat integers differently when run eagerly.
    traced = tf.function(lambda x: model(x, training=case.training), autograph=False)(given)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(floating)
        outputs = tf.nest.flatten(model(given, training=case.training))
    for value, y in zip(tf.nest.flatten(traced), outputs, strict=True):
        weights, gradients = None, []
        if y.dtype.is_floating and case.has_gradient and not case.training:
            weights = rng.normal(size=y.shape).astype(y.dtype.name)
            # TensorFlow has no gradient for some ops.
            with contextlib.suppress(LookupError):
                gradients = tape.gradient(y, floating, tf.constant(weights))
        dense = [None if g is None else tf.convert_to_tensor(g).numpy() for g in gradients]
        yield np.asarray(value), weights, dense


def assert_same(found, expected, what="output"):
    if expected.dtype.kind in "OS":
        assert found.tolist() == np.vectorize(bytes.decode)(expected).tolist(), "the strings differ"
        return
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), (
        f"{found.dtype}{list(found.shape)} is not {expected.dtype}{list(expected.shape)}"
    )
    scale = np.abs(expected[np.isfinite(expected)].astype(complex)).max(initial=1)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=2e-5 * scale, err_msg=what)


def compare(sd, case, name, value, weights, gradients):
    feeds = dict(zip(sd.inputs, case.inputs, strict=True))
    assert_same(sd.output(feeds, name, training=case.training)[name], value)
    floating = [key for key, x in feeds.items() if x.dtype.kind == "f"]
    if wanted := {key: g for key, g in zip(floating, gradients, strict=False) if g is not None}:
        found = sd.calculate_gradients(feeds, list(wanted), loss=(sd[name] * weights).sum())
        for key, expected in wanted.items():
            assert_same(found[key], expected, "gradient")


def faults_of(peer, case, folder):
    peer.backend.clear_session()
    model = build(peer, case)
    expected = list(peer_results(model, case, np.random.default_rng(0)))
    for suffix in case.suffixes:
        model.save(path := folder / f"model.{suffix}")
        try:
            sd = samediff.load(path)
        except samediff.SameDiffError as error:
            yield f".{suffix}: {error}"
            continue
        for name, each in zip(sd.outputs, expected, strict=True):
            try:
                compare(sd, case, name, *each)
            except (AssertionError, samediff.SameDiffError) as error:
                yield f".{suffix}, {name}: {error}"


def refused_ops():
    for name in OP_MODULES:
        module = importlib.import_module(f"keras.src.ops.{name}")
        for kind, x in vars(module).items():
            is_op = isinstance(x, type) and issubclass(x, keras.Operation)
            if is_op and x.__module__ == module.__name__ and f"ops.{kind}" not in CONVERTERS:
                yield kind


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=["*"], help="as in 'tf_layers/Random*'")
    patterns = parser.parse_args().patterns
    warnings.simplefilter("ignore")
    tf.get_logger().setLevel("ERROR")
    count = failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for group, cases in GROUPS.items():
            peer = tf_keras if group.startswith("tf") else keras
            for name, case in cases.items():
                if any(fnmatch.fnmatch(f"{group}/{name}", x) for x in patterns):
                    try:
                        faults = list(faults_of(peer, case, Path(folder)))
                    except Exception as error:
                        faults = [f"the peer fails: {str(error)[-300:]}"]
                    count, failures = count + 1, failures + bool(faults)
                    for fault in faults:
                        print(f"{group}/{name}", " ".join(fault.split())[:320], flush=True)
    print("Refused classes of keras.ops:", *sorted(refused_ops()))
    print(f"{count - failures} of {count} cases agree")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
