"""Runs a step over padded sequences, in one direction or both."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from samediff import primitives as p
from samediff.graph_api.settings import require_literal
from samediff.ops.indexing import drop_axis
from samediff.ops.shapes import concat, stack
from samediff.primitives import Value
from samediff.primitives.loops import scan
from samediff.shapes.sizes import Shape

Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]
Merge: TypeAlias = Literal["concat", "sum", "stack"]
Values: TypeAlias = Sequence[Value]
Step: TypeAlias = Callable[[Values, Values], tuple[Values, Values]]


def without_padding(x: Value, live: Value | None) -> Value:
    """Zeros in the padding, since a NaN there would reach the gradients of the weights."""
    return x if live is None else p.select(live, x, 0)


def masked_scan(
    step: Step, states: Values, inputs: Values, live: Value | None, *, reverse: bool = False
) -> tuple[Values, Values]:
    """`scan`, except that where `live` is false the states are held and the outputs are 0."""
    if live is None:
        return scan(step, states, inputs, reverse=reverse)

    def masked(old: Values, slices: Values) -> tuple[Values, Values]:
        *step_inputs, alive = slices
        new, outputs = step(old, step_inputs)
        held = [p.select(alive, a, b) for a, b in zip(new, old, strict=True)]
        return held, [without_padding(output, alive) for output in outputs]

    return scan(masked, states, [*inputs, live], reverse=reverse)


@dataclass(frozen=True)
class Directions:
    direction: Direction
    merge: Merge

    def __post_init__(self) -> None:
        require_literal(self.direction, Direction, "direction")
        require_literal(self.merge, Merge, "merge")

    @property
    def stacked(self) -> Shape:
        """The prefix of the shape of each weight and state: (2,) for both directions."""
        return (2,) if self.direction == "bidirectional" else ()

    def run(
        self, layer: Callable[[Callable[[Value], Value], bool], tuple[Values, Values]]
    ) -> tuple[Value, Values]:
        """The output and last states of `layer(select, reverse)`, over all the directions.

        `select` takes one direction's part of a weight or a state.
        """
        if not self.stacked:
            states, (output,) = layer(lambda x: x, self.direction == "reverse")
            return output, states
        forward_states, (forward,) = layer(lambda x: drop_axis(x, 0, 0), False)
        reverse_states, (reverse,) = layer(lambda x: drop_axis(x, 0, 1), True)
        states = [stack(pair) for pair in zip(forward_states, reverse_states, strict=True)]
        if self.merge == "sum":
            return forward + reverse, states
        return (concat if self.merge == "concat" else stack)([forward, reverse], 2), states
