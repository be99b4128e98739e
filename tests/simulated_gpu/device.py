"""The part of CuPy that the back end uses. Queued work is done only when it is waited for."""

import bisect
import ctypes
import math
import threading
import weakref
from collections import Counter, defaultdict
from types import SimpleNamespace

import numpy as np
from guard_pages import POISON, bytes_of, guarded

from samediff.backends.cuda.grids import BLOCK_THREADS
from simulated_gpu.kernels import HostKernel

TO_DEVICE, TO_HOST, WITHIN = 1, 2, 3
# The current stream is not the default one, which work must not stray to.
CURRENT, RECORDER = 7, 8
_POOLED_SIZES = 256


class CudaError(RuntimeError):
    pass


class Memory:
    """It goes back to the pool when it is dropped."""

    def __init__(self, device, size):
        if size > device.capacity - device.bytes_lent():
            raise MemoryError
        self._idle = device.pool[size]
        self._idle.sort(key=lambda each: each.ctypes.data)
        self.bytes = self._idle.pop() if self._idle else device.register(guarded(size, "after"))
        self.bytes[:], self.ptr = POISON, self.bytes.ctypes.data
        device.lent.add(self)

    def __del__(self):
        if hasattr(self, "bytes"):
            self._idle.append(self.bytes)


class GpuArray:
    """Like CuPy's array, it refuses to become a NumPy array unasked."""

    def __init__(self, shape, dtype, memory, *, is_transposed=False):
        self.shape, self.dtype, self.data = shape, np.dtype(dtype), memory
        self.flags = SimpleNamespace(c_contiguous=not is_transposed)
        self.device_number, self.copy = 0, None

    def get(self):
        elements = self.data.bytes[: math.prod(self.shape) * self.dtype.itemsize].view(self.dtype)
        return elements.reshape(self.shape, order="C" if self.flags.c_contiguous else "F").copy()

    def __dlpack_device__(self):
        return 2, self.device_number

    def __dlpack__(self, **options):
        raise BufferError("only the simulated CuPy can read this")

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")


