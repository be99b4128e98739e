"""Finds the runs of nodes that are checkpoints, and makes them so while they are decomposed."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence

from samediff.core.dtypes import DIFFERENTIABLE
from samediff.graph.graph import Node, Tensor
from samediff.ir.value import Value, next_serial
from samediff.shapes import shape_env
from samediff.transforms.autodiff.checkpoints import checkpointed

Labels = tuple[str, ...]


def _shared(a: Labels, b: Labels) -> Labels:
    return tuple(x for x, _ in itertools.takewhile(lambda x: x[0] == x[1], zip(a, b, strict=False)))


def _labels(nodes: Sequence[Node]) -> list[Labels]:
    """A node amid those of one checkpoint, such as one that an edit added, belongs to it too."""
    labels = [x.checkpoints for x in nodes]
    for a, b in itertools.pairwise([i for i, own in enumerate(labels) if own]):
        labels[a + 1 : b] = [_shared(labels[a], labels[b])] * (b - a - 1)
    return labels


class Checkpoints:
    """Is told of each node in turn, and replaces values in `values` when a checkpoint ends."""

    def __init__(
        self,
        nodes: Sequence[Node],
        outputs: Sequence[Tensor],
        differentiated: Collection[Tensor],
        values: dict[Tensor, Value],
    ) -> None:
        is_needed = shape_env.compiling_env() and any(x.checkpoints for x in nodes)
        self._nodes = nodes if is_needed else ()
        self._labels, self._values = [*_labels(self._nodes), ()], values
        self._differentiated = differentiated
        self._last_read = {x: i for i, node in enumerate(self._nodes) for x in node.inputs}
        self._last_read |= dict.fromkeys(outputs, len(nodes))
        # For each checkpoint that has begun: its first node, and its first serial number.
        self._open: list[tuple[int, int]] = []

    @property
    def leaves(self) -> list[Tensor]:
        """These need their values first, so that their markers lie outside every checkpoint."""
        return [x for node in self._nodes for x in node.inputs if x.producer is None]

    def before(self, position: int) -> None:
        while self._nodes and len(self._open) < len(self._labels[position]):
            self._open.append((position, next_serial()))

    def after(self, position: int) -> None:
        if not self._open:
            return
        depth = len(_shared(*self._labels[position : position + 2]))
        # A gradient can be taken only by a value that is outside.
        if any(x in self._differentiated for x in self._nodes[position].outputs):
            depth = 0
        while len(self._open) > depth:
            first, start = self._open.pop()
            made = (x for node in self._nodes[first : position + 1] for x in node.outputs)
            leaving = [
                x
                for x in made
                if self._last_read.get(x, 0) > position
                and x.type.dtype in DIFFERENTIABLE
                and self._values[x].serial > start
            ]
            found = checkpointed([self._values[x] for x in leaving], start)
            self._values.update(zip(leaving, found, strict=True))
