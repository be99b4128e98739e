"""The `gguf` library's reader, with bounds checks, and fast on a vocabulary's long arrays.

As it comes, it makes a view of the file for each element of an array, which takes seconds and
hundreds of megabytes, and it reads past the end of a file without noticing.
"""

from __future__ import annotations

import struct
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from samediff.core import limits
from samediff.core.dtypes import Array
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.decoders.stored_array import cut_short

_LENGTH = struct.Struct("<Q")
# What Python needs for an element of a list, and the least that a key or a tensor takes in a file.
_ELEMENT_BYTES, _ENTRY_BYTES = 64, 13
_MAX_RANK = 4
_VALUE_TYPES = frozenset(gguf.GGUFValueType)


class Header(gguf.GGUFReader):
    """It maps the file, so take what is needed from it, and drop it."""

    def __init__(self, file: Path) -> None:
        self._file = file
        super().__init__(file)

    def values(self) -> dict[str, Any]:
        """The metadata, as Python values, but for arrays of strings, which are NumPy's."""
        return {key: _value_of(field) for key, field in self.fields.items() if key[:5] != "GGUF."}

    def _damaged(self, problem: str) -> FormatError:
        return FormatError(f"{self._file} is a damaged GGUF file: {problem}")

    def _require(self, end: int) -> None:
        if end > len(self.data):
            raise cut_short(self._file, len(self.data), end)

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Array:
        self._require(int(offset) + np.dtype(dtype).itemsize * int(count))
        return np.frombuffer(self.data, dtype, int(count), int(offset))

    def _push_field(self, field: gguf.ReaderField, skip_sum: bool = False) -> int:
        if field.name in self.fields:
            raise self._damaged(f"it has the key {field.name[:80]!r} twice")
        if field.name == "general.alignment":
            alignment = field.contents() if field.types == [gguf.GGUFValueType.UINT32] else 0
            if alignment.bit_count() != 1:
                raise self._damaged("its alignment is not a power of two")
        return super()._push_field(field, skip_sum)

    def _expect(self, offset: int, count: int) -> None:
        self._require(offset + int(count) * _ENTRY_BYTES)
        limits.current_usage().expect_nodes(int(count))

    def _build_fields(self, offs: int, count: int) -> int:
        self._expect(offs, count)
        try:
            return super()._build_fields(offs, count)
        except UnicodeDecodeError:
            raise self._damaged("a key is not text") from None

    def _build_tensor_info(self, offs: int, count: int) -> tuple[int, list[gguf.ReaderField]]:
        self._expect(offs, count)
        try:
            return super()._build_tensor_info(offs, count)
        except UnicodeDecodeError:
            raise self._damaged("a tensor's name is not text") from None

    def _get_tensor_info_field(self, orig_offs: int) -> gguf.ReaderField:
        field = super()._get_tensor_info_field(orig_offs)
        sizes = field.parts[3]
        if not 1 <= len(sizes) <= _MAX_RANK or not sizes.all():
            raise self._damaged(f"the tensor {field.name[:80]!r} has an impossible shape")
        return field

    def _build_tensors(self, start_offs: int, fields: list[gguf.ReaderField]) -> None:
        """List each tensor's name, type, shape and offset, with no view of its data."""
        self.entries: list[tuple[str, gguf.GGMLQuantizationType, tuple[int, ...], int]] = []
        for field in fields:
            sizes, (number,), (offset,) = (x.tolist() for x in field.parts[3:])
            if number not in gguf.GGML_QUANT_SIZES:
                raise UnsupportedError(
                    f"{self._file} has {field.name!r} in the unknown tensor type {number}"
                )
            kind = gguf.GGMLQuantizationType(number)
            if sizes[0] % gguf.GGML_QUANT_SIZES[kind][0] or offset % int(self.alignment):
                raise self._damaged(f"the tensor {field.name!r} is not in whole, aligned blocks")
            self.entries.append((field.name, kind, tuple(sizes[::-1]), int(start_offs) + offset))

    def _get_field_parts(
        self, orig_offs: int, raw_type: int
    ) -> tuple[int, list[Any], list[int], list[gguf.GGUFValueType]]:
        """An array is one part: a list of strings, or a view of numbers."""
        if self._value_type(raw_type) != gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        kind = self._value_type(self._get(orig_offs, np.uint32)[0])
        count, start = int(self._get(orig_offs + 4, np.uint64)[0]), orig_offs + 12
        if kind == gguf.GGUFValueType.ARRAY:
            raise UnsupportedError(f"{self._file} has an array of arrays, which is not supported")
        self._require(start + count)
        limits.current_usage().add_bytes(count * _ELEMENT_BYTES)
        elements: Any
        if kind == gguf.GGUFValueType.STRING:
            elements, end = self._strings(start, count)
        else:
            elements = self._get(start, self.gguf_scalar_to_np[kind], count)
            end = start + elements.nbytes
        return end - orig_offs, [elements], [0], [gguf.GGUFValueType.ARRAY, kind]

    def _value_type(self, number: int) -> gguf.GGUFValueType:
        if int(number) not in _VALUE_TYPES:
            raise self._damaged(f"a value has the unknown type {number}")
        return gguf.GGUFValueType(int(number))

    def _strings(self, offset: int, count: int) -> tuple[list[str], int]:
        content, strings = self.data.data, []
        for _ in range(count):
            self._require(start := offset + _LENGTH.size)
            self._require(offset := start + _LENGTH.unpack_from(content, offset)[0])
            strings.append(str(content[start:offset], "utf-8", "replace"))
        return strings, offset


def _value_of(field: gguf.ReaderField) -> Any:
    content: Any = field.parts[-1]
    if field.types[0] == gguf.GGUFValueType.STRING:
        return str(content.data, "utf-8", "replace")
    if field.types[0] == gguf.GGUFValueType.ARRAY:
        # A vocabulary is kept for saving, and takes a quarter of the memory in this form.
        is_text = isinstance(content, list)
        return np.array(content, np.dtypes.StringDType()) if is_text else content.tolist()
    return content.item()
