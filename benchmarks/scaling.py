"""How the time to build, differentiate, compile and run grows with the number of ops."""

import time

import numpy as np

from samediff import SameDiff, math

SIZES = (10_000, 100_000)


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


def main():
    measure(1000)  # so that both sizes find the same kernels loaded
    print("| Ops | Build, s | Differentiate and compile, s | Run, ms |\n|---|---|---|---|")
    for ops in SIZES:
        build, first, _, again = measure(ops)
        print(f"| {ops:,} | {build:.2f} | {first:.1f} | {again * 1e3:.2f} |", flush=True)


if __name__ == "__main__":
    main()
