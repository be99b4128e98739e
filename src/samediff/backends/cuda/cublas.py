"""cuBLAS's strided batched GEMM.

The library is called directly, since CuPy's wrappers refuse to run while a stream is being
captured.
"""

from __future__ import annotations

import ctypes
from ctypes import c_int, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from typing import Any

from samediff.core.errors import DeviceError

# What NVIDIA recommends from Hopper on. With its own workspace, a captured call allocates nothing.
WORKSPACE_BYTES = 32 << 20


@dataclass(frozen=True)
class Operand:
    is_transposed: bool
    leading_dimension: int
    batch_stride: int


@dataclass(frozen=True)
class GemmShape:
    """The sizes and strides of a GEMM with row-major operands and a dense result. No size is 0."""

    itemsize: int
    batch: int
    rows: int
    depth: int
    columns: int
    a: Operand
    b: Operand


def _library() -> Any:
    # CuPy finds the library in the same way.
    from cuda.pathfinder import load_nvidia_dynamic_lib

    try:
        return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    except (OSError, RuntimeError) as error:
        cause = str(error).strip().splitlines()[0]
        raise DeviceError(f"cannot load cuBLAS ({cause}): pip install 'samediff[cuda]'") from error


class Cublas:
    """A handle in the default math mode, which never rounds float32 to TF32."""

    def __init__(self) -> None:
        self._library = library = _library()
        library.cublasSetStream_v2.argtypes = [c_void_p, c_void_p]
        library.cublasSetWorkspace_v2.argtypes = [c_void_p, c_void_p, c_size_t]
        matrices = [c_void_p, c_int64, c_int64]
        self._routines = {}
        for letter, kind in (("S", ctypes.c_float), ("D", ctypes.c_double)):
            routine = getattr(library, f"cublas{letter}gemmStridedBatched_64")
            routine.argtypes = [
                *(c_void_p, c_int, c_int, c_int64, c_int64, c_int64),
                *(c_void_p, *matrices, *matrices, c_void_p, *matrices, c_int64),
            ]
            one, zero = ctypes.pointer(kind(1)), ctypes.pointer(kind(0))
            self._routines[ctypes.sizeof(kind)] = routine, one, zero
        self._handle = c_void_p()
        _check(library.cublasCreate_v2(ctypes.pointer(self._handle)))

    def use(self, stream: int, workspace: int) -> None:
        """Set the stream, then the workspace (256-byte aligned), since the first resets it."""
        _check(self._library.cublasSetStream_v2(self._handle, stream))
        _check(self._library.cublasSetWorkspace_v2(self._handle, workspace, WORKSPACE_BYTES))

    def multiply(self, shape: GemmShape, a_address: int, b_address: int, result: int) -> None:
        """cuBLAS is column-major, so it is asked for the transpose: b' times a'."""
        routine, one, zero = self._routines[shape.itemsize]
        a, b, rows, columns = shape.a, shape.b, shape.rows, shape.columns
        status = routine(
            *(self._handle, b.is_transposed, a.is_transposed, columns, rows, shape.depth),
            *(
                one,
                b_address,
                b.leading_dimension,
                b.batch_stride,
                a_address,
                a.leading_dimension,
                a.batch_stride,
            ),
            *(zero, result, columns, rows * columns, shape.batch),
        )
        _check(status)


def _check(status: int) -> None:
    if status:
        raise DeviceError(f"cuBLAS failed with status {status}")
