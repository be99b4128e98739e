"""Dropout, and other values that only training uses."""

from __future__ import annotations

from samediff import primitives as p
from samediff.core.dtypes import BOOL, FLOAT64
from samediff.core.errors import ArgumentError
from samediff.graph_api.promotion import promote, to_float, widen
from samediff.graph_api.registry import op
from samediff.ops.sampling.draws import draw_unit, key_for, positions, result_shape, with_check
from samediff.primitives import Value
from samediff.tracing.mode import is_training

_BAD_RATE = "the dropout rate must be a number from 0 to 1"


@op("dropout", onnx="Dropout")
def dropout(
    x: Value,
    rate: float | Value = 0.5,
    *,
    training: bool | Value | None = None,
    seed: Value | None = None,
) -> Value:
    """Zeroes each element with probability `rate`, and divides the others by 1 - rate.

    Args:
        rate: The probability of dropping an element, from 0 to 1; it may be a Variable. ND4J takes
            the probability of keeping one, which is 1 - rate.
        training: Whether to drop anything; it may be a Variable. By default, whether the program
            runs in training mode.

    Returns:
        A floating tensor in the shape of x. Outside training it equals x.
    """
    x = to_float(x)
    training = is_training() if training is None else training
    if not isinstance(rate, Value) and not (isinstance(rate, int | float) and 0 <= rate <= 1):
        raise ArgumentError(f"{_BAD_RATE}, got {rate!r}")
    if not isinstance(training, Value | int):
        raise ArgumentError(f"training must be true or false, got {training!r}")
    if isinstance(training, int) and not training:
        return x
    chance = p.cast(rate, FLOAT64) if isinstance(rate, Value) else p.constant(rate, FLOAT64)
    if isinstance(training, Value):
        chance = p.select(p.cast(training, BOOL), chance, 0)
    wide = widen(x)
    key = with_check(key_for(seed), (chance >= 0) & (chance <= 1), _BAD_RATE)
    unit = draw_unit(key, positions(result_shape(x.shape, chance)), wide.dtype)
    scale = p.cast(1 / p.select(chance < 1, 1 - chance, 1), wide.dtype)
    return p.cast(p.select(unit < p.cast(chance, wide.dtype), 0, wide) * scale, x.dtype)


@op("in_train_phase")
def in_train_phase(x: Value, otherwise: Value) -> Value:
    """x in training mode, and `otherwise` in inference. Only the one that is chosen is computed.

    Args:
        otherwise: The value outside training, which broadcasts with x.

    Returns:
        A tensor in the broadcast shape.

    Examples:
        >>> sd = samediff.SameDiff()
        >>> x = sd.constant("x", 1.0)
        >>> y = samediff.nn.in_train_phase(x + 0.5, x, name="y")
        >>> float(sd.output()["y"]), float(sd.output(training=True)["y"])
        (1.0, 1.5)
    """
    x, otherwise = p.broadcast(*promote(x, otherwise))
    return x if is_training() else otherwise
