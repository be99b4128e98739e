"""Training one step at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Unpack

from samediff.core.dtypes import Array
from samediff.facade.base import GraphFacade, Named
from samediff.graph_api.variable import Variable, tensor_of

if TYPE_CHECKING:
    from samediff.training.config import Settings, TrainingConfig
    from samediff.training.step import TrainStep
    from samediff.training.updaters import Updater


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
        """A compiled step: `step(feeds)` updates the weights and returns the loss before that.

        `settings` are fields of `TrainingConfig`. What is left out comes from `config`, or else
        from the graph, which then stores the result. `step.run(feeds)` also returns `outputs`.
        """
        from samediff.training.config import resolve_config
        from samediff.training.step import TrainStep

        resolved = resolve_config(self._graph, config, updater, settings)
        losses = self._stored_losses() if loss is None else self._tensors(loss)
        return TrainStep(self._graph, losses, resolved, self._tensors(outputs), backend)

    @property
    def training_config(self) -> TrainingConfig | None:
        """What `train_step` and `fit` fall back on. It can be assigned, and is saved."""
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
        """Read-only snapshots of what the updater keeps for a variable, such as "M" and "V"."""
        with self._graph.state_held():
            state = self._graph.updater_state.get(tensor_of(self._graph, variable), {})
            snapshots = {key: array.view() for key, array in state.items()}
        for snapshot in snapshots.values():
            snapshot.flags.writeable = False
        return snapshots

    def reset_training(self) -> None:
        """Forget the updater state and the counters. Weights and the configuration stay."""
        graph = self._graph
        with graph.step_queue(), graph.lock:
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
        """A batch-norm layer over the channel `axis`, which trains `name/gamma` and `name/beta`.

        A training step normalises by the batch's statistics, and moves `name/running_mean` and
        `name/running_variance` towards them by the fraction `momentum`. Elsewhere those are used.
        """
        from samediff.training.batch_norm import add_batch_norm

        return add_batch_norm(tensor_of(self._graph, x), axis, momentum, epsilon, name)
