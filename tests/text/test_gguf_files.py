import io
import struct
import sys

import gguf
import numpy as np
import pytest
from text.tiny_models import TOKENS, config_of, weights_of, write_gguf

import samediff
from samediff import FormatError, LimitError, ModelNotFoundError, UnsupportedError
from samediff.formats.decoders import read_decoder
from samediff.text import LanguageModel

FEEDS = {"input_ids": np.arange(0, 300, 25)[None]}


def logits_of(path):
    return samediff.load(path, backend="reference").output(FEEDS)["logits"]


@pytest.fixture
def file(tmp_path):
    return write_gguf(tmp_path / "m.gguf", tensor_type="Q4_0")


@pytest.mark.parametrize("kind", ["F16", "BF16", "Q4_0", "Q5_1", "Q8_0"])
def test_weights_stay_as_stored_in_the_row_order_of_transformers(tmp_path, kind):
    path, ggml_type = (
        write_gguf(tmp_path / "m.gguf", "llama", kind),
        gguf.GGMLQuantizationType[kind],
    )
    graph, name = samediff.load(path), "model.layers.1.self_attn.k_proj.weight"
    expected = gguf.quantize(weights_of(config_of())[name], ggml_type)
    assert graph[name].value.tobytes() == expected.tobytes()


def test_the_metadata_is_what_the_library_reads(file):
    fields = gguf.GGUFReader(file).fields
    expected = {key: x.contents() for key, x in fields.items() if not key.startswith("GGUF.")}
    np.testing.assert_equal(read_decoder(file).fields, expected)
    assert expected["tokenizer.ggml.tokens"] == TOKENS


def test_the_graph_outlives_its_file_and_can_be_saved(file):
    expected, unnamed = logits_of(file), file.rename(file.with_name("blob"))
    graph = samediff.load(unnamed)
    unnamed.write_bytes(b"")
    graph.save(file.with_suffix(".samediff"))
    np.testing.assert_array_equal(logits_of(file.with_suffix(".samediff")), expected)


def test_a_weight_is_not_read_from_a_file_that_has_changed(file):
    decoder = read_decoder(file)
    write_gguf(file)
    with pytest.raises(FormatError, match="has changed"):
        decoder.weights["lm_head.weight"]()


def test_any_part_stands_for_a_split_file(tmp_path, file):
    write_gguf(tmp_path / "s.gguf", tensor_type="Q4_0", parts=3)
    first, second, third = sorted(tmp_path.glob("s-*"))
    np.testing.assert_array_equal(logits_of(third), logits_of(file))
    assert read_decoder(second).path == first
    second.write_bytes(third.read_bytes())
    with pytest.raises(FormatError, match=r"00002-of-00003\.gguf is not part 2 of 3"):
        samediff.load(first)
    second.unlink()
    with pytest.raises(ModelNotFoundError, match=r"no file .*s-00002-of-00003\.gguf"):
        samediff.load(first)
    with pytest.raises(FormatError, match="one of 3 parts"):
        samediff.load(first.rename(file))


@pytest.mark.parametrize("length", [4, 23, 24, 100, 3000, 7000, -1000, -1])
def test_a_cut_file(file, length):
    file.write_bytes(file.read_bytes()[:length])
    with pytest.raises(FormatError, match=r"m\.gguf is cut short.*bytes of at least"):
        LanguageModel.load(file)


@pytest.mark.parametrize(
    ("after", "skip", "new", "kind", "cause"),
    [
        (b"GGUF", 0, b"\0\0\0\3", UnsupportedError, "big-endian"),
        (b"GGUF", 0, b"\1", UnsupportedError, "version 1"),
        (b"GGUF", 4, struct.pack("<Q", 2**63), FormatError, "damaged"),
        (b"GGUF", 12, struct.pack("<Q", 2**40), FormatError, "damaged"),
        (b"GGUF", 20, bytes(100), FormatError, "twice"),
        (b"ggml.tokens", 0, b"\x63", FormatError, "unknown type 99"),
        (b"ggml.tokens", 8, struct.pack("<Q", 2**60), FormatError, "damaged"),
        (b"ggml.tokens", 16, struct.pack("<Q", 2**64 - 1), FormatError, "damaged"),
        (b"ggml.token_type", 8, struct.pack("<Q", 2**62), FormatError, "damaged"),
        (b"token_embd.weight", 0, b"\x09", FormatError, "impossible shape"),
        (b"token_embd.weight", 4, b"\x21", FormatError, "whole, aligned blocks"),
        (b"token_embd.weight", 12, struct.pack("<Q", 2**62), FormatError, "damaged"),
        (b"token_embd.weight", 20, b"\xc8", UnsupportedError, "unknown tensor type 200"),
        (b"token_embd.weight", 24, b"\x40", FormatError, "overlap"),
    ],
)
def test_a_damaged_header(file, after, skip, new, kind, cause):
    content = bytearray(file.read_bytes())
    at = content.index(after) + len(after) + skip
    content[at : at + len(new)] = new
    file.write_bytes(content)
    with pytest.raises(kind, match=cause):
        samediff.load(file)


