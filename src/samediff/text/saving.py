"""Chooses the format in which a tuned model or its adapters are saved or loaded."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from samediff.core.errors import ArgumentError, SameDiffError
from samediff.editing.lora.modules import set_factors
from samediff.formats import peft
from samediff.formats.decoders import gguf_adapter
from samediff.formats.decoders.description import Decoder
from samediff.formats.decoders.gguf_file import open_gguf
from samediff.formats.decoders.gguf_merged import write_merged
from samediff.formats.decoders.graph_weights import adapters_to_save
from samediff.formats.reading import reading
from samediff.graph.graph import Graph


def is_gguf_name(path: Path) -> bool:
    return path.suffix.lower() == ".gguf"


def save_merged(graph: Graph, decoder: Decoder, path: Path, tensor_type: str | None) -> None:
    if not is_gguf_name(path):
        raise ArgumentError(f"{path} must end in .gguf; model.graph.save writes other formats")
    write_merged(graph, decoder, path, tensor_type)


def check_adapter_path(path: Path) -> None:
    """Adapters are useless without their model, so they never take the place of one."""
    is_model = False
    with suppress(SameDiffError), reading(path):
        is_model = path.is_file() and open_gguf(path).fields.get("general.type") != "adapter"
    if is_model:
        raise ArgumentError(f"{path} holds a model, which the adapters alone must not replace")


def save_adapters(graph: Graph, decoder: Decoder, path: Path) -> None:
    factors = adapters_to_save(graph)
    if is_gguf_name(path):
        check_adapter_path(path)
        gguf_adapter.write(factors, decoder.config, path)
    else:
        peft.write(factors, path, "CAUSAL_LM")


def load_adapters(graph: Graph, decoder: Decoder, path: Path) -> None:
    factors = peft.read(path) if path.is_dir() else gguf_adapter.read(path, decoder.config)
    set_factors(graph, factors)
