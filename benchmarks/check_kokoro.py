"""Checks that the speech synthesiser Kokoro gives finite audio, as loud as onnxruntime's.

    python benchmarks/check_kokoro.py [--deviation 0.1]

Samples cannot be compared: the model reads the phase of near-empty bins, which is rounding noise.
For the same reason onnxruntime differs from itself when a style changes by a millionth, so each
loudness is a median of three such runs, and onnxruntime's own spread is printed beside the ratio.
That spread can exceed the limit, so the verdict is on the geometric mean of the ratios.
"""

import argparse
import sys
from functools import partial

import huggingface_hub
import numpy as np
import onnxruntime

import samediff

STYLES = 20
LIMIT = 1.5
# A sentence as phoneme ids, between the two pads that the model expects.
PHONEMES = """0 50 157 43 135 16 53 135 46 16 43 102 16 56 156 57 135 6 16 102 62 61 16 70 56 16 138
    56 156 72 56 61 85 123 83 44 83 54 16 53 65 156 86 61 62 131 83 56 4 0"""


def loudnesses(run, style):
    """The RMS for three all but equal styles. It is not finite if any sample is not."""
    ids, found = np.array([PHONEMES.split()], np.int64), []
    for nudge in np.float32([1, 1 + 1e-6, 1 + 2e-6]):
        (audio,) = run({"input_ids": ids, "style": style * nudge, "speed": np.ones(1, np.float32)})
        found.append(np.sqrt(np.mean(np.square(audio, dtype=np.float64))))
    return np.array(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--deviation", type=float, default=0.1, help="of a style's elements")
    deviation = parser.parse_args().deviation
    path = huggingface_hub.hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    session = onnxruntime.InferenceSession(path)
    sd, numbers, ratios = samediff.load(path), np.random.default_rng(0), []
    print("style     RMS  to onnxruntime's  its own spread")
    for number in range(STYLES):
        style = numbers.normal(0, deviation, (1, 256)).astype(np.float32)
        ours = loudnesses(lambda feeds: sd.output(feeds).values(), style)
        theirs = loudnesses(partial(session.run, None), style)
        ratio, spread = np.median(ours) / np.median(theirs), theirs.max() / theirs.min()
        ratios.append(ratio if np.isfinite(ours).all() else np.nan)
        print(f"{number:5} {np.median(ours):7.3f} {ratio:17.2f} {spread:15.2f}", flush=True)
    gaps, bound = np.log(ratios), np.log(LIMIT)
    within = np.count_nonzero(abs(gaps) <= bound)
    print(f"geometric mean {np.exp(gaps.mean()):.2f}; {within} of {STYLES} within {LIMIT} times")
    return int(not abs(gaps.mean()) <= bound)


if __name__ == "__main__":
    sys.exit(main())