@pytest.mark.parametrize(
    ("key", "value", "kind", "cause"),
    [
        ("general.architecture", "mamba", UnsupportedError, "'mamba'.*we read llama"),
        ("general.type", "adapter", UnsupportedError, "a GGUF adapter"),
        ("llama.expert_count", 8, UnsupportedError, "llama.expert_count = 8"),
        ("llama.attention.causal", False, UnsupportedError, "causal = False"),
        ("llama.attention.value_length", 8, UnsupportedError, "value_length = 8"),
        ("llama.rope.scaling.type", "cubic", UnsupportedError, "'cubic'"),
        ("llama.block_count", 2**31, FormatError, "block_count.*must be an integer"),
        ("llama.block_count", 3, FormatError, "lacks the weight 'model.layers.2"),
        ("llama.block_count", 1, UnsupportedError, "such as 'model.layers.1"),
        ("llama.context_length", None, FormatError, "lacks llama.context_length"),
        ("llama.attention.head_count_kv", 3, FormatError, "cannot share"),
        ("llama.rope.freq_base", float("nan"), FormatError, "positive number"),
    ],
)
def test_metadata_that_is_refused(tmp_path, key, value, kind, cause):
    with pytest.raises(kind, match=cause):
        samediff.load(write_gguf(tmp_path / "m.gguf", fields={key: value}))


@pytest.mark.parametrize(
    ("name", "value", "kind", "cause"),
    [
        ("output.weight", np.zeros((320, 64), "i4"), UnsupportedError, "type I32.*Q4_0"),
        ("blk.0.ffn_gate_inp.weight", np.ones(4, "f"), UnsupportedError, "ffn_gate_inp"),
        ("blk.1.attn_k_norm.weight", None, FormatError, "lacks the weight.*k_norm"),
        ("output_norm.weight", np.ones(8, "f"), FormatError, r"has the shape \(8,\)"),
        ("rope_freqs.weight", np.zeros(16, "f"), FormatError, "16 positive numbers"),
        ("rope_factors_long.weight", np.ones(16, "f"), FormatError, "must have both"),
    ],
)
def test_tensors_that_are_refused(tmp_path, name, value, kind, cause):
    with pytest.raises(kind, match=cause):
        samediff.load(write_gguf(tmp_path / "m.gguf", "qwen3", tensors={name: value}))


def test_a_qwen_window_must_name_its_layers(tmp_path):
    with pytest.raises(UnsupportedError, match="which layers"):
        samediff.load(write_gguf(tmp_path / "m.gguf", "qwen2", sliding_window=8))
    fields = {"qwen2.attention.sliding_window_pattern": [False, True]}
    path = write_gguf(tmp_path / "m.gguf", "qwen2", sliding_window=8, fields=fields)
    assert [x.window for x in read_decoder(path).config.layers] == [None, 8]


@pytest.mark.parametrize("limit", ["nodes", "tensor_bytes"])
def test_the_limits_apply(file, limit):
    samediff.set_limits(**{limit: 10})
    try:
        with pytest.raises(LimitError, match=limit):
            LanguageModel.load(file)
    finally:
        samediff.set_limits()


def test_what_is_not_the_path_of_a_gguf_file(file):
    with pytest.raises(UnsupportedError, match="load it by its path"):
        samediff.load(io.BytesIO(file.read_bytes()))
    for load in samediff.load, LanguageModel.load:
        with pytest.raises(FormatError, match=r"within it: '?m\.gguf"):
            load(file.parent)
    for content, cause in (b"", "empty"), (bytes(99), "not a GGUF"), (b"<html>", "an HTML page"):
        file.write_bytes(content)
        with pytest.raises(FormatError, match=f"is {cause}"):
            LanguageModel.load(file)


def test_the_extra_is_named(file, monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf", None)
    with pytest.raises(UnsupportedError, match=r"samediff\[text\]"):
        samediff.load(file)
