"""Language models: each reader gives a `Decoder`, from which one builder makes the graph."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from samediff.core.errors import FormatError, ModelNotFoundError, UnsupportedError
from samediff.formats import sniffing
from samediff.formats.decoders.description import Decoder
from samediff.formats.reading import as_path, opened

__all__ = ["GGUF_MAGIC", "folder_reader", "read_decoder"]

GGUF_MAGIC = b"GGUF"
# The files that stand for their folder.
_PARTS = ".json", ".safetensors", ".onnx"
_KINDS = "a GGUF file, a transformers folder or an onnxruntime-genai folder"


def read_decoder(path: str | os.PathLike[str]) -> Decoder:
    """The language model in a GGUF file, a transformers folder or an onnxruntime-genai folder."""
    file = as_path(path)
    if os.path.isdir(file):
        if read := folder_reader(file):
            return read()
        raise _no_model_in(file)
    with opened(file) as stream:
        start = stream.read(sniffing.START)
    if start and GGUF_MAGIC.startswith(start[:4]):
        from samediff.formats.decoders.gguf_model import read_gguf

        return read_gguf(file)
    if found := sniffing.failed_download(start) if start else "empty":
        raise FormatError(f"{file} is {found}")
    if file.suffix in _PARTS and (read := folder_reader(file.parent)):
        return read()
    if file.suffix.lower() == ".gguf":
        raise FormatError(f"{file} is not a GGUF file, or it is damaged: it starts {start[:8]!r}")
    if found := sniffing.other_format(file, start):
        raise UnsupportedError(f"{file} is {found}")
    raise FormatError(f"{file} is not a language model, which is {_KINDS}")


def folder_reader(folder: Path) -> Callable[[], Decoder] | None:
    """What reads the language model in a folder, if it has the configuration of one."""
    if os.path.isfile(folder / "config.json"):
        from samediff.formats.decoders.transformers_folder import read_folder

        return partial(read_folder, folder)
    return None


def _no_model_in(folder: Path) -> Exception:
    if names := sorted(x.name for x in folder.glob("*.gguf")):
        return FormatError(f"{folder} is a folder; name a file within it: {', '.join(names[:5])}")
    return ModelNotFoundError(f"{folder} has neither a config.json nor a genai_config.json")
