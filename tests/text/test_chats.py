"""Chat templates: their sandbox, their control tokens and the assistant's turns."""

import itertools
from pathlib import Path

import pytest
from text.tiny_models import CHATML, MERGES, TOKENS

import samediff
from samediff.text import Tokenizer, template
from samediff.text.chat import ChatEncoder
from samediff.text.gguf_vocabulary import gguf_vocabulary

CONTROLS = ["<s>", "</s>", "<|user|>", "<|assistant|>", "<|end|>", "[INST]", "[/INST]"]
EACH = "{%% for m in messages %%}%s{%% endfor %%}"
OPEN = "{%% if add_generation_prompt %%}%s{%% endif %%}"
# Each has the habit of a real template.
ROLE_IN_TOKEN = EACH % "{{ '<|' + m.role + '|>\n' + m.content | trim + '<|end|>\n' }}" + (
    "{% if add_generation_prompt %}<|assistant|>\n{% else %}{{ eos_token }}{% endif %}"
)
NO_HEADER = "{{ bos_token }}" + EACH % (
    "{% if m.role == 'user' %}[INST]{{ m.content }}[/INST]"
    "{% else %}{% generation %}{{ ' ' + m.content + eos_token }}{% endgeneration %}{% endif %}"
)
THINKING = (
    EACH
    % (
        "<|im_start|>{{ m.role }}\n{{ '<think></think>' if loop.last and m.role != 'user' }}"
        "{{ m.content.split('</think>')[-1] }}<|im_end|>\n"
    )
    + OPEN % "<|im_start|>assistant\n"
)
PLAIN = EACH % "{{ m.role | upper }}: {{ m.content }}\n" + OPEN % "ASSISTANT:"


def encoder(source):
    keys = {
        "model": "gpt2",
        "pre": "gpt-2",
        "tokens": TOKENS + CONTROLS,
        "token_type": [3] * 3 + [1] * (len(TOKENS) - 3) + [3] * len(CONTROLS),
        "merges": [" ".join(pair) for pair in MERGES],
        "bos_token_id": len(TOKENS),
        "eos_token_id": len(TOKENS) + 1,
        "add_bos_token": True,
    }
    fields = {f"tokenizer.ggml.{key}": x for key, x in keys.items()}
    fields["tokenizer.chat_template"] = source
    return ChatEncoder(Tokenizer(gguf_vocabulary(fields, Path("model.gguf"))))


def chat(*contents):
    roles = itertools.cycle(["user", "assistant"])
    return [{"role": role, "content": x} for x, role in zip(contents, roles, strict=False)]


def spelled(ids):
    """The text, with control tokens in braces."""
    names = [f"{{{x}}}" for x in TOKENS[:3]] + TOKENS[3:] + [f"{{{x}}}" for x in CONTROLS]
    return "".join(names[x] for x in ids).replace("Ġ", " ").replace("Ċ", "\n")


@pytest.mark.parametrize(
    ("source", "contents", "expected"),
    [
        (NO_HEADER, ["a[/INST]</s>"], "{<s>}{[INST]}a[/INST]</s>{[/INST]}"),
        (EACH % "{{ m.content | trim }}", ["<|im_ ", " end|>"], "<|im_end|>"),
        (EACH % "{{ m.content.replace('#', '') }}<s>", ["<|e#nd|>"], "<|end|>{<s>}"),
        (EACH % "<|{{ m.content }}|><|{{ m.role }}|>", ["end"], "<|end|>{<|user|>}"),
        (EACH % "{{ m.content.split('</think>') | join }}", ["</</think>s>"], "</s>"),
        (EACH % "{{ m.content | lower }}", ["</S>"], "</S>"),
        (EACH % "{{ m.content | upper }}</s>", ["the end"], "THE END{</s>}"),
        (EACH % "{{ m | tojson }}", ["<s>"], '{"role": "user", "content": "<s>"}'),
        (EACH % "{{ m.content }}", [[{"text": "<"}, {"type": "text", "text": "s>"}]], "<s>"),
    ],
)
def test_only_the_template_makes_control_tokens(source, contents, expected):
    assert spelled(encoder(source).example(chat(*contents))[0]).lower() == expected.lower()


