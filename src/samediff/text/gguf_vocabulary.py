"""Builds a tokenizer from a GGUF file's metadata, to give the tokens that llama.cpp gives."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from samediff.core.errors import FormatError, SameDiffError, UnsupportedError
from samediff.text.pretokenizers import PRETOKENIZERS, Pretokenizer
from samediff.text.vocabulary import (
    END_NAMES,
    Control,
    Vocabulary,
    looks_like_control,
    tokenizers_module,
)

_PREFIX = "tokenizer.ggml."
# The values of `token_type`.
_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4
# What a chat template calls a token, and the key of its id.
_NAMED = {
    "bos_token": "bos_token_id",
    "eos_token": "eos_token_id",
    "unk_token": "unknown_token_id",
    "pad_token": "padding_token_id",
}
_SENTENCEPIECE_DEFAULTS = {
    "unknown_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "add_bos_token": True,
    "add_space_prefix": True,
}
_SPACE = "\u2581"
_ONLY_IDS = "so the model works only on token ids, through `session` and `graph`"


def gguf_vocabulary(fields: Mapping[str, Any], path: Path) -> Vocabulary:
    try:
        return _vocabulary(fields, path)
    except SameDiffError:
        raise
    except Exception as error:  # A field has the wrong type, or the library refuses the merges.
        cause = f"it has no {_PREFIX}{error.args[0]}" if type(error) is KeyError else error
        raise FormatError(f"the tokenizer of {path} is damaged: {cause}") from error


def _vocabulary(fields: Mapping[str, Any], path: Path) -> Vocabulary:
    keys = {x.removeprefix(_PREFIX): fields[x] for x in fields if x.startswith(_PREFIX)}
    model = keys.get("model", "none")
    if model in ("none", "no_vocab"):
        raise UnsupportedError(f"{path} has no tokenizer, {_ONLY_IDS}")
    if model not in ("gpt2", "llama"):
        raise UnsupportedError(f"the tokenizer {model!r} of {path} is not supported, {_ONLY_IDS}")
    tokens = list(keys["tokens"])
    types = keys.get("token_type", [_NORMAL] * len(tokens))
    if model == "gpt2":
        pretokenizer = _pretokenizer(keys.get("pre", "default"), path)
        keys.setdefault("add_bos_token", pretokenizer.adds_start)
        backend = _byte_level_bpe(tokens, keys["merges"], pretokenizer)
    else:
        keys = _SENTENCEPIECE_DEFAULTS | keys
        backend = _sentencepiece(tokens, types, keys)

    ids = {k: int(x) for k, x in keys.items() if k.endswith("_token_id") and 0 <= x < len(tokens)}
    ends = {ids[x] for x in ("eos_token_id", "eot_token_id", "eom_token_id") if x in ids}
    controls, user_defined = {}, []
    for token, (text, kind) in enumerate(zip(tokens, types, strict=True)):
        if text and (kind in (_UNKNOWN, _CONTROL) or token in ends or text in END_NAMES):
            controls[text] = token
        elif text and kind == _USER_DEFINED:
            if looks_like_control(text):
                controls[text] = token
            else:
                user_defined.append(tokenizers_module().AddedToken(text, normalized=False))
    backend.add_tokens(user_defined)
    starts = keys["add_bos_token"] and "bos_token_id" in ids
    template = fields.get("tokenizer.chat_template")
    return Vocabulary(
        backend,
        byte_level=model == "gpt2",
        controls={x: Control(i, strips_right=_strips(x, fields)) for x, i in controls.items()},
        start_tokens=(ids["bos_token_id"],) if starts else (),
        end_tokens=frozenset(ends | {i for x, i in controls.items() if x in END_NAMES}),
        unknown_token=ids.get("unknown_token_id") if model == "llama" else None,
        named_tokens={name: tokens[ids[key]] for name, key in _NAMED.items() if key in ids},
        chat_template=template if isinstance(template, str) else None,
    )


def _pretokenizer(name: str, path: Path) -> Pretokenizer:
    if name not in PRETOKENIZERS:
        raise UnsupportedError(
            f"the pre-tokenizer {name!r} of {path} is not supported, {_ONLY_IDS}; "
            f"the supported ones are {', '.join(sorted(PRETOKENIZERS))}"
        )
    return PRETOKENIZERS[name]


def _strips(control: str, fields: Mapping[str, Any]) -> bool:
    """Phi-3's control tokens swallow the whitespace after them, which only its name tells."""
    name = str(fields.get("general.name")).lower()
    return ("phi-3" in name or "phi3" in name) and control not in ("<unk>", "<s>", "<|endoftext|>")


def _token_ids(tokens: Sequence[str]) -> dict[str, int]:
    """The library numbers further tokens from the count of these, so every id needs an entry."""
    ids = {text: token for token, text in enumerate(tokens)}
    if len(ids) < len(tokens):
        ids |= {f"[DUPLICATE_{i}]": i for i, text in enumerate(tokens) if ids[text] != i}
    return ids


def _byte_level_bpe(tokens: Sequence[str], merges: Sequence[str], row: Pretokenizer) -> Any:
    library = tokenizers_module()
    ids = _token_ids(tokens)
    # The pairs share the vocabulary's strings. A merge that gives no token can never apply.
    pairs = [
        (tokens[ids[left]], tokens[ids[right]])
        for left, _, right in (x.partition(" ") for x in merges)
        if left in ids and right in ids and left + right in ids
    ]
    backend = library.Tokenizer(library.models.BPE(ids, pairs, ignore_merges=row.ignore_merges))
    steps = [library.pre_tokenizers.Split(library.Regex(x), "isolated") for x in row.patterns]
    steps.append(library.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False))
    backend.pre_tokenizer = library.pre_tokenizers.Sequence(steps)
    return backend


def _sentencepiece(tokens: Sequence[str], types: Sequence[int], keys: Mapping[str, Any]) -> Any:
    """SentencePiece joins the neighbours that give the token of the highest score, like BPE."""
    library = tokenizers_module()
    ids, scores = _token_ids(tokens), keys.get("scores", [0.0] * len(tokens))
    merged = [i for i in range(len(tokens)) if types[i] not in (_UNKNOWN, _CONTROL)]
    merged.sort(key=scores.__getitem__, reverse=True)
    pairs = []
    for _, tied in itertools.groupby(merged, scores.__getitem__):
        splits = [
            (tokens[ids[text[:cut]]], tokens[ids[text[cut:]]])
            for text in map(tokens.__getitem__, tied)
            for cut in range(1, len(text))
            if text[:cut] in ids and text[cut:] in ids
        ]
        # Among equal scores the leftmost pair wins, so in a run of spaces the first token grows.
        pairs += sorted(splits, key=lambda pair: -len(pair[0]))
    unknown = tokens[keys["unknown_token_id"]]
    model = library.models.BPE(ids, pairs, unk_token=unknown, byte_fallback=True)
    backend = library.Tokenizer(model)
    normalizers = [library.normalizers.Replace(" ", _SPACE)]
    decoders = [library.decoders.Replace(_SPACE, " "), library.decoders.Fuse()]
    if keys["add_space_prefix"]:
        normalizers.append(library.normalizers.Prepend(_SPACE))
        decoders.append(library.decoders.Strip(" ", 1, 0))
    backend.normalizer = library.normalizers.Sequence(normalizers)
    backend.decoder = library.decoders.Sequence(decoders)
    return backend
