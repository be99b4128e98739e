"""What is timed. A contender takes NumPy inputs and returns the call to time.

We take and return NumPy arrays in every call. Peers keep their own arrays and get their best
settings. Each imports its library itself, so that no process loads another's.
"""

from workloads import elementwise, finetuning, inference, training


def all_workloads():
    return elementwise.WORKLOADS | inference.WORKLOADS | training.WORKLOADS | finetuning.WORKLOADS
