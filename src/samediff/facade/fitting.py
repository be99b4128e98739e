"""The methods of `SameDiff` that train, evaluate and predict over a data set."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from samediff.facade.base import GraphFacade, Named
from samediff.graph_api.variable import tensor_of

if TYPE_CHECKING:
    from samediff.training import History, Listener, Metric, TrainingConfig, Updater
    from samediff.training.batches import Data
    from samediff.training.config import Settings
    from samediff.training.evaluation import BaseEvaluation

Evaluations = TypeVar("Evaluations", bound="BaseEvaluation | Sequence[BaseEvaluation]")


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
        """Train the graph's variables on a data set.

        The graph stores the training configuration, so later calls may leave it out.

        Args:
            data: A dict of arrays keyed by placeholder, an iterable of such dicts that are each a
                batch, a Ray Dataset, or a function from the epoch's number to such an iterable or
                Dataset. A list of sequences of unequal length is padded at the end, in each batch.
            loss: The Variables or names whose sum is minimised. By default the marked losses, or
                else the graph's only output.
            updater: The optimiser, such as `Adam(1e-3)`. By default that of the configuration.
            config: The training configuration. By default the one stored in the graph.
            epochs: How many more epochs to train, by default one. With `resume`, the run's total.
            batch_size: The rows in each batch, for a dict of arrays or a Dataset. By default a dict
                of arrays is one batch.
            shuffle: Whether to shuffle a dict of arrays in each epoch. By default it is shuffled.
            seed: Seeds the shuffling and the random ops.
            resume: Continue the graph's latest run from the batch where it ended. That run's
                epochs, batch size, shuffling and seed become the defaults.
            validation_data: Data to score after an epoch, in any form that `data` takes.
            validation_frequency: Validate once in this many epochs.
            metrics: One or more `Metric`s to compute on the training and validation data.
            listeners: One or more `Listener`s, such as `EarlyStopping` or `Checkpoints`.
            verbose: Whether to show progress. By default, only if standard error is a terminal.
            backend: "cpu", "cuda" or "reference". By default the graph's back end.
            workers: Split each batch among this many Ray workers. The result is that of training in
                one process.
            address: The Ray cluster for `workers`. See `samediff.training.start_ray`.
            cpus_per_worker: The CPUs for each worker. By default they are divided equally.
            **settings: Fields of `TrainingConfig` to override, such as `clip_norm=1.0`.

        Returns:
            The `History` of the run, with each epoch's scores.

        Examples:
            >>> sd = samediff.SameDiff()
            >>> x, y = (sd.placeholder(name, "float32", (None,)) for name in "xy")
            >>> w = sd.var("w", 0.0, "float32")
            >>> loss = ((w * x - y) ** 2).mean()
            >>> data = {"x": np.float32([1, 2]), "y": np.float32([3, 6])}
            >>> history = sd.fit(data, loss=loss, updater=samediff.training.Sgd(0.1), epochs=20)
            >>> history.losses[0], round(float(w.value), 3)
            (22.5, 3.0)
        """
        from samediff import formats
        from samediff.training.config import resolve_config
        from samediff.training.fitting import fit
        from samediff.training.listener import RunFiles

        return fit(
            self._graph,
            data,
            self._losses(loss),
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

    def evaluate(
        self,
        data: Data,
        output: Named,
        labels: Named,
        evaluations: Evaluations,
        *,
        mask: Named | None = None,
        batch_size: int | None = None,
        backend: str | None = None,
    ) -> Evaluations:
        """Score the graph's predictions on a data set.

        Args:
            data: A dict of arrays, an iterable of such dicts that are each a batch, or a function
                from the epoch's number (here 0) to such an iterable.
            output: The Variable that holds the predictions, or its name.
            labels: The labels: a Variable or name in the graph, or else a key of the data.
            evaluations: One or more evaluations, such as `Evaluation()`, to add the examples to.
            mask: Zeros and ones that select what to score, given in the same way as `labels`.
            batch_size: The rows in each batch, for a dict of arrays. By default it is one batch.
            backend: "cpu", "cuda" or "reference". By default the graph's back end.

        Returns:
            `evaluations`, updated. If a batch fails, they are left unchanged.

        Examples:
            >>> from samediff.training.evaluation import Evaluation
            >>> sd = samediff.SameDiff()
            >>> scores = sd.nn.softmax(sd.placeholder("x", "float32", (None, 2)))
            >>> data = {"x": np.float32([[2, 0], [0, 1]]), "classes": [0, 0]}
            >>> sd.evaluate(data, scores, "classes", Evaluation()).accuracy()
            0.5
        """
        from samediff.training.evaluation.running import fill_evaluations

        predictions = tensor_of(self._graph, output)
        fill_evaluations(
            self._graph, data, predictions, labels, mask, evaluations, batch_size, backend
        )
        return evaluations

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
        """Run the graph over a Ray Dataset, with the weights as they are at this call.

        Args:
            dataset: A Ray Dataset. Each column feeds the placeholder of the same name.
            outputs: One or more Variables or names. By default `sd.outputs`.
            keep: The columns of `dataset` to pass through to the result.
            batch_size: The rows in each call of the graph.
            workers: The number of Ray actors. By default as many as the cluster's CPUs or GPUs
                allow.
            cpus_per_worker: The CPUs for each actor. By default they are divided equally.
            backend: "cpu", "cuda" or "reference". By default the graph's back end.

        Returns:
            A lazy Ray Dataset with a column for each output, and the columns in `keep`.
        """
        from samediff.training.distributed.inference import map_dataset

        wanted = self._outputs(outputs)
        kept = [keep] if isinstance(keep, str) else list(keep)
        return map_dataset(
            self._graph, wanted, dataset, kept, batch_size, workers, cpus_per_worker, backend
        )
