"""What the readers of language models give: the sizes and options of a decoder, and its weights."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from samediff.core.dtypes import Array


@dataclass(frozen=True)
class Rotary:
    """A rotary embedding. Elements i and i + len(frequencies) of a head turn together."""

    # Radians for each position, with any scaling applied. Elements beyond these do not turn.
    frequencies: tuple[float, ...]
    # The factor on cosines and sines.
    magnitude: float = 1.0
    # LongRoPE: the frequencies of a whole sequence that is longer than `short_length`.
    long_frequencies: tuple[float, ...] | None = None
    short_length: int | None = None


@dataclass(frozen=True)
class Layer:
    rotary: Rotary
    # How many keys a query sees, its own included. None for all the earlier ones.
    window: int | None = None


@dataclass(frozen=True)
class DecoderConfig:
    # As GGUF names it, such as "llama" or "gemma3".
    architecture: str
    vocabulary: int
    width: int
    heads: int
    kv_heads: int
    head_size: int
    layers: tuple[Layer, ...]
    context_length: int
    epsilon: float
    score_scale: float
    activation: Literal["silu", "gelu_tanh", "gelu"] = "silu"
    embedding_scale: float = 1.0
    # Each is the c of c * tanh(x / c).
    score_cap: float | None = None
    logit_cap: float | None = None


@dataclass(frozen=True)
class StoredWeight:
    """A weight as its file holds it. A matrix is (outputs, inputs)."""

    # Floats of any width, or else uint8 with a row for each output.
    values: Array
    # For bytes: one of ggml's block formats, such as "q4_0", or "n_bits" for onnxruntime's.
    format: str | None = None
    # The further arguments of `dequantize_n_bits`.
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Decoder:
    """Weights have the names and the order of rows that they have in transformers.

    Which of the optional ones exist decides the structure: biases, norms of queries and keys, fused
    projections, Gemma's further norms, and an output matrix that is not the embedding. A norm's
    weight is its whole gain, also for Gemma. Each is read when its function is called.
    """

    config: DecoderConfig
    weights: Mapping[str, Callable[[], StoredWeight]]
    # The GGUF file, or the folder, which also has the tokenizer's files.
    path: Path
    # A GGUF file's metadata, as Python values. Empty for a folder.
    fields: Mapping[str, Any] = field(default_factory=dict)
    # The rest of what writing that file again needs: the fields' types, and its rotary factors.
    field_types: Mapping[str, list[Any]] = field(default_factory=dict)
    other_tensors: Mapping[str, Array] = field(default_factory=dict)
