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
    path = _EXPORTS / "resnet50" / "model.onnx"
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
    import check_onnx_models as checks

    original = checks.Positional(checks.resnet50(), ["pixel_values"]).eval()
    checks.make_file("resnet50", path, original, {"pixel_values": resnet50_inputs(2)[0]})
