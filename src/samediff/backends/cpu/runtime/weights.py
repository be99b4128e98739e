"""Runs a program's setup phase on its weights: constant folding and prepacking."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from samediff.backends.cpu.kernels.gemm.packing import PackKernel, is_reversible, unpacked
from samediff.backends.cpu.runtime import allocation
from samediff.backends.cpu.runtime.prepacking import Phases
from samediff.backends.cpu.runtime.sequence import StepSequence
from samediff.backends.executable import StoredArray
from samediff.backends.llvm.target import host
from samediff.compiler.loop_ir.expr import Buffer
from samediff.core.dtypes import Array
from samediff.shapes.sizes import evaluate

_MIN_FREED_BYTES = 1 << 16
_UNREAD = np.empty(0)


class Weights:
    """Builds the resident arrays.

    A matrix that is read only in packed form is freed once packed.
    """

    def __init__(
        self, phases: Phases, stored: Sequence[Buffer], constants: Mapping[Buffer, Array]
    ) -> None:
        self._stored, self._kept = stored, phases.kept
        self._constants = {x: np.ascontiguousarray(array) for x, array in constants.items()}
        # The resident buffers of the main steps, in order.
        self.buffers = [*stored, *constants, *phases.kept]
        self.kept_bytes = sum(evaluate(buffer.bytes, {}) for buffer in phases.kept)
        steps = [*phases.setup, *phases.main]
        uses = Counter(x for step in steps for x in {access.buffer for access in step.accesses()})
        sole_use = {x for x in stored if uses[x] == 1 and evaluate(x.bytes, {}) >= _MIN_FREED_BYTES}
        kept = set(phases.kept)
        packs = [x for x in phases.setup if isinstance(x, PackKernel) and x.packed.buffer in kept]
        self._packers = {
            x.source.buffer: (x, StepSequence([x], [], [x.packed.buffer], [x.source.buffer]))
            for x in packs
            if x.source.buffer in sole_use and is_reversible(x)
        }
        done = {pack for pack, _ in self._packers.values()}
        self._rest = StepSequence([x for x in phases.setup if x not in done], [], [], self.buffers)

    def prepare(self, weights: Sequence[StoredArray]) -> tuple[Array, ...]:
        """An array for each of `buffers`."""
        arrays = dict(self._constants)
        for buffer, weight in zip(self._stored, weights, strict=True):
            array = weight.array
            assert array is not None
            arrays[buffer] = _UNREAD if buffer in self._packers else array
            if buffer in self._packers:
                pack, packer = self._packers[buffer]
                packed = arrays[pack.packed.buffer] = _allocate(pack.packed.buffer)
                packer.at({})((), (packed,), (array,))
                weight.release(
                    array, functools.partial(unpacked, pack, packed, array.shape, host())
                )
        arrays |= {x: _allocate(x) for x in self._kept if x not in arrays}
        resident = tuple(arrays[x] for x in self.buffers)
        if self._rest.steps:
            self._rest.at({})((), (), resident)
        return resident


def _allocate(buffer: Buffer) -> Array:
    return allocation.aligned_bytes(evaluate(buffer.bytes, {}))
