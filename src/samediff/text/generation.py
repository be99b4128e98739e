"""The loop that generates tokens, and the reuse of one call's KV cache by the next."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

from samediff.core.dtypes import Array
from samediff.core.errors import ArgumentError, OutOfRangeError
from samediff.formats.decoders.description import DecoderConfig
from samediff.graph.graph import Graph
from samediff.text.sampling import Sampler
from samediff.text.session import Session
from samediff.text.stopping import until_stop
from samediff.text.tokenizer import Tokenizer, shared_length


@dataclass
class _Reader:
    """A session, and the last prompt that it read."""

    session: Session
    # The prompt, the version of the weights, and the logits that followed.
    key: tuple[list[int], int, int] | None = None
    logits: Array | None = None


@dataclass(frozen=True)
class Request:
    prompt: list[int]
    # An answer is a text of its own, so it loses the space that SentencePiece starts with.
    is_chat: bool
    max_new_tokens: int
    sampler: Sampler
    stops: Sequence[str]


class TextGenerator:
    def __init__(self, graph: Graph, config: DecoderConfig) -> None:
        self._graph, self._config = graph, config
        # A stream takes the idle reader for itself, or else makes one. A deque's pop is atomic.
        self._idle: deque[_Reader] = deque(maxlen=1)

    def stream(self, request: Request, tokenizer: Tokenizer) -> Iterator[str]:
        """Check the prompt now, and generate as the pieces are asked for."""
        if not request.prompt:
            raise ArgumentError("the prompt is empty, and the model has no start token")
        Session(self._graph, self._config)._checked(request.prompt)
        return self._text(request, tokenizer)

    def _text(self, request: Request, tokenizer: Tokenizer) -> Iterator[str]:
        at_start = request.is_chat or not tokenizer.decode(request.prompt[-8:])
        with closing(self._tokens(request, tokenizer.end_tokens)) as tokens:
            yield from until_stop(tokenizer._pieces(tokens, at_start), request.stops)

    def _tokens(self, request: Request, end_tokens: frozenset[int]) -> Generator[int, None, None]:
        if not request.max_new_tokens:
            return
        try:
            reader = self._idle.pop()
        except IndexError:
            reader = _Reader(Session(self._graph, self._config))
        # After an error or Ctrl-C in the middle of a step, the cache is not kept.
        with suppress(GeneratorExit):
            yield from self._sampled(reader, request, end_tokens)
        self._idle.append(reader)

    def _sampled(
        self, reader: _Reader, request: Request, end_tokens: frozenset[int]
    ) -> Iterator[int]:
        logits, sampler = self._read(reader, request.prompt), request.sampler
        sampler.note(request.prompt)
        for count in range(1, request.max_new_tokens + 1):
            if (token := sampler.choose(logits)) in end_tokens:
                return
            yield token
            if count < request.max_new_tokens:
                self._check_room(reader.session, count)
                sampler.note([token])
                logits = reader.session.extend([token])

    def _read(self, reader: _Reader, prompt: list[int]) -> Array:
        """The logits after a prompt, of which only the part that the cache lacks is read."""
        session, key = reader.session, (prompt, self._graph.edits, self._graph.assignments)
        # Reading the last token alone would round differently, and a seed give another text.
        if reader.logits is not None and key == reader.key:
            session.truncate(len(prompt))
            return reader.logits
        shared = shared_length(session.tokens, prompt[:-1])
        session.truncate(shared)
        reader.key, reader.logits = key, session.extend(prompt[shared:])
        return reader.logits

    def _check_room(self, session: Session, count: int) -> None:
        if len(session) == self._config.context_length:
            raise OutOfRangeError(
                f"the text reached the model's context length, which is {len(session):,}, after "
                f"{count:,} new tokens; shorten the prompt, or lower max_new_tokens"
            )
