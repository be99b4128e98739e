"""Reads the tokenizer of a transformers or onnxruntime-genai folder."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from samediff.core.errors import FormatError, UnsupportedError
from samediff.text.vocabulary import (
    END_NAMES,
    Control,
    Vocabulary,
    looks_like_control,
    tokenizers_module,
)


def folder_vocabulary(folder: Path) -> Vocabulary:
    backend = _backend(folder / "tokenizer.json")
    config = _settings(folder / "special_tokens_map.json")
    config |= {k: x for k, x in _settings(folder / "tokenizer_config.json").items() if x}
    named = _named_tokens(config)
    ids = {name: backend.token_to_id(text) for name, text in named.items()}
    start = _start_tokens(backend)
    if not start and config.get("add_bos_token") and ids.get("bos_token") is not None:
        start = (ids["bos_token"],)
    backend.post_processor = None

    controls = {text: Control(ids[name]) for name, text in named.items() if ids[name] is not None}
    unmarked = []
    for token, added in backend.get_added_tokens_decoder().items():
        if added.special or added.content in controls or looks_like_control(added.content):
            controls[added.content] = Control(token, added.lstrip, added.rstrip)
            unmarked += [] if added.special else [added.content]
    backend.add_special_tokens(unmarked)

    ends = _listed_end_tokens(folder) | {x.id for name, x in controls.items() if name in END_NAMES}
    if ids.get("eos_token") is not None:
        ends.add(ids["eos_token"])
    unknown = getattr(backend.model, "unk_token", None)
    return Vocabulary(
        backend,
        byte_level=backend.decoder is not None and b'"ByteLevel"' in backend.decoder.__getstate__(),
        controls=controls,
        start_tokens=start,
        end_tokens=frozenset(ends),
        unknown_token=unknown and backend.token_to_id(unknown),
        named_tokens=named,
        chat_template=_chat_template(folder, config),
    )


def _backend(path: Path) -> Any:
    tokenizers = tokenizers_module()
    if not path.is_file():
        raise UnsupportedError(
            f"{path.parent} has no tokenizer.json, so the model works only on token ids, "
            "through `session` and `graph`"
        )
    try:
        backend = tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises nothing more specific.
        raise FormatError(f"{path} is damaged: {error}") from error
    backend.no_truncation()
    backend.no_padding()
    return backend


def _settings(path: Path) -> dict[str, Any]:
    """The object in a JSON file, which need not exist."""
    if not path.is_file():
        return {}
    try:
        settings = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise FormatError(f"{path} is damaged: {error}") from error
    if not isinstance(settings, dict):
        raise FormatError(f"{path} is damaged: it does not hold a JSON object")
    return settings


def _named_tokens(config: dict[str, Any]) -> dict[str, str]:
    named = {
        key: x.get("content") if isinstance(x, dict) else x
        for key, x in config.items()
        if key.endswith("_token")
    }
    return {key: x for key, x in named.items() if isinstance(x, str) and x}


def _start_tokens(backend: Any) -> tuple[int, ...]:
    """What the post-processor puts before a text."""
    encoding = backend.encode("a")
    added = encoding.special_tokens_mask
    return tuple(encoding.ids[: added.index(0) if 0 in added else 1])


def _listed_end_tokens(folder: Path) -> set[int]:
    generation = _settings(folder / "generation_config.json") or _settings(folder / "config.json")
    ends = set()
    for settings in generation, _settings(folder / "genai_config.json").get("model"):
        listed = settings.get("eos_token_id") if isinstance(settings, dict) else None
        ends |= {x for x in (listed if isinstance(listed, list) else [listed]) if type(x) is int}
    return ends


def _chat_template(folder: Path, config: dict[str, Any]) -> str | None:
    if (path := folder / "chat_template.jinja").is_file():
        try:
            return path.read_text(encoding="utf-8")
        except (OSError, ValueError) as error:
            raise FormatError(f"{path} is damaged: {error}") from error
    template = config.get("chat_template")
    template = template or _settings(folder / "chat_template.json").get("chat_template")
    if isinstance(template, list):
        by_name = {str(x.get("name")): x.get("template") for x in template if isinstance(x, dict)}
        template = by_name.get("default")
    return template if isinstance(template, str) else None
