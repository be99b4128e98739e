"""The methods of `SameDiff` for single training steps and the training state."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Unpack

from samediff.core.dtypes import Array
from samediff.facade.base import GraphFacade, Named
from samediff.graph_api.variable import Variable, tensor_of

if TYPE_CHECKING:
    from samediff.training import TrainingConfig, TrainStep, Updater
    from samediff.training.config import Settings


class TrainingSteps(GraphFacade):
    def train_step(
        self,
        *,
        loss: Named | Sequence[Named] | None = None,
        updater: Updater | None = None,
        config: TrainingConfig | None = None,
        outputs: Named | Sequence[Named] = (),
        backend: str | None = None,
        **settings: Unpack[Settings],
    ) -> TrainStep:
        """Make a compiled training step, for writing your own training loop.

        The graph stores the resulting configuration, so later calls may leave it out.

        Args:
            loss: The Variables or names whose sum is minimised. By default the marked losses, or
                else the graph's only output.
            updater: The optimiser, such as `Adam(1e-3)`. By default that of the configuration.
            config: The training configuration. By default the one stored in the graph.
            outputs: Further Variables or names, whose values `step.run(feeds)` returns.
            backend: "cpu", "cuda" or "reference". By default the graph's back end.
            **settings: Fields of `TrainingConfig` to override, such as `clip_norm=1.0`.

        Returns:
            A `TrainStep`. `step(feeds)` updates the weights, and returns the loss from before the
            update.

        Examples:
            >>> sd = samediff.SameDiff()
            >>> w = sd.var("w", 0.0, "float32")
            >>> loss = (w - sd.placeholder("target", "float32", ())) ** 2
            >>> step = sd.train_step(loss=loss, updater=samediff.training.Sgd(0.25))
            >>> [step({"target": 4.0}) for _ in range(3)]
            [16.0, 4.0, 1.0]
        """
        from samediff.training.config import resolve_config
        from samediff.training.step import TrainStep

        resolved = resolve_config(self._graph, config, updater, settings)
        losses = self._losses(loss)
        return TrainStep(self._graph, losses, resolved, self._tensors(outputs), backend)

    @property
    def training_config(self) -> TrainingConfig | None:
        """The default configuration of `train_step` and `fit`. It can be assigned, and is saved."""
        from samediff.training.config import stored_config

        return stored_config(self._graph)

    @training_config.setter
    def training_config(self, config: TrainingConfig | None) -> None:
        from samediff.training.config import resolve_config

        self._graph.training_config = (
            None if config is None else resolve_config(self._graph, config, None, {}).to_json()
        )

    @property
    def iteration(self) -> int:
        """How many training steps the graph has made."""
        return int(self._graph.training_progress.get("iteration", 0))

    @property
    def epoch(self) -> int:
        """How many epochs `fit` has finished."""
        return int(self._graph.training_progress.get("epoch", 0))

    def updater_state(self, variable: Named) -> dict[str, Array]:
        """Read the updater's state for one variable.

        Args:
            variable: A trainable variable, or its name.

        Returns:
            Read-only snapshots by key, such as Adam's "M" and "V". Empty if there is no state.
        """
        with self._graph.frozen_state():
            state = self._graph.updater_state.get(tensor_of(self._graph, variable), {})
            snapshots = {key: array.view() for key, array in state.items()}
        for snapshot in snapshots.values():
            snapshot.flags.writeable = False
        return snapshots

    def reset_training(self) -> None:
        """Clear the updater state and the counters. The weights and the configuration are kept."""
        graph = self._graph
        with graph.step_lock(), graph.lock:
            graph.updater_state, graph.training_progress, graph.kept_weights = {}, {}, {}

    def batch_norm(
        self,
        x: Named,
        *,
        axis: int = -1,
        momentum: float = 0.1,
        epsilon: float = 1e-5,
        name: str | None = None,
    ) -> Variable:
        """Add a batch normalisation layer, with its weights and running statistics.

        A training step normalises with the batch's statistics, trains `name/gamma` and `name/beta`,
        and updates `name/running_mean` and `name/running_variance`. Inference normalises with the
        running statistics.

        Args:
            x: A floating Variable, or its name.
            axis: The channel axis, whose size must be static.
            momentum: The fraction by which each step moves the running statistics towards the
                batch's.
            epsilon: Added to the variance.
            name: The name of the result, and the scope of the weights. By default `batch_norm`,
                numbered if that is taken.

        Returns:
            The normalised `x`.

        Raises:
            UnsupportedError: Called in the body of a branch or loop.
        """
        from samediff.training.batch_norm import add_batch_norm

        return add_batch_norm(tensor_of(self._graph, x), axis, momentum, epsilon, name)
