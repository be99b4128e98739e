"""What this machine can do at best, on all its cores: multiply-adds, and memory traffic."""

import ctypes
import platform
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from importlib.util import find_spec

import numpy as np

import samediff
from samediff.backends.llvm import jit
from samediff.backends.llvm.builder import Module
from samediff.backends.llvm.target import host
from samediff.backends.llvm.vectors import Vectors
from samediff.core.dtypes import FLOAT32

# Enough independent sums to hide the latency of a multiply-add.
CHAINS = 12
TURNS = 20_000_000


def describe():
    peers = ", ".join(
        f"{x} {version(x)}"
        for x in ("ai_edge_litert", "jax", "numpy", "onnxruntime", "openvino", "scipy", "torch")
        if find_spec(x)
    )
    machine = f"{samediff.get_num_threads()} threads on {host().cpu} ({platform.machine()})"
    vectors = f"{8 * host().vector_bytes}-bit vectors"
    return f"{machine}, {vectors}, Python {platform.python_version()}, {peers}"


def _multiply_adds():
    module, lanes = Module(), host().lanes
    code = module.function("multiply_adds", "ptr %memory, i64 %turns")
    wide = Vectors(code, lanes)
    places = [code.at("float", "%memory", i * lanes) for i in range(CHAINS + 1)]
    factor, *sums = (code.variable(wide.type(FLOAT32), wide.load(x, FLOAT32)) for x in places)
    with code.range(0, code.int("%turns")):
        for total in sums:
            total.set(wide.multiply_add(FLOAT32, factor.get(), factor.get(), total.get()))
    for total, place in zip(sums, places, strict=False):
        wide.store(total.get(), place, FLOAT32)
    return module


def _best_seconds(work):
    """Of `work(thread)` on all threads at once."""
    threads, times = samediff.get_num_threads(), []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(9):
            start = time.perf_counter()
            list(pool.map(work, range(threads)))
            times.append(time.perf_counter() - start)
    return min(times)


def peak_flops():
    """In float32, with every operand in a register."""
    library = jit.link([jit.Unit("multiply_adds", _multiply_adds, ["multiply_adds"])], {})
    run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library["multiply_adds"])
    memory = np.ones((samediff.get_num_threads(), CHAINS + 1, host().lanes), np.float32)
    seconds = _best_seconds(lambda thread: run(memory[thread].ctypes.data, TURNS))
    return 2 * len(memory) * CHAINS * host().lanes * TURNS / seconds


def bandwidth():
    """Bytes read and written in a second, when copying 256 MB."""
    source, target = np.ones(
        (2, samediff.get_num_threads(), 2**28 // samediff.get_num_threads()), "u1"
    )
    return 2 * source.size / _best_seconds(lambda thread: np.copyto(target[thread], source[thread]))
