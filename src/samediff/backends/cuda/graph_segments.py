"""Segments: consecutive steps that run without the host. A repeated one becomes a CUDA graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from samediff.backends.cuda.cublas import GemmShape, Operand
from samediff.backends.cuda.gpu import gpu
from samediff.backends.cuda.grids import Kernel, grid_of
from samediff.backends.cuda.matmul import Gemm
from samediff.backends.llvm.signature import Signature
from samediff.compiler.loop_ir.expr import Buffer
from samediff.compiler.loop_ir.steps import Step
from samediff.core.dtypes import Array
from samediff.shapes.sizes import Symbol, evaluate

# An address, as an index into the run's list of base addresses and an offset from that base.
Location: TypeAlias = tuple[int, int]
# The first base is 0, so a plain integer parameter is a location too.
ZERO = 0

_MAX_GRAPHS = 128
_MIN_GRAPH_LAUNCHES = 3


@dataclass(frozen=True)
class LoadedKernel:
    signature: Signature
    function: Any
    # How many checks the program's earlier kernels have.
    checks_before: int


@dataclass(frozen=True)
class Locations:
    buffers: Mapping[Buffer, Location]
    status: Location
    workspace: Location


class GraphSegment:
    """The launches of consecutive steps, at given sizes.

    Their parameters are one list of 64-bit words, each of which is a `Location`.
    """

    def __init__(
        self,
        steps: Sequence[Kernel | Gemm],
        kernels: Mapping[Step, LoadedKernel],
        locations: Locations,
        sizes: Mapping[Symbol, int],
    ) -> None:
        self._gpu, self._locations, self._sizes = gpu(), locations, sizes
        self._words = [locations.workspace]
        # Each launch takes the words, the address of a list of their addresses, and the stream.
        self._launches: list[Callable[[Array, int, int], None]] = []
        self._uses_cublas = False
        for step in steps:
            if isinstance(step, Gemm):
                self._add_gemm(step)
            else:
                self._add_kernel(step, kernels[step])
        self._bases, self._offsets = np.array(self._words, np.int64).T.copy()
        self._distinct_bases = np.unique(self._bases)
        # A CUDA graph has its addresses built in, so there is one for each set of bases. None marks
        # a set that has not been captured yet.
        self._graphs: dict[bytes, Callable[[], None] | None] = {}

    def _add_kernel(self, kernel: Kernel, loaded: LoadedKernel) -> None:
        blocks, group_shift = grid_of(kernel, self._sizes)
        if not blocks:
            return
        first, launch, function = len(self._words), self._gpu.launch, loaded.function
        self._words += [self._locations.status, (ZERO, loaded.checks_before), (ZERO, group_shift)]
        buffers = self._locations.buffers
        self._words += [
            buffers[x] if isinstance(x, Buffer) else (ZERO, evaluate(x, self._sizes))
            for x in loaded.signature.arguments
        ]
        self._launches.append(
            lambda _, pointers, stream: launch(function.ptr, blocks, pointers + 8 * first, stream)
        )

    def _add_gemm(self, gemm: Gemm) -> None:
        device, value = self._gpu, functools.partial(evaluate, values=self._sizes)
        batch, rows, depth, columns = map(value, (gemm.batch, gemm.rows, gemm.depth, gemm.columns))
        itemsize, first = gemm.result.buffer.dtype.itemsize, len(self._words)
        result_bytes = batch * rows * columns * itemsize
        for matrices in (gemm.a, gemm.b, gemm.result):
            base, offset = self._locations.buffers[matrices.buffer]
            self._words.append((base, offset + value(matrices.offset) * itemsize))
        a, b = (
            Operand(x.is_transposed, value(x.leading_dimension), value(x.batch_stride))
            for x in (gemm.a, gemm.b)
        )
        shape = GemmShape(itemsize, batch, rows, depth, columns, a, b)

        def multiply(words: Array, pointers: int, stream: int) -> None:
            if depth:
                device.cublas.multiply(shape, *words[first : first + 3].tolist())
            else:
                device.clear(int(words[first + 2]), result_bytes, stream)

        if result_bytes:
            self._uses_cublas = True
            self._launches.append(multiply)

    def queue(self, bases: Array, stream: int) -> None:
        key = bases[self._distinct_bases].tobytes()
        with self._gpu.queueing:
            replay = self._graphs.get(key)
            if replay is None and len(self._launches) >= _MIN_GRAPH_LAUNCHES:
                if key in self._graphs:
                    replay = self._gpu.capture(functools.partial(self._launch_all, bases))
                elif len(self._graphs) >= _MAX_GRAPHS:
                    self._graphs.clear()
                self._graphs[key] = replay
            if replay is None:
                self._launch_all(bases, stream)
            else:
                replay()

    def _launch_all(self, bases: Array, stream: int) -> None:
        words = bases[self._bases] + self._offsets
        pointers = words.ctypes.data + 8 * np.arange(len(words), dtype=np.int64)
        if self._uses_cublas:
            self._gpu.cublas.use(stream, int(words[0]))
        address = pointers.ctypes.data
        for launch in self._launches:
            launch(words, address, stream)
