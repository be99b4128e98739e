"""Takes real ONNX files through load, run, gradient, a training step, save and onnxruntime.

    python benchmarks/check_round_trips.py FOLDER [PART OF A NAME ...]

Each is read from FOLDER/NAME/model.onnx, which `onnx_files.py` first writes if it is missing.
The loss is a random sum of the results. Its slope, between the original and the saved file in
onnxruntime, checks the gradient.
"""

import multiprocessing
import re
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
from onnx_files import FILES, normal
from racing import chosen

import samediff
from samediff.training import Sgd

# Relative to the largest result. The second is for files that round their activations.
TOLERANCE, ROUNDED_TOLERANCE = 1e-3, 5e-2
# The step should change the loss by this share of the results' norm.
CHANGE = 0.002
SLOPE_TOLERANCE, MOST_GROWTH = 0.1, 1.1


def open_session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options)


def scores(session, feeds):
    """The name and the value of the first floating output. Maps become rows."""
    for info, x in zip(session.get_outputs(), session.run(None, feeds), strict=True):
        x = np.array([list(row.values()) for row in x]) if isinstance(x, list) else x
        if x.dtype.kind == "f":
            return info.name, x.astype(float)
    raise AssertionError("it has no floating output")


def difference(found, expected):
    assert found.shape == expected.shape
    return abs(found - expected).max() / abs(expected).max()


def slowdown(sessions, feeds):
    """They take turns, call by call, since the machine's speed drifts."""
    ratios, end = [], time.perf_counter() + 2
    while len(ratios) < 9 or time.perf_counter() < end:
        clock = [time.perf_counter()]
        for session in sessions:
            session.run(None, feeds)
            clock.append(time.perf_counter())
        ratios.append((clock[2] - clock[1]) / (clock[1] - clock[0]))
    return statistics.median(ratios)


def size(path):
    return sum(x.stat().st_size for x in path.parent.glob("model.onnx*"))


def tune(sd, result, feeds, before):
    """Takes a step. Gives the factors of the loss, and the change that the gradient predicts."""
    factors = normal(*before.shape)
    weights = sd.convert_to_variables()
    loss = (result.astype("float32") * factors).sum()
    gradients = sd.output(feeds, sd.grad(loss, weights)).values()
    slope = sum(np.square(x, dtype=float).sum() for x in gradients)
    change = CHANGE * np.linalg.norm(before - before.mean() * (before.size > 2))
    old = [x.eval().astype(float) for x in weights]
    sd.train_step(loss=loss, updater=Sgd(change / slope)).run(feeds)
    # Rounding swallows part of a small step, so the prediction uses the step that was taken.
    steps = (x.eval() - y for x, y in zip(weights, old, strict=True))
    return factors, sum(np.vdot(x, y) for x, y in zip(gradients, steps, strict=True))


def check(name, path):
    file, original = FILES[name], open_session(path)
    feeds = {x.name: y for x, y in zip(original.get_inputs(), file.feeds(), strict=True)}
    output, before = scores(original, feeds)
    sd = samediff.load(path)
    errors = [difference(sd[output].eval(feeds), before)]
    factors, predicted = tune(sd, sd[output], feeds, before)
    with tempfile.TemporaryDirectory() as folder:
        sd.save(saved := Path(folder, "model.onnx"))
        tuned, growth = open_session(saved), size(saved) / size(path)
    after = scores(tuned, feeds)[1]
    errors.append(difference(sd[output].eval(feeds), after))
    slope, slower = (
        ((after - before) * factors).sum() / predicted,
        slowdown([original, tuned], feeds),
    )
    is_right = max(errors) < (ROUNDED_TOLERANCE if file.rounds else TOLERANCE)
    is_right &= file.rounds or abs(slope - 1) < SLOPE_TOLERANCE
    is_right &= max(slower, growth) < MOST_GROWTH
    cells = f"{errors[0]:.0e} | {slope:.2f} | {errors[1]:.0e} | {slower:.2f} | {growth:.2f}"
    print(f"| {name} | {file.writer} | {cells} |{'' if is_right else ' FAILED'}", flush=True)
    return is_right


def make(name, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    FILES[name].make(path)


def apart(function, *arguments):
    """In a process of its own, which gives its memory back."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(folder, *patterns):
    paths = {x: Path(folder, re.sub(r"\W+", "-", x), "model.onnx") for x in chosen(FILES, patterns)}
    for name, path in paths.items():
        if not path.exists():
            apart(make, name, path)
    print("| Model | Written by | Loaded | Slope | Saved | Time | Size |\n" + "|---" * 7 + "|")
    failed = [name for name, path in paths.items() if not apart(check, name, path)]
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
