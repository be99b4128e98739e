"""Listeners that report scores: as text, to TensorBoard, and in a progress bar."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from os import PathLike, fspath
from typing import Any

import numpy as np

from samediff.core.dtypes import Array
from samediff.core.extras import plot_module
from samediff.graph_api.variable import Variable
from samediff.training.batches import checked_count
from samediff.training.history import Epoch, parameter_report
from samediff.training.listener import Listener, Run


class ScoreListener(Listener):
    """Writes a line of scores for each epoch, and the loss at regular steps.

    Args:
        every: Write the loss once in this many steps. None writes only the epochs.
        write: The function that receives each line.
    """

    def __init__(self, every: int | None = 10, *, write: Callable[[str], object] = print) -> None:
        self._period = None if every is None else checked_count(every, "every")
        self._write = write

    def on_fit_start(self, run: Run) -> None:
        self._write(parameter_report(run.history))

    def on_iteration_end(self, run: Run, loss: float, values: Mapping[str, Array]) -> None:
        if self._period and run.iteration % self._period == 0:
            self._write(f"iteration {run.iteration}: loss {loss:.6g}")

    def on_epoch_end(self, run: Run, epoch: Epoch) -> None:
        self._write(str(epoch))


class TensorBoard(Listener):
    """Logs each epoch's scores, and at regular steps the loss, for TensorBoard.

    This needs the `tensorboardX` package.

    Args:
        directory: Where to write the event files.
        every: Log the loss and `variables` once in this many steps.
        variables: Further Variables or names to log: a scalar as a curve, and any other as a
            histogram.
    """

    def __init__(
        self,
        directory: str | PathLike[str],
        *,
        every: int = 1,
        variables: Sequence[Variable | str] = (),
    ) -> None:
        self._writer_class = plot_module("tensorboardX", "TensorBoard").SummaryWriter
        self._directory, self._period = fspath(directory), checked_count(every, "every")
        self.variables = variables

    def on_fit_start(self, run: Run) -> None:
        # Purge what a killed run logged after its checkpoint, since those steps run again.
        purge = run.iteration + 1 if run.resumed else None
        self._writer = self._writer_class(self._directory, purge_step=purge)

    def on_iteration_end(self, run: Run, loss: float, values: Mapping[str, Array]) -> None:
        if run.iteration % self._period == 0:
            self._writer.add_scalar("batch/loss", loss, run.iteration)
            for name, value in values.items():
                add = self._writer.add_histogram if value.ndim else self._writer.add_scalar
                add(f"variables/{name}", value.astype(np.float64), run.iteration)

    def on_epoch_end(self, run: Run, epoch: Epoch) -> None:
        for name, score in epoch.scores.items():
            self._writer.add_scalar(f"epoch/{name}", score, run.iteration)
        self._writer.flush()

    def on_fit_end(self, run: Run) -> None:
        self._writer.close()


class ProgressBar(Listener):
    """Shows a line for each finished epoch, and a bar for the current one, on standard error."""

    def on_fit_start(self, run: Run) -> None:
        from rich import progress
        from rich.console import Console

        self._console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
        self._bar: Any = progress.Progress(
            "{task.description}",
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            "{task.fields[loss]}",
            progress.TimeRemainingColumn(),
            console=self._console,
            transient=True,
            # Redirecting would move what the user prints from standard output to standard error.
            redirect_stdout=Console().is_terminal,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("", total=run.batches, loss="")
        self._console.print(parameter_report(run.history))
        self._bar.start()

    def on_epoch_start(self, run: Run) -> None:
        self._bar.reset(self._task, completed=run.batch, description=f"epoch {run.epoch}")

    def on_iteration_end(self, run: Run, loss: float, values: Mapping[str, Array]) -> None:
        self._bar.update(self._task, completed=run.batch, loss=f"loss {loss:.4g}")

    def on_epoch_end(self, run: Run, epoch: Epoch) -> None:
        self._console.print(str(epoch))

    def on_fit_end(self, run: Run) -> None:
        if not self._bar.disable:
            self._bar.stop()
