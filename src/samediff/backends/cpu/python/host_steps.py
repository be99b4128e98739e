"""Runs a primitive's NumPy reference on the buffers of a paused run."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Mapping, Sequence

import numpy as np

from samediff.backends.reference.executable import run_primitive
from samediff.core.dtypes import Array
from samediff.primitives import Value
from samediff.shapes.sizes import Symbol, evaluate


def run_on_host(value: Value, addresses: Sequence[int], sizes: Mapping[Symbol, int]) -> None:
    """`addresses` are those of the inputs, and then of the result."""
    *inputs, output = (
        _view(x, at, sizes) for x, at in zip((*value.inputs, value), addresses, strict=True)
    )
    for array in inputs:
        array.flags.writeable = False
    output[...] = run_primitive(value, inputs, sizes)


def _view(value: Value, address: int, sizes: Mapping[Symbol, int]) -> Array:
    shape = [evaluate(size, sizes) for size in value.shape]
    memory = (ctypes.c_char * (math.prod(shape) * value.dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), value.dtype).reshape(shape)
