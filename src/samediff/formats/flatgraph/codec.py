"""The schema's dataclasses, to and from FlatBuffers."""

from __future__ import annotations

import dataclasses
import struct
from typing import Any

import flatbuffers
import numpy as np
from flatbuffers import number_types
from flatbuffers.table import Table

from samediff.core.errors import UnsupportedError
from samediff.formats.flatgraph.schema import FlatGraph

_FLAGS = {
    np.bool_: number_types.BoolFlags,
    np.int8: number_types.Int8Flags,
    np.int32: number_types.Int32Flags,
    np.int64: number_types.Int64Flags,
    np.float64: number_types.Float64Flags,
    bytes: number_types.Uint8Flags,
}
_OFFSET = number_types.UOffsetTFlags


def decode(content: bytes) -> FlatGraph | None:
    """The graph, or None if these bytes are not one. The format has no magic number."""
    try:
        graph: FlatGraph = _Decoder(content).table(FlatGraph, Table(content, 0).Indirect(0))
    except (struct.error, ValueError, TypeError, IndexError):
        return None
    # Java's import from ONNX gives an omitted input a variable, whose name is empty.
    names = [x.name for x in graph.variables]
    is_named = all(names) or sum(map(bool, names)) == len(names) - 1 > 0
    return graph if is_named and (graph.variables or graph.configuration) else None


class _Decoder:
    def __init__(self, content: bytes) -> None:
        self._content = content
        # Offsets may lead to one place many times, so a small file could decode to any size.
        self._budget = 16 * len(content)

    def table(self, kind: Any, position: int) -> Any:
        table, found = Table(self._content, position), {}
        self._spend(4)
        for slot, each in enumerate(dataclasses.fields(kind)):
            if offset := table.Offset(4 + 2 * slot):
                read = self._vector if each.metadata["many"] else self._single
                found[each.name] = read(each.metadata["kind"], table, offset)
        return kind(**found)

    def _single(self, kind: Any, table: Table, offset: int) -> Any:
        if kind is bytes:
            self._spend(table.VectorLen(offset))
            return table.GetVectorAsNumpy(_FLAGS[kind], offset)
        if kind in _FLAGS:
            return table.Get(_FLAGS[kind], table.Pos + offset)
        return self._referred(kind, table, table.Pos + offset)

    def _vector(self, kind: Any, table: Table, offset: int) -> Any:
        count, start = table.VectorLen(offset), table.Vector(offset)
        self._spend(count)
        if kind in _FLAGS:
            return table.GetVectorAsNumpy(_FLAGS[kind], offset).tolist() if count else []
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


def encode(graph: FlatGraph) -> memoryview:
    builder = flatbuffers.Builder(1024)
    try:
        builder.Finish(_table(builder, graph))
    except flatbuffers.builder.BuilderSizeError:
        raise UnsupportedError("a .fb file cannot hold more than 2 GiB") from None
    return memoryview(builder.Bytes)[builder.Head() :]


def _table(builder: Any, item: Any) -> Any:
    slots = []
    for slot, each in enumerate(dataclasses.fields(item)):
        kind, value = each.metadata["kind"], getattr(item, each.name)
        if value is None:
            continue
        if each.metadata["many"]:
            slots.append((slot, None, _vector(builder, kind, value)))
        elif kind in _FLAGS and kind is not bytes:
            slots.append((slot, _FLAGS[kind], value))
        else:
            slots.append((slot, None, _referred(builder, kind, value)))
    builder.StartObject(len(dataclasses.fields(item)))
    for slot, flags, value in slots:
        if flags is None:
            builder.PrependUOffsetTRelativeSlot(slot, value, 0)
        else:
            builder.PrependSlot(flags, slot, value, 0)
    return builder.EndObject()


def _vector(builder: Any, kind: Any, items: list[Any]) -> Any:
    if kind in _FLAGS:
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
