"""Starts or joins Ray, and divides its resources among the workers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from samediff import backends
from samediff.core.errors import ArgumentError, ClusterError, UnsupportedError
from samediff.core.extras import extra_module
from samediff.core.settings import MAX_THREADS
from samediff.training.batches import checked_count
from samediff.training.distributed.ray_internals import loopback_only, started_by_this_process

# The address that `start_ray` was given, by the GCS address of the Ray that it started or joined.
_requested_addresses: dict[str, str] = {}


def start_ray(address: str | None = None, **options: Any) -> None:
    """Join a Ray cluster, or start a local Ray that only this machine can reach.

    `fit(workers=...)` and `map_dataset` call this themselves. Call it first to pass options, and
    before making a Ray Dataset, which would start a Ray that other machines can reach. Such a Ray
    is refused, unless `address` is "auto" or names it.

    Args:
        address: The "host:port" of a cluster to join, or "auto" for one that is running. None uses
            the Ray that this process already has, or else starts a local one.
        **options: Passed to `ray.init`, such as `num_cpus`.

    Raises:
        ArgumentError: The address is invalid, the options ask a local Ray for its dashboard, or
            this process already uses Ray and options or another address are given.
        ClusterError: The cluster cannot be joined, or this process has started a Ray that listens
            on the network.
        UnsupportedError: Ray is not installed, its version cannot be kept to this machine, or the
            address is for Ray Client.
    """
    ray = _ray()
    if not isinstance(address, str | None) or address == "":
        raise ArgumentError(f"address must be 'host:port' or 'auto', got {address!r}")
    if address is not None and "://" in address:
        raise UnsupportedError(
            f"{address!r} is a Ray Client address; run on a node of the cluster, or as a Ray job"
        )
    if ray.is_initialized():
        current = ray.get_runtime_context().gcs_address
        if options or address not in (None, "auto", current, _requested_addresses.get(current)):
            raise ArgumentError(
                f"this process already uses the Ray at {current}; call ray.shutdown() first"
            )
        if address is None and current not in _requested_addresses and _is_own_and_exposed(current):
            raise ClusterError(
                f"this process has started a Ray that listens on the network, at {current}, as "
                "ray.init() or making a Dataset does. Call samediff.training.start_ray() before "
                "that, for one that only this machine can reach; or start_ray('auto') to accept it"
            )
        if address is not None:
            _requested_addresses.setdefault(current, address)
        return
    if address in (None, "local"):
        if options.get("include_dashboard"):
            raise ArgumentError(
                "the dashboard probes cloud servers; to have it, call ray.init() and "
                "then start_ray('auto')"
            )
        # Ray asks the cloud's metadata server about any TPU that it finds.
        resources = {"TPU": 0, **options.pop("resources", {})}
        with loopback_only():
            # "local" is a new Ray, whatever RAY_ADDRESS says or is running here.
            ray.init("local", **{"include_dashboard": False, "resources": resources, **options})
    else:
        try:
            ray.init(address, **options)
        except (ConnectionError, ValueError) as error:
            raise ClusterError(f"cannot join the Ray cluster at {address!r}: {error}") from None
    _requested_addresses[ray.get_runtime_context().gcs_address] = address or "local"


def _is_own_and_exposed(gcs_address: str) -> bool:
    """Whether this process started a Ray that listens on the network. A joined one is not ours."""
    host = urlsplit(f"//{gcs_address}").hostname
    return started_by_this_process() and host not in ("127.0.0.1", "::1", "localhost")


def _ray() -> Any:
    return extra_module("ray", "work on several processes", "ray")


@dataclass(frozen=True)
class WorkerResources:
    """What one worker asks Ray for."""

    cpus: float
    gpus: int

    @property
    def threads(self) -> int:
        return min(max(int(self.cpus), 1), MAX_THREADS)


def worker_resources(
    workers: int, cpus: int | None, backend: str, *, reads: bool
) -> WorkerResources:
    """What each worker asks for: by default, an equal part of the CPUs.

    With `reads`, one CPU on each node is left for reading a Dataset.
    """
    ray = _ray()
    cpus = None if cpus is None else checked_count(cpus, "cpus_per_worker")
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    gpus = backends.gpus_needed(backend)
    free_cpus = [max(int(x.get("CPU", 0)) - reads, 0) for x in nodes if x.get("GPU", 0) >= gpus]
    present = int(sum(x.get("GPU", 0) for x in nodes))
    # A cluster that was joined may grow to meet a request. A local Ray would wait for ever.
    is_ours = _requested_addresses.get(ray.get_runtime_context().gcs_address) == "local"
    if is_ours and gpus * workers > present:
        raise ClusterError(
            f"{workers} workers on {backend!r} need a GPU each, but Ray has {present}"
        )
    if is_ours and cpus is not None and cpus * workers > sum(free_cpus):
        raise ClusterError(
            f"{workers} workers of {cpus} CPUs need {cpus * workers}, but Ray has {sum(free_cpus)}"
            + " beside the one that reads the data" * reads
        )
    if cpus is None:
        candidates = range(max(free_cpus, default=0), 0, -1)
        fits = (n for n in candidates if sum(x // n for x in free_cpus) >= workers)
        # With more workers than CPUs, each reserves none, and they share the CPUs.
        cpus = next(fits, 0)
    return WorkerResources(cpus, gpus)
