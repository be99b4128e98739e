"""Training and inference over a data set."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from samediff.facade.base import GraphFacade, Named

if TYPE_CHECKING:
    from samediff.training.batches import Data
    from samediff.training.config import Settings, TrainingConfig
    from samediff.training.history import History
    from samediff.training.listener import Listener
    from samediff.training.metrics import Metric
    from samediff.training.updaters import Updater


class Fitting(GraphFacade):
    def fit(
        self,
        data: Data,
        *,
        loss: Named | Sequence[Named] | None = None,
        updater: Updater | None = None,
        config: TrainingConfig | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        shuffle: bool | None = None,
        seed: int | None = None,
        resume: bool = False,
        validation_data: Data | None = None,
        validation_frequency: int = 1,
        metrics: Metric | Iterable[Metric] = (),
        listeners: Listener | Iterable[Listener] = (),
        verbose: bool | None = None,
        backend: str | None = None,
        workers: int | None = None,
        address: str | None = None,
        cpus_per_worker: int | None = None,
        **settings: Unpack[Settings],
    ) -> History:
        """Train for `epochs` more epochs, by default one, with the options of `train_step`.

        `data` is a dict of arrays, an iterable of such dicts that are each a batch, or a function
        from the epoch's number to such an iterable. Arrays are shuffled unless `shuffle` is false,
        and are one batch unless `batch_size` is given. `seed` fixes their order and random ops.

        With `resume`, the graph's latest run goes on from the batch where it ended, until it has
        had `epochs` in all. Its epochs, batch size, shuffling and seed are then the defaults.

        With `workers`, that many Ray workers share each batch, here or in the cluster at `address`,
        and the result is that of one process. The data may also be a Ray Dataset.

        Progress is shown if standard error is a terminal, or as `verbose` says.
        """
        from samediff import formats
        from samediff.training.config import resolve_config
        from samediff.training.fitting import fit
        from samediff.training.listener import RunFiles

        return fit(
            self._graph,
            data,
            self._stored_losses() if loss is None else self._tensors(loss),
            resolve_config(self._graph, config, updater, settings),
            RunFiles(lambda path: formats.write(self._graph, path), formats.read_progress),
            epochs=epochs,
            batch_size=batch_size,
            shuffle=shuffle,
            seed=seed,
            resume=resume,
            validation_data=validation_data,
            validation_frequency=validation_frequency,
            metrics=metrics,
            listeners=listeners,
            verbose=verbose,
            backend=backend,
            workers=workers,
            address=address,
            cpus_per_worker=cpus_per_worker,
        )

    def map_dataset(
        self,
        dataset: Any,
        outputs: Named | Sequence[Named] | None = None,
        *,
        keep: str | Sequence[str] = (),
        batch_size: int = 256,
        workers: int | None = None,
        cpus_per_worker: int | None = None,
        backend: str | None = None,
    ) -> Any:
        """A lazy Ray Dataset of `outputs` for the rows of `dataset`, with its `keep` columns.

        Columns feed the placeholders of their names. The weights are those of this moment.
        """
        from samediff.training.distributed.inference import map_dataset

        wanted = self._graph.outputs() if outputs is None else self._tensors(outputs)
        kept = [keep] if isinstance(keep, str) else list(keep)
        return map_dataset(
            self._graph, wanted, dataset, kept, batch_size, workers, cpus_per_worker, backend
        )
