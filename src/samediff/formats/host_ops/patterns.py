"""Regular expressions, matched by RE2 as ONNX's RegexFullMatch specifies.

RE2 takes time linear in the text. Python's `re` backtracks, so a file's pattern could stall it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from samediff.core.errors import ArgumentError, UnsupportedError
from samediff.core.extras import extra_module

# How RE2 reports what other engines have and it lacks, such as look-ahead and back-references.
_UNSUPPORTED = ("invalid perl operator", "invalid escape sequence")


class Regex(NamedTuple):
    # Whether the whole of a text matches.
    matches: Callable[[str], bool]


def compile_re2(pattern: str) -> Regex:
    re2 = extra_module("re2", "matching a regular expression", "regex")
    # The defaults (UTF-8, case-sensitive, Perl's syntax) are ONNX's. RE2 would log to stderr.
    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    try:
        compiled = re2.compile(pattern.encode(errors="surrogatepass"), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")[:200]
        kind, _, token = cause.partition(": ")
        if kind in _UNSUPPORTED:
            raise UnsupportedError(f"{token} is not supported in a pattern") from None
        raise ArgumentError(f"cannot use the pattern {pattern[:200]!r}: {cause}") from None
    return Regex(lambda text: compiled.fullmatch(text.encode()) is not None)
