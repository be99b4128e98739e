"""What the readers of tokenizers give, whether from a GGUF file or from a folder."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from samediff.core.errors import UnsupportedError
from samediff.core.extras import extra_module

# GPT-2 writes each byte as a character: a visible one as itself, the others from U+0100 on.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_INVISIBLE = sorted(set(range(0x100)) - set(_VISIBLE))
BYTE_LEVEL = {chr(x): bytes([x]) for x in _VISIBLE} | {
    chr(0x100 + i): bytes([x]) for i, x in enumerate(_INVISIBLE)
}

# Files often list only one of their end tokens, so llama.cpp knows these by name, as we do.
END_NAMES = frozenset(
    {
        "<end_of_turn>",
        "<eos>",
        "<|end_of_text|>",
        "<|endoftext|>",
        "<|end|>",
        "<|eom_id|>",
        "<|eot_id|>",
        "<|im_end|>",
    }
)
# Some files do not mark the tokens that delimit turns. DeepSeek's have full-width bars.
_CONTROL_NAME = re.compile(r"<[|\uff5c].+[|\uff5c]>|<start_of_turn>|\[/?INST\]")


def looks_like_control(added_token: str) -> bool:
    return added_token in END_NAMES or _CONTROL_NAME.fullmatch(added_token) is not None


def tokenizers_module() -> Any:
    library = extra_module("tokenizers", "tokenising text", "text")
    if not library.__version__.startswith("0."):
        raise UnsupportedError(
            f"tokenizers {library.__version__} is not supported: pip install 'samediff[text]'"
        )
    return library


@dataclass(frozen=True)
class Control:
    """A control token, which may swallow the whitespace on either side of it."""

    id: int
    strips_left: bool = False
    strips_right: bool = False


@dataclass(frozen=True)
class Vocabulary:
    # A `tokenizers.Tokenizer`. It has the only copy of the ordinary tokens.
    backend: Any
    # Whether tokens are written in GPT-2's characters for bytes.
    byte_level: bool
    controls: Mapping[str, Control]
    # What a plain text starts with.
    start_tokens: tuple[int, ...]
    end_tokens: frozenset[int]
    unknown_token: int | None
    # What a chat template knows as `bos_token`, `eos_token` and so on.
    named_tokens: Mapping[str, str]
    chat_template: str | None

    def add_token(self, text: str) -> int:
        self.backend.add_tokens([tokenizers_module().AddedToken(text, normalized=False)])
        return int(self.backend.token_to_id(text))
