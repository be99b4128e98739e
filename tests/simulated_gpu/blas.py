"""cuBLAS as C functions with the prototypes of cublas_api.h, and its checks of arguments."""

import ctypes
import functools
from ctypes import POINTER, c_int, c_int64, c_longlong, c_size_t, c_void_p
from types import SimpleNamespace

import numpy as np

WORKSPACE_BYTES = 4096
INVALID_VALUE = 7


def library(device):
    state = SimpleNamespace(stream=0, has_workspace=False)

    def create(handle):
        handle[0] = 1
        return 0

    def set_stream(handle, stream):
        state.stream, state.has_workspace = stream or 0, False
        return 0

    def set_workspace(handle, address, size):
        state.has_workspace = len(device.view(address, size)) > 0
        return 0

    def gemm(dtype, handle, transposes_a, transposes_b, m, n, k, alpha, *rest):
        """Column-major: C (m x n) = alpha op(A) op(B) + beta C."""
        a, b, (beta, *c, batch) = rest[:3], rest[3:6], rest[6:]
        shapes = (k, m) if transposes_a else (m, k), (n, k) if transposes_b else (k, n), (m, n)
        operands = list(zip((a, b, c), shapes, strict=True))
        if any(leading < max(rows, 1) for (_, leading, _), (rows, _) in operands):
            return INVALID_VALUE
        if (alpha[0], beta[0], handle, state.has_workspace) != (1, 0, 1, True):
            return INVALID_VALUE

        def matrices(operand, shape):
            (address, leading, stride), size = operand, dtype.itemsize
            last = (batch - 1) * stride + (shape[1] - 1) * leading + shape[0]
            memory = device.view(address, last * size)
            return np.ndarray(
                (batch, *shape), dtype, memory, 0, (stride * size, size, leading * size)
            )

        def work():
            left, right, result = (matrices(*each) for each in operands)
            with np.errstate(all="ignore"):
                result[...] = (left.mT if transposes_a else left) @ (
                    right.mT if transposes_b else right
                )

        device.queue(state.stream, "products", work)
        return 0

    matrix = c_void_p, c_int64, c_longlong
    functions = {
        "cublasCreate_v2": (create, [POINTER(c_void_p)]),
        "cublasSetStream_v2": (set_stream, [c_void_p, c_void_p]),
        "cublasSetWorkspace_v2": (set_workspace, [c_void_p, c_void_p, c_size_t]),
    }
    for letter, kind in (("S", ctypes.c_float), ("D", ctypes.c_double)):
        sizes, scale = [c_int, c_int, c_int64, c_int64, c_int64], POINTER(kind)
        functions[f"cublas{letter}gemmStridedBatched_64"] = (
            functools.partial(gemm, np.dtype(kind)),
            [c_void_p, *sizes, scale, *matrix, *matrix, scale, *matrix, c_int64],
        )
    callbacks = {
        name: ctypes.CFUNCTYPE(c_int, *kinds)(function)
        for name, (function, kinds) in functions.items()
    }
    # Like a loaded library's functions, these do not know their own prototypes.
    untyped = ctypes.CDLL(None)._FuncPtr
    return SimpleNamespace(
        callbacks=callbacks,
        **{name: untyped(ctypes.cast(x, c_void_p).value) for name, x in callbacks.items()},
    )
