"""Runs kernels with every buffer against an inaccessible page, so that a stray access crashes."""

import ctypes
import mmap
from contextlib import contextmanager
from itertools import compress
from unittest import mock

import numpy as np

import samediff
from samediff.backends.cpu.kernels.tiled_regions import PLANNED_THREADS
from samediff.backends.cpu.runtime.sequence import StepSequence
from samediff.compiler.lowering.control_flow import RowPointer
from samediff.shapes.sizes import evaluate

SIDES = ("after", "before")
# Wide enough to catch an access that is a whole row astray.
GUARD_BYTES = 1 << 20
# As a float of any width this is NaN, so reading what was never written spoils the result.
POISON = 0xFF


def protect(pages, access):
    address, length = ctypes.c_void_p(pages.ctypes.data), ctypes.c_size_t(len(pages))
    assert ctypes.CDLL(None).mprotect(address, length, access) == 0


def guarded(count, side, contents=None, *, writable=True):
    """`count` bytes, with the guard directly on that side of them."""
    span = -(-count // mmap.PAGESIZE) * mmap.PAGESIZE
    mapping = np.frombuffer(mmap.mmap(-1, span + 2 * GUARD_BYTES, mmap.MAP_PRIVATE), np.uint8)
    pages = mapping[GUARD_BYTES : GUARD_BYTES + span]
    pages[:] = POISON
    # Slicing would not move the address of an empty array.
    start = GUARD_BYTES + (span - count if side == "after" else 0)
    array = np.frombuffer(mapping, np.uint8, count, start)
    if contents is not None:
        array[:] = bytes_of(contents)
    protect(mapping, 0)
    if span:
        protect(pages, mmap.PROT_READ | mmap.PROT_WRITE * writable)
    return array


def bytes_of(array):
    return array.reshape(-1).view(np.uint8)


class GuardedSequence(StepSequence):
    """While `side` is set, it runs on guarded copies. What no step writes is read-only too."""

    side = None

    def __init__(self, steps, feeds, results, resident):
        super().__init__(steps, feeds, results, resident)
        rows = [step.row for step in steps if isinstance(step, RowPointer)]
        given = {*feeds, *results, *resident, *rows}
        touched = dict.fromkeys(access.buffer for step in steps for access in step.accesses())
        self._temporaries = [x for x in touched if x not in given]
        written = {x for step in steps for x in step.written()}
        self._is_written = [x in written for x in resident]
        # Resident buffers are passed in one by one, and so need not share an arena.
        self._apart = StepSequence(steps, feeds, results, [*self._temporaries, *resident])

    def bind_fast_call(self, *arguments):
        return None

    def at(self, sizes):
        together, apart = super().at(sizes), self._apart.at(sizes)

        def launch(feeds, results, resident):
            if (side := self.side) is None:
                return together(feeds, results, resident)
            values = {**sizes, PLANNED_THREADS: samediff.get_num_threads()}
            temporaries = [guarded(evaluate(x.bytes, values), side) for x in self._temporaries]
            read = tuple(guarded(x.nbytes, side, x, writable=False) for x in feeds)
            made = tuple(guarded(x.nbytes, side) for x in results)
            kept = [
                guarded(x.nbytes, side, x, writable=is_written)
                for x, is_written in zip(resident, self._is_written, strict=True)
            ]
            apart(read, made, (*temporaries, *kept))
            changed = compress(zip(resident, kept, strict=True), self._is_written)
            for array, copy in (*zip(results, made, strict=True), *changed):
                bytes_of(array)[:] = copy
            return None

        return launch


@contextmanager
def guard_pages(side):
    """Guards the calls within, of functions that were first called within such a block."""
    with (
        mock.patch("samediff.backends.cpu.executable.StepSequence", GuardedSequence),
        mock.patch("samediff.backends.cpu.runtime.weights.StepSequence", GuardedSequence),
        mock.patch.object(GuardedSequence, "side", side),
    ):
        yield
