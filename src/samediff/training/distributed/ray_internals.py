"""Every use of a private or unstable name of Ray's. A name that has gone gives a clear error."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from samediff.core.errors import UnsupportedError

_START_IT_YOURSELF = "call ray.init() yourself, and then start_ray('auto')"
_REINSTALL = "pip install 'samediff[ray]' for a version that works"


class BlockInfo(NamedTuple):
    """One block of a Dataset, in Ray's object store."""

    reference: Any
    rows: int
    size_bytes: int
    columns: list[str]


@contextmanager
def _checked(failure: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, ImportError, TypeError) as error:
        raise UnsupportedError(f"this version of Ray {failure} ({error}); {remedy}") from error


def started_by_this_process() -> bool:
    """Whether this process started Ray, rather than joined it. If Ray cannot tell, assume so."""
    node = getattr(sys.modules.get("ray._private.worker"), "_global_node", None)
    return getattr(node, "head", True)


@contextmanager
def loopback_only() -> Iterator[None]:
    """A Ray that is started in this context listens on loopback, and contacts no other machine.

    Ray has no public switch for two of the settings. If those move, Ray is not started.
    """
    from unittest.mock import patch

    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    patches: list[Any] = [
        # With clusters off, a node's address is the loopback one, and its servers bind to that.
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # Without a dashboard, the API server only gathers usage data. It probes three clouds'
        # metadata servers even if reports are off.
        patch("ray._private.node.Node.start_api_server", _no_api_server),
    ]
    with ExitStack() as stack:
        with _checked("cannot be kept to this machine", _START_IT_YOURSELF):
            for each in patches:
                stack.enter_context(each)
        yield


def _no_api_server(node: Any, **_: object) -> None:
    node._webui_url = None


def ordered_blocks(dataset: Any) -> Iterator[BlockInfo]:
    """Run a Dataset, and yield its non-empty blocks in order, without fetching their rows."""
    with _checked("cannot list a Dataset's blocks", _REINSTALL):
        # A deep copy has its own context, so the user's settings stay as they are.
        dataset = type(dataset).copy(dataset, _deep_copy=True)
        dataset.context.execution_options.preserve_order = True
        dataset.context.enable_progress_bars = False
        bundles = dataset.iter_internal_ref_bundles
    # Running the Dataset is not checked: its errors come from the user's own functions.
    for bundle in bundles():
        with _checked("cannot list a Dataset's blocks", _REINSTALL):
            blocks = [
                BlockInfo(reference, info.num_rows, info.size_bytes, bundle.schema.names)
                for reference, info in zip(bundle.block_refs, bundle.metadata, strict=True)
                if info.num_rows
            ]
        yield from blocks


def block_columns(block: Any, columns: list[str]) -> Any:
    """Some columns of a fetched block, as a dict of NumPy arrays."""
    with _checked("cannot read a Dataset's blocks", _REINSTALL):
        from ray.data.block import BlockAccessor  # slow, and not needed to train on arrays

        to_numpy = BlockAccessor.for_block(block).to_numpy
    return to_numpy(columns)