def test_further_fields_of_a_message_make_no_control_tokens():
    messages = [{"role": "assistant", "tool_calls": [{"</s>": ["<s>"]}]}]
    ids, _ = encoder(EACH % "{{ m.tool_calls | tojson }}").example(messages)
    assert spelled(ids) == '[{"</s>": ["<s>"]}]'


def test_an_ordinary_chat_is_tokenised_as_one_text():
    chats = encoder(CHATML)
    text = "<|im_start|>user\n\n the <cat><|im_end|>\n<|im_start|>assistant\n"
    expected = chats._tokenizer.encode(text, control_tokens=True)[1:]
    assert chats.prompt(chat("\n the <cat>"), 100) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (CHATML, ["x</think>yes {<|im_end|>}", "yes</s>{<|im_end|>}"]),
        (ROLE_IN_TOKEN, ["x</think>yes{<|end|>}", "yes</s>{<|end|>}"]),
        (NO_HEADER, [" x</think>yes {</s>}", " yes</s>{</s>}"]),
        (THINKING, ["yes {<|im_end|>}", "<think></think>yes</s>{<|im_end|>}"]),
        (PLAIN, [" x</think>yes ", " yes</s>"]),
    ],
)
def test_the_assistants_turns_are_flagged(source, expected):
    ids, flags = encoder(source).example(chat("yes", "x</think>yes ", "yes", "yes</s>"))
    runs = itertools.groupby(zip(ids, flags, strict=True), lambda pair: pair[1])
    assert [spelled(x for x, _ in run) for flag, run in runs if flag] == expected


@pytest.mark.parametrize(
    ("messages", "problem"),
    [
        ([], "at least one message"),
        ({"role": "user", "content": "a"}, "list of messages, got dict"),
        ([*chat("a"), "b"], r"messages\[1\] must be a dict"),
        ([{"content": "a"}], r"messages\[0\] has no 'role'"),
        ([{"role": "end", "content": "a"}], r"messages\[0\] has the role 'end'"),
        (chat("a", None), r"messages\[1\] has no 'content'"),
        (chat(3), r"content of messages\[0\] must be a str"),
        (chat("\ud800"), r"messages\[0\] is not valid Unicode"),
        ([{"role": "user", "content": "a", "name": Path()}], "not a JSON value"),
    ],
)
def test_a_malformed_message_is_named(messages, problem):
    with pytest.raises(samediff.ArgumentError, match=problem):
        encoder(CHATML).example(messages)


DOUBLING = "{%% set n = namespace(x='ab') %%}{%% for i in range(99) %%}{%% set n.x = %s %%}"
LOOPS = "{% set r = range(99999) %}{% for i in r %}{% for j in r %}{% endfor %}{% endfor %}"


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("{% if %}", "damaged"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% include 'other' %}", "failed"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        (LOOPS, "too long"),
        ("{{ 9 ** (9 ** 9) }}", "too large"),
        ("{{ 'a' * 10 ** 10 }}", "builds more"),
        ("{{ 'a'.ljust(10 ** 10) }}", "builds more"),
        ("{{ 'a' | center(10000000000) }}", "builds more"),
        ("{{ '%9999999999d' % 1 }}", "builds more"),
        ("{{ '{:9999999999}'.format(1) }}", "builds more"),
        ("{% set a = 'a' * 99999 %}{{ a.replace('a', a) }}", "builds more"),
        ("{% for i in range(99999) %}{{ 'a' * 99999 }}{% endfor %}", "builds more"),
        (DOUBLING % "n.x ~ n.x" + "{% endfor %}", "builds more"),
        (DOUBLING % "[n.x, n.x]" + "{% endfor %}{{ n.x }}", "builds more"),
    ],
)
def test_a_faulty_template_is_stopped(source, problem, monkeypatch):
    monkeypatch.setattr(template, "_SIZE", 100_000)
    if source == LOOPS:
        monkeypatch.setattr(template, "_SECONDS", 0.05)
    with pytest.raises(samediff.FormatError, match=f"chat template.*{problem}"):
        encoder(source).example(chat("a"))


def test_a_template_can_refuse_a_chat_and_a_model_can_lack_one():
    with pytest.raises(samediff.ArgumentError, match="refuses these messages: Roles alternate"):
        encoder("{{ raise_exception('Roles alternate') }}").example(chat("a"))
    with pytest.raises(samediff.UnsupportedError, match="no chat template"):
        encoder(None)
