"""The backward ops that files hold, as derivatives of the forward ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samediff.core.nesting import leaves
from samediff.graph_api import derivatives
from samediff.graph_api.variable import Variable
from samediff.ops import creation, shapes


def vjp(forward: Callable[..., Any], grad: Variable | Sequence[Variable], *at: Variable) -> Any:
    """The gradients of sum(grad * forward(*at)), summed over the results if there are several."""
    # Each input gets a node of its own, since two may be the same or derive from one another.
    sources = [shapes.identity(x) for x in at]
    return derivatives.add_derivative(
        sources[0].tensor.graph,
        derivatives.GRADIENT,
        ["gradient"] * len(sources),
        targets=[x.tensor for x in leaves([forward(*sources)])],
        wrt=[x.tensor for x in sources],
        seeds=[x.tensor for x in leaves([grad])],
    )


def linear_transpose(forward: Callable[..., Variable], grad: Variable, shape: Any) -> Any:
    """The transpose of a linear function whose input has this shape, applied to `grad`."""
    zeros = creation.fill.add_to(grad.tensor.graph, shape, np.zeros((), grad.dtype))
    return vjp(forward, grad, zeros)
