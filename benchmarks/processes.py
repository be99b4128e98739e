"""Runs a measurement in a process of its own. It imports nothing that would count as memory."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def apart(function, *arguments, copies=1):
    """The results of calls that run at the same time, each in a new process."""
    with ProcessPoolExecutor(copies, multiprocessing.get_context("spawn")) as pool:
        return [x.result() for x in [pool.submit(function, *arguments) for _ in range(copies)]]


def peak_mebibytes():
    """This process's peak resident memory, on Linux."""
    return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
