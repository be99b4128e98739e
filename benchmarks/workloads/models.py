"""The pretrained models' ONNX files, which are downloaded or exported on first use."""

import functools
import multiprocessing
from pathlib import Path

import numpy as np

MINILM_CHECKPOINT = "sentence-transformers/all-MiniLM-L6-v2"
# The functions of `networks.py`, and the shape of one example of each.
NETWORKS = {
    **dict.fromkeys(["resnet50", "vit", "mobilenet_v2", "mobilenet_v3", "convnext"], (3, 224, 224)),
    "whisper": (80, 3000),
    "detector": (3, 640, 640),
}
_EXPORTS = Path(__file__).parents[2] / "build" / "models"


def minilm_path():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def quantised_minilm_path():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")


def minilm_files():
    """The ONNX file, and PyTorch's checkpoint."""
    return minilm_path(), MINILM_CHECKPOINT


def seeded_minilm_files():
    """The same for MiniLM's architecture with random weights, which needs no download."""
    path = exported("seeded-minilm", _export_seeded_minilm)
    return path, str(Path(path).parent)


def minilm_inputs(batch, length, seed=0):
    ids = np.random.default_rng(seed).integers(1000, 30000, (batch, length))
    return ids, np.ones_like(ids), np.zeros_like(ids)


def minilm_flops(batch, length):
    """Six layers, each of six dense products and two of attention."""
    return 2 * 6 * batch * length * (4 * 384 * 384 + 2 * 384 * 1536 + 2 * length * 384)


def network_path(name):
    return exported(name, functools.partial(_export_network, name))


def network_inputs(name, batch=1):
    return (np.random.default_rng(0).standard_normal((batch, *NETWORKS[name]), np.float32),)


def piper_path():
    from huggingface_hub import hf_hub_download

    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return hf_hub_download("rhasspy/piper-voices", voice)


def piper_inputs():
    """A sentence's phonemes with pads between them. Both noise scales are 0, so results compare."""
    ids = np.zeros((1, 121), np.int64)
    ids[0, ::2] = [1, *np.random.default_rng(0).integers(14, 64, 59), 2]
    return ids, np.array([ids.size]), np.array([0, 1, 0], np.float32)


def exported(name, export):
    path = _EXPORTS / name / "model.onnx"
    if not path.exists():
        # In a process of its own, so that no contender has PyTorch loaded.
        exporter = multiprocessing.get_context("spawn").Process(target=export, args=[path])
        exporter.start()
        exporter.join()
    return str(path)


def _export_seeded_minilm(path):
    import check_onnx_models as checks
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    model = transformers.BertModel(config, add_pooling_layer=False)
    # The exporter would merge equal weights, such as biases of zero.
    for weight in model.parameters():
        weight.data += torch.randn_like(weight) / 100
    model.save_pretrained(path.parent)
    names = "input_ids", "attention_mask", "token_type_ids"
    feeds = dict(zip(names, minilm_inputs(2, 9), strict=True))
    checks.make_file("seeded", path, checks.Positional(model, names).eval(), feeds)


def _export_network(name, path):
    import check_onnx_models as checks

    from workloads import networks

    original = getattr(networks, name)().eval()
    checks.make_file(name, path, original, {"pixel_values": network_inputs(name, 2)[0]})
