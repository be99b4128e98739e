"""Two single-thread Ray workers against one single-thread process, on the same batches."""

import sys
import time

import numpy as np

import samediff
from samediff import SameDiff, loss, nn
from samediff.training import Listener, Nesterovs, start_ray

MARK = 1.6
FEATURES, WIDTH, LAYERS, CLASSES = 64, 512, 4, 10
# Ray's cost for a step is the same at both sizes.
BATCHES = 8192, 32768
STEPS, WARM_UP, TURNS = 8, 3, 3


def model():
    sd, rng = SameDiff(backend="cpu"), np.random.default_rng(0)
    x = sd.placeholder("x", "float32", ("batch", FEATURES))
    labels = sd.placeholder("labels", "int64", ("batch",))
    for layer, width in enumerate([WIDTH] * LAYERS + [CLASSES]):
        start = rng.normal(size=(x.shape[1], width)) / np.sqrt(x.shape[1])
        x = x @ sd.var(f"w{layer}", start, "float32")
        x = nn.tanh(x) if layer < LAYERS else x
    loss.sparse_softmax_cross_entropy(x, labels).mean().rename("loss")
    return sd


class Clock(Listener):
    def __init__(self):
        self.marks = []

    def on_iteration_end(self, run, loss, values):
        self.marks.append(time.perf_counter())


def train(data, **options):
    """The graph, and the seconds that each step took once it was compiled."""
    sd, clock = model(), Clock()
    options |= {
        "batch_size": len(data["x"]) // STEPS,
        "seed": 0,
        "listeners": clock,
        "verbose": False,
    }
    sd.fit(data, loss="loss", updater=Nesterovs(0.05), **options)
    return sd, np.diff(clock.marks)[WARM_UP - 1 :]


def compare(batch):
    x = np.random.default_rng(1).normal(size=(batch * STEPS, FEATURES)).astype("float32")
    data = {"x": x, "labels": x[:, :CLASSES].argmax(axis=1)}
    alone, shared = [], []
    for _ in range(TURNS):
        expected, seconds = train(data)
        alone.extend(seconds)
        sd, seconds = train(data, workers=2, cpus_per_worker=1)
        shared.extend(seconds)

    weights = expected.variables(kind="variable")
    difference = max(np.abs(w.value - sd[w.name].value).max() for w in weights)
    one, two = np.median(alone), np.median(shared)
    print(f"{sum(w.value.size for w in weights):,} parameters, batches of {batch:,}")
    print(f"one process: {one * 1e3:.0f} ms a step; two workers: {two * 1e3:.0f} ms")
    print(f"{one / two:.2f} times as fast (mark: {MARK}); weights differ by {difference:.1e}")
    return difference <= 1e-5 and one / two >= MARK


if __name__ == "__main__":
    samediff.set_num_threads(1)
    start_ray(num_cpus=2)
    passed = [compare(size) for size in BATCHES]
    sys.exit(not all(passed))
