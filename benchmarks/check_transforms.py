"""Holds random compositions of the transforms against JAX: `check_transforms.py [START:STOP]`.

A seed gives a random function from vectors to vectors, and up to four transforms of it in turn.
"""

import os
import random
import sys
from types import SimpleNamespace

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import numpy as np

import samediff

jax.config.update("jax_enable_x64", True)
SIZE = 3
NAMES = "jit", "grad", "vmap", "jvp", "jacobian", "hessian", "checkpoint"


def repeat_ours(limit, step, x):
    return samediff.while_loop(lambda i, _: i < limit, lambda i, x: (i + 1, step(x)), (0, x))[1]


def repeat_theirs(limit, step, x):
    """JAX cannot differentiate a while loop in reverse mode."""
    for i in range(3):
        x = jax.lax.cond(i < limit, step, lambda x: x, x)
    return x


@samediff.op("halved_slope", gradient=lambda grad, out, x: grad * np.cos(x) / 2)
def halved_slope_ours(x):
    return np.sin(x)


@jax.custom_jvp
def halved_slope_theirs(x):
    return jax.numpy.sin(x)


halved_slope_theirs.defjvps(lambda tangent, out, x: tangent * jax.numpy.cos(x) / 2)

OURS = SimpleNamespace(
    np=np,
    cond=samediff.cond,
    scan=samediff.scan,
    repeat=repeat_ours,
    softmax=samediff.nn.softmax,
    stop_gradient=samediff.stop_gradient,
    halved_slope=halved_slope_ours,
    **{name: getattr(samediff, name) for name in NAMES},
)
THEIRS = SimpleNamespace(
    np=jax.numpy,
    cond=jax.lax.cond,
    scan=jax.lax.scan,
    repeat=repeat_theirs,
    softmax=jax.nn.softmax,
    stop_gradient=jax.lax.stop_gradient,
    halved_slope=halved_slope_theirs,
    **{name: getattr(jax, name) for name in NAMES},
)


def random_function(lib, chance, depth):
    """A function of a vector x and a matrix w, which gives a vector."""
    xp = lib.np

    def definite(x, w):
        return w @ w.T + xp.outer(x, x) + np.eye(SIZE)

    plain = [
        lambda x, w: xp.tanh(x @ w),
        lambda x, w: xp.sin(w @ x) * x[::-1],
        lambda x, w: lib.softmax(x * w[0]),
        lambda x, w: xp.cumsum(x) / (1 + x.prod() ** 2) + xp.cumprod(xp.cos(x)),
        lambda x, w: xp.sort(x) * w[xp.argmax(x)],
        lambda x, w: x.at[xp.argmin(x)].set(w.max()).at[np.array([0, 0])].add(x[1:]),
        lambda x, w: xp.concatenate([x[1:], x[:1] * w[1, 2]]),
        lambda x, w: xp.where(x > 0.1, x, xp.exp(x) * x.mean()),
        lambda x, w: xp.linalg.solve(definite(x, w), x),
        lambda x, w: xp.linalg.cholesky(definite(x, w))[-1] / xp.linalg.slogdet(definite(x, w))[1],
        lambda x, w: xp.fft.ifft(xp.fft.fft(x) * xp.exp(1j * w[0])).real,
        lambda x, w: x * lib.stop_gradient(xp.cos(x)) + lib.halved_slope(x * w[1]),
    ]
    if depth == 0:
        return chance.choice(plain)
    f, g = (random_function(lib, chance, chance.randrange(depth)) for _ in "fg")
    reverse = chance.random() < 0.5

    def scanned(x, w):
        step = lambda h, row: (xp.tanh(f(h + row, w)), h * row)  # noqa: E731
        last, rows = lib.scan(step, x, w, reverse=reverse)
        return last + rows[1]

    composed = [
        lambda x, w: g(f(x, w), w),
        lambda x, w: f(x, w) * g(x, w),
        lambda x, w: lib.cond(x[0] > 0.05, lambda: f(x, w), lambda: g(x, w)),
        lambda x, w: lib.cond(w[0, 1] > 0, lambda: f(x, w), lambda: g(x, w)),
        lambda x, w: lib.repeat((x > 0.05).sum(), lambda y: xp.sin(f(y, w)), x),
        lambda x, w: lib.repeat(2, lambda y: xp.sin(f(y, w)), x),
        scanned,
    ]
    return chance.choice(composed)


def random_transform(lib, chance, f):
    """Its name, and another function of the same type."""
    v, m = np.array([0.5, -1.0, 0.7]), np.arange(9.0).reshape(3, 3) / 9 - 0.4

    def scalar(x, w):
        return f(x, w) @ v

    transforms = {
        "jit": lib.jit(f),
        "checkpoint": lib.checkpoint(f),
        "grad by x": lib.grad(scalar),
        "grad by w": lambda x, w: lib.grad(scalar, 1)(x, w) @ v,
        "jvp": lambda x, w: lib.jvp(f, (x, w), (x * v, m))[1],
        "jacobian by x": lambda x, w: lib.jacobian(f)(x, w) @ v,
        "jacobian by a scalar": lambda x, w: lib.jacobian(lambda t: f(x + t * v, w * t))(w[2, 2]),
        "hessian": lambda x, w: v @ lib.hessian(scalar)(x, w),
        "vmap over x": lambda x, w: v @ lib.vmap(f, (1, None))(x[:, None] + m, w),
        "vmap over w": lambda x, w: lib.vmap(f, (None, 0), 1)(x, w + v[:, None, None]) @ v,
        "vmap over both": lambda x, w: v @ lib.vmap(f)(x + m, w * v[:, None, None]),
    }
    name = chance.choice(list(transforms))
    return name, transforms[name]


def outcome(lib, seed):
    chance, numbers = random.Random(seed), np.random.default_rng(seed)
    f, names = random_function(lib, chance, chance.randrange(3)), []
    for _ in range(chance.randint(1, 4)):
        name, transformed = random_transform(lib, chance, f)
        # Beyond the third derivative, both take minutes to compile.
        if sum(order(x) for x in (*names, name)) <= 3:
            f, names = transformed, [*names, name]
    return names, lib.jit(f)(numbers.normal(size=SIZE), numbers.normal(size=(SIZE, SIZE)) / 2)


def order(name):
    return 2 if name == "hessian" else int(name.startswith(("grad", "jvp", "jacobian")))


def main(seeds):
    failed = 0
    for seed in seeds:
        names, want = outcome(THEIRS, seed)
        try:
            np.testing.assert_allclose(outcome(OURS, seed)[1], want, rtol=1e-7, atol=1e-9)
        except Exception as error:
            failed += 1
            print(f"seed {seed}, {' then '.join(names)}: {error!r:.400}", flush=True)
        jax.clear_caches()
    print(f"{len(seeds)} compositions, {failed} failed")
    return failed > 0


if __name__ == "__main__":
    sys.exit(main(range(*map(int, (sys.argv[1:] or ["0:300"])[0].split(":")))))
