"""Writes `.tflite` files with TensorFlow's converter, and runs them with LiteRT."""

import contextlib
import io
import os

import numpy as np

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

CALIBRATED = "int8", "uint8-io", "int16x8"
QUANTISATIONS = "float32", "float16", "dynamic", *CALIBRATED


def converted(converter, quantisation, batches):
    """The file's bytes. Each of `batches` is a list of inputs to calibrate with."""
    import tensorflow as tf

    sets, target = tf.lite.OpsSet, converter.target_spec
    if quantisation != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if quantisation == "float16":
        target.supported_types = [tf.float16]
    if quantisation in CALIBRATED:
        converter.representative_dataset = lambda: iter(batches)
    if quantisation in ("int8", "uint8-io"):
        ends = tf.int8 if quantisation == "int8" else tf.uint8
        converter.inference_input_type = converter.inference_output_type = ends
    if quantisation == "int16x8":
        wide = sets.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        target.supported_ops = [wide, sets.TFLITE_BUILTINS]
    with contextlib.redirect_stdout(io.StringIO()):
        return converter.convert()


def interpreter(content, *, is_reference=False, threads=1):
    """With its defaults it has the XNNPACK delegate, and otherwise the reference kernels."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.BUILTIN_REF if is_reference else OpResolverType.AUTO
    return Interpreter(
        model_content=content, num_threads=threads, experimental_op_resolver_type=kernels
    )


def runner(lite, inputs):
    """A call of the interpreter on these inputs, for which it is resized."""
    for details, x in zip(lite.get_input_details(), inputs, strict=True):
        if tuple(details["shape"]) != x.shape:
            lite.resize_tensor_input(details["index"], x.shape)
    lite.allocate_tensors()
    fed, fetched = (
        [x["index"] for x in each] for each in (lite.get_input_details(), lite.get_output_details())
    )

    def call():
        for index, x in zip(fed, inputs, strict=True):
            lite.set_tensor(index, x)
        lite.invoke()
        return [lite.get_tensor(index) for index in fetched]

    return call


def as_fed(x, details):
    """Floats as the integers that a quantised input takes."""
    (scale, zero), dtype = details["quantization"], details["dtype"]
    if x.dtype == dtype:
        return x
    return np.clip(np.rint(x / scale) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(
        dtype
    )
