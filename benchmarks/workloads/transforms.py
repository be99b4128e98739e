"""Scientific work under `jit`, `grad` and `vmap`. Each function is written once, for us and JAX.

Our sizes are symbolic, as `samediff.jit` leaves them. JAX compiles for the exact shapes, and runs
each of its ways to take a derivative, with and without writing over its last results.
"""

import functools
from types import SimpleNamespace

import numpy as np

from workloads.base import Workload, jax_call


def ours(write, *arrays):
    import samediff

    library = SimpleNamespace(
        np=np,
        scan=samediff.scan,
        top_k=samediff.top_k,
        log_softmax=samediff.nn.log_softmax,
        **{name: getattr(samediff, name) for name in ("grad", "vmap", "jacobian")},
    )
    return functools.partial(samediff.jit(functools.partial(write, library)), *arrays)


def theirs(write, mode, donate, *arrays):
    import jax

    library = SimpleNamespace(
        np=jax.numpy,
        scan=jax.lax.scan,
        top_k=jax.lax.top_k,
        log_softmax=jax.nn.log_softmax,
        grad=jax.grad,
        vmap=jax.vmap,
        jacobian=getattr(jax, mode),
    )
    return jax_call(functools.partial(write, library), arrays, donate=donate)


def normal(*shapes, dtype=np.float64):
    numbers = np.random.default_rng(0)
    return [numbers.standard_normal(x, dtype) / dtype(np.sqrt(x[0])) for x in shapes]


def mlp_inputs():
    *weights, x = normal((784, 128), (128,), (128, 10), (10,), (256, 784), dtype=np.float32)
    return *weights, 16 * x, np.arange(256, dtype=np.int32) % 10


def per_example_gradients(lib, *arrays):
    def loss(weights, x, label):
        w1, b1, w2, b2 = weights
        return -lib.log_softmax(lib.np.tanh(x @ w1 + b1) @ w2 + b2)[label]

    *weights, x, labels = arrays
    return list(lib.vmap(lib.grad(loss), (None, 0, 0))(weights, x, labels))


def tall_jacobian(lib, p, t):
    def model(p):
        return p[0] * lib.np.exp(-p[1] * t) * lib.np.cos(p[2] * t + p[3]) + p[4] * t + p[5]

    return [lib.jacobian(model)(p)]


def network(lib, x, w1, w2):
    return lib.np.tanh(lib.np.tanh(x @ w1) @ w2)


def square_jacobian(lib, x, w1, w2):
    return [lib.jacobian(lambda x: network(lib, x, w1, w2))(x)]


def hessian(lib, x, w1, w2):
    return [lib.jacobian(lib.grad(lambda x: (network(lib, x, w1, w2) ** 2).sum()))(x)]


def kalman_inputs():
    motion, sensor = np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4)
    return motion, sensor, 0.01 * np.eye(4), 0.5 * np.eye(2), normal((1000, 2))[0].cumsum(0)


def kalman_gradient(lib, *arrays):
    def surprise(motion, sensor, drift, noise, readings):
        def step(state, reading):
            mean, covariance = motion @ state[0], motion @ state[1] @ motion.T + drift
            error, spread = reading - sensor @ mean, sensor @ covariance @ sensor.T + noise
            gain = lib.np.linalg.solve(spread, sensor @ covariance).T
            cost = error @ lib.np.linalg.solve(spread, error) + lib.np.linalg.slogdet(spread)[1]
            return (mean + gain @ error, covariance - gain @ sensor @ covariance), cost

        return lib.scan(step, (np.zeros(4), np.eye(4)), readings)[1].sum()

    return list(lib.grad(surprise, (0, 1, 2, 3))(*arrays))


def solve_inputs():
    a, b = np.random.default_rng(0).standard_normal((2, 20_000, 3, 3))
    return a + 6 * np.eye(3), b[:, 0].copy()


def small_solves(lib, a, b):
    return [lib.vmap(lib.np.linalg.solve)(a, b)]


def burgers_adjoint(lib, start):
    """Burgers' equation, with an integrating factor for the viscosity."""
    waves, fft, tick = np.arange(len(start) // 2 + 1), lib.np.fft, 1e-3
    decay = np.exp(-0.02 * waves**2 * tick)

    def step(spectrum, _):
        u = fft.irfft(spectrum)
        return decay * (spectrum - 0.5j * tick * waves * fft.rfft(u * u)), ()

    def energy(u):
        return (fft.irfft(lib.scan(step, fft.rfft(u), None, length=500)[0]) ** 2).sum()

    return [lib.grad(energy)(start)]


def top_ten(lib, x):
    values, positions = lib.top_k(x, 10)
    return [values, positions.astype(np.int32)]


def _workload(write, inputs, tolerance=1e-9, modes=("jacfwd",), **work):
    peers = {
        "jax.jit" + f", {mode}" * (len(modes) > 1) + ", donating" * donate: functools.partial(
            theirs, write, mode, donate
        )
        for mode in modes
        for donate in (False, True)
    }
    return Workload(
        inputs, {"samediff": functools.partial(ours, write), **peers}, 1, tolerance, **work
    )


_LAYERS = functools.partial(normal, (300,), (300, 300), (300, 300))
_BOTH = "jacfwd", "jacrev"

WORKLOADS = {
    "per-example gradients of a 784-128-10 MLP, batch 256": _workload(
        per_example_gradients, mlp_inputs, 1e-5, bytes=4 * 256 * 784 * 128
    ),
    "Jacobian of 10,000 x 6": _workload(
        tall_jacobian, lambda: (np.linspace(0.5, 2, 6), np.linspace(0, 5, 10_000)), bytes=8 * 70_000
    ),
    "Jacobian of 300 x 300": _workload(square_jacobian, _LAYERS, modes=_BOTH, flops=2 * 300**3),
    "Hessian of 300 x 300": _workload(hessian, _LAYERS, modes=_BOTH, flops=6 * 300**3),
    "gradient of a Kalman filter, 1,000 steps": _workload(
        kalman_gradient, kalman_inputs, bytes=16_000
    ),
    "20,000 solves of 3 x 3": _workload(small_solves, solve_inputs, bytes=8 * 15 * 20_000),
    "adjoint of a pseudo-spectral solver, 256 points, 500 steps": _workload(
        burgers_adjoint,
        lambda: (np.sin(np.linspace(0, 2 * np.pi, 256, endpoint=False)),),
        bytes=2 * 8 * 256 * 500,
    ),
    "top 10 of 50,000": _workload(
        top_ten, lambda: normal((50_000,), dtype=np.float32), bytes=200_000
    ),
}
