"""Tools for testing ops and graphs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samediff.core.dtypes import COMPLEX, DIFFERENTIABLE, Array, as_dtype, double_type
from samediff.core.errors import ArgumentError, SameDiffError
from samediff.facade import SameDiff
from samediff.graph_api.variable import Variable
from samediff.runtime.arrays import as_array

__all__ = ["GradientMismatchError", "check_gradients"]


class GradientMismatchError(SameDiffError, AssertionError):
    """Raised by `check_gradients` when a derivative disagrees with finite differences."""


def check_gradients(
    function: Callable[..., Any],
    *inputs: Any,
    order: int = 2,
    step: float = 1e-6,
    rtol: float = 1e-5,
    atol: float = 1e-6,
    seed: int = 0,
    backend: str | None = None,
) -> None:
    """Compare the derivatives of a function with central finite differences.

    Each order differentiates a randomly weighted sum of the order before, and runs the function
    twice for each floating input element, so keep the inputs small.

    Args:
        function: Takes one Variable for each input, and returns a Variable or a tuple of them.
        *inputs: The arrays at which to check. Floating ones are converted to float64 and complex
            ones to complex128, and the others are held fixed.
        order: The highest order of derivative to check.
        step: The step of the differences, scaled by an element's magnitude where that is above 1.
        rtol: The relative tolerance.
        atol: The absolute tolerance.
        seed: Seeds the weights of the sums, and any random ops.
        backend: "cpu", "cuda" or "reference". By default the process's default.

    Raises:
        GradientMismatchError: A derivative is outside the tolerances, or is not finite.

    Examples:
        >>> samediff.testing.check_gradients(lambda x: x * samediff.math.tanh(x), [0.5, -1.0])
    """
    arrays = [as_array(x, f"input {i}") for i, x in enumerate(inputs)]
    floating = [i for i, x in enumerate(arrays) if as_dtype(x.dtype) in DIFFERENTIABLE]
    if not floating or not isinstance(order, int) or order < 1:
        raise ArgumentError("check_gradients needs a floating input, and an order of at least 1")
    arrays = [
        np.array(x, double_type(as_dtype(x.dtype))) if i in floating else x
        for i, x in enumerate(arrays)
    ]
    sd = SameDiff(backend=backend)
    variables = [sd.placeholder(f"input{i}", x.dtype, x.shape) for i, x in enumerate(arrays)]

    def compiled(outputs: Sequence[Variable]) -> Callable[[], tuple[Array, ...]]:
        run = sd.function(variables, outputs)

        def at_inputs() -> tuple[Array, ...]:
            # Random ops must draw the same in every run.
            variables[0].tensor.graph.random_state.reseed(seed)
            return run(*arrays)

        return at_inputs

    results = _floating_results(function(*variables))
    random = np.random.default_rng(seed)
    for level in range(1, order + 1):
        values = compiled(results)
        weights = [_weights(random, x) for x in values()]
        results = sd.grad(results, [variables[i] for i in floating], output_gradient=weights)
        for position, found in zip(floating, compiled(results)(), strict=True):
            expected = _differences(values, weights, arrays[position], step)
            _compare(
                found, expected, rtol, atol, f"derivative of order {level} by input {position}"
            )


def _weights(random: np.random.Generator, like: Array) -> Array:
    weights = random.uniform(0.5, 1.5, like.shape)
    return weights + 1j * random.uniform(0.5, 1.5, like.shape) if like.dtype in COMPLEX else weights


def _floating_results(returned: Any) -> Sequence[Variable]:
    results = returned if isinstance(returned, list | tuple) else [returned]
    if not all(isinstance(x, Variable) for x in results):
        raise ArgumentError("the function must return a Variable, or a flat tuple of Variables")
    floats = [x for x in results if x.dtype in DIFFERENTIABLE]
    if not floats or any(x.dtype != double_type(x.dtype) for x in floats):
        listed = ", ".join(str(x.dtype) for x in results)
        raise ArgumentError(f"finite differences need float64 results, but these are {listed}")
    return floats


def _differences(
    values: Callable[[], Sequence[Array]], weights: Sequence[Array], x: Array, step: float
) -> Array:
    """The numerical gradient of the weighted sum of `values()`, by perturbing `x` in place."""
    gradient = np.zeros_like(x)
    directions = (1, 1j) if x.dtype in COMPLEX else (1,)
    for index, direction in itertools.product(np.ndindex(x.shape), directions):
        centre = x[index]
        delta = step * max(1.0, float(abs(centre)))
        x[index] = centre + delta * direction
        above = values()
        x[index] = centre - delta * direction
        below = values()
        x[index] = centre
        with np.errstate(all="ignore"):
            rise = sum(np.vdot(w, a - b) for w, a, b in zip(weights, above, below, strict=True))
            gradient[index] += rise.real / (2 * delta) * direction
    return gradient


def _compare(found: Array, expected: Array, rtol: float, atol: float, what: str) -> None:
    with np.errstate(all="ignore"):
        errors = np.abs(found - expected)
        wrong = ~np.isfinite(errors) | (errors > atol + rtol * np.abs(expected))
    if wrong.any():
        worst = np.unravel_index(np.argmax(np.where(wrong, errors, -1)), found.shape)
        raise GradientMismatchError(
            f"the {what} differs from finite differences in {wrong.sum()} of {wrong.size} "
            f"elements; at index {tuple(map(int, worst))} it is {found[worst]:.9g}, "
            f"but they give {expected[worst]:.9g}"
        )
