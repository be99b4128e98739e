"""A decoder's sizes and options, from the config.json of transformers 4 or 5."""

from __future__ import annotations

import math
from typing import Literal

from samediff.formats.decoders import rotary
from samediff.formats.decoders.architectures import Architecture, of_model_type, windowed_layers
from samediff.formats.decoders.description import DecoderConfig, Layer, Rotary
from samediff.formats.decoders.settings import MAX_HEAD_SIZE, MAX_LAYERS, Settings

_ACTIVATIONS: dict[str, Literal["silu", "gelu_tanh", "gelu"]] = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}
# Settings that would change the result, each with the value at which it does not.
_NEUTRAL = {"use_bidirectional_attention": False, "is_causal": True, "per_layer_config": {}}
_FULL, _SLIDING = "full_attention", "sliding_attention"
_ORIGINAL_LENGTH = "original_max_position_embeddings"


def text_settings(settings: Settings) -> tuple[Architecture, Settings]:
    """The architecture, and the settings of its language model with their defaults."""
    architecture, model_type = of_model_type(settings, "model_type"), settings.text("model_type")
    for key in "quantization_config", "quantization":
        if key in settings:
            raise settings.unsupported(key, "use the original weights, or a GGUF file")
    settings = settings.section("text_config") if "text_config" in settings else settings
    settings.require_neutral(_NEUTRAL)
    defaults = {"max_position_embeddings": 2048, **architecture.model_types[model_type]}
    return architecture, settings.with_defaults(defaults)


