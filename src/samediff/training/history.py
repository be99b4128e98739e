"""The record of a run of `fit`."""

from __future__ import annotations

from dataclasses import dataclass, field
from os import PathLike
from typing import Any

from samediff.core.errors import UnknownNameError
from samediff.core.extras import plot_module
from samediff.core.text import printable


@dataclass
class Epoch:
    """The results of one finished epoch.

    Attributes:
        number: The epoch's number, counted from 0 over all of the graph's runs.
        scores: "loss" and the scores of metrics and regularisers, by name. The names of scores on
            validation data start with "validation_".
        seconds: The time spent on training.
        validation_seconds: The time spent on validation.
        evaluations: The evaluation of each `Metric` on the training data. Empty for an epoch that
            began before the run was resumed.
        validation_evaluations: The same for the validation data. Empty for an epoch that ended
            before the run was resumed.
    """

    number: int
    scores: dict[str, float]
    seconds: float
    validation_seconds: float = 0.0
    evaluations: list[Any] = field(default_factory=list)
    validation_evaluations: list[Any] = field(default_factory=list)

    @property
    def loss(self) -> float:
        """The mean training loss, with batches weighted by their size."""
        return self.scores["loss"]

    @property
    def validation_loss(self) -> float | None:
        """The mean validation loss, or None if the epoch was not validated."""
        return self.scores.get("validation_loss")

    def __str__(self) -> str:
        scores = ", ".join(f"{printable(name)} {value:.6g}" for name, value in self.scores.items())
        return f"epoch {self.number}: {scores} ({self.seconds + self.validation_seconds:.2f} s)"


@dataclass
class History:
    """The record of a run, which `SameDiff.fit` returns.

    Attributes:
        trained_parameters: The number of weight elements that the run trains.
        frozen_parameters: The number of weight elements that the loss uses but the run does not
            train.
        epochs: The finished epochs, including those from before the run was resumed.
        stopped_early: Whether a listener stopped the run.
    """

    trained_parameters: int
    frozen_parameters: int
    epochs: list[Epoch] = field(default_factory=list)
    stopped_early: bool = False

    def scores(self, name: str) -> dict[int, float]:
        """Collect one score over the epochs.

        Args:
            name: A key of `Epoch.scores`, such as "validation_accuracy".

        Returns:
            The score by epoch number, for the epochs that have it.

        Raises:
            UnknownNameError: No epoch has this score, for either training or validation.
        """
        known = list(dict.fromkeys(each for epoch in self.epochs for each in epoch.scores))
        # A validation score is a valid name even before the first validation.
        kinds = {each.removeprefix("validation_") for each in known}
        if known and name not in known and str(name).removeprefix("validation_") not in kinds:
            raise UnknownNameError(f"no epoch has the score {name!r}; the scores are {known}")
        return {epoch.number: epoch.scores[name] for epoch in self.epochs if name in epoch.scores}

    @property
    def losses(self) -> list[float]:
        """Each epoch's mean loss, with batches weighted by their size."""
        return [epoch.loss for epoch in self.epochs]

    @property
    def validation_losses(self) -> list[float]:
        """The mean validation loss of each epoch that was validated."""
        return list(self.scores("validation_loss").values())

    @property
    def seconds(self) -> float:
        """The total time of training and validation."""
        return sum(epoch.seconds + epoch.validation_seconds for epoch in self.epochs)

    def plot(self, path: str | PathLike[str] | None = None) -> Any:
        """Plot the scores against the epochs. This needs Matplotlib.

        Args:
            path: A file to save the figure to.

        Returns:
            A Matplotlib figure with a panel for each score.
        """
        names = dict.fromkeys(name for epoch in self.epochs for name in epoch.scores)
        panels = list(dict.fromkeys(["loss", *(x.removeprefix("validation_") for x in names)]))
        # Not through pyplot, which would pick a window system and keep the figure alive.
        figure = plot_module("matplotlib.figure", "History.plot").Figure(
            figsize=(6.4, 1 + 2.4 * len(panels)), layout="constrained"
        )
        column = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
        for axes, panel in zip(column, panels, strict=True):
            for label, name in ("training", panel), ("validation", f"validation_{panel}"):
                if curve := self.scores(name):
                    axes.plot(list(curve), list(curve.values()), marker=".", label=label)
                    axes.legend()
            # Matplotlib would read what lies between two dollar signs as a formula.
            axes.set_ylabel(printable(panel), parse_math=False, usetex=False)
        column[-1].set_xlabel("epoch")
        column[-1].xaxis.get_major_locator().set_params(integer=True)
        if path is not None:
            figure.savefig(path)
        return figure

    def __str__(self) -> str:
        return "\n".join([parameter_report(self), *map(str, self.epochs)])


def parameter_report(history: History) -> str:
    trained, frozen = history.trained_parameters, history.frozen_parameters
    return f"{trained:,} parameters trained, {frozen:,} frozen"
