"""What the writers of GGUF models and adapters share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from samediff.core.dtypes import Array, DType
from samediff.core.errors import UnsupportedError
from samediff.core.extras import extra_module
from samediff.formats.atomic import replacing
from samediff.formats.decoders.description import DecoderConfig
from samediff.formats.decoders.gguf_file import FLOAT_TYPES
from samediff.formats.decoders.gguf_model import has_paired_rows, tensor_name

_FLOAT_NAMES = {np.dtype(dtype): name for name, dtype in FLOAT_TYPES.items()}


class PlannedTensor(NamedTuple):
    """A tensor whose data is made only when it is written, so that one exists at a time."""

    # In lower case, such as "f16" or "q4_0".
    type: str
    # In values, not bytes.
    shape: tuple[int, ...]
    data: Callable[[], Array]


def gguf_module() -> Any:
    return extra_module("gguf", "writing a GGUF file", "text")


def float_type(dtype: DType) -> str:
    return _FLOAT_NAMES[dtype]


def planned(array: Array) -> PlannedTensor:
    return PlannedTensor(float_type(array.dtype), array.shape, lambda: array)


def name_in_gguf(config: DecoderConfig, weight: str) -> str:
    if (name := tensor_name(config.architecture, weight)) is None:
        raise UnsupportedError(f"a {config.architecture} GGUF file has no place for {weight!r}")
    return name


def gguf_rows(config: DecoderConfig, weight: str, count: int) -> Array:
    """For each row of a weight in a GGUF file, its number in transformers."""
    rows = np.arange(count)
    if has_paired_rows(config.architecture, weight):
        half = len(config.layers[0].rotary.frequencies)
        turning = rows.reshape(-1, config.head_size)[:, : 2 * half]
        turning[:] = turning[:, np.arange(2 * half).reshape(2, half).T.ravel()]
    return rows


def write_gguf(
    path: Path,
    architecture: str,
    fields: Mapping[str, tuple[Any, list[Any]]],
    tensors: Mapping[str, PlannedTensor],
) -> None:
    """Each field is a value and its `gguf.GGUFValueType`, followed by that of any elements."""
    gguf = gguf_module()
    with replacing(path) as partial, closing(gguf.GGUFWriter(partial, architecture)) as writer:
        for key, (value, types) in fields.items():
            writer.add_key_value(key, value, *types)
        for name, tensor in tensors.items():
            kind = gguf.GGMLQuantizationType[tensor.type.upper()]
            shape = gguf.quant_shape_to_byte_shape(tensor.shape, kind)
            writer.add_tensor_info(name, shape, np.dtype(np.uint8), int(np.prod(shape)), kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for tensor in tensors.values():
            writer.write_tensor_data(np.ascontiguousarray(tensor.data()).view(np.uint8))
