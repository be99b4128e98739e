"""Starts or joins Ray, and works out what each worker may take of it."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from samediff.core.errors import ArgumentError, ClusterError, UnsupportedError
from samediff.core.extras import extra_module
from samediff.core.settings import MAX_THREADS
from samediff.training.batches import checked_count

# The address that was asked for, by that of the Ray which `start_ray` started or joined.
_asked: dict[str, str] = {}


def start_ray(address: str | None = None, **options: Any) -> None:
    """Join the Ray cluster at `address`, or else start a Ray that only this machine can reach.

    `options` go to `ray.init`. Call it before making a Ray Dataset, which would start a Ray that
    other machines can reach. Such a Ray is refused, unless `address` is "auto" or names it.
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
        if options or address not in (None, "auto", current, _asked.get(current)):
            raise ArgumentError(
                f"this process already uses the Ray at {current}; call ray.shutdown() first"
            )
        if address is None and current not in _asked and _is_own_and_exposed(current):
            raise ClusterError(
                f"this process has started a Ray that listens on the network, at {current}, as "
                "ray.init() or making a Dataset does. Call samediff.training.start_ray() before "
                "that, for one that only this machine can reach; or start_ray('auto') to accept it"
            )
        if address is not None:
            _asked.setdefault(current, address)
        return
    if address in (None, "local"):
        if options.get("include_dashboard"):
            raise ArgumentError(
                "the dashboard probes cloud servers; to have it, call ray.init() and "
                "then start_ray('auto')"
            )
        # Ray asks the cloud's metadata server about any TPU that it finds.
        resources = {"TPU": 0, **options.pop("resources", {})}
        with _kept_to_this_machine():
            # "local" is a new Ray, whatever RAY_ADDRESS says or is running here.
            ray.init("local", **{"include_dashboard": False, "resources": resources, **options})
    else:
        try:
            ray.init(address, **options)
        except (ConnectionError, ValueError) as error:
            raise ClusterError(f"cannot join the Ray cluster at {address!r}: {error}") from None
    _asked[ray.get_runtime_context().gcs_address] = address or "local"


def _is_own_and_exposed(gcs_address: str) -> bool:
    """A cluster that was joined is its owner's concern. If Ray will not say, it counts as ours."""
    node = getattr(sys.modules.get("ray._private.worker"), "_global_node", None)
    host = urlsplit(f"//{gcs_address}").hostname
    return getattr(node, "head", True) and host not in ("127.0.0.1", "::1", "localhost")


def _ray() -> Any:
    return extra_module("ray", "work on several processes", "ray")


@contextmanager
def _kept_to_this_machine() -> Iterator[None]:
    """Ray has no public switch for two of these. If they move, we refuse to start it."""
    from unittest.mock import patch

    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    changes: list[Any] = [
        # With clusters off, a node's address is the loopback one, and its servers bind to that.
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # Without a dashboard, this process only gathers usage data. It probes three clouds'
        # metadata servers even if reports are off.
        patch("ray._private.node.Node.start_api_server", _no_api_server),
    ]
    with ExitStack() as stack:
        try:
            for change in changes:
                stack.enter_context(change)
        except AttributeError as error:
            raise UnsupportedError(
                f"this version of Ray cannot be kept to this machine ({error}); "
                "call ray.init() yourself, and then start_ray('auto')"
            ) from None
        yield


def _no_api_server(node: Any, **_: object) -> None:
    node._webui_url = None


@dataclass(frozen=True)
class Allowance:
    """What one worker asks Ray for."""

    cpus: float
    gpus: int

    @property
    def threads(self) -> int:
        return min(max(int(self.cpus), 1), MAX_THREADS)


def allowance(workers: int, cpus: int | None, backend: str, *, reads: bool) -> Allowance:
    """By default an equal share of the CPUs, less one on each node if a Dataset is to be read."""
    ray = _ray()
    cpus = None if cpus is None else checked_count(cpus, "cpus_per_worker")
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    gpus = int(backend == "cuda")
    spare = [max(int(x.get("CPU", 0)) - reads, 0) for x in nodes if x.get("GPU", 0) >= gpus]
    present = int(sum(x.get("GPU", 0) for x in nodes))
    # A cluster that was joined may grow to meet a request. Ours would leave it waiting for ever.
    is_ours = _asked.get(ray.get_runtime_context().gcs_address) == "local"
    if is_ours and gpus * workers > present:
        raise ClusterError(f"{workers} workers on 'cuda' need a GPU each, but Ray has {present}")
    if is_ours and cpus is not None and cpus * workers > sum(spare):
        raise ClusterError(
            f"{workers} workers of {cpus} CPUs need {cpus * workers}, but Ray has {sum(spare)}"
            + " beside the one that reads the data" * reads
        )
    if cpus is None:
        fits = (n for n in range(max(spare, default=0), 0, -1) if _slots(spare, n) >= workers)
        # Where there are more workers than CPUs, they take turns.
        cpus = next(fits, 0)
    return Allowance(cpus, gpus)


def _slots(cpus_by_node: list[int], each: int) -> int:
    return sum(cpus // each for cpus in cpus_by_node)
