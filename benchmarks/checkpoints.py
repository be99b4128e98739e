"""The working memory and time of a 48-layer gradient, with checkpoints and without."""

import re
import statistics
import time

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


def measure(model, weights, x):
    """The bytes of arena and the median seconds: without checkpoints, and with them."""
    functions = [
        samediff.grad(lambda w, x, wrap=wrap: (model(wrap, w, x) ** 2).mean())
        for wrap in (lambda f: f, samediff.checkpoint)
    ]
    found = (re.search(r"([\d,]+) bytes of arena", f.explain(weights, x))[1] for f in functions)
    arenas, times = [int(x.replace(",", "")) for x in found], [[], []]
    for _ in range(TURNS):
        for function, own in zip(functions, times, strict=True):
            start = time.perf_counter()
            function(weights, x)
            own.append(time.perf_counter() - start)
    return arenas, list(map(statistics.median, times))


def main():
    numbers = np.random.default_rng(0)

    def stacks(*shapes):
        return [numbers.standard_normal((LAYERS, *x), np.float32) / x[0] ** 0.5 for x in shapes]

    square, wide = stacks((WIDTH, WIDTH)), stacks((WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH))
    wide[1] /= LAYERS**0.5
    x = numbers.standard_normal((ROWS, WIDTH), np.float32)
    models = {
        "dense layers, a checkpoint for each 6": (
            in_groups(dense, 6),
            list(zip(*square, strict=True)),
        ),
        "residual blocks, one for each": (in_groups(residual, 1), list(zip(*wide, strict=True))),
        "the same blocks in a scan": (scanned, wide),
    }
    print("| 48 layers | Memory, MiB | Ratio | Time, ms | Ratio |\n" + "|---" * 5 + "|")
    for name, (model, weights) in models.items():
        (whole, small), (fast, slow) = measure(model, weights, x)
        memory = f"{small / 2**20:.0f} of {whole / 2**20:.0f} | {small / whole:.2f}"
        print(f"| {name} | {memory} | {slow * 1e3:.0f} for {fast * 1e3:.0f} | {slow / fast:.2f} |")


if __name__ == "__main__":
    main()
