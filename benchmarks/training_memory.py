"""Checks that memory is flat over 10,000 training steps, on batches of changing size."""

import os
import sys
from pathlib import Path

import numpy as np

from samediff import SameDiff, loss, nn
from samediff.training import L2, Adam, CosineSchedule

WARM_UP, STEPS = 1_000, 10_000
ALLOWED_BYTES = 1 << 20


def resident_bytes():
    """As Linux reports them."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def main():
    random, sd = np.random.default_rng(0), SameDiff()
    sd.random.seed(0)
    x = sd.placeholder("x", "float32", ("batch", 128))
    labels = sd.placeholder("labels", "int64", ("batch",))
    hidden = sd.batch_norm(x @ sd.var("w1", random.normal(0, 0.1, (128, 256)), "float32"))
    logits = nn.dropout(nn.relu(hidden), 0.1) @ sd.var("w2", np.zeros((256, 10)), "float32")
    step = sd.train_step(
        loss=loss.sparse_softmax_cross_entropy(logits, labels).mean(),
        updater=Adam(CosineSchedule(1e-3, WARM_UP + STEPS)),
        regularization=L2(1e-4),
        clip_global_norm=1,
    )
    predict = sd.function(x, logits)
    rows, classes = random.normal(size=(32, 128)).astype("float32"), random.integers(10, size=32)

    def train(steps):
        for i in range(steps):
            count = random.integers(2, 33)
            step({"x": rows[:count], "labels": classes[:count]})
            if i % 100 == 0:
                predict(rows)
        return resident_bytes()

    before, after = train(WARM_UP), train(STEPS)
    print(f"resident after {WARM_UP:,} steps: {before / 2**20:.1f} MiB")
    print(f"growth over {STEPS:,} more: {(after - before) / 2**10:.0f} KiB")
    print(f"compilations: {step.compilations}")
    return after - before > ALLOWED_BYTES


if __name__ == "__main__":
    sys.exit(main())
