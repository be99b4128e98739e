"""Adapters on convolutions and einsum, and in PEFT's folders. NumPy computes as PEFT does."""

import json

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose
from onnx_models import in_onnxruntime, normal, parsed

import samediff
from samediff import SameDiff

TEXT = """g (float[n, 2, 5, 5] x) => (float[n, 2] y) {
    c = Conv(x, "net.conv.weight")
    f = Flatten(c)
    g = Gemm<transB=1>(f, "net.fc.weight")
    "/net/layers/layers.0/q/MatMul_output_0" = MatMul(g, "onnx::MatMul_7")
    y = Einsum<equation="ni,oi->no">(
        "/net/layers/layers.0/q/MatMul_output_0", "net.out.weight") }"""
# As PyTorch holds them. The exporter has transposed the third.
MODULES = {
    "net.conv": normal(3, 2, 3, 2) / 3,
    "net.fc": normal(6, 36) / 6,
    "net.layers.0.q": normal(4, 6) / 2,
    "net.out": normal(2, 4),
}
FEEDS = {"x": normal(3, 2, 5, 5)}


def model(modules=MODULES):
    weights = {f"{name}.weight": x for name, x in modules.items()}
    weights["onnx::MatMul_7"] = weights.pop("net.layers.0.q.weight").T
    return parsed(TEXT, **weights)


def as_peft_would(folder):
    config = json.loads((folder / "adapter_config.json").read_text())
    arrays, modules = (
        safetensors.numpy.load_file(folder / "adapter_model.safetensors"),
        dict(MODULES),
    )
    for name in config["target_modules"]:
        a, b = (arrays[f"base_model.model.{name}.lora_{x}.weight"] for x in "AB")
        assert (a.shape[1:], b.ndim) == (MODULES[name].shape[1:], a.ndim)
        pattern = name.replace(".", r"\.")
        assert len(a) == config["rank_pattern"].get(pattern, config["r"])
        scale = config["alpha_pattern"].get(pattern, config["lora_alpha"]) / len(a)
        modules[name] = modules[name] + scale * np.tensordot(b.reshape(len(b), -1), a, 1)
    return in_onnxruntime(model(modules), FEEDS)[0]


def tuned():
    sd = samediff.load(model())
    factors = sd.add_lora("*.weight", rank=2, alpha=3) + sd.add_lora("*/q/*", rank=3)
    assert_allclose(sd.output(FEEDS)["y"], in_onnxruntime(model(), FEEDS)[0], atol=1e-5)
    for x in factors:
        x.value = normal(*x.shape) / 3
    return sd


def test_adapters_go_out_and_back_and_merge(tmp_path):
    sd = SameDiff.from_bytes(tuned().to_bytes())
    sd.save_lora(tmp_path / "adapter")
    expected, other = as_peft_would(tmp_path / "adapter"), samediff.load(model())
    assert abs(expected - other.output(FEEDS)["y"]).max() > 0.1
    for _ in range(2):
        assert len(other.load_lora(tmp_path / "adapter")) == 8
    merged = other.copy()
    assert len(merged.merge_lora()) == 4
    assert not any("lora" in x.name for x in merged.variables())
    for each in sd, other, merged:
        assert_allclose(each.output(FEEDS)["y"], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "shape", "settings", "error"),
    [
        ("net.missing", (2, 4), {}, samediff.UnknownNameError),
        ("net.out", (2, 5), {}, samediff.ShapeError),
        ("net.out", (2, 4), {"use_dora": True}, samediff.UnsupportedError),
        ("net.out", (2, 4), {"alpha_pattern": {"(a+)+": 1}}, samediff.UnsupportedError),
    ],
)
def test_a_folder_that_does_not_fit_changes_nothing(tmp_path, name, shape, settings, error):
    arrays = {
        "net.fc.lora_A": (2, 36),
        "net.fc.lora_B": (6, 2),
        f"{name}.lora_A": shape,
        f"{name}.lora_B": (2, 2),
    }
    arrays = {f"base_model.model.{x}.weight": normal(*y) for x, y in arrays.items()}
    safetensors.numpy.save_file(arrays, tmp_path / "adapter_model.safetensors")
    (tmp_path / "adapter_config.json").write_text(
        json.dumps({"peft_type": "LORA", "r": 2} | settings)
    )
    sd = samediff.load(model())
    before = sd.to_bytes()
    with pytest.raises(error):
        sd.load_lora(tmp_path)
    assert sd.to_bytes() == before


@pytest.mark.parametrize("op", ["conv2d", "deconv2d", "depth_wise_conv2d"])
def test_a_shared_kernel_is_merged_into_a_copy(op):
    sd = SameDiff()
    x, w = sd.placeholder("x", "float32", (None, 2, 5, 5)), sd.constant("w", normal(3, 3, 2, 2))
    y, plain = (getattr(sd.cnn, op)(x, w) for _ in range(2))
    before = plain.eval(FEEDS)
    for factor in sd.add_lora(y, rank=1):
        factor.value = normal(*factor.shape)
    with pytest.raises(samediff.GraphError, match="already has an adapter"):
        sd.add_lora(y, rank=1)
    adapted = y.eval(FEEDS)
    assert abs(adapted - before).max() > 0.1
    assert [each.name for each in sd.merge_lora()] == ["w/merged"]
    assert_allclose([y.eval(FEEDS), plain.eval(FEEDS)], [adapted, before], atol=1e-4)
