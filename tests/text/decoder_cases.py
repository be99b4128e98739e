"""Tiny models of each architecture, rotary scaling and window, for `tiny_models` to write.

`benchmarks/check_decoders.py --record` stores some of the logits that transformers gives for them.
"""

from pathlib import Path

import numpy as np

RECORD = Path(__file__).with_name("decoder_logits.json")
IDS = np.random.RandomState(0).randint(0, 320, 150)
# The sequences are this long, so that LongRoPE uses both its sets of factors.
LENGTHS = 30, 150
# Of the last token's logits, the record has every 40th.
RECORDED = slice(None, None, 40)

_ORIGINAL = {"original_max_position_embeddings": 64}
_LINEAR = {"rope_type": "linear", "factor": 4.0}
_YARN = {"rope_type": "yarn", "factor": 8.0, **_ORIGINAL}
_LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}


def _longrope(pairs):
    short, long = [1 + n / 8 for n in range(pairs)], [2.0 + n for n in range(pairs)]
    scaling = {"rope_type": "longrope", "short_factor": short, "long_factor": long}
    # onnxruntime-genai's builder reads only the old spelling.
    return {"rope_scaling": scaling | {"type": "longrope"}, **_ORIGINAL}


# The model type and settings of models that a GGUF file can describe too.
PORTABLE = {
    "llama": ("llama", {}),
    "llama-tied-biased": (
        "llama",
        {"tie_word_embeddings": True, "attention_bias": True, "intermediate_size": 128},
    ),
    "llama-linear": ("llama", {"rope_scaling": _LINEAR, "head_dim": 32}),
    "llama-llama3": ("llama", {"rope_scaling": _LLAMA3 | _ORIGINAL}),
    "mistral": ("mistral", {"sliding_window": None}),
    "mistral-window": ("mistral", {}),
    "qwen2": ("qwen2", {}),
    "qwen2-yarn": ("qwen2", {"rope_scaling": _YARN | {"beta_fast": 32.0, "beta_slow": 1.0}}),
    "qwen3": ("qwen3", {}),
    "gemma": ("gemma", {}),
    "gemma2": ("gemma2", {}),
    "gemma3": ("gemma3_text", {"rope_scaling": _LINEAR}),
    "phi3": ("phi3", {}),
    "phi3-window": ("phi3", {"sliding_window": 11}),
    "phi3-longrope": ("phi3", _longrope(8)),
    "phi3-partial": ("phi3", _longrope(8) | {"partial_rotary_factor": 0.5, "hidden_size": 128}),
}
_BY_TYPE = {
    "full_attention": _LINEAR | {"rope_theta": 5000.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
}
_QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1}
CASES = PORTABLE | {
    "llama-parameters": ("llama", {"rope_parameters": _LINEAR | {"rope_theta": 300.0}}),
    "llama-old-type": ("llama", {"rope_scaling": {"type": "linear", "factor": 2.0}}),
    "llama-ignored-window": ("llama", {"sliding_window": 8, "hidden_act": "gelu"}),
    "qwen2-window": ("qwen2", _QWEN_WINDOW),
    "qwen2-unused-window": ("qwen2", _QWEN_WINDOW | {"use_sliding_window": False}),
    "qwen3-yarn-options": (
        "qwen3",
        {"rope_scaling": _YARN | {"beta_fast": 4.0, "attention_factor": 1.3, "truncate": False}},
    ),
    "qwen3-yarn-mscale": (
        "qwen3",
        {"rope_scaling": _YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}},
    ),
    "gemma-old-gelu": ("gemma", {"hidden_act": "gelu"}),
    "gemma2-own-scale": ("gemma2", {"query_pre_attn_scalar": 10, "attn_logit_softcapping": None}),
    "gemma3-by-type": (
        "gemma3_text",
        {"rope_parameters": _BY_TYPE, "layer_types": ["full_attention", "sliding_attention"]},
    ),
}
