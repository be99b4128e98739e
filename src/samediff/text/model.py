"""`LanguageModel`, which only delegates."""

from __future__ import annotations

from os import PathLike

from samediff.core.collector import rare_collections
from samediff.facade import SameDiff
from samediff.formats.decoders import read_decoder
from samediff.formats.decoders.builder import build_decoder
from samediff.formats.decoders.description import Decoder
from samediff.formats.reading import as_path, reading
from samediff.text.session import Session


class LanguageModel:
    """A language model that generates text, and can be fine-tuned. Make one with `load`.

    Attributes:
        graph: The model as a `SameDiff`, from "input_ids" of (batch, length) to "logits".
    """

    def __init__(self, decoder: Decoder, backend: str | None = None) -> None:
        self.graph = SameDiff(backend=backend)
        self._decoder = decoder
        build_decoder(self.graph._graph, decoder)

    @classmethod
    def load(cls, path: str | PathLike[str], *, backend: str | None = None) -> LanguageModel:
        """Read a language model. Its weights stay as wide as they are stored.

        Args:
            path: A GGUF file or any part of a split one, a transformers folder with safetensors,
                or an onnxruntime-genai folder.
            backend: The back end that runs it, as for `SameDiff`.

        Returns:
            The model.

        Raises:
            FormatError: A file is damaged, cut short or not a language model.
            UnsupportedError: The architecture, a tensor's type or a setting is not supported.
        """
        with rare_collections(), reading(as_path(path)):
            return cls(read_decoder(path), backend)

    def session(self) -> Session:
        """Start an empty sequence, to read tokens into and get logits from.

        Returns:
            A session with a KV cache of its own.
        """
        return Session(self.graph._graph, self._decoder.config)
