"""Fused elementwise work and special functions."""

import functools

import numpy as np

from workloads.base import Workload, for_torch, graph_function, jax_call, torch_call


def division_inputs():
    numbers = np.random.default_rng(0)
    x, incoming = numbers.standard_normal((2, 4096, 1024), np.float32)
    y = numbers.uniform(0.5, 2, 1024).astype(np.float32)
    y[::7] = 0
    return x, y, incoming


def division_samediff(*arrays):
    def build(sd, x, y, incoming):
        quotient = sd.math.divide_no_nan(x, y)
        return [quotient, *sd.grad(quotient * incoming, [x, y])]

    return graph_function(arrays, build)


def division_with_gradients(where, vjp, x, y, incoming):
    quotient, pull_back = vjp(lambda x, y: where(y == 0, 0.0, x / where(y == 0, 1.0, y)), x, y)
    return quotient, *pull_back(incoming)


def division_jax(*arrays, donate=False):
    import jax

    function = functools.partial(division_with_gradients, jax.numpy.where, jax.vjp)
    return jax_call(function, arrays, donate=donate)


def division_torch(*arrays, in_place=False, compiled=True):
    import torch

    tensors = for_torch(arrays)

    def function(*tensors):
        return division_with_gradients(torch.where, torch.func.vjp, *tensors)

    def overwrite(results, *tensors):
        return [old.copy_(new) for old, new in zip(results, function(*tensors), strict=True)]

    if in_place:
        return torch_call(torch.compile(overwrite), function(*tensors), *tensors)
    return torch_call(torch.compile(function) if compiled else function, *tensors)


def zeta_inputs(dtype):
    numbers = np.random.default_rng(0)
    return numbers.uniform(1.001, 20, 10**6).astype(dtype), numbers.uniform(0.1, 50, 10**6).astype(
        dtype
    )


def zeta_samediff(x, q):
    import samediff

    return lambda: [samediff.math.zeta(x, q, backend="cpu")]


def zeta_scipy(x, q):
    import scipy.special

    out = np.empty_like(x)
    return lambda: [scipy.special.zeta(x, q, out=out)]


def zeta_torch(x, q, *, compiled=False):
    import torch

    x, q, out = for_torch((x, q, np.empty_like(x)))
    if compiled:
        return torch_call(torch.compile(lambda x, q: [torch.special.zeta(x, q)]), x, q)
    return torch_call(lambda: [torch.special.zeta(x, q, out=out)])


def zeta_jax(x, q):
    import jax.scipy.special

    return jax_call(lambda x, q: [jax.scipy.special.zeta(x, q)], (x, q), donate=True)


def n_body_inputs():
    numbers = np.random.default_rng(0)
    return numbers.standard_normal((2048, 3), np.float32), numbers.random(2048, np.float32)


def accelerations(sqrt, positions, masses):
    offsets = positions[None] - positions[:, None]
    squares = (offsets * offsets).sum(-1) + 0.01
    pulls = masses / (squares * sqrt(squares))
    return [(offsets * pulls[..., None]).sum(1)]


def n_body_samediff(*arrays):
    return graph_function(arrays, lambda sd, *inputs: accelerations(sd.math.sqrt, *inputs))


def n_body_jax(*arrays):
    import jax

    return jax_call(functools.partial(accelerations, jax.numpy.sqrt), arrays)


def n_body_torch(*arrays):
    import torch

    function = torch.compile(functools.partial(accelerations, torch.sqrt))
    return torch_call(function, *for_torch(arrays))


N_BODY = {"samediff": n_body_samediff, "jax.jit": n_body_jax, "torch.compile": n_body_torch}
DIVISION = {
    "samediff": division_samediff,
    "jax.jit": division_jax,
    "jax.jit, donating": functools.partial(division_jax, donate=True),
    "torch.compile": division_torch,
    "torch.compile, in place": functools.partial(division_torch, in_place=True),
}
ZETA = {"samediff": zeta_samediff, "SciPy": zeta_scipy, "PyTorch": zeta_torch, "JAX": zeta_jax}

WORKLOADS = {
    "divide_no_nan and both gradients, 4096 x 1024 by 1024": Workload(
        division_inputs, DIVISION, 2.5, 1e-5, bytes=4 * 4 * 4096 * 1024
    ),
    "zeta, a million points, float32": Workload(
        lambda: zeta_inputs("f4"), ZETA, 4, 1e-4, by_scale=False, bytes=3 * 4e6
    ),
    "zeta, a million points, float64": Workload(
        lambda: zeta_inputs("f8"), ZETA, 2.5, 1e-12, by_scale=False, bytes=3 * 8e6
    ),
    "N-body forces, 2048 bodies": Workload(n_body_inputs, N_BODY, 1, 1e-5),
}
