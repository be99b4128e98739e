"""Holds our tokens against the peers': `python benchmarks/check_tokenizers.py [PATH ...]`.

A folder is compared with transformers, on texts and chats, and a GGUF file with llama.cpp, which
needs llama-cpp-python. A file with only a vocabulary will do, as llama.cpp's models/ggml-vocab-*.
A .jinja file is a further chat template to try with each folder. The default is two hub models.
"""

import dataclasses
import random
import sys
from pathlib import Path

from samediff.formats.decoders.gguf_file import open_gguf
from samediff.text import Tokenizer
from samediff.text.chat import ChatEncoder
from samediff.text.folder_vocabulary import folder_vocabulary
from samediff.text.gguf_vocabulary import gguf_vocabulary

CHECKPOINTS = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
PIECES = [
    *("Hello", " world", "The quick brown fox.", "camelCaseName", "HTTPServer", "snake_case"),
    *(
        "I'm",
        " we'll",
        "DON'T",
        "it\u2019s",
        "'s",
        "''",
        '"',
        "...",
        "?!",
        "-->",
        "a/b/c",
        "$",
        "_",
    ),
    *(" ", "  ", "   ", " " * 17, " " * 40, "\n", "\n\n", "\r\n", "\t", "\t\t", " \n ", "\u00a0"),
    *("1", "42", "1234567", "3.14159", "1,000", "½", "٣٤٥", "x²", "2026-01-02", "\u3000"),
    *("def f(x):\n    return x**2\n", "if (a<b) { c[i]++; }", "<div>", "</b>", "https://a.b/c?d=e"),
    *("你好世界", "こんにちは", "안녕하세요", "Привет", "مرحبا", "नमस्ते", "สวัสดี", "Straße", "ǅ"),
    *(
        "😀",
        "👩‍👩‍👧",
        "🇫🇷",
        "❤️",
        "café",
        "cafe\u0301",
        "a\u0308\u0323",
        "\u200b",
        "\ufffd",
        "\U00020000",
    ),
]
TURNS = [
    {"role": "user", "content": " What's 12 + 30?\n"},
    {"role": "assistant", "content": "<think>\nAdd them.\n</think>\n\nIt is 42. "},
    {"role": "user", "content": "Und auf Deutsch? <b>😀</b> [1]"},
    {"role": "assistant", "content": "Zweiundvierzig."},
]
SYSTEM = {"role": "system", "content": "Be brief."}
CHATS = [[*start, *TURNS[:n]] for start in ([], [SYSTEM]) for n in range(1, len(TURNS) + 1)]


def texts():
    choices = random.Random(0).choices
    mixed = ["".join(choices(PIECES, k=2 + n % 12)) for n in range(2000)]
    return ["", *PIECES, *mixed, Path(__file__).read_text(encoding="utf-8")]


def report(what, cases, ours, theirs):
    wrong = [x for x in cases if ours(x) != theirs(x)]
    shortest = f", such as {min(wrong, key=len)!a}" if wrong else ""
    print(f"{what}: {len(wrong)} of {len(cases)} differ{shortest}")
    return not wrong


def check_gguf(path):
    import llama_cpp

    tokenizer = Tokenizer(gguf_vocabulary(open_gguf(path).fields, path))
    peer = llama_cpp.Llama(str(path), vocab_only=True, verbose=False)
    return [
        report(path, texts(), tokenizer.encode, lambda x: peer.tokenize(x.encode())),
        report("  decoded", texts(), lambda x: tokenizer.decode(tokenizer.encode(x)), str),
    ]


def check_folder(path, templates):
    import transformers

    vocabulary = folder_vocabulary(path)
    # AutoTokenizer would replace parts of tokenizer.json, such as SmolLM's split of digits.
    peer = transformers.PreTrainedTokenizerFast.from_pretrained(path)
    tokenizer = Tokenizer(vocabulary)
    passed = [report(path, texts(), tokenizer.encode, peer.encode)]
    own = {"its template": vocabulary.chat_template} if vocabulary.chat_template else {}
    for name, template in (own | templates).items():
        tokenizer._vocabulary = dataclasses.replace(vocabulary, chat_template=template)
        passed.append(check_chats(name, ChatEncoder(tokenizer), peer, template))
    return passed


def check_chats(name, encoder, peer, template):
    def ours(chat):
        is_open = chat[-1]["role"] == "user"
        return encoder.prompt(chat, 10**6) if is_open else encoder.example(chat)[0]

    def theirs(chat):
        is_open = chat[-1]["role"] == "user"
        return peer.apply_chat_template(
            chat, chat_template=template, add_generation_prompt=is_open, return_dict=False
        )

    return report(f"  {name}", CHATS, none_if_refused(ours), none_if_refused(theirs))


def none_if_refused(encode):
    def attempt(chat):
        try:
            return encode(chat)
        except Exception:
            return None

    return attempt


def main(paths):
    templates = {x.name: x.read_text(encoding="utf-8") for x in paths if x.suffix == ".jinja"}
    models = [x for x in paths if x.suffix != ".jinja"]
    if not models:
        from huggingface_hub import snapshot_download

        wanted = ["config.json", "generation_config.json", "tokenizer*.json"]
        models = [Path(snapshot_download(x, allow_patterns=wanted)) for x in CHECKPOINTS]
    results = [check_folder(x, templates) if x.is_dir() else check_gguf(x) for x in models]
    return all(map(all, results))


if __name__ == "__main__":
    sys.exit(not main([Path(x) for x in sys.argv[1:]]))
