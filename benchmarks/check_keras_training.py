"""Trains Keras's files here and in Keras: `python benchmarks/check_keras_training.py [WORD ...]`.

Each small case is saved before its first step and after its third, and must end where Keras does.
Each of five `keras.applications` must match in outputs, also through ONNX, in gradients and in
three steps. The words pick the checks whose names have one of them.
"""

import logging
import os
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
import onnxruntime
import tensorflow as tf
import tf_keras
from keras_training_cases import cases

import samediff

# Relative to the largest value, or for weights to their largest change.
TOLERANCES = {"float32": 1e-3, "float64": 1e-5}
STEPS, RESUMED_AT = 6, 3
APPLICATIONS = "MobileNetV2", "ResNet50", "EfficientNetB0", "DenseNet121", "ConvNeXtTiny"
IMAGES, CLASSES = (4, 32, 32, 3), 10


def error(found, expected):
    pairs = list(zip(found, expected, strict=True))
    return np.max([np.abs(x - y).max() for x, y in pairs]) / max(np.abs(y).max() for _, y in pairs)


def saved(model, stem):
    """The model's files. Keras cannot write an `.h5` file if two variables have one name."""
    paths = [stem.with_suffix(".keras"), stem.with_suffix(".h5")]
    model.save(paths[0])
    try:
        model.save(paths[1])
    except ValueError:
        paths.pop()
    # tf-keras leaves the state of a legacy optimiser out of an archive.
    is_lost = "legacy" in type(model.optimizer).__module__ and int(model.optimizer.iterations)
    return paths[1:] if is_lost else paths


def weights_of(sd):
    """By name, with the running statistics."""
    tensors = (x.tensor for x in sd.variables())
    return {x.name: x.array for x in tensors if x.is_parameter or x in x.graph.step_updates}


def train_keras(model, batches):
    losses = []
    for batch in batches:
        model.reset_metrics()
        inputs, labels, weights = (x[0] if len(x) == 1 else x or None for x in batch)
        losses.append(model.train_on_batch(inputs, labels, weights, return_dict=True)["loss"])
    return losses


def training_error(sd, batches, losses, trained):
    """How far our losses and our changes of the weights are from Keras's."""
    before, step, found = weights_of(sd), sd.train_step(), []
    for inputs, labels, weights in batches:
        names = [*sd.inputs, *sd.labels, *sd.optional_inputs[: len(weights)]]
        found.append(step(dict(zip(names, [*inputs, *labels, *weights], strict=True))))
    after, errors = weights_of(sd), [error(found, losses)] if losses else []
    # Apart, since running statistics may change by far more than the weights.
    for kind in "variable", "constant":
        if names := [x for x in before if sd[x].kind == kind]:
            errors.append(error(*([y[x] - before[x] for x in names] for y in (after, trained))))
    return np.max(errors)


def check_case(peer, build, folder):
    peer.utils.set_random_seed(0)
    (model, batch), random = build(), np.random.default_rng(0)
    batches = [batch(random) for _ in range(STEPS)]
    fresh, losses = saved(model, folder / "fresh"), train_keras(model, batches[:RESUMED_AT])
    resumed = saved(model, folder / "resumed")
    losses += train_keras(model, batches[RESUMED_AT:])
    if getattr(model.loss, "reduction", None) == "none":
        # Keras minimises the sum of such a loss, and reports something else.
        losses = []
    model.save(folder / "trained.keras")
    trained, errors = weights_of(samediff.load(folder / "trained.keras")), {}
    for path, start in [(fresh[0], 0), *((x, RESUMED_AT) for x in resumed)]:
        sd = samediff.load(path, backend="reference")
        found = training_error(sd, batches[start:], losses[start:], trained)
        errors[path.name] = found, TOLERANCES["float32"]
    return errors