def read_config(architecture: Architecture, settings: Settings) -> DecoderConfig:
    width, heads = settings.count("hidden_size"), settings.count("num_attention_heads")
    head_size = settings.count("head_dim", width // heads, MAX_HEAD_SIZE)
    # Only the later Gemmas have a scale and caps of their own, and Gemma 3 never caps its scores.
    own = settings if architecture.window_period else Settings(settings.file, {})
    has_score_cap = architecture.name == "gemma2"
    return DecoderConfig(
        architecture.name,
        settings.count("vocab_size"),
        width,
        heads,
        settings.count("num_key_value_heads", heads),
        head_size,
        _layers(architecture, settings, head_size),
        _context_length(settings),
        settings.number("rms_norm_eps", 1e-6),
        score_scale=own.number("query_pre_attn_scalar", head_size) ** -0.5,
        activation=_activation(architecture, settings),
        embedding_scale=math.sqrt(width) if architecture.is_gemma else 1.0,
        score_cap=own.optional_number("attn_logit_softcapping") if has_score_cap else None,
        logit_cap=own.optional_number("final_logit_softcapping"),
    )


def _context_length(settings: Settings) -> int:
    """YaRN is usually switched on with no change to max_position_embeddings."""
    length, scaling = settings.count("max_position_embeddings"), _scaling(settings)
    if _kind(scaling) == "yarn" and "factor" in scaling and _ORIGINAL_LENGTH in scaling:
        return max(length, int(scaling.number("factor") * scaling.count(_ORIGINAL_LENGTH)))
    return length


def _activation(
    architecture: Architecture, settings: Settings
) -> Literal["silu", "gelu_tanh", "gelu"]:
    key = "hidden_activation" if architecture.window_period else "hidden_act"
    name = settings.text(key, "gelu_new" if architecture.is_gemma else "silu")
    if name not in _ACTIVATIONS:
        raise settings.unsupported(key)
    # The first Gemmas say "gelu" and mean its approximation.
    return "gelu_tanh" if (architecture.name, name) == ("gemma", "gelu") else _ACTIVATIONS[name]


def _layers(architecture: Architecture, settings: Settings, head_size: int) -> tuple[Layer, ...]:
    count = settings.count("num_hidden_layers", most=MAX_LAYERS)
    defaults = architecture.model_types.get(settings.text("model_type", ""), {})
    # Llama and the first Gemma ignore the setting.
    can_slide = architecture.name not in ("llama", "gemma") or "sliding_window" in defaults
    has_window = can_slide and settings.get("use_sliding_window", True)
    window = settings.optional_count("sliding_window") if has_window else None
    if "layer_types" in settings:
        kinds = settings.get("layer_types")
        if not isinstance(kinds, list) or len(kinds) != count:
            raise settings.invalid("layer_types", f"a list of {count} names")
        if any(x not in (_FULL, _SLIDING) for x in kinds):
            raise settings.unsupported("layer_types")
    elif "max_window_layers" in defaults:
        first = settings.optional_count("max_window_layers") or 0
        kinds = [_SLIDING if number >= first else _FULL for number in range(count)]
    else:
        period = architecture.window_period
        if architecture.name == "gemma3":
            period = settings.count("sliding_window_pattern", period)
        kinds = [_SLIDING if x else _FULL for x in windowed_layers(count, period)]
    layers = {
        kind: Layer(
            _rotary(architecture, settings, kind, head_size), window if kind == _SLIDING else None
        )
        for kind in set(kinds)
    }
    return tuple(layers[kind] for kind in kinds)


def _scaling(settings: Settings) -> Settings:
    return settings.section("rope_scaling" if settings.get("rope_scaling") else "rope_parameters")


def _kind(scaling: Settings) -> str:
    return scaling.text("rope_type" if "rope_type" in scaling else "type", "default")


def _parameters(architecture: Architecture, settings: Settings, layer_type: str) -> Settings:
    """The rotary settings of one type of layer, in the spelling of transformers 5."""
    is_local = architecture.name == "gemma3" and layer_type == _SLIDING
    by_type, own = settings.section("rope_parameters"), _scaling(settings)
    if _FULL in by_type or _SLIDING in by_type:
        older = {} if is_local else settings.section("rope_scaling").values
        section = by_type.section(layer_type)
        own = Settings(section.file, {**section.values, **older}, section.prefix)
    elif is_local:
        own = Settings(settings.file, {})
    inherited = {
        "rope_theta": settings.get("rope_local_base_freq" if is_local else "rope_theta"),
        "partial_rotary_factor": settings.get("partial_rotary_factor"),
    }
    return own.with_defaults(inherited)


def _rotary(
    architecture: Architecture, settings: Settings, layer_type: str, head_size: int
) -> Rotary:
    own = _parameters(architecture, settings, layer_type)
    if architecture.name != "phi3":
        own.require_neutral({"partial_rotary_factor": 1})
    base, kind = own.number("rope_theta", 1e4), _kind(own)
    turning = int(head_size * own.number("partial_rotary_factor", 1))
    plain = rotary.plain_frequencies(base, turning, head_size)
    context = settings.count("max_position_embeddings")
    length = (settings if _ORIGINAL_LENGTH in settings else own).count(_ORIGINAL_LENGTH, context)
    if kind == "default":
        return rotary.rotary(plain)
    if kind == "linear":
        return rotary.rotary(plain / own.number("factor"))
    if kind == "llama3":
        turns = own.number("low_freq_factor"), own.number("high_freq_factor")
        return rotary.rotary(rotary.llama3(plain, own.number("factor"), length, *turns))
    factor = own.number("factor", context / length)
    if kind == "longrope" or (architecture.name == "phi3" and kind in ("su", "yarn")):
        short, long = (plain / own.numbers(f"{x}_factor", len(plain)) for x in ("short", "long"))
        magnitude = math.sqrt(1 + math.log(max(factor, 1), max(length, 2)))
        return rotary.rotary(short, own.number("attention_factor", magnitude), long, length)
    if kind == "yarn":
        turns = own.optional_number("beta_fast") or 32, own.optional_number("beta_slow") or 1
        scaled = rotary.yarn(plain, base, factor, length, turns, own.get("truncate", True))
        magnitude = rotary.yarn_magnitude(factor)
        if own.get("mscale") and own.get("mscale_all_dim"):
            magnitude = rotary.yarn_magnitude(factor, own.number("mscale"))
            magnitude /= rotary.yarn_magnitude(factor, own.number("mscale_all_dim"))
        return rotary.rotary(scaled, own.number("attention_factor", magnitude))
    raise own.unsupported("rope_type" if "rope_type" in own else "type")