class Device:
    def __init__(self):
        # The code of each kernel.
        self.ptx, self.capability, self.cuda_version = {}, "90", 13000
        # The GPUs on which a context has been made. All the memory is on GPU 0.
        self.contexts, self._thread = set(), threading.local()
        # Bytes each way and from the pool, and launches of kernels, products and graphs.
        self.counts = Counter()
        self.pool, self.lent, self.capacity = defaultdict(list), weakref.WeakSet(), 1 << 31
        self.spoils_captures = self.interrupts_captures = False
        self._allocations, self._starts = weakref.WeakValueDictionary(), []
        self.queued, self._captured, self._lock = [], None, threading.RLock()
        self._compiled, self._loaded = {}, weakref.WeakValueDictionary()

    @property
    def context(self):
        """This thread's: one more than its GPU's number, or 0 for none."""
        return getattr(self._thread, "context", 0)

    @property
    def number(self):
        return max(self.context - 1, 0)

    @number.setter
    def number(self, number):
        """From CUDA 12 on, choosing a GPU makes its context."""
        self.contexts.add(number)
        self._thread.context = number + 1

    def bytes_lent(self):
        return sum(len(x.bytes) for x in self.lent)

    def register(self, memory):
        with self._lock:
            if len(self._starts) > 2 * len(self._allocations) + 64:
                self._starts = sorted(self._allocations)
            self._allocations[memory.ctypes.data] = memory
            bisect.insort(self._starts, memory.ctypes.data)
        return memory

    def view(self, address, size):
        """The bytes at an address, which must all lie in one allocation."""
        with self._lock:
            place = bisect.bisect(self._starts, address)
            start = next(x for x in reversed(self._starts[:place]) if x in self._allocations)
            found = self._allocations[start][address - start :][:size]
        assert len(found) == size, "not the GPU's memory"
        return found

    def asarray(self, array):
        memory = self._allocate(array.nbytes)
        is_transposed = array.flags.f_contiguous and not array.flags.c_contiguous
        memory.bytes[: array.nbytes] = bytes_of(np.ravel(array, "F" if is_transposed else "C"))
        made = GpuArray(array.shape, array.dtype, memory, is_transposed=is_transposed)
        made.copy = lambda: self.asarray(array.copy())
        return made

    def queue(self, stream, kind, work, amount=1):
        if stream == RECORDER:
            self._captured.append(work)
        else:
            assert (stream, self.number) == (CURRENT, 0)
            self.counts[kind] += amount
            self.queued.append(work)

    def _allocate(self, size):
        with self._lock:
            if len(self.pool) > _POOLED_SIZES:
                self.pool.clear()
            self.counts["allocated"] += size
            return Memory(self, -(-size // 8) * 8)

    def _wait(self, stream):
        assert stream == CURRENT
        with self._lock:
            while self.queued:
                self.queued.pop(0)()

    def _copy(self, target, source, size, kind, stream):
        assert stream == CURRENT, "a copy from or to pageable memory cannot be captured"
        for address in {TO_DEVICE: [target], TO_HOST: [source], WITHIN: [target, source]}[kind]:
            self.view(address, size)
        name = {TO_DEVICE: "uploaded", TO_HOST: "downloaded", WITHIN: "copied"}[kind]
        self.queue(stream, name, lambda: ctypes.memmove(target, source, size), size)

    def _fill(self, address, value, size, stream):
        self.view(address, size)
        self.queue(stream, "fills", lambda: ctypes.memset(address, value, size))

    def _launch(self, function, *rest):
        blocks, *shape, shared, stream, parameters, extra = rest
        assert 0 < blocks < 2**31
        assert (shape, shared, extra) == ([1, 1, BLOCK_THREADS, 1, 1], 0, 0)
        kernel = self._loaded[function].kernel
        places = (ctypes.POINTER(ctypes.c_int64) * kernel.parameter_count).from_address(parameters)
        words = (ctypes.c_int64 * len(places))(*(place[0] for place in places))
        self.queue(stream, "kernels", lambda: kernel.run(words, blocks))

    def _begin_capture(self):
        assert self._captured is None
        self._captured = []
        if self.interrupts_captures:
            raise KeyboardInterrupt

    def _end_capture(self):
        works, self._captured = self._captured, None
        if self.spoils_captures or works is None:
            raise CudaError("cudaErrorStreamCaptureInvalidated")
        self.counts["captures"] += 1
        return SimpleNamespace(
            launch=lambda: self.queue(CURRENT, "graphs", lambda: [x() for x in works])
        )

    def cupy(self):
        device = self

        class Module:
            def load(self, ptx):
                self.ptx = ptx

            def get_function(self, name):
                assert f".visible .entry {name}(".encode() in self.ptx
                device.ptx[name] = self.ptx
                if name not in device._compiled:
                    device._compiled[name] = HostKernel(self.ptx.decode())
                self.kernel, self.ptr = device._compiled[name], id(self)
                device._loaded[self.ptr] = self
                return self

        runtime = SimpleNamespace(
            CUDARuntimeError=CudaError,
            runtimeGetVersion=lambda: self.cuda_version,
            getDevice=lambda: self.number,
            setDevice=lambda number: setattr(self, "number", number),
            memcpyHostToDevice=TO_DEVICE,
            memcpyDeviceToHost=TO_HOST,
            memcpyDeviceToDevice=WITHIN,
            memcpyAsync=self._copy,
            memsetAsync=self._fill,
            streamSynchronize=self._wait,
        )
        recorder = SimpleNamespace(
            ptr=RECORDER, begin_capture=self._begin_capture, end_capture=self._end_capture
        )
        cuda = SimpleNamespace(
            runtime=runtime,
            driver=SimpleNamespace(
                CUDADriverError=CudaError,
                launchKernel=self._launch,
                ctxGetCurrent=lambda: self.context,
                ctxSetCurrent=lambda context: setattr(self._thread, "context", context),
            ),
            Device=lambda number: SimpleNamespace(compute_capability=self.capability),
            Stream=lambda non_blocking: recorder,
            get_current_stream=lambda: SimpleNamespace(ptr=CURRENT),
            alloc=self._allocate,
            Module=Module,
        )
        return SimpleNamespace(
            cuda=cuda, ndarray=GpuArray, asarray=self.asarray, from_dlpack=lambda array: array
        )
