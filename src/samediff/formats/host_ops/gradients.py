"""Marks where a file names a gradient rule that it does not hold."""

from __future__ import annotations

import warnings

from samediff import primitives as p
from samediff.formats.host_ops.steps import unlisted_op
from samediff.primitives.value import Gradients, Value


def _warned(grad: Value, out: Value, x: Value) -> Gradients:
    # From this one line, so that it is shown once however many nodes a model has.
    warnings.warn(
        "the model has a custom gradient that was not read, as from tf.custom_gradient; "
        "the derivative of its ops is used, which may differ from TensorFlow's",
        stacklevel=1,
    )
    return (grad,)


@unlisted_op
def unread_gradient(x: Value) -> Value:
    """x, with a warning when it is differentiated."""
    return p.with_gradient(x, [x], _warned)
