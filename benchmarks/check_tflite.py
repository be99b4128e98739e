"""Holds `.tflite` files against LiteRT's reference kernels.

    PYTHONPATH=tests python benchmarks/check_tflite.py [PART OF A CASE'S NAME ...]

TensorFlow converts single ops and small models in each quantisation. The files of the tests, which
have what today's converter no longer writes, are run too. Each file is also saved as `.samediff`
and as ONNX. An integer result's error is counted in steps, and a float's against the largest.
"""

import collections
import functools
import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import tensorflow as tf
import tflite_cases
import tflite_models
from racing import chosen
from tflite_conversion import CALIBRATED, QUANTISATIONS, as_fed, converted, interpreter, runner

import samediff

FLOAT_ERROR = 2e-5
# A tie that is rounded the other way moves a value by a step, which later operators pass on.
ROUNDED_ERROR, MOST_STEPS = 0.03, 3
OPEN_SIZES = 4, 6
# TensorFlow's calibrator crashes on the loops of Keras 3's recurrent layers, and its converter
# gives MATRIX_DIAG an int16 input and a float result.
BROKEN = {*itertools.product(CALIBRATED, ["lstm", "gru", "simple rnn"]), ("int16x8", "diagonals")}


def from_function(name):
    spec = tf.TensorSpec(tflite_models.OP_SHAPE)
    function = tf.function(lambda x: tflite_models.OPS[name](x), autograph=False)
    return tf.lite.TFLiteConverter.from_concrete_functions(
        [function.get_concrete_function(spec)], function
    )


def from_keras(make):
    return tf.lite.TFLiteConverter.from_keras_model(make())


def converted_case(converter, shape, quantisation):
    """The file, and inputs for each size that it is run at."""
    random = np.random.default_rng(1)
    shapes = dict.fromkeys(tuple(n or size for n in shape) for size in OPEN_SIZES)
    batches = [[random.normal(size=each).astype("float32")] for each in shapes]
    content = converted(converter(), quantisation, batches[:1])
    (details,) = interpreter(content).get_input_details()
    return content, [[as_fed(x, details)] for (x,) in batches]


def all_cases():
    sources = {
        x: (functools.partial(from_function, x), tflite_models.OP_SHAPE) for x in tflite_models.OPS
    }
    for name, (_, shape) in tflite_models.MODELS.items():
        make = functools.partial(tflite_models.keras_model, name)
        sources[name] = functools.partial(from_keras, make), shape
    sources["fused lstm"] = functools.partial(from_keras, tflite_models.fused_lstm), (2, 5, 32)
    cases = {
        f"{kind}: {name}": functools.partial(converted_case, *source, kind)
        for name, source in sources.items()
        for kind in QUANTISATIONS
        if (kind, name) not in BROKEN
    }
    for name, make in tflite_cases.CASES.items():
        cases[f"built: {name}"] = lambda make=make: ((case := make()).content, [case.inputs])
    return cases


def errors(found, expected, outputs):
    """The most steps between quantised results, and the largest relative error of the others."""
    steps = relative = 0
    for got, want, details in zip(found, expected, outputs, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), (
            got.dtype,
            got.shape,
            want.shape,
        )
        gap = abs(got.astype(float) - want).max(initial=0)
        if details["quantization"][0]:
            steps = max(steps, gap)
        else:
            relative = max(relative, gap / max(abs(want.astype(float)).max(initial=0), 1e-9))
    return steps, relative


def saved_results(name, sd, feeds):
    with tempfile.TemporaryDirectory() as folder:
        sd.save(native := Path(folder, "model.samediff"))
        sd.save(exported := Path(folder, "model.onnx"))
        options = onnxruntime.SessionOptions()
        if name.endswith("conv3d"):
            # It is a float operator behind DEQUANTIZE, which onnxruntime makes one that saturates.
            options.add_session_config_entry("session.x64quantprecision", "1")
        session = onnxruntime.InferenceSession(exported, options)
        yield ".samediff", list(samediff.load(native).output(feeds).values())
        yield ".onnx", session.run(None, {x.name: feeds[x.name] for x in session.get_inputs()})


def check(name, content, runs):
    """The loaded graph's errors. It raises if they, or those of a saved copy, are too large."""
    sd, worst = samediff.load(content), (0, 0)
    for inputs, expected, lite in runs:
        feeds = dict(zip(sd.inputs, inputs, strict=True))
        tensors = (x for n in range(lite.num_subgraphs()) for x in lite.get_tensor_details(n))
        rounds = any(x["quantization_parameters"]["scales"].size for x in tensors)
        for form, found in [
            ("loaded", list(sd.output(feeds).values())),
            *saved_results(name, sd, feeds),
        ]:
            steps, relative = errors(found, expected, lite.get_output_details())
            is_close = steps <= MOST_STEPS and relative <= (
                ROUNDED_ERROR if rounds else FLOAT_ERROR
            )
            assert is_close, f"{form} is off by {steps:g} steps, or {relative:.2g} of the largest"
            worst = np.maximum(worst, (steps, relative)) if form == "loaded" else worst
    return worst


def reference_runs(name, content, batches):
    # LRN's reference kernel disagrees with TensorFlow, and with LiteRT's usual kernel.
    is_reference = not name.endswith("lrn")
    for inputs in batches:
        try:
            expected = runner(lite := interpreter(content, is_reference=is_reference), inputs)()
        except RuntimeError:
            # Weights in blocks and MediaPipe's operator have no reference kernel.
            expected = runner(lite := interpreter(content), inputs)()
        yield inputs, expected, lite


def main(patterns):
    cases, seen, found, failures = all_cases(), set(), collections.defaultdict(list), 0
    for name in chosen(cases, patterns):
        try:
            content, batches = cases[name]()
            runs = [] if content in seen else list(reference_runs(name, content, batches))
        except Exception as error:
            print(f"{name}: not converted or run by the peer: {str(error).strip()[:100]!r}")
            continue
        seen.add(content)
        try:
            if runs:
                found[name.partition(":")[0]].append(worst := check(name, content, runs))
                print(f"{name}: {worst[0]:g} steps, {worst[1]:.1e}", flush=True)
        except Exception as error:
            failures += 1
            print(f"{name}: FAILED: {type(error).__name__}: {error}", flush=True)
    print("\n| Files | Count | By most steps apart | Largest error of floats |\n|---|---|---|---|")
    for kind, rows in found.items():
        counts = sorted(collections.Counter(int(steps) for steps, _ in rows).items())
        listed = ", ".join(f"{count} by {steps}" for steps, count in counts)
        print(f"| {kind} | {len(rows)} | {listed} | {max(x for _, x in rows):.1e} |")
    return f"{failures} failed" if failures else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
