"""`samediff finetune`, on a tiny model."""

import json
from pathlib import Path

import gguf
import pytest
from text import tiny_models

from samediff.cli import main
from samediff.cli.json_lines import read_json_lines

EXAMPLES = [
    {"text": "the café\u2028sat"},
    {"messages": [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "you"}]},
    {"prompt": "the cat", "completion": " sat"},
]
LINES = [json.dumps(x, ensure_ascii=False) for x in EXAMPLES]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SAMEDIFF_BACKEND", "reference")
    tiny_models.write_gguf("m.gguf", "llama", "Q4_0", num_hidden_layers=1)
    Path("d.jsonl").write_text("\n".join(LINES), encoding="utf-8")


def test_it_writes_each_form_and_resumes(capsys):
    def epochs(options):
        line = f"finetune m.gguf d.jsonl --target v_proj --checkpoints run --json {options}"
        assert main(line.split()) == 0
        return json.loads(capsys.readouterr().out)["epochs"]

    first = epochs("-o tuned.gguf --epochs 1 --learning-rate 0.005 --validation d.jsonl")
    assert first[0]["validation_loss"] < first[0]["loss"]
    types = {x.name: x.tensor_type.name for x in gguf.GGUFReader("tuned.gguf").tensors}
    assert (types["blk.0.attn_v.weight"], types["blk.0.attn_q.weight"]) == ("Q8_0", "Q4_0")
    second = epochs("-o lora.gguf --adapter --epochs 2 --resume")
    assert (second[:1], len(second), len(gguf.GGUFReader("lora.gguf").tensors)) == (first, 2, 2)
    assert epochs("-o peft --resume") == second
    assert Path("peft/adapter_model.safetensors").is_file()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_lines_as_editors_save_them(encoding, end):
    Path("d.jsonl").write_bytes(end.join(["", *LINES, " ", ""]).encode(encoding))
    expected = [(f"d.jsonl, line {n}", x) for n, x in enumerate(EXAMPLES, 2)]
    assert read_json_lines(Path("d.jsonl")) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"text": "cut', " is not JSON"),
        (b'{"text": "caf\xe9"}', " is not UTF-8"),
        (b'{"body": "a cat"}', ": an example must have"),
        (b'{"messages": [{"role": "bot", "content": "a"}]}', ": messages[0] has the role"),
        (b'{"messages": [{"role": "user", "content": "a"}]}', ": there is nothing to learn"),
        (b'{"text": "' + b"z" * 600 + b'"}', ": 601 tokens do not fit"),
    ],
    ids=range(6),
)
def test_a_bad_line_is_named_before_training(capsys, line, message):
    Path("d.jsonl").write_bytes(b'{"text": "a cat"}\n\n' + line)
    assert main(["finetune", "m.gguf", "d.jsonl", "-o", "tuned.gguf"]) == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert f"d.jsonl, line 3{message}" in error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("m.gguf d.jsonl -o m.gguf", "--force"),
        ("m.gguf d.jsonl -o m.gguf --force --adapter", "holds a model"),
        ("m.gguf d.jsonl -o nowhere/t.gguf", "no folder"),
        ("m.gguf d.jsonl -o t.safetensors", "must end in .gguf"),
        ("m.gguf d.jsonl -o t.gguf --resume", "needs --checkpoints"),
        ("m.gguf none.jsonl -o t.gguf", "cannot read none.jsonl"),
        ("hf d.jsonl -o t.gguf", "pass --adapter"),
    ],
)
def test_a_bad_command_is_refused_before_training(capsys, arguments, message):
    tiny_models.write_folder("hf", num_hidden_layers=1)
    assert main(["finetune", *arguments.split()]) == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert message in error
