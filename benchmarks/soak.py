"""Whether memory stays flat under load: `python benchmarks/soak.py [NAME]`. Needs Linux.

Each case has a process of its own, and is measured after each quarter of its work.
"""

import gc
import itertools
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

import samediff
from samediff import SameDiff, math, nn

Turn = Callable[[int], object]
_UNARY = math.tanh, math.sin, math.square, math.abs, math.erf, nn.sigmoid


def _layer(width: int) -> tuple[SameDiff, samediff.Variable, samediff.Variable]:
    sd = SameDiff()
    x = sd.placeholder("x", "float32", (None, width))
    return sd, x, math.tanh(x @ sd.var("w", np.eye(width, dtype="float32")))


def small_calls() -> Turn:
    sd, x, y = _layer(8)
    function, feed = sd.function([x], [y, y.sum()]), np.ones((4, 8), "float32")
    return lambda _: function(feed)


def large_results() -> Turn:
    sd, x, _ = _layer(64)
    function, feed = sd.function([x], [x + 1]), np.ones((300, 64), "float32")
    return lambda _: function(feed)


def failing_calls() -> Turn:
    def turn(number: int) -> None:
        try:
            samediff.gather(np.ones(3), np.array([3 + number]))
        except samediff.SameDiffError:
            return
        raise AssertionError("an index was not checked")

    return turn


def new_shapes() -> Turn:
    shapes = np.random.default_rng(0).permutation(list(itertools.product(range(2, 320), repeat=2)))
    return lambda number: math.add(np.ones(shapes[number], "float32"), 1)


def new_graphs() -> Turn:
    """No two share their kernels."""

    def turn(number: int) -> None:
        sd, x, y = _layer(256)
        for function in np.random.default_rng(number).choice(len(_UNARY), 3):
            y = _UNARY[function](y) + number
        function = sd.function([x], [y, *sd.grad(y, [x])])
        for _ in range(3):
            function(np.ones((2, 256), "float32"))

    return turn


CASES = {
    small_calls: 1_000_000,
    large_results: 1_000_000,
    failing_calls: 100_000,
    new_shapes: 100_000,
    new_graphs: 1000,
}


def footprint() -> str:
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text(encoding="ascii").split()[1])
    mappings = Path("/proc/self/maps").read_bytes().count(b"\n")
    return f"{pages * os.sysconf('SC_PAGE_SIZE') / 2**20:.1f} MiB, {mappings} mappings"


def soak(case: Callable[[], Turn]) -> None:
    turn, readings = case(), []
    for quarter in np.array_split(range(CASES[case]), 4):
        for number in range(quarter[0], quarter[-1] + 1):
            turn(number)
        readings.append(footprint())
    print(f"| {case.__name__} | {CASES[case]:,} | {' | '.join(readings)} |")


if __name__ == "__main__":
    if sys.argv[1:]:
        soak(globals()[sys.argv[1]])
    else:
        print(
            "| Case | Times | After 25% | 50% | 75% | 100% |\n|---|---|---|---|---|---|", flush=True
        )
        for each in CASES:
            environment = os.environ | {"SAMEDIFF_CACHE_DIR": ""}
            subprocess.run([sys.executable, __file__, each.__name__], env=environment, check=True)
