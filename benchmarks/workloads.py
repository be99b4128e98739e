"""What is timed. A contender takes NumPy inputs and returns the call to time.

We take and return NumPy arrays in every call. Peers keep their own arrays and get their best
settings. Each imports its library itself, so that no process loads another's.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Workload:
    inputs: Callable
    contenders: dict[str, Callable]
    # Results must agree with ours to this share of each element, or of the largest if `by_scale`.
    tolerance: float
    by_scale: bool = True


def graph_function(arrays, build):
    from samediff import SameDiff

    sd = SameDiff(backend="cpu")
    inputs = [sd.placeholder(f"input{i}", x.dtype, x.shape) for i, x in enumerate(arrays)]
    return functools.partial(sd.function(inputs, build(sd, *inputs)), *arrays)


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


def division_torch(*arrays, in_place=False):
    import torch

    tensors = list(map(torch.from_numpy, arrays))

    def function(*tensors):
        return division_with_gradients(torch.where, torch.func.vjp, *tensors)

    def overwrite(results, *tensors):
        return [old.copy_(new) for old, new in zip(results, function(*tensors), strict=True)]

    if in_place:
        return functools.partial(torch.compile(overwrite), function(*tensors), *tensors)
    return functools.partial(torch.compile(function), *tensors)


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


def zeta_torch(x, q):
    import torch

    x, q, out = map(torch.from_numpy, (x, q, np.empty_like(x)))
    return lambda: [torch.special.zeta(x, q, out=out)]


def zeta_jax(x, q):
    import jax.scipy.special

    return jax_call(lambda x, q: [jax.scipy.special.zeta(x, q)], (x, q), donate=True)


def minilm_path():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def minilm_inputs(*shape):
    ids = np.random.default_rng(0).integers(1000, 30000, shape)
    return ids, np.ones_like(ids), np.zeros_like(ids)


def minilm_samediff(*arrays):
    import samediff

    sd = samediff.load(minilm_path(), backend="cpu")
    return functools.partial(sd.function(sd.inputs, sd.outputs), *arrays)


def minilm_onnxruntime(*arrays):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(minilm_path(), options, ["CPUExecutionProvider"])
    feeds = {x.name: array for x, array in zip(session.get_inputs(), arrays, strict=True)}
    return functools.partial(session.run, None, feeds)


DIVISION = {
    "samediff": division_samediff,
    "jax.jit": division_jax,
    "jax.jit, donating": functools.partial(division_jax, donate=True),
    "torch.compile": division_torch,
    "torch.compile, in place": functools.partial(division_torch, in_place=True),
}
ZETA = {"samediff": zeta_samediff, "SciPy": zeta_scipy, "PyTorch": zeta_torch, "JAX": zeta_jax}
MINILM = {"samediff": minilm_samediff, "onnxruntime": minilm_onnxruntime}

WORKLOADS = {
    "divide_no_nan and both gradients, 4096 x 1024 by 1024": Workload(
        division_inputs, DIVISION, 1e-5
    ),
    "zeta, a million points, float32": Workload(
        lambda: zeta_inputs("f4"), ZETA, 1e-4, by_scale=False
    ),
    "zeta, a million points, float64": Workload(
        lambda: zeta_inputs("f8"), ZETA, 1e-12, by_scale=False
    ),
    "MiniLM inference, 8 x 128": Workload(lambda: minilm_inputs(8, 128), MINILM, 1e-4),
    "MiniLM inference, 1 x 128": Workload(lambda: minilm_inputs(1, 128), MINILM, 1e-4),
}
