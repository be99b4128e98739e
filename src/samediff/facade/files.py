"""The methods of `SameDiff` that save graphs, and support for pickling."""

from __future__ import annotations

import copyreg
from collections.abc import Sequence
from os import PathLike
from typing import Any, Self

from samediff.core.errors import ArgumentError
from samediff.facade.base import GraphFacade, Named
from samediff.graph.graph import Graph
from samediff.graph_api.variable import Variable, variable_of


class Files(GraphFacade):
    @property
    def metadata(self) -> dict[str, str]:
        """Strings about the model, such as its licence. `.samediff` and ONNX files store them."""
        return self._graph.metadata

    def save(
        self,
        path: str | PathLike[str],
        *,
        outputs: Named | Sequence[Named] | None = None,
        opset: int | None = None,
    ) -> None:
        """Write the graph and its training state to a file. A failed save keeps the old file.

        Args:
            path: The file. Its extension selects the format: `.samediff`, `.onnx` or `.fb`. An ONNX
                file always holds only what the outputs need.
            outputs: Write a file for inference: only what these Variables or names need, and no
                updater state.
            opset: For ONNX, the version of the operator set to write.

        Raises:
            ArgumentError: The extension names no format.
            SaveError: The file cannot be written.

        Examples:
            >>> import pathlib, tempfile
            >>> sd = samediff.SameDiff()
            >>> y = (sd.placeholder("x", "float32", (None,)) + 1).rename("y")
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     sd.save(pathlib.Path(folder, "model.samediff"))
            ...     samediff.load(pathlib.Path(folder, "model.samediff")).outputs
            ['y']
        """
        from samediff import formats

        graph = self._graph_to_save(outputs)
        formats.write(graph, path, opset=opset, for_inference=outputs is not None)

    def to_bytes(self, *, outputs: Named | Sequence[Named] | None = None) -> bytes:
        """Serialise the graph in memory.

        Args:
            outputs: Keep only what these Variables or names need, and no updater state.

        Returns:
            The content of the `.samediff` file that `save` would write.
        """
        from samediff import formats

        return formats.to_bytes(self._graph_to_save(outputs), for_inference=outputs is not None)

    @classmethod
    def from_bytes(
        cls,
        data: bytes | bytearray | memoryview,
        *,
        verify: bool = True,
        backend: str | None = None,
    ) -> Self:
        """Read a graph from memory. See also `samediff.load`.

        Args:
            data: The content of a `.samediff` file.
            verify: Whether to check the checksums.
            backend: The graph's default back end: "cpu", "cuda" or "reference".

        Returns:
            The graph.

        Raises:
            FormatError: The data is damaged, or is not a `.samediff` file.
        """
        from samediff import formats

        sd = cls(backend=backend)
        formats.read_bytes_into(sd._graph, data, verify=verify)
        return sd

    def save_lora(self, folder: str | PathLike[str]) -> None:
        """Write the adapters alone, in the format of Hugging Face's PEFT.

        Args:
            folder: Where to put `adapter_config.json` and `adapter_model.safetensors`.

        Raises:
            GraphError: The graph has no adapters.
            SaveError: The files cannot be written.

        Examples:
            >>> import tempfile
            >>> sd = samediff.SameDiff()
            >>> y = sd.placeholder("x", "float32", (None, 8)) @ sd.var("w", np.ones((8, 4), "f4"))
            >>> base, factors = sd.copy(), sd.add_lora("w", rank=2)
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     sd.save_lora(folder)
            ...     [factor.name for factor in base.load_lora(folder)]
            ['w/lora_a', 'w/lora_b']
        """
        from samediff import formats

        formats.write_adapters(self._graph, folder)

    def load_lora(self, folder: str | PathLike[str]) -> list[Variable]:
        """Add the adapters of a folder from `save_lora` or from PEFT. If that fails, none is added.

        Args:
            folder: It has `adapter_config.json` and `adapter_model.safetensors`.

        Returns:
            A and then B, for each module. If a module had an adapter, that gets the new values.

        Raises:
            UnknownNameError: The graph has no weight for one of the modules.
            ShapeError: The factors do not fit a weight, or the adapter that it has.
        """
        from samediff import formats

        return list(map(variable_of, formats.read_adapters_into(self._graph, folder)))

    def _graph_to_save(self, outputs: Named | Sequence[Named] | None) -> Graph:
        from samediff import editing

        _check_metadata(self._graph)
        if outputs is None:
            return self._graph
        part = Graph()
        editing.cut_into(part, self._graph, [], self._tensors(outputs))
        # Updater state leaks information about recent batches, so inference files omit it.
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


# A graph is pickled as its `.samediff` bytes, once for all Variables and functions that share it.
copyreg.pickle(Graph, _pickled)
