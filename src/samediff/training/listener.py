"""What a listener hears from `fit`, and what it may do."""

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
    """A call of `fit`, as its listeners see it."""

    def __init__(self, graph: Graph, history: History, files: RunFiles) -> None:
        self._graph, self._files = graph, files
        self.history = history
        # The numbers of this run's epochs, finished ones included.
        self.epochs = range(0)
        # The batches of this epoch that are done, and their total if it is known.
        self.batch = 0
        self.batches: int | None = None
        self.resumed = self.validates = False
        # What ended the run, if it was an exception or Ctrl-C.
        self.error: BaseException | None = None

    @property
    def epoch(self) -> int:
        """How many epochs the graph has finished, which is the number of the next or current."""
        return int(self._graph.training_progress.get("epoch", 0))

    @property
    def iteration(self) -> int:
        """How many steps the graph has made."""
        return int(self._graph.training_progress.get("iteration", 0))

    @property
    def weights(self) -> list[Variable]:
        """What training may change: the variables, and running statistics."""
        changing = self._graph.step_updates
        tensors = self._graph.tensors.values()
        return [variable_of(x) for x in tensors if x.kind == "variable" or x in changing]

    def stop(self) -> None:
        """End the run once the batch in hand is done."""
        self.history.stopped_early = True

    def save(self, path: str | PathLike[str]) -> None:
        """Write the graph, with all that resuming from this point needs."""
        self._files.save(path)


def graph_of(run: Run) -> Graph:
    """For the package's own listeners, whose state is in the graph so that files hold it."""
    return run._graph


def files_of(run: Run) -> RunFiles:
    return run._files


class Listener:
    """Override the hooks that you need. `variables` are those whose values you want to get."""

    variables: Sequence[Variable | str] = ()

    def on_fit_start(self, run: Run) -> None:
        pass

    def on_epoch_start(self, run: Run) -> None:
        pass

    def on_iteration_start(self, run: Run, feeds: Batch) -> None:
        pass

    def on_update(self, run: Run, changes: Mapping[str, Array]) -> None:
        """What a step added to each of `run.weights`. Computed only if overridden."""

    def on_iteration_end(self, run: Run, loss: float, values: Mapping[str, Array]) -> None:
        """After each batch. The loss and the values are from before its update."""

    def on_validation_batch(self, run: Run, loss: float, values: Mapping[str, Array]) -> None:
        pass

    def on_validation_end(self, run: Run, epoch: Epoch) -> None:
        pass

    def on_epoch_end(self, run: Run, epoch: Epoch) -> None:
        """After validation, once the epoch is counted and in the history."""

    def on_fit_end(self, run: Run) -> None:
        """Called however the run ends; see `run.error`."""
