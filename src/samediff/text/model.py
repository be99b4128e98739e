"""`LanguageModel`, which only delegates."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

from samediff.core.collector import rare_collections
from samediff.core.errors import ArgumentError
from samediff.facade import SameDiff
from samediff.formats.decoders import read_decoder
from samediff.formats.decoders.builder import build_decoder
from samediff.formats.decoders.description import Decoder
from samediff.formats.reading import as_path, reading
from samediff.text.chat import ChatEncoder
from samediff.text.folder_vocabulary import folder_vocabulary
from samediff.text.generation import Request, TextGenerator
from samediff.text.gguf_vocabulary import gguf_vocabulary
from samediff.text.messages import checked_messages
from samediff.text.sampling import Sampler, check_count
from samediff.text.session import Session
from samediff.text.stopping import checked_stops
from samediff.text.tokenizer import Tokenizer, is_token_ids

if TYPE_CHECKING:
    from samediff.training import History, Listener


class LanguageModel:
    """A language model that generates text, and can be fine-tuned. Make one with `load`.

    Attributes:
        graph: The model as a `SameDiff`, from "input_ids" of (batch, length) to "logits".
    """

    def __init__(self, decoder: Decoder, backend: str | None = None) -> None:
        self.graph = SameDiff(backend=backend)
        self._decoder = decoder
        build_decoder(self.graph._graph, decoder)
        self._folder = decoder.path.absolute() if decoder.path.is_dir() else None
        self._generator = TextGenerator(self.graph._graph, decoder.config)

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

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The model's tokenizer, which is read on first use."""
        if self._folder is not None:
            return Tokenizer(folder_vocabulary(self._folder))
        with rare_collections():
            return Tokenizer(gguf_vocabulary(self._decoder.fields, self._decoder.path))

    @cached_property
    def _chat(self) -> ChatEncoder:
        return ChatEncoder(self.tokenizer)

    def generate(
        self,
        prompt: str | Sequence[Mapping[str, Any]] | Sequence[int],
        *,
        max_new_tokens: int = 256,
        temperature: float = 0.7,
        top_k: int | None = None,
        top_p: float = 1.0,
        repetition_penalty: float = 1.0,
        seed: int | None = None,
        stop: str | Sequence[str] | None = None,
    ) -> str:
        """Continue a text or answer a chat, until an end token, a stop string or the most tokens.

        Args:
            prompt: A text to continue, a chat to answer, or token ids. A chat is a list of messages
                such as `{"role": "user", "content": "Hello"}`. Text never becomes a control token.
            max_new_tokens: The most tokens to generate.
            temperature: What the logits are divided by. At 0, the likeliest token is taken.
            top_k: Draw from only this many of the likeliest tokens.
            top_p: Draw from the fewest likeliest tokens whose probabilities add up to this.
            repetition_penalty: Above 1, makes the tokens of the prompt and of the text so far
                less likely.
            seed: Makes the draws repeatable.
            stop: One or more strings. The text ends before the first that occurs in it.

        Returns:
            The new text, without the prompt.

        Raises:
            OutOfRangeError: The prompt, or the text as it grows, passes the context length.
            UnsupportedError: The model has no tokenizer, or no template for a chat.
        """
        pieces = self.stream(
            prompt,
            max_new_tokens=max_new_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            repetition_penalty=repetition_penalty,
            seed=seed,
            stop=stop,
        )
        return "".join(pieces)

    def stream(
        self,
        prompt: str | Sequence[Mapping[str, Any]] | Sequence[int],
        *,
        max_new_tokens: int = 256,
        temperature: float = 0.7,
        top_k: int | None = None,
        top_p: float = 1.0,
        repetition_penalty: float = 1.0,
        seed: int | None = None,
        stop: str | Sequence[str] | None = None,
    ) -> Iterator[str]:
        """Give the text of `generate` piece by piece, as it is generated.

        Args:
            prompt: A text to continue, a chat to answer, or token ids. A chat is a list of messages
                such as `{"role": "user", "content": "Hello"}`. Text never becomes a control token.
            max_new_tokens: The most tokens to generate.
            temperature: What the logits are divided by. At 0, the likeliest token is taken.
            top_k: Draw from only this many of the likeliest tokens.
            top_p: Draw from the fewest likeliest tokens whose probabilities add up to this.
            repetition_penalty: Above 1, makes the tokens of the prompt and of the text so far
                less likely.
            seed: Makes the draws repeatable.
            stop: One or more strings. The text ends before the first that occurs in it.

        Returns:
            The pieces. None holds part of a character or of a stop string.

        Raises:
            OutOfRangeError: The prompt, or the text as it grows, passes the context length.
            UnsupportedError: The model has no tokenizer, or no template for a chat.
        """
        check_count("max_new_tokens", max_new_tokens, 0)
        sampler = Sampler(temperature, top_k, top_p, repetition_penalty, seed)
        stops = checked_stops(stop)
        ids, is_chat = self._prompt_ids(prompt)
        request = Request(ids, is_chat, max_new_tokens, sampler, stops)
        return self._generator.stream(request, self.tokenizer)

    def _prompt_ids(self, prompt: Any) -> tuple[list[int], bool]:
        """The ids, and whether they are those of a chat."""
        context_length = self._decoder.config.context_length
        if isinstance(prompt, str):
            return self.tokenizer._prompt(prompt, context_length), False
        if is_token_ids(prompt):
            return [int(x) for x in prompt], False
        if not isinstance(prompt, list | tuple):
            kind = type(prompt).__name__
            raise ArgumentError(
                f"the prompt must be a str, or a list of messages or ids, got {kind}"
            )
        messages = checked_messages(prompt)
        return self._chat.prompt(messages, context_length), True

    def session(self) -> Session:
        """Start an empty sequence, to read tokens into and get logits from.

        Returns:
            A session with a KV cache of its own.
        """
        return Session(self.graph._graph, self._decoder.config)

    def finetune(
        self,
        examples: Iterable[Any],
        *,
        rank: int | None = None,
        alpha: float | None = None,
        targets: str | Sequence[str] | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        validation_data: Iterable[Any] | None = None,
        listeners: Listener | Iterable[Listener] = (),
        resume: bool | str | PathLike[str] = False,
        recompute: bool | None = None,
        seed: int | None = None,
        **options: Any,
    ) -> History:
        """Train low-rank adapters on the weights as they are stored, or go on with the model's own.

        Args:
            examples: Each is a text, a chat, or a dict with "text", with "messages", or with
                "prompt" and "completion". Of a chat, only the assistant's turns are learned.
            rank: The rank of new adapters, by default 8.
            alpha: Their updates are scaled by alpha / rank. By default it is twice the rank.
            targets: The matrices to adapt, by the ends of their paths in transformers, such as
                `["q_proj", "v_proj"]` or "layers.3.mlp.*". By default all those of the layers.
            epochs: The passes over the examples, by default 3. With `resume`, the run's total.
            batch_size: The examples in each step, by default 1.
            learning_rate: Adam's. By default from 1.5e-3 for a few batches to 2e-4 for many.
            validation_data: Examples to score after each epoch.
            listeners: One or more `Listener`s, such as `Checkpoints` or `EarlyStopping`.
            resume: A checkpoint to continue from, or a folder of them. True continues the model's
                latest run, or else the one that a `Checkpoints` listener's folder holds.
            recompute: Whether the backward pass computes each layer again, to save memory. By
                default it does if the longest batch would otherwise need about 2 GiB or more.
            seed: Seeds the new adapters and the shuffling.
            **options: Further arguments of `SameDiff.fit`, such as `verbose` or `updater`.

        Returns:
            The `History` of the run. Its losses are cross-entropies per learned token.

        Raises:
            ArgumentError: An example is malformed, or has nothing to learn from.
            OutOfRangeError: An example is longer than the model's context.
        """
        from samediff.text.examples import ExampleEncoder
        from samediff.text.tuning import finetune

        encoder = ExampleEncoder(self.tokenizer, self._decoder.config)
        data = encoder.feeds(examples, "examples")
        if validation_data is not None:
            options["validation_data"] = encoder.feeds(validation_data, "validation_data")
        return finetune(
            self.graph,
            self._decoder,
            data,
            rank=rank,
            alpha=alpha,
            targets=targets,
            epochs=epochs,
            batch_size=batch_size,
            learning_rate=learning_rate,
            recompute=recompute,
            resume=resume,
            seed=seed,
            listeners=listeners,
            **options,
        )

    def save(self, path: str | PathLike[str], *, tensor_type: str | None = None) -> None:
        """Write a GGUF file with the adapters merged in. The model itself stays as it is.

        Args:
            path: A `.gguf` file, which may be the one that the model came from.
            tensor_type: That of the adapted matrices: "q8_0", "f16" or "f32". By default each gets
                one that is fine enough for its update. All other tensors are written unchanged.

        Raises:
            SaveError: The file cannot be written. An old one is then kept.
            UnsupportedError: The model came from a folder.
        """
        from samediff.text.saving import save_merged

        save_merged(self.graph._graph, self._decoder, as_path(path), tensor_type)

    def save_lora(self, path: str | PathLike[str]) -> None:
        """Write the adapters alone.

        Args:
            path: A `.gguf` file for llama.cpp, or else a folder for PEFT.

        Raises:
            GraphError: The model has no adapters.
            SaveError: The files cannot be written.
        """
        from samediff.text.saving import save_adapters

        save_adapters(self.graph._graph, self._decoder, as_path(path))

    def load_lora(self, path: str | PathLike[str]) -> None:
        """Add saved adapters. If that fails, none is added.

        Args:
            path: A GGUF adapter or a PEFT folder. A matrix that has an adapter gets the new values.

        Raises:
            UnknownNameError: The model lacks one of the matrices.
            ShapeError: The factors do not fit a matrix, or the adapter that it has.
        """
        from samediff.text.saving import load_adapters

        load_adapters(self.graph._graph, self._decoder, as_path(path))
