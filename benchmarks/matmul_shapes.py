"""Matmul of fed operands against NumPy: `python benchmarks/matmul_shapes.py [PART OF A NAME ...]`.

The two take turns in one process, with a pause for the other's threads to go to sleep.
"""

import functools
import statistics
import sys
import time

import numpy as np
from instruction_set import hold_to_avx2
from racing import SECONDS_BETWEEN_TURNS, chosen, timed

import samediff

# The shapes of a and b as they lie in memory, which of them are transposed, and the dtype.
CASES = {
    "1024 cubed": ((1024, 1024), (1024, 1024), "", "float32"),
    "1024 cubed, a transposed": ((1024, 1024), (1024, 1024), "a", "float32"),
    "1024 cubed, b transposed": ((1024, 1024), (1024, 1024), "b", "float32"),
    "1024 cubed, both transposed": ((1024, 1024), (1024, 1024), "ab", "float32"),
    "1024 cubed, float64": ((1024, 1024), (1024, 1024), "", "float64"),
    "2048 cubed": ((2048, 2048), (2048, 2048), "", "float32"),
    "128 cubed": ((128, 128), (128, 128), "", "float32"),
    "509 x 1021 x 257": ((509, 1021), (1021, 257), "", "float32"),
    "67 x 301 x 93, float64": ((67, 301), (301, 93), "", "float64"),
    "64 of 128 x 64 x 128": ((64, 128, 64), (64, 64, 128), "", "float32"),
    "2000 of 8 x 8 x 8": ((2000, 8, 8), (2000, 8, 8), "", "float32"),
    "1 x 1024 x 1024": ((1, 1024), (1024, 1024), "", "float32"),
    "1 x 1024 x 1024, b transposed": ((1, 1024), (1024, 1024), "b", "float32"),
    "1 x 4096 x 4096": ((1, 4096), (4096, 4096), "", "float32"),
    "1 x 4096 x 4096, b transposed": ((1, 4096), (4096, 4096), "b", "float32"),
    "16 x 2048 x 2048": ((16, 2048), (2048, 2048), "", "float32"),
    "16 x 2048 x 2048, b transposed": ((16, 2048), (2048, 2048), "b", "float32"),
    "1024 x 1024 x 1": ((1024, 1024), (1024, 1), "", "float32"),
    "1024 x 1024 x 1, a transposed": ((1024, 1024), (1024, 1), "a", "float32"),
    "20000 x 256 x 3": ((20000, 256), (256, 3), "", "float32"),
    "2048 x 4 x 2048": ((2048, 4), (4, 2048), "", "float32"),
    "32 x 100000 x 32, a transposed": ((100000, 32), (100000, 32), "a", "float32"),
}
ROUNDS, SECONDS_PER_TURN = 3, 0.25


def product(flipped, a, b):
    return (a.T if "a" in flipped else a) @ (b.T if "b" in flipped else b)


def race(a_shape, b_shape, flipped, dtype):
    arrays = [np.random.default_rng(0).standard_normal(x, dtype) for x in (a_shape, b_shape)]
    sd = samediff.SameDiff(backend="cpu")
    inputs = [sd.placeholder(name, dtype, x.shape) for name, x in zip("ab", arrays, strict=True)]
    ours = functools.partial(sd.function(inputs, [product(flipped, *inputs)]), *arrays)
    theirs = functools.partial(product, flipped, *arrays)
    np.testing.assert_allclose(ours()[0], theirs(), 0, 1e-5 * np.abs(theirs()).max())
    times = {ours: [], theirs: []}
    for call in [ours, theirs] * ROUNDS:
        time.sleep(SECONDS_BETWEEN_TURNS)
        end = time.perf_counter() + SECONDS_PER_TURN
        while time.perf_counter() < end:
            times[call].append(timed(call))
    return map(statistics.median, times.values())


def main(patterns):
    print("| Rows x depth x columns | samediff, ms | NumPy's time over ours |\n|---|---|---|")
    for name in chosen(CASES, patterns):
        ours, theirs = race(*CASES[name])
        print(f"| {name} | {ours * 1e3:.3g} | {theirs / ours:.2f} |", flush=True)


if __name__ == "__main__":
    hold_to_avx2()
    main(sys.argv[1:])
