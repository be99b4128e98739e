"""Writes tiny language models with random weights, as GGUF files and as transformers folders.

The same model type, seed and settings give the same model in both forms. Settings are spelled as in
config.json, such as `hidden_size=256` or `rope_scaling={...}`.
"""

import json
import math
import zlib
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import safetensors.numpy
import tokenizers

MODEL_TYPES = "llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "phi3"
CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
# They have the first ids. The last one ends a turn.
CONTROL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
_WORDS = (
    "Ġthe Ġand Ġis Ġof Ġto Ġin Ġa Ġcat Ġsat Ġon Ġmat Ġworld Hello user assistant system Ġcapital"
)
_WORDS += " ĠWhat ĠParis Ġyou ing"


def _vocabulary():
    """Byte-level BPE, in which each word grows by a letter at a time."""
    merges = {x[:n]: (x[: n - 1], x[n - 1]) for x in _WORDS.split() for n in range(2, len(x) + 1)}
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokens = [*CONTROL_TOKENS, *alphabet, *merges][:320]
    return tokens, [pair for token, pair in merges.items() if token in tokens]


TOKENS, MERGES = _vocabulary()


def config_of(model_type="llama", **settings):
    config = {
        "model_type": model_type,
        "vocab_size": len(TOKENS),
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 512,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1000.0,
        "tie_word_embeddings": model_type.startswith("gemma"),
        "bos_token_id": 0,
        "eos_token_id": 2,
        "pad_token_id": 0,
    }
    if model_type == "qwen3" or model_type.startswith("gemma"):
        config["head_dim"] = 32
    if model_type in ("mistral", "gemma2", "gemma3_text"):
        config["sliding_window"] = 8
    if model_type in ("gemma2", "gemma3_text"):
        config["query_pre_attn_scalar"] = settings.get("head_dim", 32)
    if model_type == "gemma2":
        config |= {"attn_logit_softcapping": 3.0, "final_logit_softcapping": 5.0}
    if model_type == "gemma3_text":
        config |= {"sliding_window_pattern": 2, "rope_local_base_freq": 100.0}
    return config | settings


