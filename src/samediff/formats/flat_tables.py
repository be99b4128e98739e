"""Dataclasses to and from FlatBuffers. A dataclass is a table, with its fields in slot order.

@dataclass
class Metadata:
    name: str = one(str, "")
    sizes: list[int] = many(np.int32)
"""

from __future__ import annotations

import dataclasses
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import flatbuffers
import numpy as np
from flatbuffers import number_types
from flatbuffers.table import Table

from samediff.core.errors import UnsupportedError

_Table = TypeVar("_Table")

_NUMBERS = {
    np.bool_: number_types.BoolFlags,
    np.int8: number_types.Int8Flags,
    np.int32: number_types.Int32Flags,
    np.int64: number_types.Int64Flags,
    np.uint8: number_types.Uint8Flags,
    np.uint16: number_types.Uint16Flags,
    np.uint32: number_types.Uint32Flags,
    np.uint64: number_types.Uint64Flags,
    np.float32: number_types.Float32Flags,
    np.float64: number_types.Float64Flags,
}
_OFFSET = number_types.UOffsetTFlags
# What reading raises where an offset or a length is damaged.
DAMAGE = struct.error, ValueError, TypeError, IndexError


def one(kind: Any, default: Any = 0) -> Any:
    """A field. `kind` is a NumPy scalar type, `str`, `bytes` or a table."""
    return dataclasses.field(default=default, metadata={"kind": kind, "many": False})


def many(kind: Any, *, optional: bool = False) -> Any:
    metadata = {"kind": kind, "many": True}
    return dataclasses.field(
        default_factory=(lambda: None) if optional else list, metadata=metadata
    )


def union(members: Mapping[int, type]) -> Any:
    """A field that holds one of these tables, or an `Undeclared`. It takes two slots."""
    return dataclasses.field(default=None, metadata={"members": members})


@dataclass
class Strict:
    """The base of a table that records which slots are filled beyond those that it declares."""

    undeclared: list[int] = dataclasses.field(default_factory=list, kw_only=True)


@dataclass
class Undeclared(Strict):
    """A member of a union that the schema does not list."""


def _slots(kind: Any) -> tuple[list[tuple[int, dataclasses.Field[Any]]], int]:
    """Each field with its slot, and the number of slots. A union's number comes before its slot."""
    found, slot = [], 0
    for each in dataclasses.fields(kind):
        if each.metadata:
            slot += 1 + ("members" in each.metadata)
            found.append((slot - 1, each))
    return found, slot


def decode(kind: type[_Table], content: bytes) -> _Table:
    """The root table. Its `bytes` fields are views of the content. Raises one of `DAMAGE`."""
    root: _Table = _Decoder(content).table(kind, Table(content, 0).Indirect(0))
    return root


class _Decoder:
    def __init__(self, content: bytes) -> None:
        self._content = content
        # Offsets may lead to one place many times, so a small file could decode to any size.
        self._budget = 16 * len(content)

    def table(self, kind: Any, position: int) -> Any:
        table, (slots, count), found = Table(self._content, position), _slots(kind), {}
        self._spend(4)
        for slot, each in slots:
            if not (offset := table.Offset(4 + 2 * slot)):
                continue
            if "members" in each.metadata:
                number = table.GetSlot(2 + 2 * slot, 0, _NUMBERS[np.uint8])
                member = each.metadata["members"].get(number, Undeclared)
                found[each.name] = self._single(member, table, offset) if number else None
            else:
                read = self._vector if each.metadata["many"] else self._single
                found[each.name] = read(each.metadata["kind"], table, offset)
        if issubclass(kind, Strict):
            vtable = position - table.Get(number_types.SOffsetTFlags, position)
            stored = table.Get(number_types.VOffsetTFlags, vtable) // 2 - 2
            self._spend(max(stored, 0))
            found["undeclared"] = [x for x in range(count, stored) if table.Offset(4 + 2 * x)]
        return kind(**found)

    def _single(self, kind: Any, table: Table, offset: int) -> Any:
        if kind is bytes:
            self._spend(table.VectorLen(offset))
            return table.GetVectorAsNumpy(_NUMBERS[np.uint8], offset)
        if kind in _NUMBERS:
            return table.Get(_NUMBERS[kind], table.Pos + offset)
        return self._referred(kind, table, table.Pos + offset)

    def _vector(self, kind: Any, table: Table, offset: int) -> Any:
        count, start = table.VectorLen(offset), table.Vector(offset)
        self._spend(count)
        if kind in _NUMBERS:
            return table.GetVectorAsNumpy(_NUMBERS[kind], offset).tolist() if count else []
        return [self._referred(kind, table, start + 4 * i) for i in range(count)]

    def _referred(self, kind: Any, table: Table, position: int) -> Any:
        if kind is not str:
            return self.table(kind, table.Indirect(position))
        text = table.String(position)
        if len(text) != table.Get(_OFFSET, table.Indirect(position)):
            raise ValueError("a string runs past the end")
        self._spend(len(text))
        return text.decode()

    def _spend(self, amount: int) -> None:
        self._budget -= amount
        if self._budget < 0:
            raise ValueError("the tables hold more than the file can")


def encode(root: Any, identifier: bytes | None = None) -> memoryview:
    builder = flatbuffers.Builder(1024)
    try:
        builder.Finish(_table(builder, root), identifier)
    except flatbuffers.builder.BuilderSizeError:
        raise UnsupportedError("a FlatBuffers file cannot hold more than 2 GiB") from None
    return memoryview(builder.Bytes)[builder.Head() :]


def _table(builder: Any, item: Any) -> Any:
    slots, count = _slots(item)
    # Each is a slot, the flags of its number or None for an offset, its value and its default.
    entries: list[tuple[int, Any, Any, Any]] = []
    for slot, each in slots:
        if (value := getattr(item, each.name)) is None:
            continue
        if "members" in each.metadata:
            number = next(n for n, x in each.metadata["members"].items() if isinstance(value, x))
            entries.append((slot - 1, _NUMBERS[np.uint8], number, 0))
            entries.append((slot, None, _table(builder, value), 0))
        elif each.metadata["many"]:
            entries.append((slot, None, _vector(builder, each.metadata["kind"], value), 0))
        elif each.metadata["kind"] in _NUMBERS:
            entries.append((slot, _NUMBERS[each.metadata["kind"]], value, each.default))
        else:
            entries.append((slot, None, _referred(builder, each.metadata["kind"], value), 0))
    builder.StartObject(count)
    for slot, flags, value, default in entries:
        if flags is None:
            builder.PrependUOffsetTRelativeSlot(slot, value, default)
        else:
            builder.PrependSlot(flags, slot, value, default)
    return builder.EndObject()


def _vector(builder: Any, kind: Any, items: list[Any]) -> Any:
    if kind in _NUMBERS:
        return builder.CreateNumpyVector(np.array(items, kind))
    offsets = [_referred(builder, kind, each) for each in items]
    builder.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return builder.EndVector()


def _referred(builder: Any, kind: Any, item: Any) -> Any:
    if kind is bytes:
        return builder.CreateNumpyVector(item)
    return builder.CreateString(item) if kind is str else _table(builder, item)
