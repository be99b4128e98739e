"""Regular expressions in RE2's syntax (github.com/google/re2/wiki/Syntax).

Python's engine tests single characters. What it reads differently is rewritten, and what it lacks
is refused.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from samediff.core.errors import ArgumentError, UnsupportedError
from samediff.formats.host_ops.automaton import Automaton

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

_SYNTAX = re.DOTALL | re.ASCII
_ESCAPE = r"\\x\{\w+\}|\\x\w\w|\\0[0-7]{0,2}|\\."
_MEMBER = rf"\[:\^?\w+:\]|{_ESCAPE}|."
_TOKEN = (
    rf"\\Q.*?(?:\\E|\Z)|\[\^?\]?+(?:(?!\])(?>{_MEMBER}))*+\]|{_ESCAPE}"
    r"|\{\d+(?:,\d*)?\}|\(\?(?:P?<\w+>|[ims]*(?:-[ims]+)?[:)]|.?)|."
)


def compile_re2(pattern: str) -> Automaton:
    try:
        return Automaton(_tokens(pattern))
    except (re.error, ValueError, OverflowError) as error:
        cause = getattr(error, "cause", error)
        raise ArgumentError(f"cannot use the pattern {pattern[:200]!r}: {cause}") from None


def _tokens(pattern: str) -> Iterator[str]:
    for token in (found[0] for found in re.finditer(_TOKEN, pattern, _SYNTAX)):
        if token == "[":
            raise ValueError("a character class has no end")
        if token.startswith(r"\Q"):
            yield from map(re.escape, token[2:].removesuffix(r"\E"))
        else:
            yield _token(token)


def _token(token: str) -> str:
    if token in _REWRITTEN:
        return _REWRITTEN[token]
    if token.startswith("["):
        start = "[^" if token.startswith("[^") else "["
        members = re.findall(_MEMBER, token[len(start) : -1], _SYNTAX)
        return start + "".join(map(_member, members)) + "]"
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
