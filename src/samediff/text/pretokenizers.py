"""How byte-level BPE splits a text into words. A GGUF file only names its way, as `pre`."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Pretokenizer:
    # Each pattern splits further what the earlier ones gave.
    patterns: tuple[str, ...]
    # Whether a word that is in the vocabulary is one token, whatever the merges say.
    ignore_merges: bool = False
    # Whether a text gets the start token when the file does not say.
    adds_start: bool = False


_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)"
_CONTRACTION = r"(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


def _words(digits: str) -> str:
    """GPT-4's pattern."""
    return rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"


def _cased_words(digits: str, suffix: str = "") -> str:
    """GPT-4o's pattern, which also splits before a capital."""
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{suffix}|{_LEAD}{_UPPER}+{_LOWER}*{suffix}"
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"


_DIGIT, _THREE_DIGITS = r"\p{N}", r"\p{N}{1,3}"
_CJK = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
# The names and what they mean are those of llama.cpp's llama-vocab.cpp.
_ROWS = {
    "gpt-2 phi-2 mpt olmo": Pretokenizer((_GPT2,)),
    "smollm starcoder refact command-r minerva-7b": Pretokenizer((_DIGIT, _GPT2)),
    "llama-bpe llama3 llama-v3 falcon3": Pretokenizer((_words(_THREE_DIGITS),), True, True),
    "dbrx smaug-bpe": Pretokenizer((_words(_THREE_DIGITS),)),
    "qwen2 deepseek-r1-qwen stablelm2 megrez": Pretokenizer((_words(_DIGIT),)),
    "tekken pixtral": Pretokenizer((_cased_words(_DIGIT),), True, True),
    "gpt-4o": Pretokenizer((_cased_words(_THREE_DIGITS, f"{_CONTRACTION}?"),)),
    "deepseek-coder": Pretokenizer((r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _CJK, _DIGIT)),
}
PRETOKENIZERS = {name: row for names, row in _ROWS.items() for name in names.split()}
