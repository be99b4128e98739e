"""Arrays in GPU memory, and their transfer to and from the host and other libraries."""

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
_DLPACK_ERRORS = BufferError, RuntimeError, TypeError, ValueError


class DeviceArray(LazyArray):
    """A dense array on the GPU. It is copied to the host only on demand."""

    def __init__(self, shape: tuple[int, ...], dtype: DType, address: int, owner: Any) -> None:
        self.shape, self.ndim, self.dtype = shape, len(shape), dtype
        # `owner` is CuPy's pointer to the memory, which keeps that alive.
        self.address, self.owner = address, owner
        self.nbytes, self.is_writable = math.prod(shape) * dtype.itemsize, True
        # The cached host copy. Code that overwrites the array must reset it.
        self.on_host: Array | None = None

    @classmethod
    def empty(cls, shape: tuple[int, ...], dtype: DType) -> DeviceArray:
        memory = gpu().allocate(math.prod(shape) * dtype.itemsize)
        return cls(shape, dtype, memory.ptr, memory)

    def viewed(self, shape: tuple[int, ...], dtype: DType) -> DeviceArray:
        """The same memory as another type. The view may be written, so the host copy is dropped."""
        view = DeviceArray(shape, dtype, self.address, self.owner)
        view.is_writable, self.on_host = self.is_writable, None
        return view

    def represents(self, array: object) -> bool:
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


# By the id of the host array. Each upload keeps that array alive, so the id cannot be reused.
_uploads: weakref.WeakValueDictionary[int, DeviceArray] = weakref.WeakValueDictionary()


def uploaded(array: Array) -> DeviceArray:
    """The GPU's copy of a dense, immutable array. All programs share that copy."""
    copy = _uploads.get(id(array))
    if copy is None:
        with gpu().in_use() as stream:
            copy = DeviceArray.empty(array.shape, array.dtype)
            gpu().upload(copy.address, array, stream)
            gpu().wait(stream)
        copy.on_host, copy.is_writable, _uploads[id(array)] = array, False, copy
    return copy


class CudaDevice:
    """The `Device` of the cuda back end. Feeds arrive through DLPack, and results go to CuPy."""

    array_type = DeviceArray

    def __init__(self) -> None:
        gpu()  # raises if there is none

    def holds(self, data: Any) -> bool:
        try:
            return data.__dlpack_device__()[0] in _CUDA_DEVICE_TYPES
        except (
            AttributeError,
            *_DLPACK_ERRORS,
        ):  # as for an array that is spread over several devices
            return False

    def borrow(self, data: Any, what: str) -> DeviceArray:
        device, number = gpu(), data.__dlpack_device__()[1]
        if number != device.number:
            raise DeviceError(
                f"{what} is on GPU {number}, but this process uses GPU {device.number}"
            )
        with device.in_use():
            try:
                array = device.cupy.from_dlpack(data)
            except _DLPACK_ERRORS as error:
                raise DTypeError(f"{what} cannot be read through DLPack: {error}") from None
            # A kernel would fault on it, after which the process could not use the GPU again.
            if array.data.ptr % array.dtype.itemsize:
                raise DTypeError(
                    f"{what} is on the GPU at an address that is not aligned to its dtype"
                )
            if not array.flags.c_contiguous:
                array = array.copy()
        borrowed = DeviceArray(array.shape, as_dtype(array.dtype), array.data.ptr, array.data)
        # CuPy does not tell whether another library's array is read-only, as JAX's are.
        borrowed.is_writable = isinstance(data, device.cupy.ndarray)
        return borrowed

    def export(self, result: Any) -> Any:
        # Results of a storage-only dtype, such as strings, are decoded on the host.
        if not isinstance(result, DeviceArray):
            return result
        return gpu().cupy.ndarray(result.shape, result.dtype, result.owner)
