"""A model's description, as the entries of `SameDiff.metadata`."""

from __future__ import annotations

from collections.abc import Mapping

import onnx

# The entries that ONNX has a field of its own for.
_FIELDS = {"onnx.doc_string": "doc_string", "onnx.domain": "domain"}
_VERSION = "onnx.model_version"


def read_metadata(model: onnx.ModelProto) -> dict[str, str]:
    fields = {key: getattr(model, field) for key, field in _FIELDS.items()}
    fields[_VERSION] = str(model.model_version or "")
    entries = {x.key: x.value for x in model.metadata_props}
    entries |= {key: value for key, value in fields.items() if value}
    return {_text(key): _text(value) for key, value in entries.items()}


def _text(item: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return item.decode(errors="replace") if isinstance(item, bytes) else item


def write_metadata(metadata: Mapping[str, str], model: onnx.ModelProto) -> None:
    for key, value in metadata.items():
        if key in _FIELDS:
            setattr(model, _FIELDS[key], value)
        elif key == _VERSION and value.isdecimal() and int(value) < 2**63:
            model.model_version = int(value)
        else:
            model.metadata_props.add(key=key, value=value)
