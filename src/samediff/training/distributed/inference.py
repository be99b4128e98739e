"""Runs a graph over a Ray Dataset."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from samediff import backends, editing
from samediff.core.errors import ArgumentError
from samediff.core.extras import extra_module
from samediff.graph.graph import Graph, Tensor
from samediff.training.batches import checked_count, is_dataset
from samediff.training.distributed.cluster import allowance, start_ray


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
    batch_size, backend = (
        checked_count(batch_size, "batch_size"),
        backends.resolve(backend or graph.backend),
    )
    part = Graph()
    editing.cut_into(part, graph, [], outputs)
    part.updater_state = {}
    start_ray()
    import ray

    from samediff.training.distributed.predictor import Predictor
    from samediff.training.distributed.shipping import Parcel

    if workers is None:
        found = ray.cluster_resources()
        spare = (found.get("CPU", 0) - 1) // (cpus_per_worker or 1)
        workers = max(int(found.get("GPU", 0) if backend == "cuda" else spare), 1)
    workers = checked_count(workers, "workers")
    each = allowance(workers, cpus_per_worker, backend, reads=True)
    return dataset.map_batches(
        Predictor,
        fn_constructor_args=(Parcel(part), keep, backend, each.threads),
        batch_size=batch_size,
        batch_format="numpy",
        compute=ray.data.ActorPoolStrategy(size=workers),
        # Ray Data schedules by CPUs, and cannot take a request for none.
        num_cpus=each.cpus or 0.001,
        num_gpus=each.gpus,
    )
