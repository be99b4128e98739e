"""The random-graph tests at length, on all cores: `fuzz_graphs.py START:STOP [updates|ops]`.

It names each seed that fails or crashes.
"""

import faulthandler
import gc
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

BATCH = 250
# Batches take turns at avoiding these features, so that each width of vector is tried.
AVOIDED = ["", "avx512", "", "", "avx512", "", "", "avx,fma,f16c"]
CHECKS = {"updates": "check_aliasing", "ops": "check_against_reference"}
# A graph that takes longer has a loop that does not end.
MAX_SECONDS = 120


def avoided(seed):
    return AVOIDED[seed // BATCH % len(AVOIDED)]


def describe(seed):
    return f"seed {seed} (features disabled: {avoided(seed)!r})"


def run_seeds(kind, seeds, current, failures):
    os.environ["SAMEDIFF_DISABLE_CPU_FEATURES"] = avoided(seeds[0])
    import agreement

    faulthandler.enable()
    # Compiling makes many small objects, and frequent collections would take a quarter of the time.
    gc.freeze()
    gc.set_threshold(100_000)
    for seed in seeds:
        current.value = seed
        faulthandler.dump_traceback_later(MAX_SECONDS, exit=True)
        try:
            getattr(agreement, CHECKS[kind])(seed)
        except Exception:
            failures.value += 1
            print(f"{describe(seed)} failed:\n{traceback.format_exc(-2)}", flush=True)


def run_batch(kind, seeds):
    """The number of failures. After a crash, a new process takes the remaining seeds."""
    context = multiprocessing.get_context("spawn")
    current, failures = context.RawValue("q"), context.RawValue("q")
    while seeds:
        current.value = seeds[0]
        worker = context.Process(target=run_seeds, args=(kind, seeds, current, failures))
        worker.start()
        worker.join()
        if worker.exitcode:
            failures.value += 1
            print(f"{describe(current.value)} crashed with status {worker.exitcode}", flush=True)
        seeds = range(current.value + 1, seeds.stop)
    return failures.value


def main(seeds, kind="updates"):
    from samediff import get_num_threads

    start, stop = map(int, seeds.split(":"))
    firsts = range(start - start % BATCH, stop, BATCH)
    batches = [range(max(first, start), min(first + BATCH, stop)) for first in firsts]
    began, failures = time.perf_counter(), 0
    with ThreadPoolExecutor(get_num_threads()) as pool:
        counts = pool.map(run_batch, [kind] * len(batches), batches)
        for batch, count in zip(batches, counts, strict=True):
            failures, done = failures + count, batch.stop - start
            rate = done / (time.perf_counter() - began)
            print(f"{done:,} graphs, {failures} failed, {rate:.1f} a second", flush=True)
    return failures


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("SAMEDIFF_CACHE_DIR", cache)
        sys.exit(main(*sys.argv[1:]) > 0)
