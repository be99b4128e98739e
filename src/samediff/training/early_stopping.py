"""Stops a run that no longer improves."""

from __future__ import annotations

import math
import re
from typing import Literal

from samediff.core.dtypes import Array
from samediff.core.errors import ArgumentError
from samediff.graph.graph import Tensor
from samediff.runtime.arrays import convert, frozen
from samediff.training.batches import checked_count
from samediff.training.history import Epoch
from samediff.training.listener import Listener, Run, graph_of

# Minimising one of these would end a run early, and restore its worst weights.
_HIGHER_IS_BETTER = re.compile(
    r"(?!(validation_)?loss/)(validation_)?(.*/)?"
    r"((top_\d+_)?accuracy|(average_)?precision|recall|f1|auc|r2|pearson)"
)


class EarlyStopping(Listener):
    """Stops training once a score has stopped improving.

    Args:
        score: The name of the score to watch, as in `Epoch.scores`.
        patience: Stop after this many scores in a row that are no improvement.
        min_delta: A score must beat the best by more than this to be an improvement.
        mode: Whether the lowest ("min") or the highest ("max") score is best. "auto" means "max"
            for accuracy, precision, recall, f1, auc, r2 and pearson, and otherwise "min".
        restore_best: Whether to end the run with the weights of its best epoch.

    Attributes:
        best_epoch: The number of the best epoch so far, or None.
        best_score: That epoch's score, or None.
    """

    def __init__(
        self,
        score: str = "validation_loss",
        *,
        patience: int = 3,
        min_delta: float = 0.0,
        mode: Literal["auto", "min", "max"] = "auto",
        restore_best: bool = False,
    ) -> None:
        if mode not in ("auto", "min", "max"):
            raise ArgumentError(f"mode must be 'auto', 'min' or 'max', got {mode!r}")
        if not isinstance(score, str):
            raise ArgumentError(f"score must be a name, such as 'validation_loss', got {score!r}")
        if mode == "auto":
            mode = "max" if _HIGHER_IS_BETTER.fullmatch(score) else "min"
        if not (isinstance(min_delta, int | float) and min_delta >= 0):
            raise ArgumentError(f"min_delta must be a number of at least 0, got {min_delta!r}")
        self._score, self._patience = score, checked_count(patience, "patience")
        self._sign, self._min_delta = 1 if mode == "min" else -1, float(min_delta)
        self._restores, self._watches_validation = restore_best, score.startswith("validation_")
        self._label = f"{mode} {score} at epoch "
        self.best_epoch: int | None = None
        self.best_score: float | None = None

    def on_fit_start(self, run: Run) -> None:
        if self._watches_validation and not run.validates:
            raise ArgumentError(f"EarlyStopping needs validation_data to watch {self._score!r}")
        self._partial_epoch = run.epoch if run.batch else None
        self.best_epoch = self.best_score = None
        self._epochs_without_gain = 0
        self._best_weights: dict[Tensor, Array] = {}
        # Replay the history, so that a resumed run stops where an uninterrupted one would.
        for epoch in run.history.epochs:
            self._track(run, epoch)
        if self._restores and self.best_epoch is not None:
            self._recover_weights(run)

    def _recover_weights(self, run: Run) -> None:
        """Find the best weights of a resumed run."""
        if kept := graph_of(run).kept_weights.get(f"{self._label}{self.best_epoch}"):
            self._best_weights = kept
        elif self.best_epoch == run.epoch - 1 and not run.batch:
            self._keep_weights(run)
        else:
            raise ArgumentError(
                f"restore_best needs the weights of epoch {self.best_epoch}, which this run "
                "did not keep; resume from that epoch's checkpoint, or pass restore_best=False"
            )

    def on_epoch_end(self, run: Run, epoch: Epoch) -> None:
        skipped = self._watches_validation and epoch.validation_loss is None
        # An epoch that was resumed in the middle lacks the scores of its metrics.
        if self._score not in epoch.scores and not skipped and epoch.number != self._partial_epoch:
            raise ArgumentError(
                f"EarlyStopping watches {self._score!r}, but the scores are {list(epoch.scores)}"
            )
        self._track(run, epoch)
        if self.best_epoch == epoch.number:
            self._keep_weights(run)

    def on_fit_end(self, run: Run) -> None:
        if run.error is None:
            with graph_of(run).frozen_state():
                for tensor, array in self._best_weights.items():
                    # An edit during the run may have changed a weight's dtype.
                    dtype = tensor.type.dtype
                    if array.dtype != dtype:
                        array = frozen(convert(array, dtype, tensor.name))
                    tensor.graph.assign(tensor, array)
        self._best_weights = {}

    def _track(self, run: Run, epoch: Epoch) -> None:
        if (score := epoch.scores.get(self._score)) is None:
            return
        to_beat = math.inf if self.best_score is None else self._sign * self.best_score
        if self._sign * score < to_beat - self._min_delta:
            self.best_epoch, self.best_score, self._epochs_without_gain = epoch.number, score, 0
        else:
            self._epochs_without_gain += 1
        if self._epochs_without_gain >= self._patience:
            run.stop()

    def _keep_weights(self, run: Run) -> None:
        """Keep the current weights as the best, in the graph too so that checkpoints hold them."""
        if self._restores:
            with (graph := graph_of(run)).frozen_state():
                self._best_weights = {
                    x.tensor: array for x in run.weights if (array := x.tensor.array) is not None
                }
                others = {
                    k: x for k, x in graph.kept_weights.items() if not k.startswith(self._label)
                }
                label = f"{self._label}{self.best_epoch}"
                graph.kept_weights = others | {label: self._best_weights}
