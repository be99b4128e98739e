"""Reads Keras models: `.h5` files of Keras 1, 2 and 3, and `.keras` archives and folders.

`files.py` opens a file. `structure.py` turns its configuration into a tree of `LayerSpec`s, to
which `weights.py` gives their arrays. `importer.py` then calls each layer's converter in turn.
"""

from __future__ import annotations

from collections.abc import Collection

HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
CONFIG, METADATA, WEIGHTS = "config.json", "metadata.json", "model.weights.h5"


def has_keras_members(names: Collection[str]) -> bool:
    """Whether an archive or a folder with these members is a Keras model."""
    return CONFIG in names and any(each.startswith("model.weights.") for each in names)
