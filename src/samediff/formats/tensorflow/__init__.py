"""TensorFlow's formats: GraphDef files and SavedModel folders."""

from __future__ import annotations

from pathlib import Path

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
# Both forms start with the version of their schema.
_SAVED_MODEL_STARTS = (b"\x08\x01\x12", b"saved_model_schema_version")


def is_saved_model(file: Path, content: bytes) -> bool:
    """Whether this is the main file of a SavedModel folder, and not a graph of the same name."""
    return file.name in SAVED_MODEL_FILES and content.startswith(_SAVED_MODEL_STARTS)
