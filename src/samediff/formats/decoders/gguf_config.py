"""A decoder's sizes and options, from the metadata of a GGUF file."""

from __future__ import annotations

import math

import numpy as np

from samediff.core.dtypes import FLOAT64, Array
from samediff.core.errors import FormatError
from samediff.formats.decoders import rotary
from samediff.formats.decoders.architectures import Architecture, windowed_layers
from samediff.formats.decoders.description import DecoderConfig, Layer, Rotary
from samediff.formats.decoders.gguf_file import FLOAT_TYPES, GgufFile
from samediff.formats.decoders.settings import MAX_HEAD_SIZE, MAX_LAYERS, Settings

# Tensors that divide the rotary frequencies: Llama 3's, and the two of LongRoPE.
ROTARY_FACTORS = "rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight"
# Keys that would change the result, each with the value at which it does not.
_NEUTRAL = {
    "expert_count": 0,
    "attention.causal": True,
    "attention.max_alibi_bias": 0,
    "attention.clamp_kqv": 0,
    "attention.scale": 0,
    "attention.temperature_scale": 0,
    "embedding_scale": 1,
    "residual_scale": 1,
    "logit_scale": 1,
    "use_parallel_residual": False,
    "rope.dimension_sections": None,
    "rope.scaling.alpha": 0,
    "rope.scaling.yarn_log_multiplier": 0,
    "rope.scaling.yarn_ext_factor": 1,
}
_WINDOW, _PATTERN = "attention.sliding_window", "attention.sliding_window_pattern"


def read_config(file: GgufFile, architecture: Architecture, vocabulary: int) -> DecoderConfig:
    prefix = f"{architecture.name}."
    own = {key.removeprefix(prefix): x for key, x in file.fields.items() if key.startswith(prefix)}
    settings = Settings(file.path, own, prefix).with_defaults(architecture.gguf_defaults)
    settings.require_neutral(_NEUTRAL)
    width, heads = settings.count("embedding_length"), settings.count("attention.head_count")
    head_size = settings.count("attention.key_length", width // heads, MAX_HEAD_SIZE)
    settings.require_neutral({"attention.value_length": head_size})
    layers = _layers(file, settings, architecture, head_size)
    is_wide = len(layers) == architecture.wide_layers
    return DecoderConfig(
        architecture.name,
        vocabulary,
        width,
        heads,
        settings.count("attention.head_count_kv", heads),
        head_size,
        layers,
        settings.count("context_length"),
        settings.number("attention.layer_norm_rms_epsilon"),
        score_scale=(width / heads if is_wide else head_size) ** -0.5,
        activation="gelu_tanh" if architecture.is_gemma else "silu",
        embedding_scale=math.sqrt(width) if architecture.is_gemma else 1.0,
        score_cap=settings.optional_number("attn_logit_softcapping"),
        logit_cap=settings.optional_number("final_logit_softcapping"),
    )


def _layers(
    file: GgufFile, settings: Settings, architecture: Architecture, head_size: int
) -> tuple[Layer, ...]:
    count = settings.count("block_count", most=MAX_LAYERS)
    turning = settings.count("rope.dimension_count", head_size)
    whole = Layer(_rotary(file, settings, turning, head_size))
    if (window := settings.optional_count(_WINDOW)) is None:
        return (whole,) * count
    # Qwen's configurations name a window even where no layer has one.
    is_unplaced = architecture.name.startswith("qwen") and _PATTERN not in settings
    if is_unplaced and window < settings.count("context_length"):
        raise settings.unsupported(_WINDOW, "it does not say which layers have the window")
    local = Layer(whole.rotary, window)
    if architecture.name == "gemma3":
        base = settings.number("rope.freq_base_swa")
        local = Layer(rotary.rotary(rotary.plain_frequencies(base, turning, head_size)), window)
    else:
        settings.require_neutral({"rope.freq_base_swa": settings.get("rope.freq_base", 1e4)})
    if not isinstance(pattern := settings.get(_PATTERN), list):
        period = settings.optional_count(_PATTERN) or architecture.window_period
        pattern = windowed_layers(count, period)
    if len(pattern) != count:
        raise settings.invalid(_PATTERN, f"a flag for each of the {count} layers")
    return tuple(local if has_window else whole for has_window in pattern)


def _rotary(file: GgufFile, settings: Settings, turning: int, head_size: int) -> Rotary:
    base = settings.number("rope.freq_base", 1e4)
    frequencies = rotary.plain_frequencies(base, turning, head_size)
    kind = settings.text("rope.scaling.type", "linear")
    factor = settings.optional_number("rope.scaling.factor")
    factor = factor or settings.optional_number("rope.scale_linear") or 1.0
    magnitude = settings.number("rope.scaling.attn_factor", 1.0)
    length = settings.optional_count("rope.scaling.original_context_length")
    length = length or settings.count("context_length")
    if kind == "linear":
        frequencies = frequencies / factor
    elif kind == "yarn":
        fast = settings.number("rope.scaling.yarn_beta_fast", 32)
        slow = settings.number("rope.scaling.yarn_beta_slow", 1)
        frequencies = rotary.yarn(frequencies, base, factor, length, (fast, slow))
        magnitude *= settings.number("rope.scaling.yarn_attn_factor", rotary.yarn_magnitude(factor))
    elif kind not in ("none", "longrope"):
        raise settings.unsupported("rope.scaling.type")
    always, short, long = (_factors(file, name, len(frequencies)) for name in ROTARY_FACTORS)
    if always is not None:
        return rotary.rotary(frequencies / always, magnitude)
    if short is not None and long is not None:
        return rotary.rotary(frequencies / short, magnitude, frequencies / long, length)
    if short is not None or long is not None or kind == "longrope":
        raise FormatError(f"{file.path} must have both {' and '.join(ROTARY_FACTORS[1:])}")
    return rotary.rotary(frequencies, magnitude)


def _factors(file: GgufFile, name: str, count: int) -> Array | None:
    if (tensor := file.tensors.get(name)) is None:
        return None
    if tensor.type in FLOAT_TYPES and tensor.array.shape == (count,):
        with np.errstate(invalid="ignore"):
            factors = tensor.array.read().astype(FLOAT64)
        if (factors > 0).all():
            return factors
    raise FormatError(f"{name!r} of {file.path} must hold {count} positive numbers")
