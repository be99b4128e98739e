"""Tokenizers from GGUF metadata and from folders."""

import json
import sys

import pytest
import tokenizers
from text.tiny_models import TOKENS, write_folder, write_gguf

import samediff
from samediff.text import LanguageModel, Tokenizer
from samediff.text.gguf_vocabulary import gguf_vocabulary

TEXTS = ["", "Hello world", "  the cat\n\nsat ", "I'm 1234", "你好 😀 cafe\u0301", "\x00\x7f\xa0"]
PIECES = ["<unk>", "<s>", "</s>", "<|user|>", "<b>", "▁", *"abcs<>", "▁a", "bc", "ab", "▁▁", "<s"]
PIECES += [f"<0x{x:02X}>" for x in range(256)]


def load(path):
    return LanguageModel.load(path, backend="reference")


def from_fields(tmp_path, name="", **keys):
    fields = {f"tokenizer.ggml.{key}": x for key, x in keys.items()} | {"general.name": name}
    return Tokenizer(gguf_vocabulary(fields, tmp_path / "model.gguf"))


def sentencepiece(tmp_path, **keys):
    scores = [{"bc": -1, "▁a": -2, "ab": -3}.get(x, -9) for x in PIECES]
    types = [2, 3, 3, 4, 4, *[1] * 12, *[6] * 256]
    own = {"model": "llama", "tokens": PIECES, "scores": scores, "token_type": types}
    return from_fields(tmp_path, **own | keys)


def test_both_forms_give_the_librarys_tokens_and_the_text_back(tmp_path):
    folder = write_folder(tmp_path / "folder")
    library = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    for path in folder, write_gguf(tmp_path / "model.gguf"):
        tokenizer = load(path).tokenizer
        assert tokenizer.end_tokens == {0, 2}
        for text in TEXTS:
            assert tokenizer.encode(text) == library.encode(text).ids
            assert tokenizer.decode(tokenizer.encode(text)) == text
        assert min(tokenizer.encode("a<|im_end|>")) > 2
        assert tokenizer.encode("a<|im_end|>", control_tokens=True) == [TOKENS.index("a"), 2]
        assert tokenizer.decode([1, TOKENS.index("a"), 2, len(TOKENS), len(TOKENS) + 9]) == "a"


@pytest.mark.parametrize(
    ("pre", "expected"),
    [
        ("gpt-2", ["1234", "aB"]),
        ("smollm", [*"1234", "aB"]),
        ("qwen2", [*"1234", "aB"]),
        ("llama-bpe", ["123", "4", "aB"]),
        ("tekken", [*"1234aB"]),
    ],
)
def test_the_name_of_the_pre_tokenizer_decides_where_words_end(tmp_path, pre, expected):
    tokens, merges = [*"1234aB", "12", "123", "1234", "aB"], ["1 2", "12 3", "123 4", "a B"]
    tokenizer = from_fields(tmp_path, model="gpt2", pre=pre, tokens=tokens, merges=merges)
    assert [tokens[x] for x in tokenizer.encode("1234aB")] == expected


@pytest.mark.parametrize(
    ("text", "keys", "expected"),
    [
        ("abc", {}, "<s> ▁a bc"),
        ("abc", {"add_space_prefix": False, "add_bos_token": False}, "a bc"),
        ("b   é", {}, "<s> ▁ b ▁▁ ▁ <0xC3> <0xA9>"),
        ("a<b>a", {}, "<s> ▁a <b> ▁a"),
        ("<s>", {}, "<s> ▁ <s >"),
    ],
)
def test_sentencepiece(tmp_path, text, keys, expected):
    tokenizer = sentencepiece(tmp_path, **keys)
    assert [PIECES[x] for x in tokenizer.encode(text)] == expected.split()
    assert tokenizer.decode(tokenizer.encode(text)) == text.replace("<b>", "<b> ")


def test_the_start_token_is_not_doubled_and_phi_3_swallows_whitespace(tmp_path):
    ids = sentencepiece(tmp_path, name="Phi3").encode("<s><|user|>\na", control_tokens=True)
    assert [PIECES[x] for x in ids] == ["<s>", "<|user|>", "▁a"]


def test_a_folders_start_token_end_tokens_and_first_space(tmp_path):
    folder = write_folder(tmp_path)
    model = tokenizers.models.BPE({x: i for i, x in enumerate(PIECES)}, [("<", "s"), ("<s", ">")])
    library = tokenizers.Tokenizer(model)
    library.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
    library.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    library.add_special_tokens(["<s>", "</s>"])
    library.save(str(folder / "tokenizer.json"))
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [2, 7]}))
    (folder / "chat_template.jinja").write_text("newer")
    tokenizer = load(folder).tokenizer
    assert (tokenizer.end_tokens, tokenizer.chat_template) == ({2, 7}, "newer")
    assert tokenizer.encode("a</s>b", control_tokens=True) == library.encode("a</s>b").ids
    # The merges lead to the control token.
    assert [PIECES[x] for x in tokenizer.encode("<s>")] == ["<s>", "▁", "<", "s", ">"]


@pytest.mark.parametrize(
    ("key", "value", "kind", "message"),
    [
        ("model", None, samediff.UnsupportedError, "has no tokenizer"),
        ("model", "bert", samediff.UnsupportedError, "tokenizer 'bert'"),
        ("pre", "novel", samediff.UnsupportedError, "pre-tokenizer 'novel'"),
        ("merges", None, samediff.FormatError, "has no tokenizer.ggml.merges"),
        ("token_type", [1], samediff.FormatError, "damaged"),
    ],
)
def test_a_model_without_a_usable_tokenizer_still_reads_ids(tmp_path, key, value, kind, message):
    model = load(write_gguf(tmp_path / "model.gguf", fields={f"tokenizer.ggml.{key}": value}))
    with pytest.raises(kind, match=message):
        model.generate("Hello")
    assert model.session().extend([5]).shape == (len(TOKENS),)


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json"])
def test_a_damaged_file_is_named(tmp_path, name):
    (write_folder(tmp_path) / name).write_text('{"cut": ')
    with pytest.raises(samediff.FormatError, match=f"{name} is damaged"):
        load(tmp_path).generate("Hello")


def test_the_extra_is_named(tmp_path, monkeypatch):
    model = load(write_folder(tmp_path))
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(samediff.UnsupportedError, match=r"samediff\[text\]"):
        model.generate("Hello")
