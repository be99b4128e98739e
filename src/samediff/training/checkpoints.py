"""A listener that saves checkpoints, from which a run can be resumed."""

from __future__ import annotations

import itertools
import os
import re
import time
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path

from samediff.core.dtypes import Array
from samediff.core.errors import ArgumentError, SameDiffError
from samediff.graph.graph import Graph
from samediff.training.batches import checked_count
from samediff.training.history import Epoch
from samediff.training.listener import CHECKPOINTS, Listener, Run, files_of, graph_of

_FILE_NAME = re.compile(r"checkpoint-(\d+)\.samediff")


class Checkpoints(Listener):
    """Saves `checkpoint-000001.samediff` and so on, by default after each epoch.

    Numbering continues from the files already in the directory. The listener deletes only files
    that it wrote for the same graph, or that the run wrote before the point from which it was
    resumed. To resume, load a checkpoint and call `fit` with `resume=True`.

    Args:
        directory: Where to write. It is created if necessary.
        every_epochs: Save once in this many epochs.
        every_iterations: Save once in this many training steps.
        every_seconds: Save after a step if this long has passed since the last checkpoint.
        keep_last: Keep only this many of the newest checkpoints. By default all are kept.
        keep_every: With `keep_last`, also keep those whose number is a multiple of this.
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
        # The token of each file that may be deleted, by its number.
        self._deletable: dict[int, str] = {}
        self._graph: weakref.ref[Graph] | None = None

    @staticmethod
    def latest(directory: str | PathLike[str]) -> Path | None:
        """Find the newest checkpoint in a directory.

        Args:
            directory: The directory to look in.

        Returns:
            The file with the highest number, or None if there is none.
        """
        found = _numbered_files(Path(directory))
        return found[max(found)] if found else None

    def on_fit_start(self, run: Run) -> None:
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ArgumentError(f"cannot keep checkpoints in {self.directory}: {error}") from None
        graph = graph_of(run)
        if self._graph is None or self._graph() is not graph:
            self._graph, self._deletable = weakref.ref(graph), {}
        if self._keep_last and (tokens := set(graph.training_progress.get(CHECKPOINTS, ()))):
            found = {n: _token_in(x, run) for n, x in _numbered_files(self.directory).items()}
            self._deletable |= {n: token for n, token in found.items() if token and token in tokens}
        self._saved_at = time.monotonic()

    def on_iteration_end(self, run: Run, loss: float, values: Mapping[str, Array]) -> None:
        counted = self._iterations and run.iteration % self._iterations == 0
        if counted or (self._seconds and time.monotonic() - self._saved_at >= self._seconds):
            self._save(run)

    def on_epoch_end(self, run: Run, epoch: Epoch) -> None:
        if self._epochs and len(run.history.epochs) % self._epochs == 0:
            self._save(run)

    def _save(self, run: Run) -> None:
        # A file lists the tokens of its run's checkpoints, its own last. A resumed run uses that
        # list to recognise the files that it may delete.
        graph, token = graph_of(run), os.urandom(8).hex()
        with graph.lock:
            progress = graph.training_progress
            progress[CHECKPOINTS] = [*progress.get(CHECKPOINTS, ()), token]
        with self._next_number() as number:
            run.save(self._path(number))
        self._saved_at = time.monotonic()
        if self._keep_last:
            self._deletable[number] = token
            for old in sorted(self._deletable)[: -self._keep_last]:
                if not (self._keep_every and old % self._keep_every == 0):
                    self._delete(old, run)

    def _path(self, number: int) -> Path:
        return self.directory / f"checkpoint-{number:06}.samediff"

    @contextmanager
    def _next_number(self) -> Iterator[int]:
        """Reserve a free number while its file is written, since runs may share the directory."""
        for number in itertools.count(max(_numbered_files(self.directory), default=0) + 1):
            claim = self.directory / f".{self._path(number).name}.claim"
            try:
                claim.touch(exist_ok=False)
            except FileExistsError:
                continue
            except OSError:
                pass  # the save will fail too, and say why
            try:
                if not self._path(number).exists():
                    yield number
                    return
            finally:
                with suppress(OSError):
                    claim.unlink()

    def _delete(self, number: int, run: Run) -> None:
        graph, token = graph_of(run), self._deletable.pop(number)
        if _token_in(self._path(number), run) == token:
            self._path(number).unlink(missing_ok=True)
        with graph.lock:
            progress = graph.training_progress
            progress[CHECKPOINTS] = [x for x in progress.get(CHECKPOINTS, ()) if x != token]


def _token_in(path: Path, run: Run) -> str | None:
    """The random token that identifies a checkpoint, or None if it cannot be read."""
    try:
        tokens = files_of(run).read_progress(path).get(CHECKPOINTS)
    except SameDiffError:
        return None
    return str(tokens[-1]) if tokens and isinstance(tokens, list) else None


def _numbered_files(directory: Path) -> dict[int, Path]:
    paths = directory.glob("checkpoint-*")
    return {int(match[1]): path for path in paths if (match := _FILE_NAME.fullmatch(path.name))}


def _optional_count(value: int | None, name: str) -> int | None:
    return None if value is None else checked_count(value, name)
