"""Times us beside the peers: `python benchmarks/run.py [PART OF A WORKLOAD'S NAME ...]`.

Each contender has a process of its own and all the cores. They are warmed up, their results are
compared with ours, and then they take turns. A figure is the median of all of a contender's calls.
"""

import multiprocessing
import platform
import statistics
import sys
import time
from importlib.metadata import version

import numpy as np
from workloads import WORKLOADS

ROUNDS = 7
SECONDS_PER_TURN = 0.7
# Long enough for the last contender's spinning threads to go to sleep.
SECONDS_BETWEEN_TURNS = 0.3


def take_turn(call):
    times, end = [], time.perf_counter() + SECONDS_PER_TURN
    call()
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def serve(workload_name, contender, pipe):
    workload = WORKLOADS[workload_name]
    call = workload.contenders[contender](*workload.inputs())
    take_turn(call)
    pipe.send([np.asarray(result).copy() for result in call()])
    while pipe.recv():
        pipe.send(take_turn(call))


def check_agreement(workload, contender, theirs, ours):
    for want, got in zip(theirs, ours, strict=True):
        slack = workload.tolerance * np.abs(want).max() if workload.by_scale else 0
        np.testing.assert_allclose(
            got, want, workload.tolerance, slack, err_msg=contender, strict=True
        )


def race(name):
    """The median seconds of each contender."""
    workload, context = WORKLOADS[name], multiprocessing.get_context("spawn")
    pipes, processes, results = {}, [], {}
    for contender in workload.contenders:
        pipes[contender], remote = context.Pipe()
        processes.append(context.Process(target=serve, args=(name, contender, remote), daemon=True))
        processes[-1].start()
        remote.close()
        results[contender] = pipes[contender].recv()
        check_agreement(workload, contender, results[contender], results["samediff"])
    times = {contender: [] for contender in pipes}
    for _ in range(ROUNDS):
        for contender, pipe in pipes.items():
            time.sleep(SECONDS_BETWEEN_TURNS)
            pipe.send(True)
            times[contender] += pipe.recv()
    for pipe, process in zip(pipes.values(), processes, strict=True):
        pipe.send(False)
        process.join()
    return {contender: statistics.median(each) for contender, each in times.items()}


def describe_machine():
    import samediff
    from samediff.backends.cpu.target import host

    peers = ", ".join(f"{x} {version(x)}" for x in ("jax", "onnxruntime", "scipy", "torch"))
    machine = f"{samediff.get_num_threads()} threads on {host().cpu} ({platform.machine()})"
    return f"{machine}, Python {platform.python_version()}, {peers}"


def main(patterns):
    chosen = [name for name in WORKLOADS if not patterns or any(x in name for x in patterns)]
    if not chosen:
        raise SystemExit("no workload matches; choose from:\n" + "\n".join(WORKLOADS))
    print(describe_machine(), end="\n\n")
    print("| Workload | samediff, ms | Peers, ms | Best peer's time over ours |\n|---|---|---|---|")
    for name in chosen:
        peers = race(name)
        ours = peers.pop("samediff")
        listed = "; ".join(f"{peer} {seconds * 1e3:.3g}" for peer, seconds in peers.items())
        print(
            f"| {name} | {ours * 1e3:.3g} | {listed} | {min(peers.values()) / ours:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:])
