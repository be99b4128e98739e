"""How the time to build, differentiate, compile and run grows with the ops, and with the turns."""

import sys
import time

import numpy as np
from instruction_set import hold_to_avx2
from racing import take_turn
from workloads import in_place
from workloads.base import graph_function

from samediff import SameDiff, TensorArray, concat, math

SIZES = (10_000, 100_000)
# Ten times the turns may take this many times as long.
MAX_GROWTH = 12


def measure(ops):
    """Seconds for each stage, on a chain in which every op reads the one before."""
    marks = [time.perf_counter()]
    sd = SameDiff(backend="cpu")
    x = y = sd.placeholder("x", "float32", ("batch", 8))
    for _ in range(ops // 4):
        y = y + math.sqrt(y * y) * 1e-5
    marks.append(time.perf_counter())
    function = sd.function([x], [y, sd.grad(y, x)])
    for _ in range(3):
        value, slope = function(np.ones((4, 8), np.float32))
        marks.append(time.perf_counter())
    np.testing.assert_allclose([value, slope], (1 + 1e-5) ** (ops // 4), rtol=2e-3)
    return np.diff(marks)


def appending_to_a_tensor(x):
    def build(sd, fed):
        def step(i, rows):
            return i + 1, concat([rows, (rows[-1] * 0.5 + fed[i])[None]])

        return [sd.while_loop(lambda i, _: i < len(x), step, (1, fed[:1]))[1]]

    return graph_function([x], build)


def appending_to_a_list(x):
    def build(sd, fed):
        def step(i, rows):
            return i + 1, rows.append(fed[i] * 0.5)

        empty = TensorArray.empty(x.shape[1:], x.dtype)
        return [sd.while_loop(lambda i, _: i < len(x), step, (0, empty))[1].stack()]

    return graph_function([x], build)


# For each loop: the call, its inputs for a number of turns, and the fewest turns.
LOOPS = {
    "writing rows": (in_place.row_writing_samediff, in_place.row_inputs, 200),
    "gradient of reading rows": (in_place.row_reading_samediff, in_place.row_inputs, 200),
    "tridiagonal sweep and its gradients": (
        in_place.tridiagonal_samediff,
        in_place.tridiagonal_inputs,
        2000,
    ),
    "appending to a tensor": (appending_to_a_tensor, in_place.row_inputs, 200),
    "appending to a list": (appending_to_a_list, in_place.row_inputs, 200),
}


def report_turns():
    """Three steps of ten, since the one in which the arrays outgrow a cache costs more."""
    print(f"| Loop | Turns | ms | Ratios, of at most {MAX_GROWTH} |\n" + "|---" * 4 + "|")
    for name, (make, inputs, fewest) in LOOPS.items():
        turns = [fewest * 10**power for power in range(4)]
        times = np.array([1e3 * np.median(take_turn(make(*inputs(n)))) for n in turns])
        columns = (turns, ","), (times, ".3g"), (times[1:] / times[:-1], ".1f")
        cells = ("; ".join(format(x, style) for x in numbers) for numbers, style in columns)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def report_ops():
    measure(1000)  # so that both sizes find the same kernels loaded
    print("| Ops | Build, s | Differentiate and compile, s | Run, ms |\n|---|---|---|---|")
    for ops in SIZES:
        build, first, _, again = measure(ops)
        print(f"| {ops:,} | {build:.2f} | {first:.1f} | {again * 1e3:.2f} |", flush=True)


if __name__ == "__main__":
    hold_to_avx2()
    # `scaling.py turns` or `scaling.py ops` gives one table.
    for table in sys.argv[1:] or ("ops", "turns"):
        {"ops": report_ops, "turns": report_turns}[table]()
        print()
