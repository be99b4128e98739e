"""`Listener`, the base class of training callbacks, and the `Run` that its hooks receive."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from samediff.core.dtypes import Array
from samediff.graph.graph import Graph
from samediff.graph_api.variable import Variable, variable_of
from samediff.training.batches import Batch
from samediff.training.history import Epoch, History

# The key, in a graph's training progress, of the tokens of its run's checkpoints, oldest first.
CHECKPOINTS = "checkpoints"


class RunFiles(NamedTuple):
    """What a run needs from the file formats, which are a layer above training."""

    save: Callable[[str | PathLike[str]], object]
    # The training progress that a `.samediff` file holds.
    read_progress: Callable[[Path], Mapping[str, Any]]


class Run:
    """A call of `fit` in progress, which is passed to each hook of a `Listener`.

    Attributes:
        history: The `History` so far.
        epochs: The range of this run's epoch numbers, including finished ones.
        batch: How many batches of the current epoch are done.
        batches: The number of batches in an epoch, or None if it is unknown.
        resumed: Whether this call continues an earlier run.
        validates: Whether the run has validation data.
        error: The exception or `KeyboardInterrupt` that ended the run, or None.
    """

    def __init__(self, graph: Graph, history: History, files: RunFiles) -> None:
        self._graph, self._files = graph, files
        self.history = history
        self.epochs = range(0)
        self.batch = 0
        self.batches: int | None = None
        self.resumed = self.validates = False
        self.error: BaseException | None = None

    @property
    def epoch(self) -> int:
        """How many epochs the graph has finished. During an epoch, this is that epoch's number."""
        return int(self._graph.training_progress.get("epoch", 0))

    @property
    def iteration(self) -> int:
        """How many steps the graph has made."""
        return int(self._graph.training_progress.get("iteration", 0))

    @property
    def weights(self) -> list[Variable]:
        """The Variables that training may change: trainable variables and running statistics."""
        changing = self._graph.step_updates
        tensors = self._graph.tensors.values()
        return [variable_of(x) for x in tensors if x.kind == "variable" or x in changing]

    def stop(self) -> None:
        """End the run after the current batch."""
        self.history.stopped_early = True

    def save(self, path: str | PathLike[str]) -> None:
        """Save the graph, with everything needed to resume from this point.

        Args:
            path: The file to write. Use the extension `.samediff`.
        """
        self._files.save(path)


def graph_of(run: Run) -> Graph:
    """The run's graph. Built-in listeners keep their state there, so that checkpoints hold it."""
    return run._graph


def files_of(run: Run) -> RunFiles:
    return run._files


class Listener:
    """The base class of training callbacks. Override the hooks that you need.

    Attributes:
        variables: The Variables or names whose values the batch hooks receive.

    Examples:
        >>> class PrintLoss(samediff.training.Listener):
        ...     def on_epoch_end(self, run, epoch):
        ...         print(epoch.number, epoch.loss)
        >>> sd = samediff.SameDiff()
        >>> loss = ((sd.var("w", 0.0) - sd.placeholder("y", "float64", (None,))) ** 2).mean()
        >>> sgd = samediff.training.Sgd(0.25)
        >>> history = sd.fit({"y": [4.0]}, loss=loss, updater=sgd, epochs=2, listeners=PrintLoss())
        0 16.0
        1 4.0
    """

    variables: Sequence[Variable | str] = ()

    def on_fit_start(self, run: Run) -> None:
        """Called before the first epoch.

        Args:
            run: The run in progress.
        """

    def on_epoch_start(self, run: Run) -> None:
        """Called before each epoch.

        Args:
            run: The run in progress.
        """

    def on_iteration_start(self, run: Run, feeds: Batch) -> None:
        """Called before each training step.

        Args:
            run: The run in progress.
            feeds: The step's batch.
        """

    def on_update(self, run: Run, changes: Mapping[str, Array]) -> None:
        """Called after each step. The changes are computed only if this hook is overridden.

        Args:
            run: The run in progress.
            changes: What the step added to each of `run.weights`, by name.
        """

    def on_iteration_end(self, run: Run, loss: float, values: Mapping[str, Array]) -> None:
        """Called after each training step.

        Args:
            run: The run in progress.
            loss: The batch's loss, from before the update.
            values: The values of `variables` by name, from before the update.
        """

    def on_validation_batch(self, run: Run, loss: float, values: Mapping[str, Array]) -> None:
        """Called after each batch of validation data.

        Args:
            run: The run in progress.
            loss: The batch's loss.
            values: The values of `variables`, by name.
        """

    def on_validation_end(self, run: Run, epoch: Epoch) -> None:
        """Called after each validation, just before `on_epoch_end`.

        Args:
            run: The run in progress.
            epoch: The epoch that was validated, with its scores.
        """

    def on_epoch_end(self, run: Run, epoch: Epoch) -> None:
        """Called after each epoch and its validation, once the epoch is in the history.

        Args:
            run: The run in progress.
            epoch: The finished epoch, with its scores.
        """

    def on_fit_end(self, run: Run) -> None:
        """Called when the run ends, even by an exception, which is then in `run.error`.

        Args:
            run: The run in progress.
        """
