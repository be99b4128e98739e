"""Regular expressions in RE2's syntax (github.com/google/re2/wiki/Syntax), for Python's engine.

What the two read differently is rewritten, and what Python lacks is refused.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from samediff.core.errors import ArgumentError, UnsupportedError

# RE2's classes are ASCII, even where letters of any script match whatever their case.
_CLASSES = {
    "d": "0-9",
    "s": r"\t\n\f\r ",
    "w": "0-9A-Za-z_",
    "D": r"\x00-/:-\U0010ffff",
    "S": r"\x00-\x08\x0b\x0e-\x1f!-\U0010ffff",
    "W": r"\x00-/:-@\[-\^`{-\U0010ffff",
}
_NAMED_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7f",
    "blank": r"\t ",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\t-\r ",
    "upper": "A-Z",
    "word": "0-9A-Za-z_",
    "xdigit": "0-9A-Fa-f",
}
_REWRITTEN = {
    **{rf"\{letter}": f"[{_CLASSES[letter]}]" for letter in "dsw"},
    **{rf"\{letter.upper()}": f"[^{_CLASSES[letter]}]" for letter in "dsw"},
    r"\A": r"\A",
    r"\z": r"\Z",
    r"\b": r"(?a:\b)",
    r"\B": r"(?!(?a:\b))",
    # Python's also matches before a last newline. `^` follows a newline only under the flag m.
    "$": r"(?:\Z|(?=\n^))",
    "{": r"\{",
}

_ESCAPE = r"\\x\{\w+\}|\\x\w\w|\\0[0-7]{0,2}|\\."
_MEMBER = rf"\[:\^?\w+:\]|{_ESCAPE}|."
_TOKEN = (
    rf"\\Q.*?(?:\\E|\Z)|\[\^?\]?+(?:(?!\])(?>{_MEMBER}))*+\]|{_ESCAPE}"
    r"|\{\d+(?:,\d*)?\}|\(\?(?:P?<\w+>|[ims]*(?:-[ims]+)?[:)]|.?)|."
)


def compile_re2(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(_replace(_TOKEN, _token, pattern))
    except (re.error, ValueError, OverflowError, RecursionError) as error:
        raise ArgumentError(f"cannot use the pattern {pattern!r}: {error}") from None


def _replace(tokens: str, translate: Callable[[str], str], text: str) -> str:
    return re.sub(tokens, lambda found: translate(found[0]), text, flags=re.DOTALL | re.ASCII)


def _token(token: str) -> str:
    if token in _REWRITTEN:
        return _REWRITTEN[token]
    if token.startswith(r"\Q"):
        return re.escape(token[2:].removesuffix(r"\E"))
    if token.startswith("[") and len(token) > 1:
        start = "[^" if token.startswith("[^") else "["
        return start + _replace(_MEMBER, _member, token[len(start) : -1]) + "]"
    if token.startswith("(?"):
        if token[-1] not in ">:)" or token == "(?>":
            raise UnsupportedError(f"{token} is not supported in a pattern")
        return "(" if token.endswith(">") else token
    return _escape(token) if token.startswith("\\") else token


def _member(token: str) -> str:
    if token.startswith("[:"):
        if token[2:-2] not in _NAMED_CLASSES:
            raise UnsupportedError(f"{token} is not supported in a pattern")
        return _NAMED_CLASSES[token[2:-2]]
    if token.startswith("\\"):
        return _CLASSES.get(token[1:]) or _escape(token)
    return token if token == "-" else re.escape(token)


def _escape(token: str) -> str:
    if token.startswith(r"\x{"):
        return re.escape(chr(int(token[3:-1], 16)))
    if token[1:2].isalnum() and token[1] not in "afnrtvx0":
        raise UnsupportedError(f"{token} is not supported in a pattern")
    return token
