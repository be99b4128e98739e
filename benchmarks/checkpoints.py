"""The working memory and time of a 48-layer gradient, with checkpoints and without."""

import functools
import multiprocessing
import timeit
import tracemalloc

import numpy as np

import samediff

LAYERS, ROWS, WIDTH, TURNS = 48, 1024, 256, 9


def dense(x, w):
    return np.tanh(x @ w[0])


def residual(x, w):
    return x + samediff.nn.gelu(x @ w[0]) @ w[1]


def in_groups(layer, length):
    def model(wrap, weights, x):
        def group(x, weights):
            for w in weights:
                x = layer(x, w)
            return x

        for start in range(0, LAYERS, length):
            x = wrap(group)(x, weights[start : start + length])
        return x

    return model


def scanned(wrap, weights, x):
    return samediff.scan(wrap(lambda x, w: (residual(x, w), ())), x, weights)[0]


_WIDE = (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)
MODELS = {
    "dense layers, a checkpoint for each 6": (in_groups(dense, 6), [(WIDTH, WIDTH)]),
    "residual blocks, one for each": (in_groups(residual, 1), _WIDE),
    "the same blocks in a scan": (scanned, _WIDE),
}


def gradient(name, has_checkpoints):
    """The call to measure."""
    numbers, (model, shapes) = np.random.default_rng(0), MODELS[name]
    stacks = [numbers.standard_normal((LAYERS, *x), np.float32) / (2 * x[0] ** 0.5) for x in shapes]
    weights = stacks if model is scanned else list(zip(*stacks, strict=True))
    wrap = samediff.checkpoint if has_checkpoints else lambda function: function
    slope = samediff.grad(lambda w, x: (model(wrap, w, x) ** 2).mean())
    call = functools.partial(slope, weights, numbers.standard_normal((ROWS, WIDTH), np.float32))
    slope.explain(*call.args)
    return call, sum(x.nbytes for x in stacks)


def working_bytes(*which):
    """The most that a first call allocates, but for its results. It needs a process of its own."""
    call, result_bytes = gradient(*which)
    tracemalloc.start()
    call()
    return tracemalloc.get_traced_memory()[1] - result_bytes


def median_seconds(calls):
    times = [[timeit.timeit(call, number=1) for call in calls] for _ in range(TURNS)]
    return np.median(times, 0)


def main():
    print("| 48 layers | Memory, MiB | Ratio | Time, ms | Ratio |\n" + "|---" * 5 + "|")
    for name in MODELS:
        both = [(name, False), (name, True)]
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            whole, small = pool.starmap(working_bytes, both, chunksize=1)
        fast, slow = median_seconds([gradient(*x)[0] for x in both])
        memory = f"{small / 2**20:.0f} of {whole / 2**20:.0f} | {small / whole:.2f}"
        print(f"| {name} | {memory} | {slow * 1e3:.0f} for {fast * 1e3:.0f} | {slow / fast:.2f} |")


if __name__ == "__main__":
    main()
