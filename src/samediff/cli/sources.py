"""The files of data that a command line names."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from samediff.core.errors import FeedError


@dataclass(frozen=True)
class Source:
    """A data argument of the form `[NAME=]FILE[:PART]`."""

    name: str | None
    path: Path
    part: str | None
    # The option, such as --labels, that it was given with in place of a name.
    option: str | None = None

    @classmethod
    def parse(cls, text: str) -> Source:
        """Names and paths may hold "=" or ":", so use the first split that finds a file."""
        starts = [0, *(i + 1 for i, mark in enumerate(text) if mark == "=")]
        ends = [len(text), *(i for i, mark in enumerate(text) if mark == ":")]
        for start in starts:
            for end in ends:
                # A shell leaves the ~ after NAME= as it is.
                path = os.path.expanduser(text[start:end])
                if os.path.isfile(path):
                    name = text[: start - 1] if start else None
                    return cls(name, Path(path), text[end + 1 :] or None)
        missing = text[starts[-1] :]
        if os.path.isdir(missing):
            raise FeedError(f"{missing} is a folder; name a file of data in it")
        hint = f"; for a column, write FILE:{missing}" if missing.isidentifier() else ""
        raise FeedError(f"there is no file {missing}{hint}")

    def spelled(self, part: str | None) -> str:
        """The command-line text that selects another part of the same file, for hints."""
        named = f"{self.name}=" if self.name and not self.option else ""
        text = shlex.quote(f"{named}{self.path}{f':{part}' if part else ''}")
        return f"{self.option} {text}" if self.option else text


def parse_sources(texts: Iterable[str] | None) -> list[Source]:
    return [Source.parse(text) for text in texts or ()]
