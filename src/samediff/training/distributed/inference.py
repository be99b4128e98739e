"""Runs a graph over a Ray Dataset."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from samediff import backends, editing
from samediff.core.errors import ArgumentError
from samediff.core.extras import extra_module
from samediff.graph.graph import Graph, Tensor
from samediff.training.batches import checked_count, is_dataset
from samediff.training.distributed.cluster import start_ray, worker_resources


def map_dataset(
    graph: Graph,
    outputs: Sequence[Tensor],
    dataset: Any,
    keep: Sequence[str],
    batch_size: int,
    workers: int | None,
    cpus_per_worker: int | None,
    backend: str | None,
) -> Any:
    """See `SameDiff.map_dataset`."""
    if not is_dataset(dataset):
        extra_module("ray.data", "map_dataset", "ray")
        raise ArgumentError(f"map_dataset takes a Ray Dataset, got {type(dataset).__name__}")
    if both := [x.name for x in outputs if x.name in keep]:
        raise ArgumentError(f"{both[0]!r} is both an output and a column to keep")
    batch_size = checked_count(batch_size, "batch_size")
    backend = backends.resolve(backend or graph.backend)
    subgraph = Graph()
    editing.cut_into(subgraph, graph, [], outputs)
    subgraph.updater_state = {}
    start_ray()
    import ray

    from samediff.training.distributed.payload import Payload
    from samediff.training.distributed.predictor import Predictor

    if workers is None:
        available = ray.cluster_resources()
        cpu_workers = (available.get("CPU", 0) - 1) // (cpus_per_worker or 1)
        fitting = available.get("GPU", 0) if backends.gpus_needed(backend) else cpu_workers
        workers = max(int(fitting), 1)
    workers = checked_count(workers, "workers")
    resources = worker_resources(workers, cpus_per_worker, backend, reads=True)
    return dataset.map_batches(
        Predictor,
        fn_constructor_args=(Payload(subgraph), keep, backend, resources.threads),
        batch_size=batch_size,
        batch_format="numpy",
        compute=ray.data.ActorPoolStrategy(size=workers),
        # Ray Data schedules by CPUs, and cannot take a request for none.
        num_cpus=resources.cpus or 0.001,
        num_gpus=resources.gpus,
    )
