"""Runs kernels with every buffer against an inaccessible page, so that a stray access crashes."""

import ctypes
import mmap
from contextlib import contextmanager
from itertools import compress
from unittest import mock

import numpy as np

import samediff
from samediff.backends.cpu.kernels.tiled_regions import PLANNED_THREADS
from samediff.backends.cpu.runtime.blocks import Blocks
from samediff.backends.cpu.runtime.sequence import StepSequence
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


class GuardedBlocks(Blocks):
    """Blocks of exactly the size that was reserved. None has capacity, so each `Reserve` stops."""

    @classmethod
    def take(cls):
        return cls()

    def give_back(self, used_bytes):
        pass

    def words(self, count):
        self._held = [(None, guarded(0, GuardedSequence.side))] * count
        return np.array([(array.ctypes.data, -1) for _, array in self._held]).reshape(-1)

    def grow(self, number, count, buffer):
        owner, old = self._held[number]
        is_kept = len(old) >= count if buffer.is_growable else len(old) == count
        if owner is not buffer or not is_kept:
            array = guarded(count, GuardedSequence.side)
            if owner is buffer and buffer.is_growable:
                array[: len(old)] = old
            self._held[number] = buffer, array
        return self._held[number][1].ctypes.data, -1


class GuardedSequence(StepSequence):
    """While `side` is set, it runs on guarded copies. What no step writes is read-only too."""

    side = None

    def __init__(self, steps, feeds, results, resident, late_results=()):
        super().__init__(steps, feeds, results, resident, late_results)
        self._temporaries = list(self.frame.memory_plan.slot_of)
        written = {x for step in steps for x in step.written()}
        self._is_written = [[x in written for x in each] for each in (feeds, resident)]
        # Resident buffers are passed in one by one, and so need not share an arena.
        apart = [*self._temporaries, *resident]
        self._apart = StepSequence(steps, feeds, results, apart, late_results)
        self._apart.blocks_type = GuardedBlocks

    def bind_fast_call(self, *arguments):
        return None

    def at(self, sizes):
        together, apart = super().at(sizes), self._apart.at(sizes)

        def launch(feeds, results, resident):
            if (side := self.side) is None:
                return together(feeds, results, resident)
            values = {**sizes, PLANNED_THREADS: samediff.get_num_threads()}
            temporaries = [guarded(evaluate(x.bytes, values), side) for x in self._temporaries]
            made = tuple(guarded(x.nbytes, side) for x in results)
            changed, copies = list(zip(results, made, strict=True)), []
            for arrays, flags in zip((feeds, resident), self._is_written, strict=True):
                pairs = zip(arrays, flags, strict=False)
                copies.append(tuple(guarded(x.nbytes, side, x, writable=w) for x, w in pairs))
                changed += compress(zip(arrays, copies[-1], strict=True), flags)
            late = apart(copies[0], made, (*temporaries, *copies[1]))
            for array, copy in changed:
                bytes_of(array)[:] = copy
            return late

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
