"""Takes the weights' bytes out of a model before protobuf sees them, which spares two copies.

Each is left as external data that lies in the model's own file. The encoding is described at
protobuf.dev/programming-guides/encoding, and the field numbers are those of onnx.proto.
"""

from __future__ import annotations

from collections.abc import Iterator

import onnx

from samediff.formats.varints import read_varints

_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
_SMALLEST_LEFT_OUT = 1 << 12


def parse_without_weights(content: bytes, file_name: str) -> onnx.ModelProto:
    """Raises FormatError, ValueError or protobuf's DecodeError for what it cannot follow."""
    rest, graphs = _split(content, range(len(content)), _GRAPH)
    model = onnx.ModelProto.FromString(rest)
    for graph in graphs:
        rest, tensors = _split(content, graph, _INITIALIZER)
        model.graph.MergeFromString(rest)
        for span in tensors:
            rest, data = _split(content, span, _RAW_DATA)
            tensor = model.graph.initializer.add()
            tensor.MergeFromString(rest)
            if data and (len(data[-1]) < _SMALLEST_LEFT_OUT or tensor.data_location):
                tensor.raw_data = content[data[-1].start : data[-1].stop]
            elif data:
                tensor.data_location = onnx.TensorProto.EXTERNAL
                entries = {"location": file_name, "offset": data[-1].start, "length": len(data[-1])}
                for key, value in entries.items():
                    tensor.external_data.add(key=key, value=str(value))
    return model


def _split(content: bytes, message: range, number: int) -> tuple[bytes, list[range]]:
    """The message without one of its fields, and where that field's values are."""
    rest, values = [], []
    for start, tag, value in _fields(content, message):
        if tag == number << 3 | _DELIMITED:
            values.append(value)
        else:
            rest.append(content[start : value.stop])
    return b"".join(rest), values


def _fields(content: bytes, message: range) -> Iterator[tuple[int, int, range]]:
    start = message.start
    while start < message.stop:
        (tag,), at = read_varints(content, start, 1)
        if tag & 7 in (_VARINT, _DELIMITED):
            (length,), at = read_varints(content, at, 1)
            end = at + length * (tag & 7 == _DELIMITED)
        elif tag & 7 in _FIXED_BYTES:
            end = at + _FIXED_BYTES[tag & 7]
        else:
            raise ValueError("a field of an unknown kind")
        if end > message.stop:
            raise ValueError("a field is cut short")
        yield start, tag, range(at, end)
        start = end
