"""`LanguageModel`, which only delegates."""

from __future__ import annotations

from samediff.facade import SameDiff
from samediff.formats.decoders.builder import build_decoder
from samediff.formats.decoders.description import Decoder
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

    def session(self) -> Session:
        """Start an empty sequence, to read tokens into and get logits from.

        Returns:
            A session with a KV cache of its own.
        """
        return Session(self.graph._graph, self._decoder.config)