def head_size_of(config):
    return config.get("head_dim", config["hidden_size"] // config["num_attention_heads"])


def _modules(config):
    """Each module's name in transformers and in GGUF, and the shape of its weight."""
    kind, width, inner = config["model_type"], config["hidden_size"], config["intermediate_size"]
    size = head_size_of(config)
    queries, keys = config["num_attention_heads"] * size, config["num_key_value_heads"] * size
    layer = [
        ("input_layernorm", "attn_norm", (width,)),
        ("self_attn.o_proj", "attn_output", (width, queries)),
        ("mlp.down_proj", "ffn_down", (width, inner)),
    ]
    if kind == "phi3":
        layer.append(("self_attn.qkv_proj", "attn_qkv", (queries + 2 * keys, width)))
        layer.append(("mlp.gate_up_proj", "ffn_up", (2 * inner, width)))
    else:
        rows = {"q": queries, "k": keys, "v": keys}
        layer += [(f"self_attn.{x}_proj", f"attn_{x}", (n, width)) for x, n in rows.items()]
        layer += [(f"mlp.{x}_proj", f"ffn_{x}", (inner, width)) for x in ("gate", "up")]
    if kind in ("qwen3", "gemma3_text"):
        layer += [(f"self_attn.{x}_norm", f"attn_{x}_norm", (size,)) for x in "qk"]
    if kind in ("gemma2", "gemma3_text"):
        layer.append(("post_attention_layernorm", "post_attention_norm", (width,)))
        layer.append(("pre_feedforward_layernorm", "ffn_norm", (width,)))
        layer.append(("post_feedforward_layernorm", "post_ffw_norm", (width,)))
    else:
        layer.append(("post_attention_layernorm", "ffn_norm", (width,)))
    yield "model.embed_tokens", "token_embd", (config["vocab_size"], width)
    for number in range(config["num_hidden_layers"]):
        yield from ((f"model.layers.{number}.{x}", f"blk.{number}.{y}", z) for x, y, z in layer)
    yield "model.norm", "output_norm", (width,)
    if not config["tie_word_embeddings"]:
        yield "lm_head", "output", (config["vocab_size"], width)


def weights_of(config, seed=0):
    """The float32 weights, as transformers names and stores them."""
    weights, kind = {}, config["model_type"]
    for module, name, shape in _modules(config):
        random = np.random.RandomState([seed, zlib.crc32(module.encode())])
        values = random.standard_normal(shape)
        gain = 0.2 * values + (0 if kind.startswith("gemma") else 1)
        weights[f"{module}.weight"] = values / math.sqrt(shape[1]) if shape[1:] else gain
        is_qkv = name.endswith(("attn_q", "attn_k", "attn_v"))
        is_attention = is_qkv or name.endswith("attn_output")
        if (kind == "qwen2" and is_qkv) or (config.get("attention_bias") and is_attention):
            weights[f"{module}.bias"] = 0.3 * random.standard_normal(shape[0])
    return {name: x.astype(np.float32) for name, x in weights.items()}


def write_folder(folder, model_type="llama", dtype="float32", *, seed=0, shards=1, **settings):
    """A transformers folder, with a tokenizer. `dtype` may also be float16 or bfloat16."""
    folder, config = Path(folder), config_of(model_type, **settings)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    stored = ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype
    weights = {name: x.astype(stored) for name, x in weights_of(config, seed).items()}
    files = [f"model-{n + 1:05}-of-{shards:05}.safetensors" for n in range(shards)]
    files = files if shards > 1 else ["model.safetensors"]
    places = {name: files[n % shards] for n, name in enumerate(weights)}
    for file in files:
        shard = {name: x for name, x in weights.items() if places[name] == file}
        safetensors.numpy.save_file(shard, folder / file, {"format": "pt"})
    if shards > 1:
        index = {"metadata": {}, "weight_map": places}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    write_tokenizer(folder)
    return folder


def write_tokenizer(folder):
    ids = {token: number for number, token in enumerate(TOKENS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ids, MERGES))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(CONTROL_TOKENS)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": CONTROL_TOKENS[0],
        "eos_token": CONTROL_TOKENS[2],
        "chat_template": CHATML,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def write_gguf(
    path,
    model_type="llama",
    tensor_type="F32",
    *,
    seed=0,
    parts=1,
    fields=(),
    tensors=(),
    **settings,
):
    """A GGUF file by the conventions of llama.cpp's converter. Returns the path of its first part.

    Matrices have the `tensor_type`, such as "Q4_0". `fields` and `tensors` add to the file's own or
    replace them, and None removes one. Such a tensor is an array, or its bytes and their type.
    """
    config = config_of(model_type, **settings)
    architecture = {"mistral": "llama", "gemma3_text": "gemma3"}.get(model_type, model_type)
    own, factors = _gguf_settings(config)
    arrays = factors | _gguf_tensors(config, seed, tensor_type) | dict(tensors)
    arrays = {name: x for name, x in arrays.items() if x is not None}
    metadata = {f"{architecture}.{key}": x for key, x in own.items()} | _gguf_tokenizer(config)
    per_part = math.ceil(len(arrays) / parts) if parts > 1 else 0
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=per_part)
    del writer.kv_data[0]["general.architecture"]
    for key, value in ({"general.architecture": architecture} | metadata | dict(fields)).items():
        if type(value) is int:
            writer.add_uint32(key, value)
        elif value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, x in arrays.items():
        values, kind = x if isinstance(x, tuple) else (x, None)
        writer.add_tensor(name, values, raw_dtype=kind and gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(Path(path))[0]


def _gguf_tensors(config, seed, tensor_type):
    weights, tensors, size = weights_of(config, seed), {}, head_size_of(config)
    for module, name, _ in _modules(config):
        for kind in "weight", "bias":
            if (x := weights.get(f"{module}.{kind}")) is None:
                continue
            if config["model_type"] in ("llama", "mistral") and name.endswith(("_q", "_k")):
                x = x.reshape(len(x) // size, 2, size // 2, -1).swapaxes(1, 2).reshape(x.shape)
            if config["model_type"].startswith("gemma") and name.endswith("norm"):
                x = x + 1
            if x.ndim == 2:
                x = gguf.quantize(x, gguf.GGMLQuantizationType[tensor_type]), tensor_type
            tensors[f"{name}.{kind}"] = x
    return tensors


def _gguf_settings(config):
    """The architecture's keys, and the tensors of rotary factors."""
    size, scaling = head_size_of(config), config.get("rope_scaling") or {}
    turning = int(size * config.get("partial_rotary_factor", 1))
    kind, factors = scaling.get("rope_type"), {}
    length = (scaling | config).get("original_max_position_embeddings")
    own = {
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "block_count": config["num_hidden_layers"],
        "feed_forward_length": config["intermediate_size"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.key_length": size,
        "attention.value_length": size,
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "attention.sliding_window": config.get("sliding_window"),
        "attention.sliding_window_pattern": config.get("sliding_window_pattern"),
        "attn_logit_softcapping": config.get("attn_logit_softcapping"),
        "final_logit_softcapping": config.get("final_logit_softcapping"),
        "rope.dimension_count": turning,
        "rope.freq_base": config["rope_theta"],
        "rope.freq_base_swa": config.get("rope_local_base_freq"),
        "rope.scaling.original_context_length": length,
    }
    if kind in ("linear", "yarn"):
        own |= {"rope.scaling.type": kind, "rope.scaling.factor": scaling["factor"]}
    elif kind == "llama3":
        turns = length / (2 * np.pi * config["rope_theta"] ** (np.arange(0, turning, 2) / turning))
        ends = scaling["low_freq_factor"], scaling["high_freq_factor"]
        factors["rope_freqs.weight"] = 1 / np.interp(turns, ends, [1 / scaling["factor"], 1])
    elif kind == "longrope":
        growth = math.log(config["max_position_embeddings"] / length)
        own["rope.scaling.attn_factor"] = math.sqrt(1 + growth / math.log(length))
        factors = {f"rope_factors_{x}.weight": scaling[f"{x}_factor"] for x in ("long", "short")}
    return own, {name: np.array(x, np.float32) for name, x in factors.items()}


def _gguf_tokenizer(config):
    spare = [f"[PAD{n}]" for n in range(len(TOKENS), config["vocab_size"])]
    kinds = [3 if x in CONTROL_TOKENS else 1 for x in TOKENS] + [5] * len(spare)
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": TOKENS + spare,
        "tokenizer.ggml.token_type": kinds,
        "tokenizer.ggml.merges": [" ".join(pair) for pair in MERGES],
        "tokenizer.ggml.bos_token_id": 0,
        "tokenizer.ggml.eos_token_id": 2,
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": CHATML,
    }
