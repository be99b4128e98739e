"""Times the contenders of one workload.

Each has a process of its own and all the cores. Their results are compared with ours, they are
warmed up, and then they take turns. A figure is the median of all of a contender's calls.
"""

import multiprocessing
import os
import statistics
import time
from unittest import mock

import numpy as np
from instruction_set import environment_for

# Many short turns, since a shared host changes its speed from one second to the next.
ROUNDS, SECONDS_PER_TURN = 13, 0.25
# A slow workload stops early, after this many rounds and seconds.
FEWEST_ROUNDS, MOST_SECONDS = 5, 45
# Long enough for the last contender's spinning threads to go to sleep.
SECONDS_BETWEEN_TURNS = 0.3
# A training step's third loss shows whether the first two updates were right.
CALLS_COMPARED = 3
# Calls shorter than this are timed in runs, so that reading the clock does not count.
SHORTEST_TIMED = 1e-4


def timed(call, repeats=1):
    """Seconds per call. A call's `prepare` comes first, and is not timed."""
    if hasattr(call, "seconds"):
        # It runs in another process, which times it.
        return call.seconds(repeats)
    getattr(call, "prepare", int)()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def take_turn(call):
    if hasattr(call, "prepare"):
        return [timed(call)]
    times, end = [], time.perf_counter() + SECONDS_PER_TURN
    repeats = max(1, int(SHORTEST_TIMED / min(timed(call), timed(call))))
    while len(times) < 3 or time.perf_counter() < end:
        times.append(timed(call, repeats))
    return times


def fetched(result):
    """A NumPy copy, wherever the result is."""
    if hasattr(result, "cpu"):
        result = result.cpu()
    return np.asarray(result.get() if hasattr(result, "get") else result).copy()


def serve(workloads, name, contender, pipe):
    workload = workloads()[name]
    call = workload.contenders[contender](*workload.inputs())
    getattr(call, "prepare", int)()
    results = list(map(fetched, call()))
    if not hasattr(call, "prepare"):
        for _ in range(CALLS_COMPARED - 1):
            results = list(map(fetched, call()))
        take_turn(call)
        end = time.perf_counter() + getattr(call, "warm_up_seconds", 0)
        while time.perf_counter() < end:
            take_turn(call)
    pipe.send(results)
    while pipe.recv():
        pipe.send(take_turn(call))


def check_agreement(workload, contender, theirs, ours):
    for want, got in zip(theirs, ours, strict=True):
        slack = workload.tolerance * np.abs(want).max() if workload.by_scale else 0
        np.testing.assert_allclose(
            got, want, workload.tolerance, slack, err_msg=contender, strict=True
        )


def race(workloads, name, rounds=ROUNDS):
    """The median seconds of each contender. `workloads()` gives them all by name."""
    workload, context = workloads()[name], multiprocessing.get_context("spawn")
    workload.inputs()  # any download or export happens here, once
    pipes, processes, results = {}, [], {}
    for contender in workload.contenders:
        pipes[contender], remote = context.Pipe()
        arguments = workloads, name, contender, remote
        processes.append(context.Process(target=serve, args=arguments, daemon=True))
        with mock.patch.dict(os.environ, environment_for(contender)):
            processes[-1].start()
        remote.close()
        results[contender] = pipes[contender].recv()
        if workload.oracle is None:
            check_agreement(workload, contender, results[contender], results["samediff"])
    if workload.oracle:
        expected = workload.oracle(*workload.inputs())()
        check_agreement(workload, "the oracle", expected, results["samediff"])
    times = {contender: [] for contender in pipes}
    end = time.perf_counter() + MOST_SECONDS
    for number in range(rounds):
        if number >= FEWEST_ROUNDS and time.perf_counter() > end:
            break
        for contender, pipe in pipes.items():
            time.sleep(SECONDS_BETWEEN_TURNS)
            pipe.send(True)
            times[contender] += pipe.recv()
    for pipe, process in zip(pipes.values(), processes, strict=True):
        pipe.send(False)
        process.join()
    return {contender: statistics.median(each) for contender, each in times.items()}


def chosen(names, patterns):
    found = [name for name in names if not patterns or any(x in name for x in patterns)]
    if not found:
        raise SystemExit("nothing matches; choose from:\n" + "\n".join(names))
    return found
