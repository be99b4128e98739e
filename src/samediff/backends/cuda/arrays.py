"""Arrays in the GPU's memory, and the ways in and out."""

from __future__ import annotations

import math
import weakref
from typing import Any

from samediff.backends.cuda.gpu import empty_on_host, gpu
from samediff.core.dtypes import Array, DType, as_dtype
from samediff.core.errors import DeviceError, DTypeError
from samediff.graph.lazy_arrays import LazyArray

# DLPack's device types kDLCUDA and kDLCUDAManaged.
_CUDA_DEVICE_TYPES = 2, 13
_REFUSALS = BufferError, RuntimeError, TypeError, ValueError


class DeviceArray(LazyArray):
    """A dense array on the GPU. It is copied to the host only when someone asks for that."""

    def __init__(self, shape: tuple[int, ...], dtype: DType, address: int, owner: Any) -> None:
        self.shape, self.ndim, self.dtype = shape, len(shape), dtype
        self.address, self._owner = address, owner
        # Whoever writes to the array again resets this.
        self.on_host: Array | None = None

    @classmethod
    def empty(cls, shape: tuple[int, ...], dtype: DType) -> DeviceArray:
        memory = gpu().allocate(math.prod(shape) * dtype.itemsize)
        return cls(shape, dtype, memory.ptr, memory)

    def stands_for(self, array: object) -> bool:
        return self.on_host is array

    def array(self) -> Array:
        if self.on_host is None:
            array = empty_on_host(self.shape, self.dtype)
            with gpu().in_use() as stream:
                gpu().download(array, self.address, stream)
                gpu().wait(stream)
            array.flags.writeable = False
            self.on_host = array
        return self.on_host

    def __array__(self, dtype: None = None, copy: None = None) -> Array:
        return self.array()

    def to_cupy(self) -> Any:
        """For an array that `empty` made."""
        return gpu().cupy.ndarray(self.shape, self.dtype, self._owner)


# Each keeps its source alive, so no other array can have that id.
_uploads: weakref.WeakValueDictionary[int, DeviceArray] = weakref.WeakValueDictionary()


def uploaded(array: Array) -> DeviceArray:
    """One copy, for all programs, of a dense array that never changes."""
    copy = _uploads.get(id(array))
    if copy is None:
        with gpu().in_use() as stream:
            copy = DeviceArray.empty(array.shape, array.dtype)
            gpu().upload(copy.address, array, stream)
            gpu().wait(stream)
        copy.on_host, _uploads[id(array)] = array, copy
    return copy


def is_on_gpu(data: Any) -> bool:
    try:
        return data.__dlpack_device__()[0] in _CUDA_DEVICE_TYPES
    except (AttributeError, *_REFUSALS):  # as for an array that is spread over several devices
        return False


def borrowed(data: Any, what: str) -> DeviceArray:
    """Another library's array, which is copied only if it is not dense."""
    device, number = gpu(), data.__dlpack_device__()[1]
    if number != device.number:
        raise DeviceError(f"{what} is on GPU {number}, but this process uses GPU {device.number}")
    with device.in_use():
        try:
            array = device.cupy.from_dlpack(data)
        except _REFUSALS as error:
            raise DTypeError(f"{what} cannot be read through DLPack: {error}") from None
        # A kernel would fault on it, after which the process could not use the GPU again.
        if array.data.ptr % array.dtype.itemsize:
            raise DTypeError(f"{what} is on the GPU at an address that is not aligned to its dtype")
        if not array.flags.c_contiguous:
            array = array.copy()
    return DeviceArray(array.shape, as_dtype(array.dtype), array.data.ptr, array)
