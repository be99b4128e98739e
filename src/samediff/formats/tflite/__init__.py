"""Reads TensorFlow Lite (LiteRT) files. `reader.py` is the way in."""

# It follows the offset of the root table.
IDENTIFIER = b"TFL3"


def is_tflite(start: bytes) -> bool:
    return start[4:8] == IDENTIFIER
