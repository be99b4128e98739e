"""The decoder in a GGUF file, with its weights under the names that transformers gives them."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path

from samediff.core.dtypes import Array
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.decoders.architectures import ARCHITECTURES, checked
from samediff.formats.decoders.description import Decoder, StoredWeight
from samediff.formats.decoders.gguf_config import ROTARY_FACTORS, read_config
from samediff.formats.decoders.gguf_file import FLOAT_TYPES, GgufTensor, open_gguf
from samediff.formats.decoders.settings import Settings
from samediff.primitives.blocks.ggml import LAYOUTS

_OUTER_MODULES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
}
_LAYER_MODULES = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_qkv": "self_attn.qkv_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}
_FOUR_NORMS = {
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}
_OWN_MODULES = {
    "gemma2": _FOUR_NORMS,
    "gemma3": _FOUR_NORMS,
    "phi3": {"ffn_up": "mlp.gate_up_proj"},
}
_TENSOR_NAME = re.compile(r"(?:blk\.(\d+)\.)?(\w+)\.(weight|bias)")


def layer_modules(architecture: str) -> dict[str, str]:
    """The name in transformers of each module of a layer, by its name in GGUF."""
    return _LAYER_MODULES | _OWN_MODULES.get(architecture, {})


def weight_name(architecture: str, tensor: str) -> str | None:
    """The name in transformers of a GGUF file's tensor. None if the decoder has no such weight."""
    if not (parts := _TENSOR_NAME.fullmatch(tensor)):
        return None
    layer, module, kind = parts.groups()
    if layer is None:
        return f"{_OUTER_MODULES[module]}.{kind}" if module in _OUTER_MODULES else None
    found = layer_modules(architecture).get(module)
    return found and f"model.layers.{layer}.{found}.{kind}"


def tensor_name(architecture: str, weight: str) -> str | None:
    """The inverse of `weight_name`."""
    path, _, kind = weight.rpartition(".")
    modules, prefix = _OUTER_MODULES, ""
    if parts := re.fullmatch(r"model\.layers\.(\d+)\.(.+)", path):
        modules, prefix, path = layer_modules(architecture), f"blk.{parts[1]}.", parts[2]
    return next((f"{prefix}{key}.{kind}" for key, x in modules.items() if x == path), None)


def has_paired_rows(architecture: str, weight: str) -> bool:
    """Whether GGUF has the rows that turn together side by side, not half a head apart."""
    return architecture == "llama" and weight.split(".")[-2] in ("q_proj", "k_proj")


def read_gguf(path: Path) -> Decoder:
    file = open_gguf(path)
    general = Settings(file.path, file.fields)
    if general.get("general.type") == "adapter":
        raise UnsupportedError(f"{path} is a GGUF adapter, not a model; load the merged model")
    if (architecture := ARCHITECTURES.get(general.text("general.architecture"))) is None:
        raise general.unsupported("general.architecture", f"we read {', '.join(ARCHITECTURES)}")
    if "token_embd.weight" not in file.tensors:
        raise FormatError(f"{path} lacks the tensor 'token_embd.weight'")
    config = read_config(file, architecture, file.tensors["token_embd.weight"].array.shape[0])
    turning, weights = 2 * len(config.layers[0].rotary.frequencies), {}
    for key, tensor in file.tensors.items():
        if key in ROTARY_FACTORS:
            continue
        if not (name := weight_name(architecture.name, key)) or name in weights:
            raise UnsupportedError(
                f"{path} has the tensor {key!r}, which {architecture.name} lacks"
            )
        if tensor.type not in FLOAT_TYPES and tensor.type not in LAYOUTS:
            known = ", ".join([*FLOAT_TYPES, *LAYOUTS]).upper()
            raise UnsupportedError(
                f"{path} has {key!r} in the type {tensor.type.upper()}, which is not supported; "
                f"we read {known}"
            )
        is_paired = has_paired_rows(architecture.name, name)
        weights[name] = partial(_read, tensor, config.head_size, turning if is_paired else 0)
    factors = {key: x.array.read() for key, x in file.tensors.items() if key in ROTARY_FACTORS}
    return checked(Decoder(config, weights, file.path, file.fields, file.field_types, factors))


def _read(tensor: GgufTensor, head_size: int, paired: int) -> StoredWeight:
    values = tensor.array.read()
    # The builder reports a weight that is not made of heads.
    if paired and len(values) % head_size == 0:
        _separate_pairs(values.reshape(len(values) // head_size, head_size, -1)[:, :paired])
    return StoredWeight(values, None if tensor.type in FLOAT_TYPES else tensor.type)


def _separate_pairs(heads: Array) -> None:
    """Put the even rows of each head before the odd ones, in place."""
    count = heads.shape[1]
    heads[:] = heads[:, [*range(0, count, 2), *range(1, count, 2)]]
