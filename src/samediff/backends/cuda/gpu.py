"""The wrapper around CuPy. Work goes to CuPy's current stream, on the device of the first use."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from samediff.backends.cuda.cublas import Cublas
from samediff.backends.cuda.grids import BLOCK_THREADS
from samediff.core.dtypes import Array
from samediff.core.errors import AllocationError, DeviceError
from samediff.core.memory import allocating

_MIN_CAPABILITY = 70
# CUDA 13 dropped Volta, so its cuBLAS has no code for anything older than Turing.
_CUDA_13, _MIN_CAPABILITY_OF_CUDA_13 = 13000, 75


@functools.cache
def gpu() -> Gpu:
    """The GPU of this process. Raises a `DeviceError` that says why, if there is none."""
    try:
        import cupy
    except ImportError as error:
        cause = str(error).strip().splitlines()[0]
        raise DeviceError(
            f"the cuda back end needs an NVIDIA GPU and CuPy ({cause}): "
            "pip install 'samediff[cuda]', or 'samediff[cuda12]' with a driver older than 580 "
            "or a GPU of compute capability 7.0"
        ) from error
    try:
        return Gpu(cupy)
    except (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError) as error:
        raise DeviceError(f"the cuda back end found no GPU that it can use: {error}") from error


class Arena:
    """A run's temporary memory. Its `memory` is None once it has been given back to the pool."""

    def __init__(self, memory: Any, size: int) -> None:
        self.memory, self.size = memory, size


class Gpu:
    def __init__(self, cupy: Any) -> None:
        self.cupy, self._runtime, self._driver = cupy, cupy.cuda.runtime, cupy.cuda.driver
        self._errors = self._runtime.CUDARuntimeError, self._driver.CUDADriverError
        self.number: int = self._runtime.getDevice()
        capability = int(cupy.cuda.Device(self.number).compute_capability)
        if capability < _MIN_CAPABILITY:
            raise DeviceError(
                f"the cuda back end needs compute capability {_MIN_CAPABILITY / 10} or later, "
                f"but this GPU has {capability / 10}"
            )
        is_too_new = self._runtime.runtimeGetVersion() >= _CUDA_13
        if capability < _MIN_CAPABILITY_OF_CUDA_13 and is_too_new:
            raise DeviceError(
                f"this GPU has compute capability {capability / 10}, which CUDA 13 does not serve: "
                "uninstall cupy-cuda13x, and pip install 'samediff[cuda12]'"
            )
        # The default stream cannot be captured.
        self._capture_stream = cupy.cuda.Stream(non_blocking=True)
        # Held while work is queued, since the capture stream and cuBLAS's handle are shared.
        self.queueing = threading.RLock()
        self._idle: list[weakref.ref[Arena]] = []

    @functools.cached_property
    def cublas(self) -> Cublas:
        return Cublas()

    @contextmanager
    def in_use(self) -> Iterator[int]:
        """Make this GPU current, and yield the stream. Call every other method inside this."""
        try:
            before, context = self._runtime.getDevice(), self._driver.ctxGetCurrent()
            # This also gives a new thread the context that launching needs.
            self._runtime.setDevice(self.number)
            try:
                yield self.cupy.cuda.get_current_stream().ptr
            finally:
                if before != self.number:
                    # A new thread reports GPU 0, where setDevice would make a context.
                    self._driver.ctxSetCurrent(context)
        except self._errors as error:
            raise DeviceError(f"the GPU reported {error}") from error

    def allocate(self, size: int) -> Any:
        """Memory from CuPy's pool, at `.ptr`. It returns to the pool when it is dropped."""
        while size < 2**62:
            with suppress(MemoryError):
                return self.cupy.cuda.alloc(max(size, 1))
            if (arena := self._take_idle()) is None:
                break
            arena.memory = None
        raise AllocationError(f"cannot allocate {size:,} bytes on the GPU")

    @contextmanager
    def arena(self, size: int, keep: Callable[[Arena], None]) -> Iterator[int]:
        """Yield the address of temporary memory, which successive runs of all programs reuse.

        A new arena is passed to `keep`, and lives as long as that holds it. If it returned to the
        pool after each run, the next small array would split it, and the next run would allocate it
        again.
        """
        arena = self._take_idle()
        if arena is None or arena.size < size:
            if arena is not None:
                arena.memory = None
            arena = Arena(self.allocate(size), size)
            keep(arena)
        try:
            yield arena.memory.ptr
        finally:
            self._idle.append(weakref.ref(arena))

    def _take_idle(self) -> Arena | None:
        with suppress(IndexError):
            while True:
                if arena := self._idle.pop()():
                    return arena
        return None

    def upload(self, address: int, array: Array, stream: int) -> None:
        """Queue a copy to the GPU. The array must be dense, and stay alive until `wait`."""
        if array.size:
            kind = self._runtime.memcpyHostToDevice
            self._runtime.memcpyAsync(address, array.ctypes.data, array.nbytes, kind, stream)

    def download(self, array: Array, address: int, stream: int) -> None:
        """Queue a copy to the host. The array is filled after `wait`."""
        if array.size:
            kind = self._runtime.memcpyDeviceToHost
            self._runtime.memcpyAsync(array.ctypes.data, address, array.nbytes, kind, stream)

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        """Queue a copy within the GPU."""
        if size:
            kind = self._runtime.memcpyDeviceToDevice
            self._runtime.memcpyAsync(target, source, size, kind, stream)

    def clear(self, address: int, size: int, stream: int) -> None:
        self._runtime.memsetAsync(address, 0, size, stream)

    def wait(self, stream: int) -> None:
        self._runtime.streamSynchronize(stream)

    def load(self, ptx: bytes, name: str) -> Any:
        """Load a kernel, whose handle is `.ptr`. It is unloaded when the result is dropped."""
        module = self.cupy.cuda.Module()
        module.load(ptx)
        return module.get_function(name)

    def launch(self, kernel: int, blocks: int, parameters: int, stream: int) -> None:
        """Queue a kernel. `parameters` points to its parameters' addresses, which are read now."""
        self._driver.launchKernel(
            kernel, blocks, 1, 1, BLOCK_THREADS, 1, 1, 0, stream, parameters, 0
        )

    def capture(self, queue: Callable[[int], None]) -> Callable[[], None] | None:
        """Capture what `queue` puts on a stream as a CUDA graph, and return its launch function.

        Returns None if the capture fails, as when another thread synchronises the device.
        """
        try:
            try:
                # Inside the `try`, so that not even Ctrl-C leaves the capture open.
                self._capture_stream.begin_capture()
                queue(self._capture_stream.ptr)
            finally:
                graph = self._capture_stream.end_capture()
        except (*self._errors, DeviceError):
            return None
        replay: Callable[[], None] = graph.launch
        return replay


def empty_on_host(shape: tuple[int, ...], dtype: Any) -> Array:
    with allocating(shape, np.dtype(dtype).itemsize):
        return np.empty(shape, dtype)
