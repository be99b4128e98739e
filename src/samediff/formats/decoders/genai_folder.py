"""The decoder in a folder of onnxruntime-genai: genai_config.json, and an ONNX model."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from samediff.core.errors import FormatError
from samediff.formats import sniffing
from samediff.formats.decoders.architectures import checked, of_model_type
from samediff.formats.decoders.description import Decoder
from samediff.formats.decoders.genai_dataflow import Dataflow
from samediff.formats.decoders.genai_walk import Walk
from samediff.formats.decoders.genai_weights import joined
from samediff.formats.decoders.settings import Settings
from samediff.formats.onnx.external import TensorReader
from samediff.formats.onnx.reader import parse
from samediff.formats.reading import companion

# The projections that Phi-3 has as one in transformers, and so in its adapters.
_FUSED = {
    "self_attn.qkv": ("self_attn.q", "self_attn.k", "self_attn.v"),
    "mlp.gate_up": ("mlp.gate", "mlp.up"),
}


def read_folder(folder: Path) -> Decoder:
    model = Settings.of_json(folder / "genai_config.json").section("model")
    architecture = of_model_type(model, "type")
    name = model.section("decoder").text("filename")
    content, file = companion(model.file, name).read_bytes(), (folder / name).absolute()
    if (proto := parse(content, file, is_on_disk=True)) is None:
        raise FormatError(f"{file} is {sniffing.unrecognised(file, content)}")
    flow = Dataflow(file, proto.graph, TensorReader(file))
    flow.require(not proto.functions, "it defines operators of its own")
    walk = Walk(flow, model)
    config, weights = walk.config(architecture.name), walk.weights
    for number in range(len(config.layers)) if architecture.name == "phi3" else ():
        for whole, parts in _FUSED.items():
            names = [f"model.layers.{number}.{x}_proj" for x in (whole, *parts)]
            flow.require(not any(f"{x}.bias" in weights for x in names), "Phi-3 has no biases")
            readers = [weights.pop(f"{x}.weight") for x in names[1:]]
            weights[f"{names[0]}.weight"] = partial(joined, flow, readers)
    return checked(Decoder(config, weights, folder))
