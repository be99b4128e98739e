"""Parses a model without the bytes of its large initializers, which avoids two copies.

Each such initializer is rewritten as external data that points into the model's own file. The field
numbers are those of onnx.proto.
"""

from __future__ import annotations

import onnx

from samediff.formats.wire import DELIMITED, fields

_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
_SMALLEST_LEFT_OUT = 1 << 12


def parse_without_weights(content: bytes, file_name: str) -> onnx.ModelProto:
    """Parse a model. Malformed bytes raise FormatError, ValueError or protobuf's DecodeError."""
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
    """The message without field `number`, and the spans of that field's values."""
    rest, values = [], []
    for start, tag, value in fields(content, message):
        if value.stop > message.stop:
            raise ValueError("a field is cut short")
        if tag == number << 3 | DELIMITED:
            values.append(value)
        else:
            rest.append(content[start : value.stop])
    return b"".join(rest), values