def application(name, dtype, images):
    """The architecture without dropout, with random weights and statistics that fit them."""
    keras.backend.clear_session()
    keras.config.set_floatx(dtype)
    keras.config.set_dtype_policy(dtype)
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, input_shape=IMAGES[1:], classes=CLASSES)
    random = np.random.default_rng(0)
    for x in model.trainable_weights:
        if len(x.shape) == 1:
            x.assign(random.normal(x.name != "beta" and x.name != "bias", 0.1, x.shape))
    norms = [x for x in model.layers if isinstance(x, keras.layers.BatchNormalization)]
    momenta = [x.momentum for x in norms]
    for layer in model.layers:
        if isinstance(layer, keras.layers.Dropout):
            layer.rate = 0.0
    for layer in norms:
        layer.momentum = 0.0
    model(images, training=True)
    for layer, momentum in zip(norms, momenta, strict=True):
        layer.momentum = momentum
    optimizer = keras.optimizers.SGD(momentum=0.875)
    model.compile(optimizer, "sparse_categorical_crossentropy", run_eagerly=True)
    return model


def check_application(name, folder):
    """Training is compared in float64: on so few pixels, batch norm amplifies rounding."""
    random, errors = np.random.default_rng(0), {}
    images = random.uniform(0, 255, (32, *IMAGES[1:])).astype("float32")
    model, x = application(name, "float32", images), images[: IMAGES[0]]
    expected = [model(x).numpy()]
    for path in saved(model, folder / "single"):
        sd = samediff.load(path)
        found = sd.output({sd.inputs[0]: x}).values()
        errors[f"outputs{path.suffix}"] = error(found, expected), TOLERANCES["float32"]
    sd.save(folder / "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    errors["onnx"] = error(session.run(None, {sd.inputs[0]: x}), expected), TOLERANCES["float32"]

    model = application(name, "float64", images)
    labels = random.integers(CLASSES, size=(3, IMAGES[0]))
    batches = [([x], [y], []) for x, y in zip(images.reshape(-1, *IMAGES), labels, strict=False)]
    start = model.get_weights()
    with tf.GradientTape() as tape:
        loss = model.compute_loss(x, labels[0], model(x, training=True))
    gradients = tape.gradient(loss, model.trainable_weights)
    # A rate at which a step lowers the loss by about a tenth. Float32 holds a power of 2 exactly.
    squared_norm = sum(np.square(each).sum() for each in gradients)
    model.optimizer.learning_rate = 2 ** np.floor(np.log2(0.1 / squared_norm))
    # Read as weights, Keras's gradients get our names.
    for weight, gradient in zip(model.trainable_weights, gradients, strict=True):
        weight.assign(gradient)
    model.save(folder / "gradients.keras")
    model.set_weights(start)
    model.save(folder / "double.keras")
    sd = samediff.load(folder / "double.keras")
    named = weights_of(samediff.load(folder / "gradients.keras"))
    ours = sd.calculate_gradients({sd.inputs[0]: x, "labels": labels[0]}, training=True)
    errors["gradients"] = error(ours.values(), map(named.get, ours)), TOLERANCES["float64"]
    losses = train_keras(model, batches)
    model.save(folder / "trained.keras")
    trained = weights_of(samediff.load(folder / "trained.keras"))
    errors["steps"] = training_error(sd, batches, losses, trained), TOLERANCES["float64"]
    return errors


def checks():
    for peer in keras, tf_keras:
        for name, build in cases(peer):
            yield f"{peer.__name__}: {name}", partial(check_case, peer, build)
    for name in APPLICATIONS:
        yield f"application {name}", partial(check_application, name)


def main(words):
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    failures = 0
    for name, check in checks():
        if words and not any(word in name for word in words):
            continue
        with tempfile.TemporaryDirectory() as folder:
            try:
                errors = check(Path(folder))
                is_right = all(found <= tolerance for found, tolerance in errors.values())
                report = ", ".join(f"{key} {found:.0e}" for key, (found, _) in errors.items())
            except samediff.SameDiffError as refusal:
                is_right, report = False, str(refusal)
        failures += not is_right
        print(f"{'ok  ' if is_right else 'FAIL'} {name}: {report}", flush=True)
    return failures


if __name__ == "__main__":
    sys.exit(bool(main(sys.argv[1:])))
