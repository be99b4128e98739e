"""Keras's losses. Each gives a value for each example, or for each of its steps or pixels."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from samediff.core.dtypes import INT64
from samediff.core.errors import UnsupportedError
from samediff.formats.keras.compiling.dialects import EPSILON, Dialect, KerasObject
from samediff.formats.layers.axes import axis_of, extent
from samediff.formats.layers.normalisation import unit_length
from samediff.formats.layers.objective import add_labels
from samediff.formats.node import ConverterTable
from samediff.formats.operands import iota, rank_of
from samediff.graph_api.variable import Variable
from samediff.ops import activations, arithmetic, ctc, logic, losses, reductions, special


class Loss(KerasObject):
    """The loss of one output. Its inputs are the labels and the predictions, as in Keras.

    The labels are added on their first use, since their type depends on the loss.
    """

    def __init__(self, entry: Any, output: Variable, labels_name: str, dialect: Dialect) -> None:
        super().__init__(output.tensor.graph, entry, [None, output])
        self.output, self._labels_name, self.dialect = output, labels_name, dialect
        # Where a loss counts, if that depends on its labels.
        self.mask: Variable | None = None

    def value(self, position: int) -> Any:
        if self.values[0] is None:
            self.values[0] = self.add_labels(self.output.dtype, self.output.shape)
        return super().value(position)

    def add_labels(self, dtype: Any, shape: Sequence[int | str | None] | None) -> Variable:
        return add_labels(self.graph, self._labels_name, dtype, shape)

    def class_numbers(self, axis: int = -1) -> Variable:
        """Labels that are integers, in the shape of the predictions without this axis."""
        shape = list(self.output.shape or ())
        del shape[axis_of(self.output, axis)]
        return self.add_labels(INT64, shape)


LOSSES: ConverterTable[Loss] = ConverterTable()
converts = LOSSES.register
# In a file from before its version, such a name is that of the user's own function.
_SINCE = {
    **dict.fromkeys(("bce", "BCE", "huber", "huber_loss", "log_cosh"), (2, 3)),
    **dict.fromkeys(("BinaryFocalCrossentropy", "binary_focal_crossentropy"), (2, 8)),
    **dict.fromkeys(("CategoricalFocalCrossentropy", "categorical_focal_crossentropy"), (2, 13)),
    **dict.fromkeys(
        ("Circle", "CTC", "Dice", "Tversky", "circle", "ctc", "dice", "tversky"), (3, 0)
    ),
    "SparseCategoricalFocalCrossentropy": (3, 0),
    "sparse_categorical_focal_crossentropy": (3, 0),
}


def is_built_in(loss: Loss) -> bool:
    # The tf.keras that calls itself 2.2.4-tf has the losses of 2.3.
    version = loss.dialect.version
    version = version if loss.dialect.has_older_losses else max(version, (2, 3))
    return loss.op_type in LOSSES and version >= _SINCE.get(loss.op_type, ())


def _mean_of(formula: Callable[[Variable, Variable], Variable]) -> Callable[[Loss], Variable]:
    return lambda loss: formula(*loss.inputs).mean(-1)


def _at_least_epsilon(x: Variable) -> Variable:
    return arithmetic.maximum(x, EPSILON)


def _squared_logarithmic(y: Variable, x: Variable) -> Variable:
    return arithmetic.square(
        special.log1p(_at_least_epsilon(x)) - special.log1p(_at_least_epsilon(y))
    )


_ELEMENTWISE: dict[str, Callable[[Variable, Variable], Variable]] = {
    "MeanSquaredError mean_squared_error mse MSE": lambda y, x: losses.mean_squared_error(
        y, x, reduction="none"
    ),
    "MeanAbsoluteError mean_absolute_error mae MAE": lambda y, x: losses.absolute_difference(
        y, x, reduction="none"
    ),
    "MeanAbsolutePercentageError mean_absolute_percentage_error mape MAPE": lambda y, x: (
        100 * abs(y - x) / _at_least_epsilon(abs(y))
    ),
    "MeanSquaredLogarithmicError mean_squared_logarithmic_error msle MSLE": _squared_logarithmic,
    "LogCosh log_cosh logcosh": lambda y, x: (
        x - y + activations.softplus(2 * (y - x)) - math.log(2)
    ),
    "Poisson poisson": lambda y, x: x - y * special.log(x + EPSILON),
}
LOSSES.update({name: _mean_of(f) for names, f in _ELEMENTWISE.items() for name in names.split()})


@converts("Huber", "huber", "huber_loss")
def _huber(loss: Loss) -> Variable:
    return losses.huber_loss(*loss.inputs, delta=loss.take("delta", 1.0), reduction="none").mean(-1)


@converts("KLDivergence", "kl_divergence", "kullback_leibler_divergence", "kld", "KLD")
def _divergence(loss: Loss) -> Variable:
    y, x = (each.clip(EPSILON, 1) for each in loss.inputs)
    return (y * special.log(y / x)).sum(-1)


@converts("CosineSimilarity", "cosine_similarity", "cosine_proximity", "cosine")
def _cosine(loss: Loss) -> Variable:
    axis, least = loss.take("axis", -1), EPSILON**2 if loss.dialect.is_keras_3 else 1e-12
    y, x = (unit_length(each, axis, least) for each in loss.inputs)
    return -(y * x).mean(axis) if loss.dialect.version < (2, 0, 9) else -(y * x).sum(axis)


def _margins(loss: Loss) -> Variable:
    y, x = loss.inputs
    if not loss.dialect.has_older_losses:
        # If all of a batch's labels are 0 or 1, then 0 stands for -1.
        y = logic.where((logic.eq(y, 0) | logic.eq(y, 1)).all(), 2 * y - 1, y)
    return activations.relu(1 - y * x)


@converts("Hinge", "hinge")
def _hinge(loss: Loss) -> Variable:
    return _margins(loss).mean(-1)


@converts("SquaredHinge", "squared_hinge")
def _squared_hinge(loss: Loss) -> Variable:
    return arithmetic.square(_margins(loss)).mean(-1)


@converts("CategoricalHinge", "categorical_hinge")
def _categorical_hinge(loss: Loss) -> Variable:
    y, x = loss.inputs
    return activations.relu(((1 - y) * x).max(-1) - (y * x).sum(-1) + 1)


@converts("Dice", "dice")
def _dice(loss: Loss) -> Variable:
    (y, x), axis = loss.inputs, loss.take("axis", None)
    return 1 - 2 * (y * x).sum(axis) / ((y + x).sum(axis) + EPSILON)


@converts("Tversky", "tversky")
def _tversky(loss: Loss) -> Variable:
    (y, x), axis = loss.inputs, loss.take("axis", None)
    errors = loss.take("alpha", 0.5) * (1 - y) * x + loss.take("beta", 0.5) * y * (1 - x)
    return 1 - (y * x).sum(axis) / ((y * x + errors).sum(axis) + EPSILON)


@converts("CTC", "ctc")
def _ctc(loss: Loss) -> Variable:
    labels = loss.add_labels(INT64, ((loss.output.shape or (None,))[0], None))
    lengths = logic.neq(labels, 0).astype(INT64).sum(-1)
    return ctc.ctc_loss(labels, loss.output, lengths, batch_first=True, reduction="none")


@converts("Circle", "circle")
def _circle(loss: Loss) -> Variable:
    """Sun et al., 2020. An example counts if the batch has others both of its class and not."""
    x, labels = loss.output, loss.class_numbers()
    if rank_of(x) != 2:
        raise UnsupportedError("it takes a matrix of embeddings")
    gamma, margin = loss.take("gamma", 80.0), loss.take("margin", 0.4)
    distances = activations.relu(1 - x @ x.transpose())
    same = positive = logic.eq(labels[:, None], labels)
    if loss.take("remove_diagonal", True):
        rows = iota(x, extent(x, 0))
        positive = same & logic.neq(rows[:, None], rows)
    pull = gamma * activations.relu(distances + margin) * (distances - margin)
    push = gamma * activations.relu(1 + margin - distances) * (1 - margin - distances)
    # Finite, so that the gradient of an example that does not count is 0 and not NaN.
    sums = [
        reductions.log_sum_exp(logic.where(*y, -1e30), 1) for y in ((positive, pull), (~same, push))
    ]
    values = activations.softplus(sums[0] + sums[1])
    loss.mask = values > 0
    return values
