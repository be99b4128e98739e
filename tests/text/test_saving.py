"""Merged GGUF files and adapters, as the `gguf` and `safetensors` libraries read them."""

import json

import gguf
import numpy as np
import pytest
import safetensors.numpy
from text import tiny_genai, tiny_models

import samediff
from samediff.text import LanguageModel
from samediff.training import Checkpoints

IDS = {"input_ids": [[5, 80, 200, 17, 9]]}
LLAMA_3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(*arguments, **settings):
    return tiny_models.write_gguf("base.gguf", *arguments, num_hidden_layers=1, **settings)


def load(path):
    return LanguageModel.load(path, backend="reference")


def adapted(path, targets="*_proj.weight", size=0.1):
    model, random = load(path), np.random.default_rng(0)
    for x in model.graph.add_lora(targets, rank=2, alpha=6):
        x.value = random.normal(0, size, x.shape)
    return model


def logits(model):
    return model.graph["logits"].eval(IDS)


def contents(path):
    reader = gguf.GGUFReader(path)
    fields = {k: (x.types, x.contents()) for k, x in reader.fields.items() if k[:5] != "GGUF."}
    return fields, {x.name: (x.tensor_type, np.array(x.data)) for x in reader.tensors}


def floats(tensor):
    return gguf.dequantize(tensor[1], tensor[0])


def update_of(model, module):
    a, b = (model.graph[f"model.layers.0.{module}.weight/lora_{x}"].value for x in "ab")
    return 3 * (a @ b).T


def paired(rows):
    return rows.reshape(-1, 2, 8, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)


@pytest.mark.parametrize(
    ("stored", "asked", "merged", "file_type", "error"),
    [
        ("Q4_0", None, "Q8_0", 7, 7e-3),
        ("Q4_0", "f16", "F16", 1, 5e-4),
        ("BF16", None, "F16", 1, 5e-4),
        ("F32", None, "F32", 0, 1e-6),
    ],
)
def test_a_merged_file_differs_only_by_the_updates(stored, asked, merged, file_type, error):
    source = write("llama", stored, rope_scaling=LLAMA_3, fields={"general.file_type": 2})
    model = adapted(source, ["*[qk]_proj.weight", "*mlp.*.weight"])
    model.save("tuned.gguf", tensor_type=asked)
    (old_fields, old), (fields, new) = contents(source), contents("tuned.gguf")
    assert fields.pop("general.file_type")[1] == file_type
    fields.pop("general.quantization_version", None)
    assert fields == {key: x for key, x in old_fields.items() if key != "general.file_type"}
    updates = {f"attn_{x}": paired(update_of(model, f"self_attn.{x}_proj")) for x in "qk"}
    updates |= {f"ffn_{x}": update_of(model, f"mlp.{x}_proj") for x in ("gate", "up", "down")}
    for name, update in updates.items():
        before, after = (x.pop(f"blk.0.{name}.weight") for x in (old, new))
        assert after[0].name == merged
        np.testing.assert_allclose(floats(after), floats(before) + update, atol=error)
    np.testing.assert_equal(new, old)


@pytest.mark.parametrize(("asked", "error"), [(None, 0.01), ("q8_0", 0.2)])
def test_an_update_below_a_step_is_not_rounded_away(asked, error):
    model = adapted(source := write("llama", "Q8_0"), "*up_proj.weight", size=0.006)
    model.save("tuned.gguf", tensor_type=asked)
    before, after = (floats(contents(x)[1]["blk.0.ffn_up.weight"]) for x in (source, "tuned.gguf"))
    update = update_of(model, "mlp.up_proj")
    assert ((after - before) * update).sum() / (update**2).sum() == pytest.approx(1, abs=error)


@pytest.mark.parametrize("model_type", ["llama", "qwen2", "qwen3", "gemma2", "gemma3_text", "phi3"])
def test_each_form_gives_the_tuned_logits_back(model_type):
    model = adapted(source := write(model_type, attention_bias=model_type == "llama"))
    expected = logits(model)
    assert abs(logits(load(source)) - expected).max() > 0.1
    model.save("tuned.gguf")
    np.testing.assert_allclose(logits(load("tuned.gguf")), expected, atol=1e-4)
    for name in "adapter.gguf", "peft":
        model.save_lora(name)
        (again := load(source)).load_lora(name)
        np.testing.assert_allclose(logits(again), expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["bfloat16", "int4"])
