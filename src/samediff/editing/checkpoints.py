"""Marks parts of a finished graph as checkpoints."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from fnmatch import fnmatchcase

from samediff.core.dtypes import DIFFERENTIABLE
from samediff.core.errors import ArgumentError, UnknownNameError
from samediff.editing.transaction import all_nodes, transaction
from samediff.graph.graph import Graph, Node

# Stands for a size that is not fixed.
_USUAL_SIZE = 256


def set_checkpoints(graph: Graph, scopes: str | Sequence[str] | None) -> list[str]:
    """Replace the graph's checkpoints, and give their names."""
    nodes = all_nodes(graph)
    labels = _in_parts(nodes) if scopes is None else _by_scope(nodes, scopes)
    with transaction(graph):
        for node in nodes:
            node.checkpoints = (labels[node],) if node in labels else ()
    return list(dict.fromkeys(labels.values()))


def _in_parts(nodes: Sequence[Node]) -> dict[Node, str]:
    """Memory holds each part's inputs and one part's values, which is least for sqrt(n) parts.

    A part ends where little passes to the next, as between two layers.
    """
    forward = list(itertools.takewhile(lambda x: "targets" not in x.arguments, nodes))
    passing, length = _passing_elements(forward), math.isqrt(len(forward)) + 1
    ends = [0]
    while ends[-1] < len(forward):
        candidates = range(ends[-1] + length, min(ends[-1] + 2 * length, len(forward)))
        ends.append(min(candidates, key=passing.__getitem__, default=len(forward)))
    parts = (forward[start:end] for start, end in itertools.pairwise(ends))
    return {node: f"part {number}" for number, part in enumerate(parts) for node in part}


def _passing_elements(nodes: Sequence[Node]) -> list[int]:
    """For each position, about how many floats the nodes before it compute for the others."""
    last_read = {x: position for position, node in enumerate(nodes) for x in node.inputs}
    changes = [0] * (len(nodes) + 1)
    for position, node in enumerate(nodes):
        for x in (x for x in node.outputs if x in last_read and x.type.dtype in DIFFERENTIABLE):
            shape = (None,) * 3 if x.type.shape is None else x.type.shape
            count = math.prod(n if isinstance(n, int) else _USUAL_SIZE for n in shape)
            changes[position + 1] += count
            changes[last_read[x] + 1] -= count
    return list(itertools.accumulate(changes))


def _by_scope(nodes: Sequence[Node], scopes: str | Sequence[str]) -> dict[Node, str]:
    patterns = [scopes] if isinstance(scopes, str) else scopes
    if not isinstance(patterns, list | tuple) or not all(isinstance(x, str) for x in patterns):
        raise ArgumentError(f"scopes must be a pattern or a list of them, got {scopes!r}")
    labels: dict[Node, str] = {}
    scopes_of = {x: _scopes(x) for x in nodes}
    for pattern in patterns:
        matches = {
            node: scope
            for node in nodes
            for scope in reversed(scopes_of[node])
            if fnmatchcase(scope, pattern.strip("/"))
        }
        if not matches:
            known = list(dict.fromkeys(x for each in scopes_of.values() for x in each[:2]))
            hint = f"it has {', '.join(map(repr, known[:6]))}" if known else "its names have none"
            raise UnknownNameError(
                f"no name scope of the graph matches {pattern!r}: {hint}; "
                "checkpoint() without scopes divides any graph"
            )
        labels |= matches
    return labels


def _scopes(node: Node) -> list[str]:
    """From the outermost on: `a` and `a/b` for a result named `a/b/c`."""
    parts = [x for x in node.outputs[0].name.split("/")[:-1] if x] if node.outputs else []
    return list(itertools.accumulate(parts, "{}/{}".format))
