"""Checks that the speech synthesiser Kokoro gives finite audio, as loud as onnxruntime's.

    python benchmarks/check_kokoro.py [--deviation 0.05]

Samples cannot be compared: the model reads the phase of near-empty bins, which is rounding noise.

The Nyquist bin of a real signal is real, and PyTorch, which trained the model, gives it a phase of
+pi if it is negative. onnxruntime mostly gives -pi, which changes the loudness. So the check is
against onnxruntime with that phase corrected, and the ratio to the file as it is, is only printed.
"""

import argparse
import sys
from functools import partial

import huggingface_hub
import numpy as np
import onnx
import onnxruntime

import samediff

STYLES = 20
LIMIT = 1.5
BINS = 11
# A short run of phoneme ids, between the two pads that the model expects.
PHONEMES = np.array([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4, 0]])


def loudness(run, style):
    """The median RMS over three all but equal styles, or NaN if any sample is not finite.

    Rounding alone can set off a burst of noise that makes one run five times as loud.
    """
    found = []
    for nudge in np.float32([1, 1 + 1e-6, 1 + 2e-6]):
        feeds = {"input_ids": PHONEMES, "style": style * nudge, "speed": np.ones(1, np.float32)}
        (audio,) = run(feeds)
        found.append(np.sqrt(np.mean(np.square(audio, dtype=np.float64))))
    return np.median(found) if np.isfinite(found).all() else np.nan


def with_pytorchs_phase(path):
    """The model, whose test for a positive imaginary part is true in the first and last bins."""
    model = onnx.load(path)
    nodes = model.graph.node
    (slope,) = (node.input[0] for node in nodes if node.op_type == "Atan")
    (imaginary,) = (node.input[0] for node in nodes if slope in node.output)
    (at,) = (i for i, x in enumerate(nodes) if x.op_type == "Greater" and imaginary in x.input)
    is_real = np.isin(np.arange(BINS), [0, BINS - 1])[:, None]
    model.graph.initializer.append(onnx.numpy_helper.from_array(is_real, "is_real"))
    corrected = onnx.helper.make_node("Or", ["is_above", "is_real"], nodes[at].output)
    nodes[at].output[0] = "is_above"
    nodes.insert(at + 1, corrected)
    return model.SerializeToString()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    # From 0.1 on, some random styles give noise at many times the full scale, in both engines.
    parser.add_argument("--deviation", type=float, default=0.05, help="of a style's elements")
    deviation = parser.parse_args().deviation
    path = huggingface_hub.hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    sessions = [onnxruntime.InferenceSession(x) for x in (with_pytorchs_phase(path), path)]
    sd, numbers, failures = samediff.load(path), np.random.default_rng(0), 0
    print("style     RMS  to corrected  to uncorrected")
    for number in range(STYLES):
        style = numbers.normal(0, deviation, (1, 256)).astype(np.float32)
        ours = loudness(lambda feeds: sd.output(feeds).values(), style)
        corrected, uncorrected = (ours / loudness(partial(x.run, None), style) for x in sessions)
        passed = 1 / LIMIT <= corrected <= LIMIT
        failures += not passed
        verdict = "" if passed else "  FAILED"
        print(f"{number:5} {ours:7.3f} {corrected:13.2f} {uncorrected:15.2f}{verdict}", flush=True)
    print(f"{STYLES - failures} of {STYLES} passed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