def test_a_folders_model_is_tuned_and_resumed_and_its_adapters_fit_the_gguf_file(kind):
    if kind == "int4":
        folder = tiny_genai.write_genai("model", bits=4, num_hidden_layers=1)
    else:
        folder = tiny_models.write_folder("model", dtype=kind, num_hidden_layers=1)
    load(folder).finetune(["the cat sat"], epochs=1, listeners=Checkpoints("run"))
    first, second = (model := load(folder)).finetune(["the cat sat"], epochs=2, resume="run").losses
    assert second < first
    model.save_lora("adapter.gguf")
    (other := load(write())).load_lora("adapter.gguf")
    np.testing.assert_equal(*(update_of(x, "self_attn.k_proj") for x in (model, other)))


def test_saving_over_a_split_source_twice_and_after_merge_lora():
    source = write("llama", "Q4_0", parts=3)
    model = adapted(source)
    model.save("expected.gguf")
    for step in int, int, model.graph.merge_lora:
        step()
        model.save(source)
        np.testing.assert_allclose(logits(load(source)), logits(load("expected.gguf")), atol=1e-2)
    assert not [x for x in contents(source)[0] if x.startswith("split.")]
    with pytest.raises(samediff.ArgumentError, match="holds a model"):
        adapted(source).save_lora(source)


def test_a_failed_save_keeps_the_old_file(tmp_path):
    model = adapted(source := write("llama", "Q4_0"), size=1e4)
    before = source.read_bytes()
    with pytest.raises(samediff.NonFiniteError, match="not finite"):
        model.save(source)
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [before]


def test_adapters_follow_llama_cpp_and_peft(tmp_path):
    model = adapted(tiny_models.write_folder("hf", num_hidden_layers=1), "*[qv]_proj.weight")
    for x in model.graph.add_lora("*up_proj.weight", rank=1, alpha=3):
        x.value = np.ones(x.shape)
    model.save_lora("adapter.gguf")
    fields, tensors = contents("adapter.gguf")
    assert {key: x for key, (_, x) in fields.items()} == {
        "general.architecture": "llama",
        "general.type": "adapter",
        "adapter.type": "lora",
        "adapter.lora.alpha": 6,
    }
    for name, module in ("attn_q", "self_attn.q_proj"), ("ffn_up", "mlp.up_proj"):
        a, b = (floats(tensors[f"blk.0.{name}.weight.lora_{x}"]) for x in "ab")
        update = paired(update_of(model, module)) if name == "attn_q" else update_of(model, module)
        np.testing.assert_allclose(6 / len(a) * b @ a, update, atol=1e-6)

    model.save_lora("peft")
    config = json.loads((tmp_path / "peft/adapter_config.json").read_text())
    assert (config["r"], config["lora_alpha"], config["task_type"]) == (2, 6, "CAUSAL_LM")
    saved = safetensors.numpy.load_file("peft/adapter_model.safetensors")
    a, b = (
        saved[f"base_model.model.model.layers.0.self_attn.q_proj.lora_{x}.weight"] for x in "AB"
    )
    np.testing.assert_allclose(3 * b @ a, update_of(model, "self_attn.q_proj"), atol=1e-6)
    with pytest.raises(samediff.UnsupportedError, match="call save_lora"):
        model.save("tuned.gguf")


def test_what_cannot_be_saved_or_loaded_is_named(tmp_path):
    adapted(write()).save_lora("llama.gguf")
    (tmp_path / "cut.gguf").write_bytes((tmp_path / "llama.gguf").read_bytes()[:-99])
    narrow = load(write(hidden_size=32))
    tied = adapted(write("gemma"), "*embed_tokens.weight")
    for call, path, message in [
        (tied.save, "tuned.gguf", "tied to the embedding"),
        (tied.save_lora, "peft", "tied to the embedding"),
        (tied.load_lora, "llama.gguf", "adapts a llama model"),
        (narrow.save, "tuned.bin", "must end in .gguf"),
        (narrow.save, "nowhere/tuned.gguf", "cannot save"),
        (narrow.save_lora, "adapter.gguf", "no adapters"),
        (narrow.load_lora, "llama.gguf", "do not fit"),
        (narrow.load_lora, "base.gguf", "not a LoRA adapter"),
        (narrow.load_lora, "cut.gguf", "cut short"),
        (narrow.load_lora, "missing", "no file"),
    ]:
        with pytest.raises(samediff.SameDiffError, match=message):
            call(path)
    assert not narrow.graph.variables(kind="variable")
