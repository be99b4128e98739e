"""Writes each stage of a compile to a file, if `SAMEDIFF_DUMP_DIR` asks for that."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from pathlib import Path

from samediff.core import settings


class Dumps:
    """The stages of one program, as `program-1/00-traced.txt` and so on."""

    def __init__(self) -> None:
        root = settings.dump_directory()
        self._folder = None if root is None else _new_folder(root)
        self._numbers = itertools.count()

    def write(self, stage: str, text: Callable[[], str]) -> None:
        """`text` is called only if the stage is written."""
        if self._folder is not None:
            path = self._folder / f"{next(self._numbers):02}-{stage}.txt"
            path.write_text(text() + "\n", encoding="utf-8")


def _new_folder(root: Path) -> Path:
    """Processes may share the root, so the first free number is claimed by making its folder."""
    root.mkdir(parents=True, exist_ok=True)
    number = sum(1 for _ in root.glob("program-*"))
    while True:
        number += 1
        try:
            (folder := root / f"program-{number}").mkdir()
        except FileExistsError:
            continue
        return folder
