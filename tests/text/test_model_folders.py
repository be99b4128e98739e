"""The folders of transformers and of onnxruntime-genai."""

import json

import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import helper, numpy_helper
from text.decoder_cases import IDS
from text.tiny_genai import onnxruntime_logits, write_genai
from text.tiny_models import config_of, weights_of, write_folder

import samediff
from samediff import FormatError, ModelNotFoundError, UnsupportedError
from samediff.formats.decoders import read_decoder
from samediff.text import LanguageModel


def logits_of(path, ids=IDS[:12]):
    graph = samediff.load(path, backend="reference")
    return graph.output({"input_ids": ids[None]})["logits"][0]


def rewrite(folder, change):
    file = folder / "model.safetensors"
    safetensors.numpy.save_file(change(safetensors.numpy.load_file(file)), file)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_matrices_stay_as_wide_as_stored(tmp_path, dtype):
    name = "model.layers.0.mlp.up_proj.weight"
    stored = samediff.load(write_folder(tmp_path, dtype=dtype))[name].value
    assert stored.dtype.name == dtype
    assert stored.tobytes() == weights_of(config_of())[name].astype(stored.dtype).tobytes()


def test_shards_and_the_files_that_stand_for_a_folder(tmp_path):
    expected = logits_of(write_folder(tmp_path / "whole") / "model.safetensors")
    folder, shard = write_folder(tmp_path, shards=3), "model-00002-of-00003.safetensors"
    for name in "", "config.json", shard, "model.safetensors.index.json":
        np.testing.assert_array_equal(logits_of(folder / name), expected)
    with pytest.raises(FormatError, match="not a language model"):
        LanguageModel.load(folder / "tokenizer.json")
    (folder / shard).unlink()
    with pytest.raises(FormatError, match=f"no file .*{shard}"):
        samediff.load(folder)
    index = {"weight_map": {"x": "../model.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(FormatError, match="outside the model's folder"):
        samediff.load(folder)


@pytest.mark.parametrize(("factor", "is_tied"), [(1, True), (2, False)])
def test_a_tied_head_that_is_stored_too(tmp_path, factor, is_tied):
    expected = logits_of(write_folder(tmp_path, tie_word_embeddings=True))
    rewrite(tmp_path, lambda x: x | {"lm_head.weight": factor * x["model.embed_tokens.weight"]})
    assert ("lm_head.weight" not in read_decoder(tmp_path).weights) == is_tied
    np.testing.assert_allclose(logits_of(tmp_path), factor * expected, atol=1e-6)


@pytest.mark.parametrize("prefix", ["language_model.model.", "model.language_model."])
def test_the_language_model_of_a_multimodal_gemma(tmp_path, prefix):
    expected = logits_of(write_folder(tmp_path, "gemma3_text"))
    vision = {"vision_tower.patches.weight": np.ones(3, "f")}
    rewrite(tmp_path, lambda x: {prefix + k.removeprefix("model."): x[k] for k in x} | vision)
    config = {"model_type": "gemma3", "text_config": config_of("gemma3_text")}
    (tmp_path / "config.json").write_text(json.dumps(config))
    np.testing.assert_array_equal(logits_of(tmp_path), expected)


@pytest.mark.parametrize(
    ("settings", "kind", "cause"),
    [
        ({"model_type": "mixtral"}, UnsupportedError, "'mixtral'.*we read"),
        ({"quantization_config": {"quant_method": "awq"}}, UnsupportedError, "awq"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, UnsupportedError, "'dynamic'"),
        ({"layer_types": ["linear_attention"] * 2}, UnsupportedError, "linear_attention"),
        ({"hidden_act": "relu2"}, UnsupportedError, "relu2"),
        ({"use_bidirectional_attention": True}, UnsupportedError, "bidirectional"),
        ({"rope_scaling": {"type": "linear"}}, FormatError, "lacks rope_scaling.factor"),
        ({"num_hidden_layers": 10**12}, FormatError, "num_hidden_layers"),
        ({"hidden_size": "64"}, FormatError, "must be an integer"),
        ({"vocab_size": 7}, FormatError, "has the shape"),
    ],
)
def test_settings_that_are_refused(tmp_path, settings, kind, cause):
    (write_folder(tmp_path) / "config.json").write_text(json.dumps(config_of() | settings))
    with pytest.raises(kind, match=cause):
        LanguageModel.load(tmp_path)


def test_weights_that_are_refused(tmp_path):
    file = write_folder(tmp_path) / "model.safetensors"
    rewrite(tmp_path, lambda x: {k: x[k] for k in x if k != "lm_head.weight"})
    with pytest.raises(FormatError, match=r"lm_head\.weight.*not tied"):
        LanguageModel.load(tmp_path)
    rewrite(tmp_path, lambda x: x | {"lm_head.weight": np.ones((320, 64), "i1")})
    with pytest.raises(UnsupportedError, match="type I8"):
        LanguageModel.load(tmp_path)
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(FormatError, match=r"model\.safetensors is cut short"):
        LanguageModel.load(tmp_path)
    pickled = file.rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(UnsupportedError, match=r"pytorch_model\.bin is a pickle"):
        LanguageModel.load(tmp_path)
    pickled.unlink()
    with pytest.raises(ModelNotFoundError, match=r"model\.safetensors"):
        LanguageModel.load(tmp_path)


@pytest.mark.parametrize(
    ("model_type", "bits"),
    [("llama", None), ("mistral", 4), ("qwen2", 4), ("qwen3", 8), ("gemma2", None), ("gemma2", 4)],
)
def test_an_onnx_folder_gives_what_onnxruntime_does(tmp_path, model_type, bits):
    folder = write_genai(tmp_path, model_type, bits)
    np.testing.assert_allclose(logits_of(folder, IDS), onnxruntime_logits(folder, IDS), atol=1e-4)


def test_a_tied_onnx_model_holds_its_packed_embedding_once_and_can_be_saved(tmp_path):
    folder = write_genai(tmp_path, bits=4, tie_word_embeddings=True)
    graph = LanguageModel.load(folder / "model.onnx").graph
    assert graph["model.embed_tokens.weight"].value.nbytes == 320 * 64 // 2
    assert "lm_head.weight" not in read_decoder(folder).weights
    graph.save(tmp_path / "m.samediff")
    np.testing.assert_array_equal(logits_of(tmp_path / "m.samediff"), logits_of(folder))


def test_phi3_has_its_projections_fused_as_in_transformers(tmp_path):
    file = write_genai(tmp_path, bits=4) / "genai_config.json"
    file.write_text(file.read_text().replace("llama", "phi3"))
    assert "model.layers.1.mlp.gate_up_proj.weight" in read_decoder(tmp_path).weights
    expected = onnxruntime_logits(tmp_path, IDS[:12])
    np.testing.assert_allclose(logits_of(tmp_path), expected, atol=1e-4)


def first(graph, op_type):
    return next(x for x in graph.node if x.op_type == op_type)


def with_attribute(op_type, name, value):
    return lambda graph: first(graph, op_type).attribute.append(helper.make_attribute(name, value))


def with_input(op_type, position, name):
    return lambda graph: first(graph, op_type).input.__setitem__(position, name)


def bend_a_table(graph):
    table = next(x for x in graph.initializer if x.name == "sin")
    values = numpy_helper.to_array(table).copy()
    values[300, 2] += 0.01
    table.CopyFrom(numpy_helper.from_array(values, "sin"))


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (with_attribute("GroupQueryAttention", "rotary_interleaved", 1), "rotary_interleaved = 1"),
        (with_attribute("GroupQueryAttention", "smooth_softmax", 1), "smooth_softmax = 1"),
        (with_attribute("GroupQueryAttention", "scale", 0.5), "score_scale is both"),
        (with_input("SkipSimplifiedLayerNormalization", 0, "cos"), "not residual"),
        (with_input("Sigmoid", 0, "cos"), "not a SiLU"),
        (with_input("Sub", 1, "cos"), "miscounts"),
        (lambda graph: setattr(first(graph, "Sigmoid"), "op_type", "Relu"), "comes from Relu"),
        (lambda graph: first(graph, "GroupQueryAttention").input.append("x"), "more than 9"),
        (bend_a_table, "constant rates"),
    ],
)
def test_an_onnx_graph_of_another_structure_is_refused(tmp_path, edit, cause):
    with pytest.raises(UnsupportedError, match=f"not a decoder that we know.*{cause}"):
        LanguageModel.load(write_genai(tmp_path, edit=edit))


def test_onnx_data_must_be_whole_and_within_the_folder(tmp_path):
    folder = write_genai(tmp_path / "model")
    data = folder / "model.onnx.data"
    (tmp_path / data.name).write_bytes(data.read_bytes())
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(FormatError, match="cut short"):
        LanguageModel.load(folder)
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    for entry in (x for tensor in model.graph.initializer for x in tensor.external_data):
        entry.value = f"../{data.name}" if entry.key == "location" else entry.value
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(FormatError, match="outside the model's folder"):
        LanguageModel.load(folder)
