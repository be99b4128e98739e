"""Saving."""

from __future__ import annotations

import copy
import copyreg
from collections.abc import Sequence
from os import PathLike
from typing import Any, Self

from samediff import editing
from samediff.core.errors import ArgumentError
from samediff.facade.base import GraphFacade, Named
from samediff.graph.graph import Graph


class Files(GraphFacade):
    @property
    def metadata(self) -> dict[str, str]:
        """Notes on the model, such as its licence, which `.samediff` and ONNX files keep."""
        return self._graph.metadata

    def save(
        self,
        path: str | PathLike[str],
        *,
        outputs: Named | Sequence[Named] | None = None,
        opset: int | None = None,
    ) -> None:
        """Write the graph and its training state, in the format that the extension names.

        With `outputs`, write a file for inference: only what they need, and no updater state.
        A save that fails leaves the old file whole.
        An `.onnx` file holds only what the outputs need, in the operators of `opset`.
        """
        from samediff import formats

        formats.write(self._part(outputs), path, opset=opset, for_inference=outputs is not None)

    def to_bytes(self, *, outputs: Named | Sequence[Named] | None = None) -> bytes:
        """The content of the `.samediff` file that `save` would write."""
        from samediff import formats

        return formats.to_bytes(self._part(outputs), for_inference=outputs is not None)

    @classmethod
    def from_bytes(
        cls,
        data: bytes | bytearray | memoryview,
        *,
        verify: bool = True,
        backend: str | None = None,
    ) -> Self:
        """The graph in the content of a `.samediff` file. See `samediff.load`."""
        from samediff import formats

        sd = cls(backend=backend)
        formats.read_bytes_into(sd._graph, data, verify=verify)
        return sd

    def __copy__(self) -> Self:
        return copy.deepcopy(self)

    def _part(self, outputs: Named | Sequence[Named] | None) -> Graph:
        _check_metadata(self._graph)
        if outputs is None:
            return self._graph
        part = Graph()
        editing.cut_into(part, self._graph, [], self._tensors(outputs))
        # Updater state tells much about the last batches, so a file for inference must not hold it.
        part.updater_state, part.training_progress = {}, {}
        return part


def _check_metadata(graph: Graph) -> None:
    for key, value in graph.metadata.items():
        if not (isinstance(key, str) and isinstance(value, str)):
            raise ArgumentError(f"metadata must be strings, got {key!r}: {value!r}")


def _pickled(graph: Graph) -> tuple[Any, ...]:
    from samediff import formats

    _check_metadata(graph)
    return _unpickled, (formats.to_bytes(graph), graph.backend)


def _unpickled(data: bytes, backend: str | None) -> Graph:
    from samediff import formats

    graph = Graph(backend)
    formats.read_bytes_into(graph, data)
    graph.random_state.draws = graph.random_state.draws.forked()
    return graph


# A graph travels as its file, once for all the Variables and functions that are pickled with it.
copyreg.pickle(Graph, _pickled)
