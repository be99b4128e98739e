"""Runs cases in worker processes, so that a crash or a hang is put down to its case."""

import argparse
import faulthandler
import gc
import json
import multiprocessing
import pickle
import resource
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import samediff
from fuzzing import corpus
from fuzzing.trial import PATIENCE, SHARES, SOUND, Outcome, Trials

_CASES_PER_WORKER = 5000
_MEMORY = 3 * 2**30
# Far below the defaults, so that a file which is merely large does not take minutes.
_LIMITS = {"nodes": 5000, "tensor_bytes": 2**24, "unpacked_bytes": 2**24}


def _work(trials, seeds, reader, results):
    reader.close()  # so that this process ends with its parent
    faulthandler.enable()
    gc.freeze()  # the samples
    samediff.set_limits(**_LIMITS)
    samediff.set_num_threads(1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY, _MEMORY))
    for seed in seeds:
        # Ends a case that cannot be interrupted.
        deadline = int(time.process_time()) + PATIENCE + 5
        resource.setrlimit(resource.RLIMIT_CPU, (deadline, resource.RLIM_INFINITY))
        results.send(trials.run(seed))


def outcomes(trials, seeds):
    context, done = multiprocessing.get_context("fork"), 0
    while batch := seeds[done : done + _CASES_PER_WORKER]:
        results, sender = context.Pipe(duplex=False)
        worker = context.Process(target=_work, args=(trials, batch, results, sender), daemon=True)
        worker.start()
        sender.close()
        try:
            for _ in batch:
                if not results.poll(30 * PATIENCE):  # blocked, and so using no CPU time
                    worker.kill()
                yield results.recv()
                done += 1
        except EOFError:
            worker.join()
            yield trials.plan(seeds[done])[0]._replace(detail=f"exit status {worker.exitcode}")
            done += 1
        worker.join()


def report(found: list[Outcome]):
    counts = Counter((x.format, x.kind) for x in found)
    kinds = [*SOUND, "exception", "hang", "crash"]
    print(f"{'':12}{''.join(f'{kind:>14}' for kind in kinds)}")
    for name in sorted({x.format for x in found}):
        print(f"{name:12}{''.join(f'{counts[name, kind]:14,}' for kind in kinds)}")
    print(f"{len(found):,} cases, {sum(x.backend == 'cpu' for x in found):,} on the cpu back end")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="+", help="each a seed, or a range such as 0:100000")
    parser.add_argument("--step", type=int, default=1, help="use every n-th op of the suites")
    parser.add_argument("--samples", type=Path, nargs="*", help="from fuzzing.harvest")
    parser.add_argument("--formats", nargs="+", choices=SHARES, help="by default all")
    parser.add_argument("--compiled", type=float, default=0.1, help="the share on the cpu")
    parser.add_argument("--log", type=Path, help="gets a line of JSON for each case")
    parser.add_argument("--keep", type=Path, help="a folder for the last case's files")
    options = parser.parse_args()
    spans = [[int(n) for n in text.split(":")] for text in options.seeds]
    seeds = [seed for x in spans for seed in (range(*x) if x[1:] else x)]
    samples = [x for path in options.samples or () for x in pickle.loads(path.read_bytes())]
    found = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)) / "case"
        samples = samples or corpus.made(options.step)
        trials = Trials(samples, folder, options.compiled, options.formats)
        with (options.log or Path(scratch, "log")).open("a", buffering=1) as log:
            for outcome in outcomes(trials, seeds):
                found.append(outcome)
                print(json.dumps(outcome), file=log)
                if outcome.kind not in SOUND or len(seeds) < 100:
                    print(*outcome, flush=True)
    report(found)
    return any(x.kind not in SOUND for x in found)


if __name__ == "__main__":
    sys.exit(main())
