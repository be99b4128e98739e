"""The table of architectures. What a model's weights or settings show is not repeated here."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from samediff.core.errors import FormatError
from samediff.formats.decoders.description import Decoder
from samediff.formats.decoders.settings import Settings


@dataclass(frozen=True)
class Architecture:
    # As GGUF names it.
    name: str
    # Each model_type of transformers, with its defaults where they differ from Llama's.
    model_types: Mapping[str, Mapping[str, Any]]
    # Modules that each layer must have, though the builder could do without them.
    modules: tuple[str, ...] = ()
    # Embeddings times sqrt(width), GELU, and norm gains that transformers stores less 1.
    is_gemma: bool = False
    # Every layer with a window but each nth, which sees all keys. 0 if no layer is spared.
    window_period: int = 0
    # The layer count of the one size whose scores are scaled by (width / heads) ** -0.5.
    wide_layers: int | None = None
    # The defaults of llama.cpp for keys that a GGUF file may lack.
    gguf_defaults: Mapping[str, Any] = field(default_factory=dict)


_QK_NORMS = "self_attn.q_norm", "self_attn.k_norm"
_MLP_NORMS = "pre_feedforward_layernorm", "post_feedforward_layernorm"
_MISTRAL = {"num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096}
_QWEN = {
    "num_key_value_heads": 32,
    "max_position_embeddings": 32768,
    "sliding_window": 4096,
    "use_sliding_window": False,
    "max_window_layers": 28,
}
_PHI3 = {
    "rms_norm_eps": 1e-5,
    "max_position_embeddings": 4096,
    "original_max_position_embeddings": 4096,
}
_GEMMA = {
    "num_key_value_heads": 16,
    "head_dim": 256,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
}
_GEMMA_LATER = _GEMMA | {
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
}
_GEMMA2 = _GEMMA_LATER | {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0}
_GEMMA3 = _GEMMA_LATER | {
    "vocab_size": 262208,
    "max_position_embeddings": 131072,
    "rope_theta": 1e6,
    "rope_local_base_freq": 1e4,
}

ARCHITECTURES = {
    each.name: each
    for each in (
        Architecture("llama", {"llama": {}, "mistral": _MISTRAL}),
        Architecture("qwen2", {"qwen2": _QWEN}),
        Architecture("qwen3", {"qwen3": _QWEN | {"head_dim": 128}}, _QK_NORMS),
        Architecture("phi3", {"phi3": _PHI3}),
        Architecture("gemma", {"gemma": _GEMMA}, is_gemma=True),
        Architecture(
            "gemma2",
            {"gemma2": _GEMMA2},
            _MLP_NORMS,
            is_gemma=True,
            window_period=2,
            wide_layers=46,
            gguf_defaults={
                "attention.sliding_window": 4096,
                "attn_logit_softcapping": 50.0,
                "final_logit_softcapping": 30.0,
            },
        ),
        Architecture(
            "gemma3",
            {"gemma3_text": _GEMMA3, "gemma3": _GEMMA3},
            _QK_NORMS + _MLP_NORMS,
            is_gemma=True,
            window_period=6,
            wide_layers=62,
            gguf_defaults={"rope.freq_base_swa": 1e4},
        ),
    )
}
_MODEL_TYPES = {name: each for each in ARCHITECTURES.values() for name in each.model_types}


def of_model_type(settings: Settings, key: str) -> Architecture:
    if (name := settings.text(key)) not in _MODEL_TYPES:
        raise settings.unsupported(key, f"we read the language models {', '.join(_MODEL_TYPES)}")
    return _MODEL_TYPES[name]


def windowed_layers(count: int, period: int) -> list[bool]:
    return [not period or (number + 1) % period > 0 for number in range(count)]


def checked(decoder: Decoder) -> Decoder:
    """The decoder, unless it has a fault that the builder would take for a choice."""
    config = decoder.config
    if config.heads % config.kv_heads:
        raise FormatError(
            f"{decoder.path} has {config.heads} heads, which cannot share {config.kv_heads} of keys"
        )
    for number in range(len(config.layers)):
        for module in "input_layernorm", *ARCHITECTURES[config.architecture].modules:
            if (name := f"model.layers.{number}.{module}.weight") not in decoder.weights:
                raise FormatError(f"{decoder.path} lacks the weight {name!r}")
    return decoder
