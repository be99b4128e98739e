"""What a workload is, and what its contenders have in common."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

# "cpu" or "cuda": where every contender computes.
DEVICE = os.environ.get("BENCHMARK_DEVICE", "cpu")
# "nd4j" or "litert" replaces the usual peers, since they need Java or TensorFlow.
PEERS = os.environ.get("BENCHMARK_PEERS")
os.environ.setdefault("JAX_PLATFORMS", DEVICE)
if DEVICE == "cuda":
    # Left alone, JAX multiplies in TF32, and takes most of the memory.
    os.environ |= {
        "JAX_DEFAULT_MATMUL_PRECISION": "highest",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }


@dataclass(frozen=True)
class Workload:
    inputs: Callable
    contenders: dict[str, Callable]
    # The ratio of the best peer's time to ours that we aim for.
    mark: float
    # Results must agree with ours to this share of each element, or of the largest if `by_scale`.
    tolerance: float
    by_scale: bool = True
    # The least work in one call: the arithmetic of its products, or else its memory traffic.
    flops: float = 0
    bytes: float = 0
    # If set, a contender that is not timed, and the only one that our results are compared with.
    oracle: Callable | None = None


def for_samediff(arrays):
    """On a GPU, every contender has its arrays there."""
    if DEVICE == "cpu":
        return list(arrays)
    import cupy

    return list(map(cupy.asarray, arrays))


def for_torch(arrays):
    import torch

    return [torch.from_numpy(x).to(DEVICE) for x in arrays]


def torch_call(function, *arguments):
    """Like the other contenders' calls, it returns when the work is done."""
    import torch

    if DEVICE == "cpu":
        return functools.partial(function, *arguments)

    def call():
        results = function(*arguments)
        torch.cuda.synchronize()
        return results

    return call


def graph_function(arrays, build):
    from samediff import SameDiff

    sd = SameDiff(backend=DEVICE)
    inputs = [sd.placeholder(f"input{i}", x.dtype, x.shape) for i, x in enumerate(arrays)]
    return functools.partial(sd.function(inputs, build(sd, *inputs)), *for_samediff(arrays))


def jax_call(function, arrays, *, donate=False):
    """With `donate`, each call is given the last one's results to write over."""
    import jax

    jax.config.update("jax_enable_x64", any(x.dtype == np.float64 for x in arrays))
    arrays = jax.device_put(list(arrays))
    if not donate:
        compiled = jax.jit(function)
        return lambda: jax.block_until_ready(compiled(*arrays))
    compiled = jax.jit(lambda old, *args: function(*args), donate_argnums=0, keep_unused=True)
    results = jax.jit(function)(*arrays)

    def call():
        nonlocal results
        results = jax.block_until_ready(compiled(results, *arrays))
        return results

    return call
