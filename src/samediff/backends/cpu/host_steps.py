"""Lets the driver call a primitive's NumPy reference as if it were a kernel."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence

import numpy as np

from samediff.backends.cpu import abi
from samediff.backends.reference import run_primitive
from samediff.compiler.kernels import HostStep
from samediff.compiler.loop_ir import Buffer
from samediff.core.dtypes import Array
from samediff.core.sizes import Size, Symbol, evaluate
from samediff.primitives import Value

_WORDS = ctypes.POINTER(ctypes.c_int64)
_STEP = ctypes.CFUNCTYPE(None, _WORDS, _WORDS)


class HostCall:
    """The address is valid for as long as this lives."""

    def __init__(self, step: HostStep, symbols: Sequence[Symbol]) -> None:
        self._value, self._symbols = step.value, symbols
        self.arguments: list[Buffer | Size] = [
            *(x.size for x in symbols),
            *step.inputs,
            step.output,
        ]
        # An exception cannot cross native code. It waits here, under its frame's address.
        self.errors: dict[int, BaseException] = {}
        self._callback = _STEP(self._run)
        self.address = ctypes.cast(self._callback, ctypes.c_void_p).value or 0

    def _run(
        self, frame: ctypes._Pointer[ctypes.c_int64], entries: ctypes._Pointer[ctypes.c_int64]
    ) -> None:
        try:
            words = (frame[entries[i]] for i in range(len(self.arguments)))
            sizes = {symbol: next(words) for symbol in self._symbols}
            inputs = [_view(next(words), x, sizes) for x in self._value.inputs]
            for array in inputs:
                array.flags.writeable = False
            _view(next(words), self._value, sizes)[...] = run_primitive(self._value, inputs, sizes)
        except BaseException as error:
            self.errors[ctypes.addressof(frame.contents)] = error
            frame[abi.FAILURE] = 1


def _view(address: int, value: Value, sizes: dict[Symbol, int]) -> Array:
    shape = [evaluate(size, sizes) for size in value.shape]
    memory = (ctypes.c_char * (math.prod(shape) * value.dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), value.dtype).reshape(shape)
