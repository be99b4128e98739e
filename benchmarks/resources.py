"""Start-up time, peak memory, growth with size, and sharing the cores. It needs Linux's /proc."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
from instruction_set import environment_for, hold_to_avx2
from processes import apart, peak_mebibytes
from racing import take_turn, timed
from workloads import all_workloads, inference, models

IMPORT = """
from time import perf_counter
start = perf_counter()
import samediff
print(perf_counter() - start)
"""
FIRST_RESULTS = {
    "samediff": """
import samediff
sd = samediff.load(path)
sd.function(sd.inputs, sd.outputs)(*feeds)
""",
    "onnxruntime": """
import onnxruntime
session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
session.run(None, {x.name: feed for x, feed in zip(session.get_inputs(), feeds)})
""",
    "OpenVINO": """
sys.modules["openvino.tools.ovc"] = None
import openvino
openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(feeds)
""",
}
READ_FEEDS = """
import sys, numpy
path, *feeds = sys.argv[1], *map(numpy.load, sys.argv[2:])
"""
MEASURED_FOR_MEMORY = ("MiniLM inference", "ResNet-50", "fine-tuning")


def run_python(code, *arguments, cache, contender="samediff"):
    """The seconds that a process takes, and what it prints. It has bytecode, as if installed."""
    settings = {"SAMEDIFF_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""}
    environment = os.environ | settings | environment_for(contender)
    start, command = time.perf_counter(), [sys.executable, "-c", code, *arguments]
    printed = subprocess.check_output(command, env=environment)
    return time.perf_counter() - start, printed


def first_results(path, feeds):
    """The seconds of a process with an empty cache, and then of each contender's."""
    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/{number}.npy" for number in range(len(feeds))]
        for file, feed in zip(files, feeds, strict=True):
            np.save(file, feed)
        return [
            run_python(READ_FEEDS + FIRST_RESULTS[x], path, *files, cache=folder, contender=x)[0]
            for x in ("samediff", *FIRST_RESULTS)
        ]


def start_up():
    importing = statistics.median(float(run_python(IMPORT, cache="")[1]) for _ in range(7))
    print(f"import samediff, with NumPy: {importing:.2f} s\n")
    print(
        "| A process that runs | Empty cache, s | Warm, s | Peers, s | Ratio |\n" + "|---" * 5 + "|"
    )
    for name, model in {
        "MiniLM": (models.minilm_path(), models.minilm_inputs(1, 128)),
        "MobileNetV2": (models.network_path("mobilenet_v2"), models.network_inputs("mobilenet_v2")),
        "the detector": (models.network_path("detector"), models.network_inputs("detector")),
        "Piper": (models.piper_path(), models.piper_inputs()),
    }.items():
        cold, warm, *peers = np.median([first_results(*model) for _ in range(5)], axis=0)
        listed = "; ".join(f"{x} {y:.2f}" for x, y in zip([*FIRST_RESULTS][1:], peers, strict=True))
        print(
            f"| {name} | {cold:.2f} | {warm:.2f} | {listed} | {min(peers) / warm:.2f} |", flush=True
        )


def peak_megabytes(name, contender):
    workload = all_workloads()[name]
    call = workload.contenders[contender](*workload.inputs())
    for _ in range(5):
        call()
    return peak_mebibytes()


def peak_memory():
    for name, workload in all_workloads().items():
        if any(part in name for part in MEASURED_FOR_MEMORY):
            peaks = (f"{x} {apart(peak_megabytes, name, x)[0]:.0f}" for x in workload.contenders)
            print(f"peak MiB, {name}: {', '.join(peaks)}", flush=True)


def cost(function, arrays):
    seconds = statistics.median(take_turn(lambda: function(*arrays)))
    return np.array(
        [seconds, int(re.search(r"memory: ([\d,]+)", function.explain())[1].replace(",", ""))]
    )


def growth():
    minilm, resnet = map(
        inference.model_samediff, (models.minilm_path(), models.network_path("resnet50"))
    )
    for label, function, small, large in [
        ("MiniLM's batch, from 4 x 128", minilm, *(models.minilm_inputs(n, 128) for n in (4, 40))),
        ("MiniLM's length, from 1 x 51", minilm, *(models.minilm_inputs(1, n) for n in (51, 510))),
        (
            "ResNet-50's batch, from 2",
            resnet,
            *(models.network_inputs("resnet50", n) for n in (2, 20)),
        ),
    ]:
        slower, larger = cost(function, large) / cost(function, small)
        print(f"ten times {label}: {slower:.1f} times the time, {larger:.1f} the working memory")


def busy_and_idle(start):
    """The seconds of a call from `start` on, and the processor time of a second of rest."""
    call = inference.one_shape(
        inference.model_samediff, models.minilm_path(), *models.minilm_inputs(1, 128)
    )
    while time.time() < start:
        call()
    seconds, before = statistics.mean(timed(call) for _ in range(100)), time.process_time()
    time.sleep(1)
    return seconds, time.process_time() - before


def sharing():
    ((alone, idle),) = apart(busy_and_idle, time.time() + 5)
    together = max(x for x, _ in apart(busy_and_idle, time.time() + 8, copies=2))
    print(f"two processes that run MiniLM at once: {together / alone:.2f} times the time of one")
    print(f"processor time in an idle second: {idle * 1e3:.1f} ms")


if __name__ == "__main__":
    hold_to_avx2()
    models.network_path("resnet50")
    for measure in (start_up, peak_memory, growth, sharing):
        if measure.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            measure()
