"""The pretrained models' ONNX files, which are downloaded or exported on first use."""

import multiprocessing
from pathlib import Path

import numpy as np

MINILM_CHECKPOINT = "sentence-transformers/all-MiniLM-L6-v2"
_EXPORTS = Path(__file__).parents[2] / "build" / "models"


def minilm_path():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def minilm_inputs(batch, length, seed=0):
    ids = np.random.default_rng(seed).integers(1000, 30000, (batch, length))
    return ids, np.ones_like(ids), np.zeros_like(ids)


def minilm_flops(batch, length):
    """Six layers, each of six dense products and two of attention."""
    return 2 * 6 * batch * length * (4 * 384 * 384 + 2 * 384 * 1536 + 2 * length * 384)


def resnet50_path():
    path = _EXPORTS / "resnet50.onnx"
    if not path.exists():
        # In a process of its own, so that no contender has PyTorch loaded.
        exporter = multiprocessing.get_context("spawn").Process(
            target=_export_resnet50, args=[path]
        )
        exporter.start()
        exporter.join()
    return str(path)


def resnet50_inputs(batch):
    return (np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32),)


def _export_resnet50(path):
    import torch
    import transformers

    name = "microsoft/resnet-50"
    model = transformers.AutoModelForImageClassification.from_pretrained(name, return_dict=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    torch.onnx.export(
        model.eval(),
        tuple(map(torch.from_numpy, resnet50_inputs(2))),
        partial,
        input_names=["pixel_values"],
        output_names=["logits"],
        dynamic_axes={"pixel_values": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    partial.replace(path)
