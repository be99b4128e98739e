"""Times us beside the peers: `python benchmarks/run.py [PART OF A WORKLOAD'S NAME ...]`.

With BENCHMARK_DEVICE=cuda they all run on the GPU. BENCHMARK_PEERS=nd4j or litert picks that peer.
"""

import importlib
import sys

from instruction_set import hold_to_avx2
from racing import chosen, race
from workloads import all_workloads
from workloads.base import DEVICE, PEERS


def milliseconds(seconds):
    return f"{float(f'{seconds * 1e3:.3g}'):g}"


def main(patterns):
    machine = importlib.import_module("machine" if DEVICE == "cpu" else "gpu_machine")
    workloads = all_workloads()
    names = chosen(workloads, patterns)
    flops, bandwidth = machine.peak_flops(), machine.bandwidth()
    print(machine.describe())
    print(f"peak: {flops / 1e9:.0f} GFLOP/s, and {bandwidth / 1e9:.1f} GB/s of memory traffic\n")
    print(
        "| Workload | samediff, ms | Peers, ms | Ratio | Aim | Share of peak |\n" + "|---" * 6 + "|"
    )
    for name in names:
        workload, peers = workloads[name], race(all_workloads, name)
        ours = peers.pop("samediff")
        ratio = min(peers.values()) / ours
        listed = "; ".join(f"{peer} {milliseconds(seconds)}" for peer, seconds in peers.items())
        share = f"{workload.flops / ours / flops:.0%} of FMA"
        if workload.bytes:
            share = f"{workload.bytes / ours / bandwidth:.0%} of memory"
        elif not workload.flops:
            share = "not counted"
        cells = name, milliseconds(ours), listed, f"{ratio:.2f}", f"{workload.mark:g}", share
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    if DEVICE == "cpu" and not PEERS:
        hold_to_avx2()
    main(sys.argv[1:])
