"""What would limit each workload on many cores: `python benchmarks/serial_share.py [NAME ...]`.

Each step is timed on one thread, and its tasks are counted with 8 and with 64 threads, however few
cores there are. The serial share is the part of one thread's time in steps with fewer tasks than
threads. The bound is Amdahl's, with Python as serial: it ignores memory bandwidth and barriers.
"""

import contextvars
import ctypes
import os
import sys
import time
from collections import Counter
from unittest import mock

import numpy as np
from instruction_set import hold_to_avx2
from racing import chosen
from workloads import all_workloads

import samediff
from samediff.backends.cpu.python.entry import driver
from samediff.backends.cpu.runtime import pool, sequence, timing
from samediff.backends.llvm import jit
from samediff.backends.llvm.builder import Module
from samediff.backends.observers import step_timer

THREADS = (8, 64)
SECONDS = 0.3
# Steps that keep this much of the time serial on the most threads are listed.
LISTED_SHARE = 0.01
# The address of a counter that the steps' clock reads instead of the time, or 0.
COUNTER = ctypes.c_int64()


def switchable_clock():
    def write():
        module = Module()
        code = module.function("clock_or_counter", "ptr %time, i32 %base", returns="i32")
        module.declare("void", "counter", [])
        with code.when(code.word("@counter", 0).equals(0)):
            code.leave(f"i32 {code.call('i32', 'samediff_time', ('ptr', '%time'), ('i32', 1))}")
        count = code.word(code.pointer("@counter", 0), 0)
        code.set_word("%time", 0, count // 10**9)
        code.set_word("%time", 1, count % 10**9)
        code.leave("i32 1")
        return module

    unit = jit.Unit("clock_or_counter", write, ["clock_or_counter"])
    return jit.link([unit], timing.symbols() | {"counter": ctypes.addressof(COUNTER)})


def observe(call, threads, seconds=0.0):
    """For each step, the clock's total advance and its runs; and the calls' nanoseconds."""
    samediff.set_num_threads(threads)
    reports, calls, spent = [], 0, 0

    def keep(*report):
        reports.append(report)

    token = step_timer.set(keep)
    # A training step may commit in another thread, which would not see that setting.
    with mock.patch.object(sequence, "step_timer", contextvars.ContextVar("timer", default=keep)):
        while not calls or spent < seconds * 1e9:
            known = len(reports)
            getattr(call, "prepare", int)()
            del reports[known:]
            start = time.perf_counter_ns()
            call()
            calls, spent = calls + 1, spent + time.perf_counter_ns() - start
    step_timer.reset(token)
    totals, runs = Counter(), Counter()
    for steps, numbers, clock in reports:
        sums, counts = np.bincount(numbers, np.diff(clock)), np.bincount(numbers)
        for number in np.flatnonzero(counts):
            # Not the step itself, since a workload may load its model again for each call.
            key = len(steps), number, steps[number].describe()
            totals[key] += sums[number]
            runs[key] += counts[number]
    return totals, runs, spent


def tasks_of_steps(call, threads):
    COUNTER.value = driver().pool.address + 8 * pool.DONE
    totals, runs, _ = observe(call, threads)
    COUNTER.value = 0
    return {step: max(totals[step] / runs[step], 1) for step in runs}


def report(name, call):
    observe(call, 1)
    times, _, spent = observe(call, 1, SECONDS)
    shares = {step: nanoseconds / spent for step, nanoseconds in times.items()}
    python, cells = 1 - sum(shares.values()), []
    for threads in THREADS:
        tasks = tasks_of_steps(call, threads)
        serial = Counter()
        for step, share in shares.items():
            if (count := tasks.get(step, 1)) < threads:
                serial[f"{step[-1]}, tasks: {count:.0f}"] += share
        least = python + sum(x / min(tasks.get(step, 1), threads) for step, x in shares.items())
        cells.append(f"{serial.total():.1%} | {1 / least:.1f}")
    print(f"| {name} | {python:.1%} | {' | '.join(cells)} |", flush=True)
    listed = (x for x in serial.most_common(4) if x[1] >= LISTED_SHARE)
    return [f"| {name} | {step} | {share:.0%} |" for step, share in listed]


def main(patterns):
    clock = switchable_clock()
    symbols = {"samediff_time": clock["clock_or_counter"]}
    with mock.patch.object(timing, "symbols", return_value=symbols):
        driver()
    workloads, steps = all_workloads(), []
    print(f"Run on {os.cpu_count()} CPUs. The bounds are not measured speed-ups.\n")
    columns = " | ".join(f"Serial at {n} threads | Bound" for n in THREADS)
    print(f"| Workload | Python | {columns} |\n" + "|---" * (2 + 2 * len(THREADS)) + "|")
    for name in chosen(workloads, patterns):
        workload = workloads[name]
        steps += report(name, workload.contenders["samediff"](*workload.inputs()))
    print(f"\n| Workload | Serial step at {THREADS[-1]} threads | Share |\n" + "|---" * 3 + "|")
    print("\n".join(steps))


if __name__ == "__main__":
    hold_to_avx2()
    main(sys.argv[1:])
