"""The decoder in a folder of transformers: config.json, and the weights as safetensors."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import safetensors

from samediff.core import limits
from samediff.core.dtypes import FLOAT32, UINT8, Array
from samediff.core.errors import FormatError, ModelNotFoundError, UnsupportedError
from samediff.formats import sniffing
from samediff.formats.decoders.architectures import checked
from samediff.formats.decoders.description import Decoder, StoredWeight
from samediff.formats.decoders.gguf_file import FLOAT_TYPES
from samediff.formats.decoders.settings import Settings
from samediff.formats.decoders.stored_array import StoredArray
from samediff.formats.decoders.transformers_config import read_config, text_settings
from samediff.formats.reading import companion, opened

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_EMBEDDING, _HEAD = "model.embed_tokens.weight", "lm_head.weight"
# Gemma 3's vision model, which text does not pass through, and tables that old versions saved.
_UNUSED = re.compile(r"(model\.)?(vision_tower|multi_modal_projector)\..*|.*\.rotary_emb\.inv_freq")
# Where a multimodal model keeps its language model, in transformers 4 and 5.
_PREFIXES = {"language_model.": "", "model.language_model.": "model."}


def read_folder(folder: Path) -> Decoder:
    architecture, settings = text_settings(Settings.of_json(folder / "config.json"))
    config = read_config(architecture, settings)
    weights: dict[str, Callable[[], StoredWeight]] = {}
    for file in _weight_files(folder):
        for key, array in _arrays_in(file).items():
            if (name := _own_name(key)) in weights:
                raise FormatError(f"{folder} has the weight {name!r} twice")
            lacks_one = architecture.is_gemma and name.endswith("norm.weight")
            weights[name] = partial(_read, array, lacks_one)
    if settings.get("tie_word_embeddings"):
        _tie(weights)
    elif _HEAD not in weights:
        raise FormatError(f"{folder} lacks the weight {_HEAD!r}, and its embeddings are not tied")
    return checked(Decoder(config, weights, folder))


def _tie(weights: dict[str, Callable[[], StoredWeight]]) -> None:
    """Either of the two may be stored. If both are, and differ, transformers keeps both."""
    if _HEAD in weights:
        head, table = weights[_HEAD], weights.setdefault(_EMBEDDING, weights[_HEAD])
        if head is table or np.array_equal(_bytes(head()), _bytes(table())):
            del weights[_HEAD]


def _bytes(weight: StoredWeight) -> Array:
    return weight.values.ravel().view(UINT8)


def _own_name(key: str) -> str:
    for prefix, replacement in _PREFIXES.items():
        if key.startswith(prefix):
            return replacement + key.removeprefix(prefix)
    return key


def _read(array: StoredArray, lacks_one: bool) -> StoredWeight:
    values = array.read()
    return StoredWeight(values.astype(FLOAT32) + 1 if lacks_one else values)


def _weight_files(folder: Path) -> list[Path]:
    if os.path.lexists(folder / _WEIGHTS):
        return [folder / _WEIGHTS]
    if os.path.isfile(folder / _INDEX):
        shards = Settings.of_json(folder / _INDEX).section("weight_map")
        names = sorted({shards.text(key) for key in shards.values})
        return [companion(folder / _INDEX, name) for name in names]
    if pickled := [x for pattern in ("pytorch_model*.bin", "*.pth") for x in folder.glob(pattern)]:
        raise UnsupportedError(
            f"{min(pickled)} is a pickle, which is never opened since it can run code; "
            "save the model as safetensors"
        )
    raise ModelNotFoundError(f"{folder} has neither {_WEIGHTS} nor {_INDEX}")


def _arrays_in(file: Path) -> dict[str, StoredArray]:
    with opened(file) as stream:
        status, start = os.fstat(stream.fileno()), stream.read(sniffing.START)
        if found := sniffing.failed_download(start):
            raise FormatError(f"{file} is {found}")
        try:
            # The library checks the header against the file, but does not give the offsets.
            safetensors.safe_open(file, "numpy")
        except safetensors.SafetensorError as error:
            raise FormatError(f"{file} is cut short or damaged: {error}") from None
        stream.seek(8)
        header = json.loads(stream.read(int.from_bytes(start[:8], "little")))
        data_start = stream.tell()
    limits.current_usage().file_sizes[file.resolve()] = status.st_size
    arrays = {}
    for key, entry in header.items():
        if key == "__metadata__" or _UNUSED.fullmatch(key):
            continue
        if (dtype := FLOAT_TYPES.get(entry["dtype"].lower())) is None:
            raise UnsupportedError(
                f"{file} has {key!r} in the type {entry['dtype']}, which is not supported; "
                f"we read {', '.join(FLOAT_TYPES).upper()}"
            )
        offset = data_start + entry["data_offsets"][0]
        arrays[key] = StoredArray(file, status, offset, np.dtype(dtype), tuple(entry["shape"]))
    return arrays
