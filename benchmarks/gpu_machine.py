"""What this machine's GPU can do at best: a large float32 matmul, and a large copy."""

from importlib.metadata import version

import cupy
from cupyx.profiler import benchmark


def describe():
    name = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    peers = ", ".join(f"{x} {version(x)}" for x in ("jax", "torch"))
    return f"{name}, CuPy {cupy.__version__}, {peers}"


def _least_seconds(function, *arguments):
    return benchmark(function, arguments, n_repeat=10).gpu_times.min()


def peak_flops(size=8192):
    x = cupy.random.standard_normal((size, size), "float32")
    return 2 * size**3 / _least_seconds(cupy.matmul, x, x)


def bandwidth():
    source = cupy.random.standard_normal(1 << 27, "float32")
    return 2 * source.nbytes / _least_seconds(cupy.copyto, cupy.empty_like(source), source)
