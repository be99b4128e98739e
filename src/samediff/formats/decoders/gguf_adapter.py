"""LoRA adapters as a GGUF file, which llama.cpp applies to the model's own file.

A matrix `blk.0.attn_q.weight` has the factors `blk.0.attn_q.weight.lora_a`, of (rank, inputs), and
`.lora_b`, of (outputs, rank). Their product is scaled by alpha / rank, or by 1 if alpha is 0.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from samediff.core.dtypes import FLOAT32, Array
from samediff.core.errors import FormatError, ShapeError, UnsupportedError
from samediff.editing.lora.modules import Factors
from samediff.formats.decoders.builder import EMBEDDING
from samediff.formats.decoders.description import DecoderConfig
from samediff.formats.decoders.gguf_file import FLOAT_TYPES, GgufFile, open_gguf
from samediff.formats.decoders.gguf_model import has_paired_rows, weight_name
from samediff.formats.decoders.gguf_writing import (
    gguf_module,
    gguf_rows,
    name_in_gguf,
    planned,
    write_gguf,
)
from samediff.formats.reading import reading

_ALPHA = "adapter.lora.alpha"
_KIND = {"general.type": "adapter", "adapter.type": "lora"}


def write(factors: Mapping[str, Factors], config: DecoderConfig, path: Path) -> None:
    ((alpha, _),) = Counter(x.scale * len(x.a) for x in factors.values()).most_common(1)
    tensors = {}
    for module, (a, b, scale) in factors.items():
        weight = f"{module}.weight"
        name, rows = name_in_gguf(config, weight), gguf_rows(config, weight, len(b))
        tensors[f"{name}.lora_a"] = planned(a.astype(FLOAT32))
        # The file has one alpha, so B makes up for any other.
        tensors[f"{name}.lora_b"] = planned((b[rows] * (scale * len(a) / alpha)).astype(FLOAT32))
    types = gguf_module().GGUFValueType
    fields = {key: (x, [types.STRING]) for key, x in _KIND.items()}
    write_gguf(path, config.architecture, {**fields, _ALPHA: (alpha, [types.FLOAT32])}, tensors)


def read(path: Path, config: DecoderConfig) -> dict[str, Factors]:
    with reading(path):
        file = open_gguf(path)
        alpha, found = _checked_alpha(file, config), {}
        for name in dict.fromkeys(x.rpartition(".")[0] for x in file.tensors):
            weight = weight_name(config.architecture, name) or ""
            if not weight.endswith(".weight") or weight == f"{EMBEDDING}.weight":
                raise UnsupportedError(f"{path} adapts {name!r}, which is not supported")
            a, b = (_factor(file, f"{name}.lora_{letter}") for letter in "ab")
            if has_paired_rows(config.architecture, weight) and len(b) % config.head_size:
                raise ShapeError(f"{name!r} of {path} does not fit the model's heads")
            b = b[np.argsort(gguf_rows(config, weight, len(b)))]
            found[weight.removesuffix(".weight")] = Factors(a, b, alpha / len(a) if alpha else 1.0)
        if not found or 2 * len(found) != len(file.tensors):
            raise FormatError(f"{path} must hold just the two factors of each adapter")
        return found


def _checked_alpha(file: GgufFile, config: DecoderConfig) -> float:
    path, fields = file.path, file.fields
    if any(fields.get(key) != x for key, x in _KIND.items()):
        raise FormatError(f"{path} is a GGUF file, but not a LoRA adapter")
    if (architecture := fields.get("general.architecture")) != config.architecture:
        raise FormatError(f"{path} adapts a {architecture} model, not a {config.architecture} one")
    if fields.get("adapter.alora.invocation_tokens"):
        raise UnsupportedError(f"{path} is an activated LoRA, which is not supported")
    if not isinstance(alpha := fields.get(_ALPHA, 0), int | float) or not 0 <= alpha < math.inf:
        raise FormatError(f"{_ALPHA} of {path} must be a number of at least 0, got {alpha!r:.40}")
    return alpha


def _factor(file: GgufFile, name: str) -> Array:
    tensor = file.tensors.get(name)
    if tensor is None or len(tensor.array.shape) != 2:
        raise FormatError(f"{file.path} lacks the matrix {name!r}")
    values, gguf = tensor.array.read(), gguf_module()
    if tensor.type not in FLOAT_TYPES:
        values = gguf.dequantize(values, gguf.GGMLQuantizationType[tensor.type.upper()])
    return values.astype(FLOAT32)
