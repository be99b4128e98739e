"""`generate`, `stream` and the `generate` command, on a tiny model."""

import io
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from text.tiny_models import TOKENS, write_gguf

import samediff
from samediff.cli import main
from samediff.text import LanguageModel, Session
from samediff.text.stopping import until_stop

QUESTION = [{"role": "user", "content": "What is the capital"}]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("model") / "model.gguf", max_position_embeddings=96)


@pytest.fixture
def model(path):
    return LanguageModel.load(path, backend="reference")


@pytest.fixture
def script(monkeypatch):
    """Makes every model say the given ids in a circle. Gives the lists of ids that are read."""

    def script(ids):
        said, read = itertools.cycle(ids), []

        def extend(session, token_ids):
            read.append(session._checked(token_ids).tolist())
            session._tokens += read[-1]
            return np.eye(len(TOKENS), dtype="float32")[next(said)] * 99

        monkeypatch.setattr(Session, "extend", extend)
        return read

    return script


def test_greedy_text_follows_the_whole_graph(model):
    ids = model.tokenizer.encode("Hello world")
    start = len(ids)
    for _ in range(6):
        ids.append(int(model.graph.output({"input_ids": [ids]})["logits"][0, -1].argmax()))
    for prompt in "Hello world", ids[:start], np.array(ids[:start]):
        text = model.generate(prompt, max_new_tokens=6, temperature=0)
        assert text == model.tokenizer.decode(ids[start:])
    assert model.generate("Hello", max_new_tokens=0) == ""


def test_streams_and_threads_do_not_disturb_each_other(path):
    model = LanguageModel.load(path)

    def stream(seed):
        return model.stream(["Hello", "Hello world"][seed % 2], max_new_tokens=12, seed=seed)

    alone = ["".join(stream(seed)) for seed in range(4)]
    assert len(set(alone)) == 4
    rows = itertools.zip_longest(*map(stream, range(4)), fillvalue="")
    assert ["".join(column) for column in zip(*rows, strict=True)] == alone
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda seed: "".join(stream(seed)), range(4))) == alone


def test_new_weights_are_used_for_the_same_prompt(model):
    before = model.generate("Hello", max_new_tokens=1, temperature=0)
    model.graph["lm_head.weight"].value = -model.graph["lm_head.weight"].value
    assert model.generate("Hello", max_new_tokens=1, temperature=0) != before


def test_a_stream_keeps_characters_whole_and_ends_at_an_end_token(model, script):
    script([*model.tokenizer.encode("é😀"), 1, *model.tokenizer.encode("!"), 2])
    assert list(model.stream("Hello")) == ["é", "😀", "!"]


@pytest.mark.parametrize(
    ("pieces", "stops", "expected"),
    [
        (["a", "bEN", "Dc", "d"], ["END"], ["a", "b"]),
        (["aE", "N", "x", "EN"], ["END"], ["a", "ENx", "EN"]),
        (["aaa", "ab"], ["aab"], ["a", "a"]),
        (["x1y2"], ["2", "1"], ["x"]),
    ],
)
def test_no_part_of_a_stop_string_gets_through(pieces, stops, expected):
    assert list(until_stop(pieces, stops)) == expected


def test_a_chats_next_turn_reads_only_what_is_new(model, script):
    read = script(model.tokenizer.encode("Paris."))
    answer = {"role": "assistant", "content": model.generate(QUESTION, stop=".")}
    assert answer["content"] == "Paris"
    model.generate([*QUESTION, answer, {"role": "user", "content": "ok"}], max_new_tokens=1)
    new = "<|im_end|>\n<|im_start|>user\nok<|im_end|>\n<|im_start|>assistant\n"
    assert read[-1] == model.tokenizer.encode(new, control_tokens=True)


def test_passing_the_context_length_is_an_error(model, script):
    script(model.tokenizer.encode("x"))
    for prompt in "x" * 97, "x " * 2_000_000, [{"role": "user", "content": "x " * 2_000_000}]:
        with pytest.raises(samediff.OutOfRangeError, match="context length, which is 96"):
            model.stream(prompt)
    assert model.generate("x" * 94, max_new_tokens=3) == "xxx"
    pieces = []
    with pytest.raises(samediff.OutOfRangeError, match="after 3 new tokens"):
        pieces.extend(model.stream("x" * 94, stop="xy"))
    assert "".join(pieces) == "xxx"


@pytest.mark.parametrize(
    "bad",
    [
        *({"max_new_tokens": x} for x in (-1, 1.5, None)),
        *({"temperature": x} for x in (-1, float("nan"), "hot")),
        *({"top_p": x} for x in (0, 1.5)),
        *({"stop": x} for x in ("", [1], 3)),
        *({"prompt": x} for x in ("", None, b"a", "\ud800")),
        {"top_k": 0},
        {"repetition_penalty": 0},
        {"seed": -1},
    ],
    ids=ascii,
)
def test_arguments_are_checked_before_the_first_piece(model, bad):
    with pytest.raises(samediff.ArgumentError, match=next(iter(bad))):
        model.stream(**{"prompt": "Hello"} | bad)


def test_the_command_takes_a_prompt_as_an_argument_or_piped(
    model, path, script, capsys, monkeypatch
):
    read = script([*model.tokenizer.encode("\x1b[2J\x9b\ra\tb\né"), 2])
    assert main(["generate", str(path), "Hello", "--system", "Hi"]) == 0
    assert capsys.readouterr().out == "\\x1b[2J\\x9b\\ra\tb\né\n"
    assert model.tokenizer.decode(read[0]) == "system\nHi\nuser\nHello\nassistant\n"
    read.clear()
    monkeypatch.setattr("sys.stdin", io.StringIO("Hello\n"))
    assert main(["generate", str(path), "--raw", "--stop", "2J"]) == 0
    assert (capsys.readouterr().out, read[0]) == ("\\x1b[\n", [TOKENS.index("Hello")])


def test_the_command_chats_on_a_terminal(model, path, script, capsys, monkeypatch):
    script([*model.tokenizer.encode("ok"), 2])
    typed = io.StringIO(f"a\n\n{'x' * 99}\nb\n/clear\nc\n")
    typed.isatty = lambda: True
    monkeypatch.setattr("sys.stdin", typed)
    chats, stream = [], LanguageModel.stream
    monkeypatch.setattr(LanguageModel, "stream", lambda m, x, **k: chats.append(x) or stream(m, x))
    assert main(["generate", str(path)]) == 0
    assert [[x["content"] for x in chat] for chat in chats[-2:]] == [["a", "ok", "b"], ["c"]]
    printed = capsys.readouterr()
    assert printed.out.count("ok\n") == 3
    assert "context length" in printed.err


def test_the_command_explains_a_bad_option(path, capsys):
    assert main(["generate", str(path), "Hello", "--top-p", "2"]) == 1
    assert capsys.readouterr().err == "error: top_p must be above 0 and at most 1, got 2.0\n"
