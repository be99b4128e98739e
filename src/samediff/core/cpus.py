"""How many processor cores this process can keep busy, and the size of their cache lines."""

from __future__ import annotations

import ctypes
import math
import os
import struct
import sys
from collections.abc import Collection
from pathlib import Path

from samediff.core import cgroups

# In bytes.
CACHE_LINE = 64


def usable_cores() -> int:
    """The physical cores in the affinity mask, or fewer under a quota.

    Two hardware threads share one core's vector units, and a thread that spins beyond the quota
    gets the whole process throttled.
    """
    cores = _physical_cores() or os.cpu_count() or 1
    return min(cores, math.ceil(cgroups.cpu_quota() or cores))


def _physical_cores() -> int:
    """0 if the system does not tell."""
    if sys.platform == "win32":
        kernel = ctypes.windll.kernel32
        size, processor_core = ctypes.c_uint32(), 0
        kernel.GetLogicalProcessorInformationEx(processor_core, None, ctypes.byref(size))
        records = ctypes.create_string_buffer(size.value)
        if not kernel.GetLogicalProcessorInformationEx(processor_core, records, ctypes.byref(size)):
            return 0
        this_process, own, whole = ctypes.c_void_p(-1), ctypes.c_size_t(), ctypes.c_size_t()
        kernel.GetProcessAffinityMask(this_process, ctypes.byref(own), ctypes.byref(whole))
        return windows_cores(records.raw, None if own.value == whole.value else own.value)
    if sys.platform == "darwin":
        count, size = ctypes.c_int32(), ctypes.c_size_t(4)
        arguments = ctypes.byref(count), ctypes.byref(size), None, ctypes.c_size_t(0)
        ctypes.CDLL(None).sysctlbyname(b"hw.physicalcpu", *arguments)
        return count.value
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()
    return linux_cores(allowed, Path("/sys/devices/system/cpu"))


def linux_cores(allowed: Collection[int], folder: Path) -> int:
    def core(cpu: int) -> object:
        try:
            return (folder / f"cpu{cpu}/topology/thread_siblings_list").read_bytes()
        except OSError:
            return cpu

    return len(set(map(core, allowed)))


def windows_cores(records: bytes, allowed: int | None) -> int:
    """Count the records of cores. A mask of `allowed` CPUs applies to one processor group."""
    masks, at = [], 0
    while at < len(records):
        size, mask = struct.unpack_from("<4xI24xQ", records, at)
        masks.append(mask)
        at += size
    return len(masks) if allowed is None else len({x for x in masks if x & allowed})
