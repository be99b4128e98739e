"""Opens the two kinds of Keras file, and decodes the JSON in them."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from samediff.core.dtypes import as_dtype
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.keras import CONFIG, METADATA, WEIGHTS
from samediff.formats.keras.hdf5 import Hdf5, read_hdf5
from samediff.formats.layouts import check_layout

WEIGHTS_GROUP = "model_weights"


class Version(NamedTuple):
    major: int
    minor: int


@dataclass
class KerasFile:
    path: Path
    # As the file gives it, such as "2.2.4-tf".
    version_text: str
    # The model's class name and configuration.
    model: dict[str, Any]
    # What the model was compiled with, or None.
    compiled: dict[str, Any] | None
    store: Hdf5
    # Reads a member of a `.keras` archive. None for an `.h5` file.
    read_member: Callable[[str], bytes] | None = None

    @property
    def version(self) -> Version:
        if not (found := re.match(r"(\d{1,4})\.(\d{1,4})", self.version_text)):
            raise FormatError(f"{self.version_text!r} is no version of Keras")
        return Version(int(found[1]), int(found[2]))

    @property
    def is_standalone(self) -> bool:
        """Whether it is from Keras 2.3 or earlier, and not from TensorFlow's copy of that."""
        return self.version < (2, 4) and "tf" not in self.version_text

    @property
    def is_theano(self) -> bool:
        """Keras 1 does not name its back end, but TensorFlow's names of weights end in ":0"."""
        backend = self.store.text("", "backend") or self.store.text(WEIGHTS_GROUP, "backend")
        if backend is None and self.version.major < 2:
            return not any(name.endswith(":0") for name in self.store.arrays)
        return backend == "theano"


def open_h5(content: bytes, path: Path) -> KerasFile:
    store = read_hdf5(content, path)
    if (text := store.text("", "model_config")) is None:
        has_weights = "vars" in store.attributes or "layer_names" in store.attributes[""]
        raise UnsupportedError(
            f"{path} holds a Keras model's weights without its layers; write the whole model with "
            "model.save"
            if has_weights or "layers" in store.attributes
            else f"{path} is an HDF5 file, but not a Keras model"
        )
    compiled = store.text("", "training_config")
    return KerasFile(
        path,
        store.text("", "keras_version") or store.text(WEIGHTS_GROUP, "keras_version") or "1.0",
        _decode(text, "the model's configuration"),
        _decode(compiled, "the training configuration") if compiled else None,
        store,
    )


def open_archive(read_member: Callable[[str], bytes], path: Path) -> KerasFile:
    model = _decode(read_member(CONFIG), CONFIG)
    metadata = _decode(read_member(METADATA), METADATA)
    check_layout(metadata, {"keras_version": str}, METADATA)
    check_layout(model, {"compile_config?": dict}, CONFIG)
    store = read_hdf5(read_member(WEIGHTS), f"{WEIGHTS} in {path}")
    # On Windows, some versions joined the names of groups by backslashes.
    store.arrays = {name.replace("\\", "/"): x for name, x in store.arrays.items()}
    compiled = model.get("compile_config") or None
    return KerasFile(path, metadata["keras_version"], model, compiled, store, read_member)


def _decode(text: str | bytes, where: str) -> dict[str, Any]:
    try:
        found: dict[str, Any] = json.loads(text, object_hook=_revived)
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise FormatError(f"{where} is not the JSON that Keras writes: {error}") from None
    check_layout(found, dict, where)
    return found


def _revived(item: dict[str, Any]) -> Any:
    """The Python value that Keras has written as a tagged map."""
    config = item.get("config")
    match item.get("class_name"):
        case "__tuple__" | "TensorShape":
            items = item.get("items", config)
            return items and tuple(items["value"] if isinstance(items, dict) else items)
        case "__slice__":
            return slice(*(item["config"][key] for key in ("start", "stop", "step")))
        case "__ellipsis__":
            return ...
        case "__bytes__":
            return (config or item)["value"]
        case "__numpy__" | "__tensor__" if item["config"]["dtype"] != "string":
            return np.array(item["config"]["value"], as_dtype(item["config"]["dtype"]))
    return item
