"""The random-graph test at length: `fuzz_graphs.py START:STOP`. It names a seed that crashes."""

import faulthandler
import gc
import multiprocessing
import os
import sys
import tempfile
import traceback

BATCH = 250
# Batches take turns at avoiding these features, so that each width of vector is tried.
AVOIDED = ["", "avx512", "", "", "avx512", "", "", "avx,fma,f16c"]


def run_batch(seeds, current, failures):
    from agreement import check_against_reference as test

    faulthandler.enable()
    gc.freeze()
    for seed in seeds:
        current.value = seed
        try:
            test(seed)
        except Exception:
            failures.value += 1
            print(f"{describe(seed)} failed:\n{traceback.format_exc(-2)}", flush=True)


def describe(seed):
    return f"seed {seed} (features disabled: {os.environ['SAMEDIFF_DISABLE_CPU_FEATURES']!r})"


def main(start, stop):
    context = multiprocessing.get_context("spawn")
    current, failures = context.RawValue("q"), context.RawValue("q")
    first = start
    while first < stop:
        batch = first // BATCH
        os.environ["SAMEDIFF_DISABLE_CPU_FEATURES"] = AVOIDED[batch % len(AVOIDED)]
        seeds, current.value = range(first, min((batch + 1) * BATCH, stop)), first
        worker = context.Process(target=run_batch, args=(seeds, current, failures))
        worker.start()
        worker.join()
        if worker.exitcode:
            failures.value += 1
            print(f"{describe(current.value)} crashed with status {worker.exitcode}")
        first = current.value + 1
        print(f"{first - start:,} graphs, {failures.value} failed", flush=True)
    return failures.value


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("SAMEDIFF_CACHE_DIR", cache)
        sys.exit(main(*map(int, sys.argv[1].split(":"))) > 0)
