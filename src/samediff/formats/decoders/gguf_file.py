"""The metadata and the tensors of a GGUF file, which may be split into parts."""

from __future__ import annotations

import itertools
import os
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from samediff.core import limits
from samediff.core.dtypes import UINT8
from samediff.core.errors import FormatError, ModelNotFoundError, UnsupportedError
from samediff.core.extras import extra_module
from samediff.formats import sniffing
from samediff.formats.decoders.settings import Settings
from samediff.formats.decoders.stored_array import StoredArray, cut_short
from samediff.formats.reading import opened

FLOAT_TYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
# The magic, the version, and the counts of tensors and of keys.
_START = struct.Struct("<4sIQQ")
_PART_NAME = re.compile(r"(.*)-\d{5}-of-\d{5}(\.gguf)", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class GgufTensor:
    # In lower case, such as "f16" or "q4_0".
    type: str
    # Floats, or else the bytes of each row.
    array: StoredArray


@dataclass(frozen=True)
class GgufFile:
    # The first part.
    path: Path
    fields: dict[str, Any]
    # Each field's `gguf.GGUFValueType`, followed by that of its elements if it is an array.
    field_types: dict[str, list[Any]]
    tensors: dict[str, GgufTensor]


def open_gguf(file: Path) -> GgufFile:
    """Read the header of a file, and those of its other parts. The tensors stay on disk."""
    named = _open_part(file)
    count = Settings(file, named.fields).optional_count("split.count") or 1
    if count == 1:
        return named
    if not (name := _PART_NAME.fullmatch(file.name)):
        raise FormatError(
            f"{file} is one of {count} parts, so its name must end like -00001-of-{count:05}.gguf"
        )
    parts = []
    for number in range(count):
        path = file.with_name(f"{name[1]}-{number + 1:05}-of-{count:05}{name[2]}")
        if not os.path.isfile(path):
            raise ModelNotFoundError(
                f"there is no file {path}, which is part {number + 1} of {count}"
            )
        parts.append(part := named if path == file else _open_part(path))
        if (part.fields.get("split.no"), part.fields.get("split.count")) != (number, count):
            raise FormatError(f"{path} is not part {number + 1} of {count}, as its name says")
    tensors = {key: x for part in parts for key, x in part.tensors.items()}
    first, found = parts[0], sum(len(x.tensors) for x in parts)
    if not found == len(tensors) == first.fields.get("split.tensors.count", found):
        raise FormatError(f"the parts of {first.path} do not belong together: their tensors differ")
    return GgufFile(first.path, first.fields, first.field_types, tensors)


def _open_part(file: Path) -> GgufFile:
    gguf = extra_module("gguf", "reading a GGUF file", "text")
    from samediff.formats.decoders.gguf_header import Header

    with opened(file) as stream:
        status = os.fstat(stream.fileno())
        _check_start(file, stream.read(sniffing.START))
    limits.current_usage().file_sizes[file.resolve()] = status.st_size
    header, tensors = Header(file), {}
    for name, kind, shape, offset in header.entries:
        if name in tensors:
            raise FormatError(f"{file} is a damaged GGUF file: it has the tensor {name!r} twice")
        if (type_name := kind.name.lower()) in FLOAT_TYPES:
            dtype = np.dtype(FLOAT_TYPES[type_name])
        else:
            dtype, shape = UINT8, gguf.quant_shape_to_byte_shape(shape, kind)
        tensors[name] = GgufTensor(type_name, StoredArray(file, status, offset, dtype, shape))
    in_order = sorted(tensors.items(), key=lambda item: item[1].array.offset)
    for (name, x), (other, y) in itertools.pairwise(in_order):
        if x.array.offset + x.array.nbytes > y.array.offset:
            raise FormatError(f"{file} is a damaged GGUF file: {name!r} and {other!r} overlap")
    fields = header.values()
    return GgufFile(file, fields, {key: header.fields[key].types for key in fields}, tensors)


def _check_start(file: Path, start: bytes) -> None:
    if not sniffing.GGUF_MAGIC.startswith(start[:4]):
        raise FormatError(f"{file} is {sniffing.failed_download(start) or 'not a GGUF file'}")
    if len(start) < _START.size:
        raise cut_short(file, len(start), _START.size)
    version = _START.unpack_from(start)[1]
    if version in (2 << 24, 3 << 24):
        raise UnsupportedError(f"{file} is a big-endian GGUF file, which is not supported")
    if version not in (2, 3):
        raise UnsupportedError(f"{file} is damaged, or has GGUF version {version}; we read 2 and 3")
