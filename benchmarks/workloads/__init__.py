"""What is timed. A contender takes NumPy inputs and returns the call to time.

On a CPU we take and return NumPy arrays in every call. Peers keep their own arrays and get their
best settings. Each imports its library itself, so that no process loads another's.
"""

from workloads import (
    against_litert,
    against_nd4j,
    elementwise,
    finetuning,
    in_place,
    inference,
    layers,
    on_gpu,
    quantised,
    training,
    transforms,
    trees,
)
from workloads.base import DEVICE, PEERS


def all_workloads():
    if DEVICE == "cuda":
        return on_gpu.WORKLOADS
    if PEERS == "litert":
        return against_litert.WORKLOADS
    if PEERS == "nd4j":
        return against_nd4j.WORKLOADS
    groups = (
        elementwise,
        layers,
        inference,
        training,
        finetuning,
        in_place,
        trees,
        quantised,
        transforms,
    )
    return {name: each for group in groups for name, each in group.WORKLOADS.items()}
