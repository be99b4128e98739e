"""Reads the examples of a JSON Lines file."""

from __future__ import annotations

import json
from pathlib import Path

from samediff.core.errors import ArgumentError, FormatError
from samediff.text.examples import Labelled


def read_json_lines(path: Path) -> list[Labelled]:
    """Each line that is not blank, labelled with its number."""
    try:
        content = path.read_bytes()
        text = content.decode(json.detect_encoding(content))
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        raise FormatError(f"{path}, line {number} is not UTF-8; save the file as that") from None
    # Not `splitlines`, which also splits at characters that a JSON string may hold.
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    # Files that were joined each bring a byte order mark, and DOS ends one with Ctrl-Z.
    numbered = enumerate((x.strip().strip("\ufeff\x1a") for x in lines), 1)
    examples = [_parsed(line, f"{path}, line {number}") for number, line in numbered if line]
    if not examples:
        raise FormatError(f"{path} has no examples")
    return examples


def _parsed(line: str, label: str) -> Labelled:
    try:
        return Labelled(label, json.loads(line, strict=False))
    except json.JSONDecodeError as error:
        problem = f"{error.msg.removesuffix(' at')} at column {error.colno}"
    except (RecursionError, ValueError):
        problem = "it is nested too deeply, or a number is too long"
    raise FormatError(f"{label} is not JSON: {problem}; each line must be one whole example")
