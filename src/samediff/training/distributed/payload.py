"""Pickles a graph for a worker, with the user's own ops, which a graph refers to only by name."""

from __future__ import annotations

import contextlib
import io
import pickle
from typing import Any

from ray import cloudpickle

from samediff.graph_api.op import Op
from samediff.graph_api.registry import USERS


class Payload:
    """A pickled object, and the user's ops, which are registered again before it is unpickled."""

    def __init__(self, content: object) -> None:
        self._content: bytes = cloudpickle.dumps(content)  # type: ignore[no-untyped-call]
        self._ops = []
        for each in USERS:
            # The graph need not use this op. If it does, the worker's error names it.
            with contextlib.suppress(Exception):
                stream = io.BytesIO()
                _Pickler(stream).dump(each)  # type: ignore[no-untyped-call]
                self._ops.append(stream.getvalue())

    def unpickle(self) -> Any:
        for each in self._ops:
            with contextlib.suppress(Exception):
                pickle.loads(each)
        return pickle.loads(self._content)


class _Pickler(cloudpickle.CloudPickler):
    def reducer_override(self, item: object) -> Any:
        if isinstance(item, Op) and item in USERS:
            return USERS[item], ()
        return super().reducer_override(item)  # type: ignore[no-untyped-call]
