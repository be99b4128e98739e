"""MobileNetV2 from a `.tflite` file, beside LiteRT with its XNNPACK delegate."""

import functools
from pathlib import Path

import numpy as np
from processes import apart
from tflite_conversion import converted, interpreter, runner

from workloads.base import Workload

FOLDER = Path(__file__).parents[2] / "build" / "tflite"
FLOPS = 2 * 301e6


def images(count):
    return np.random.default_rng(0).uniform(-1, 1, (count, 224, 224, 3)).astype("float32")


def write_model(quantisation, path):
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    model, batch = (
        keras.applications.MobileNetV2(weights=None, classifier_activation=None),
        images(4),
    )
    # With the statistics of one batch, the activations keep their size through random weights.
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(batch, training=True)
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(converted(converter, quantisation, [[x[None]] for x in batch]))


def inputs(quantisation):
    path = FOLDER / f"mobilenet_v2-{quantisation}.tflite"
    if not path.exists():
        apart(write_model, quantisation, path)
    return path, images(1) if quantisation == "float32" else (images(1) * 127).astype("int8")


def ours(threads, path, image):
    import samediff

    samediff.set_num_threads(threads)
    sd = samediff.load(path)
    return functools.partial(sd.function(sd.inputs, sd.outputs), image)


def litert(threads, path, image):
    return runner(interpreter(path.read_bytes(), threads=threads), [image])


WORKLOADS = {
    f"MobileNetV2, {quantisation}, {threads} thread{'s' * (threads > 1)}": Workload(
        functools.partial(inputs, quantisation),
        {
            "samediff": functools.partial(ours, threads),
            "LiteRT": functools.partial(litert, threads),
        },
        mark=1,
        tolerance=tolerance,
        flops=FLOPS * (quantisation == "float32"),
    )
    for quantisation, tolerance in {"float32": 1e-4, "int8": 0.03}.items()
    for threads in (1, 2)
}
