"""Language models: each reader gives a `Decoder`, from which one builder makes the graph."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from samediff.core.errors import FormatError, ModelNotFoundError
from samediff.formats import sniffing
from samediff.formats.decoders.description import Decoder
from samediff.formats.reading import as_path, opened

__all__ = ["find_reader", "read_decoder"]

_CONFIG, _GENAI = "config.json", "genai_config.json"
_SAFETENSORS = re.compile(r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?")
_KINDS = "a GGUF file, a transformers folder or an onnxruntime-genai folder"


def read_decoder(path: str | os.PathLike[str]) -> Decoder:
    """The language model in a GGUF file, a transformers folder or an onnxruntime-genai folder."""
    file = as_path(path)
    if os.path.isdir(file):
        if read := find_reader(file, None):
            return read()
        if names := sorted(x.name for x in file.glob("*.gguf")):
            raise FormatError(f"{file} is a folder; name a file within it: {', '.join(names[:5])}")
        raise ModelNotFoundError(f"{file} has neither a config.json nor a genai_config.json")
    with opened(file) as stream:
        start = stream.read(sniffing.START)
    if found := sniffing.failed_download(start) if start else "empty":
        raise FormatError(f"{file} is {found}")
    # `samediff.load` imports model.onnx as any ONNX file, but here it stands for its folder.
    if read := find_reader(file.with_name(_GENAI) if file.name == "model.onnx" else file, start):
        return read()
    if file.suffix.lower() == ".gguf":
        raise FormatError(f"{file} is not a GGUF file, or it is damaged: it starts {start[:8]!r}")
    raise FormatError(f"{file} is not a language model, which is {_KINDS}")


def find_reader(path: Path, start: bytes | None) -> Callable[[], Decoder] | None:
    """What reads the language model at a path, given a file's first bytes, or None for a folder.

    The configuration and the weights in a folder stand for that folder.
    """
    if start is not None and start.startswith(sniffing.GGUF_MAGIC):
        from samediff.formats.decoders import gguf_model

        return partial(gguf_model.read_gguf, path)
    folder, name = (path, None) if start is None else (path.parent, path.name)
    if name in (None, _GENAI, _CONFIG) and os.path.isfile(folder / _GENAI):
        from samediff.formats.decoders import genai_folder

        return partial(genai_folder.read_folder, folder)
    is_part = name is None or name == _CONFIG or _SAFETENSORS.fullmatch(name)
    if is_part and os.path.isfile(folder / _CONFIG):
        from samediff.formats.decoders import transformers_folder

        return partial(transformers_folder.read_folder, folder)
    return None
