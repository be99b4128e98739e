"""Saves a run as it goes, so that it can be resumed."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

from samediff.core.dtypes import Array
from samediff.core.errors import ArgumentError
from samediff.training.batches import checked_count
from samediff.training.history import Epoch
from samediff.training.listener import Listener, Run

_FILE_NAME = re.compile(r"checkpoint-(\d+)\.samediff")


class Checkpoints(Listener):
    """Writes `checkpoint-000001.samediff` and so on, by default after each epoch.

    All are kept, or the last `keep_last` and those whose number is a multiple of `keep_every`.
    Numbering goes on from the files in the directory, which only a resumed run may delete.
    """

    def __init__(
        self,
        directory: str | PathLike[str],
        *,
        every_epochs: int | None = None,
        every_iterations: int | None = None,
        every_seconds: float | None = None,
        keep_last: int | None = None,
        keep_every: int | None = None,
    ) -> None:
        if every_seconds is not None and not (
            isinstance(every_seconds, int | float) and every_seconds > 0
        ):
            raise ArgumentError(f"every_seconds must be a positive number, got {every_seconds!r}")
        if keep_every is not None and keep_last is None:
            raise ArgumentError("keep_every needs keep_last; without it, every checkpoint is kept")
        if every_epochs is None and every_iterations is None and every_seconds is None:
            every_epochs = 1
        self.directory = Path(directory)
        self._seconds = every_seconds
        self._epochs = _optional_count(every_epochs, "every_epochs")
        self._iterations = _optional_count(every_iterations, "every_iterations")
        self._keep_last = _optional_count(keep_last, "keep_last")
        self._keep_every = _optional_count(keep_every, "keep_every")
        self._own: dict[int, Path] = {}

    @staticmethod
    def latest(directory: str | PathLike[str]) -> Path | None:
        """The newest checkpoint in a directory, if there is one."""
        found = _numbered_files(Path(directory))
        return found[max(found)] if found else None

    def on_fit_start(self, run: Run) -> None:
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ArgumentError(f"cannot keep checkpoints in {self.directory}: {error}") from None
        if run.resumed:
            self._own = _numbered_files(self.directory)
        self._saved_at = time.monotonic()

    def on_iteration_end(self, run: Run, loss: float, values: Mapping[str, Array]) -> None:
        counted = self._iterations and run.iteration % self._iterations == 0
        if counted or (self._seconds and time.monotonic() - self._saved_at >= self._seconds):
            self._save(run)

    def on_epoch_end(self, run: Run, epoch: Epoch) -> None:
        if self._epochs and len(run.history.epochs) % self._epochs == 0:
            self._save(run)

    def _save(self, run: Run) -> None:
        number = max(_numbered_files(self.directory), default=0) + 1
        path = self.directory / f"checkpoint-{number:06}.samediff"
        run.save(path)
        self._saved_at = time.monotonic()
        if self._keep_last:
            self._own[number] = path
            for old in sorted(self._own)[: -self._keep_last]:
                if not (self._keep_every and old % self._keep_every == 0):
                    self._own.pop(old).unlink(missing_ok=True)


def _numbered_files(directory: Path) -> dict[int, Path]:
    paths = directory.glob("checkpoint-*")
    return {int(match[1]): path for path in paths if (match := _FILE_NAME.fullmatch(path.name))}


def _optional_count(value: int | None, name: str) -> int | None:
    return None if value is None else checked_count(value, name)
