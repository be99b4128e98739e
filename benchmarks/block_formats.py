"""How fast each way to store weights multiplies: `python benchmarks/block_formats.py`.

The matrix is 65,536 x 4,096, which no cache holds in any format.
"""

import statistics

import ml_dtypes
import numpy as np
from instruction_set import hold_to_avx2
from racing import timed

import samediff
from samediff.primitives.blocks import BlockFormat

ROWS, DEPTH, MANY = 1 << 16, 4096, 128
HALVES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
BLOCKS = [
    "q2_k",
    "q3_k",
    "q4_0",
    "q4_1",
    "iq4_nl",
    "iq4_xs",
    "q4_k",
    "q5_0",
    "q5_1",
    "q5_k",
    "q6_k",
    "q8_0",
]


def weights_in(sd, name):
    """The matrix, and the bytes that hold it."""
    if name in HALVES:
        data = np.ones((ROWS, DEPTH), HALVES[name])
        return sd.constant("w", data).astype("float32"), data.nbytes
    layout = BlockFormat.of_ggml(name)
    data = np.full((ROWS, DEPTH // layout.length * layout.size), 0x21, np.uint8)
    return samediff.nn.dequantize_blocks(sd.constant("w", data), name), data.nbytes


def seconds(function, array, calls):
    function(array)
    return statistics.median(timed(lambda: function(array)) for _ in range(calls))


def main():
    sd = samediff.SameDiff()
    x = sd.placeholder("x", "int32", (None,))
    data = np.ones(1 << 27, np.int32)
    bandwidth = data.nbytes / seconds(sd.function([x], [x.max()]), data, 21)
    print(f"a plain read of memory: {bandwidth / 1e9:.1f} GB/s\n")
    print(f"| Weights | One row, GB/s | Share of that | {MANY} rows, GFLOP/s |\n|---|---|---|---|")
    for name in (*BLOCKS, *HALVES):
        sd = samediff.SameDiff()
        x, (w, size) = sd.placeholder("x", "float32", (None, DEPTH)), weights_in(sd, name)
        function = sd.function([x], [x @ w.T])
        one = size / seconds(function, np.ones((1, DEPTH), np.float32), 41)
        many = 2 * MANY * ROWS * DEPTH / seconds(function, np.ones((MANY, DEPTH), np.float32), 3)
        print(
            f"| {name} | {one / 1e9:.1f} | {one / bandwidth:.0%} | {many / 1e9:.0f} |", flush=True
        )


if __name__ == "__main__":
    hold_to_avx2()
    main()
