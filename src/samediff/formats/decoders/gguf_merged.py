"""Writes a decoder's graph as a GGUF file, with its adapters merged into their matrices."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from samediff.core.dtypes import FLOAT32, UINT8, Array
from samediff.core.errors import ArgumentError, NonFiniteError, UnsupportedError
from samediff.editing.lora.modules import Factors
from samediff.editing.lora.structure import find_adapters
from samediff.editing.quantisation import rounding
from samediff.editing.quantisation.stored import codes_of, shape_of, value_of
from samediff.formats.decoders.description import Decoder, DecoderConfig
from samediff.formats.decoders.gguf_file import FLOAT_TYPES
from samediff.formats.decoders.gguf_writing import (
    PlannedTensor,
    float_type,
    gguf_module,
    gguf_rows,
    name_in_gguf,
    planned,
    write_gguf,
)
from samediff.formats.decoders.graph_weights import adapters_to_save, weight_named
from samediff.graph.graph import Graph, Tensor

_MERGED_TYPES = "q8_0", "f16", "f32"
_FILE_TYPES = {"f32": "ALL_F32", "f16": "MOSTLY_F16", "bf16": "MOSTLY_BF16", "q8_0": "MOSTLY_Q8_0"}
# These describe the source's layout, or are written anyway.
_DROPPED_KEYS = "split.", "general.alignment", "general.architecture"


def check_mergeable(decoder: Decoder, advice: str) -> None:
    if not decoder.fields:
        raise UnsupportedError(
            f"a merged GGUF file needs a model from a GGUF file, but {decoder.path} is a folder; "
            f"to save the adapters alone {advice}, or else tune the model's GGUF file"
        )


def write_merged(graph: Graph, decoder: Decoder, path: Path, tensor_type: str | None) -> None:
    """Nothing is read from the source file, which may be gone, or be `path` itself."""
    check_mergeable(decoder, "call save_lora")
    if tensor_type not in (None, *_MERGED_TYPES):
        raise ArgumentError(
            f"tensor_type must be one of {', '.join(_MERGED_TYPES)}, got {tensor_type!r}"
        )
    config = decoder.config
    with graph.frozen_state():
        adapters = adapters_to_save(graph) if find_adapters(graph) else {}
        factors = {f"{module}.weight": x for module, x in adapters.items()}
        decoded = {codes_of(x): x for x in graph.tensors.values()}
        tensors = {name: planned(x) for name, x in decoder.other_tensors.items()}
        for name in decoder.weights:
            weight = weight_named(graph, name)
            tensor = _as_stored(weight, decoded.get(weight, weight))
            if name in factors:
                tensor = _merged(tensor, factors[name], tensor_type, name)
            tensors[name_in_gguf(config, name)] = _in_gguf_order(tensor, config, name)
        write_gguf(path, config.architecture, _fields(decoder, tensors), tensors)


def _as_stored(weight: Tensor, decoded: Tensor) -> PlannedTensor:
    node = decoded.producer
    if node is not None and weight.type.dtype == UINT8:
        kind = node.arguments["format"]
    else:
        kind = float_type(weight.type.dtype)
    return PlannedTensor(kind, shape_of(decoded) or (), lambda: value_of(weight))


def _merged(base: PlannedTensor, factors: Factors, kind: str | None, name: str) -> PlannedTensor:
    chosen = kind or _type_that_holds(base, factors)
    if chosen == "q8_0" and base.shape[1] % rounding.BLOCK:
        chosen = "f16"

    def data() -> Array:
        before = _floats(base)
        values = before + _update(factors)
        if not abs(values).max() <= np.finfo(FLOAT_TYPES.get(chosen, np.float16)).max:
            raise NonFiniteError(f"{name!r} would have values that are not finite in {chosen}")
        if chosen == "q8_0":
            return rounding.updated_q8_0(values, before)
        return np.asarray(values, FLOAT_TYPES[chosen])

    return PlannedTensor(chosen, base.shape, data)


def _type_that_holds(base: PlannedTensor, factors: Factors) -> str:
    """Q8_0 if the update is about half of its step or more. Below that, rounding would drown it."""
    if base.type in FLOAT_TYPES:
        return "f32" if base.type == "f32" else "f16"
    steps = abs(rounding.in_blocks(_floats(base))).max(-1) / 127
    return "q8_0" if np.square(_update(factors)).mean() > np.square(steps / 2).mean() else "f16"


def _update(factors: Factors) -> Array:
    update: Array = (factors.b * factors.scale) @ factors.a
    return update


def _floats(tensor: PlannedTensor) -> Array:
    if tensor.type in FLOAT_TYPES:
        return tensor.data().astype(FLOAT32)
    gguf = gguf_module()
    values: Array = gguf.dequantize(tensor.data(), gguf.GGMLQuantizationType[tensor.type.upper()])
    return values


def _in_gguf_order(tensor: PlannedTensor, config: DecoderConfig, name: str) -> PlannedTensor:
    return tensor._replace(data=lambda: tensor.data()[gguf_rows(config, name, tensor.shape[0])])


def _fields(
    decoder: Decoder, tensors: Mapping[str, PlannedTensor]
) -> dict[str, tuple[Any, list[Any]]]:
    """The source's metadata, but with the file type of most of the layers' weights."""
    gguf, counts = gguf_module(), Counter[str]()
    # The library cannot write an empty array, which says no more than a missing key.
    fields = {
        key: (value.tolist() if isinstance(value, np.ndarray) else value, decoder.field_types[key])
        for key, value in decoder.fields.items()
        if not key.startswith(_DROPPED_KEYS) and np.size(value)
    }
    for name, tensor in tensors.items():
        counts[tensor.type] += math.prod(tensor.shape) * name.startswith("blk.")
    uint32 = [gguf.GGUFValueType.UINT32]
    if file_type := _FILE_TYPES.get(counts.most_common(1)[0][0]):
        fields["general.file_type"] = gguf.LlamaFileType[file_type], uint32
    if counts.keys() - FLOAT_TYPES.keys():
        fields.setdefault("general.quantization_version", (gguf.GGML_QUANT_VERSION, uint32))
    return fields
