"""Times us beside the peers: `python benchmarks/run.py [PART OF A WORKLOAD'S NAME ...]`.

With BENCHMARK_DEVICE=cuda they all run on the GPU. BENCHMARK_PEERS=nd4j or litert picks that peer.
Otherwise, a run of all the workloads also draws build/performance.svg.
"""

import importlib
import sys
from pathlib import Path

from instruction_set import hold_to_avx2
from racing import chosen, race
from workloads import all_workloads
from workloads.base import DEVICE, PEERS

CHART = Path(__file__).parents[1] / "build" / "performance.svg"


def milliseconds(seconds):
    return f"{float(f'{seconds * 1e3:.3g}'):g}"


def draw(ratios, marks):
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "samediff"})
    figure, axes = pyplot.subplots(figsize=(9, 6.5), layout="constrained")
    axes.barh(list(ratios), [x - 1 for x in ratios.values()], left=1, color="#3b75af")
    for (name, ratio), mark in zip(ratios.items(), marks, strict=True):
        axes.text(1.02 * max(ratio, mark), name, f"{ratio:.2f}", va="center")
    axes.scatter(marks, list(ratios), marker="|", s=250, color="#ef8636", label="aim", zorder=3)
    ticks = [1, 1.5, 2, 3, 5, 10, 15]
    axes.set(xscale="log", xlabel="the best peer's time over ours")
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.legend(loc="lower right")
    CHART.parent.mkdir(exist_ok=True)
    figure.savefig(CHART, metadata={"Date": None, "Creator": None})


def main(patterns):
    machine = importlib.import_module("machine" if DEVICE == "cpu" else "gpu_machine")
    workloads, ratios = all_workloads(), {}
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
        ratios[name] = min(peers.values()) / ours
        listed = "; ".join(f"{peer} {milliseconds(seconds)}" for peer, seconds in peers.items())
        share = f"{workload.flops / ours / flops:.0%} of FMA"
        if workload.bytes:
            share = f"{workload.bytes / ours / bandwidth:.0%} of memory"
        elif not workload.flops:
            share = "not counted"
        cells = name, milliseconds(ours), listed, f"{ratios[name]:.2f}", f"{workload.mark:g}", share
        print(f"| {' | '.join(cells)} |", flush=True)
    if not patterns and DEVICE == "cpu" and not PEERS:
        draw(ratios, [workload.mark for workload in workloads.values()])


if __name__ == "__main__":
    if DEVICE == "cpu" and not PEERS:
        hold_to_avx2()
    main(sys.argv[1:])
