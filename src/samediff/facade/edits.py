"""Editing."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from samediff import (
    editing,
)
from samediff.core.errors import ArgumentError
from samediff.editing import Match, Pattern
from samediff.facade.base import GraphFacade, Named
from samediff.graph_api.variable import Variable, tensor_of, variable_of


class Editing(GraphFacade):
    def copy(self) -> Self:
        """An independent graph with the same names, values and random state."""
        twin = type(self)()
        editing.copy_into(twin._graph, self._graph)
        return twin

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Self:
        return self.copy()

    def cut(
        self, inputs: Named | Sequence[Named] = (), outputs: Named | Sequence[Named] | None = None
    ) -> Self:
        """A new graph with only what `outputs` need, in which `inputs` are placeholders."""
        wanted = self._graph.outputs() if outputs is None else self._tensors(outputs)
        part = type(self)()
        editing.cut_into(part._graph, self._graph, self._tensors(inputs), wanted)
        return part

    def join(
        self,
        other: GraphFacade,
        connections: Mapping[Any, Named] | None = None,
        *,
        prefix: str | None = None,
    ) -> dict[str, Variable]:
        """Add a copy of `other`, whose names start with `prefix/`, and give its outputs.

        `connections` maps placeholders of `other` to the Variables of this graph that feed them.
        The result is keyed by the names that the outputs have in `other`.
        """
        if not isinstance(other, GraphFacade) or not isinstance(connections, Mapping | None):
            raise ArgumentError("join takes a SameDiff, and a mapping from its placeholders")
        links = {
            tensor_of(other._graph, placeholder): tensor_of(self._graph, feed)
            for placeholder, feed in (connections or {}).items()
        }
        outputs = editing.join(self._graph, other._graph, links, prefix)
        return {name: variable_of(x) for name, x in outputs.items()}

    def replace(self, old: Named, new: Named | Callable[[Variable], Variable]) -> Variable:
        """Make everything that reads `old` read `new`, and return that.

        To put ops after `old`, give a function that builds the replacement from it.
        """
        return variable_of(editing.replace(self._graph, tensor_of(self._graph, old), new))

    def find_matches(self, pattern: Pattern) -> list[Match]:
        """The results of ops that fit `pattern`, in dependency order."""
        return editing.find_matches(self._graph, pattern)

    def replace_matches(
        self, pattern: Pattern, replacement: Callable[[Match], Variable | None]
    ) -> list[Variable]:
        """Compute each match's output as `replacement(match)`, unless that is None.

        The outputs keep their names and readers. Returns those that were replaced.
        """
        return editing.replace_matches(self._graph, pattern, replacement)

    def convert_dtypes(self, dtypes: Any) -> None:
        """Give placeholders, variables and constants other dtypes, which results then follow.

        `dtypes` maps Variables, names or glob patterns to dtypes. A single floating dtype converts
        all that is floating, the `dtype` settings of ops included.
        """
        editing.convert_dtypes(self._graph, dtypes)

    def convert_to_variables(self, which: Named | Sequence[Named] | None = None) -> list[Variable]:
        """Make constants trainable: by default those that ops read as weights.

        `which` holds Variables, names or glob patterns. Returns what it selected.
        """
        return list(map(variable_of, editing.convert_kind(self._graph, "variable", which)))

    def convert_to_constants(self, which: Named | Sequence[Named] | None = None) -> list[Variable]:
        """Freeze variables, by default all of them. See `convert_to_variables`."""
        return list(map(variable_of, editing.convert_kind(self._graph, "constant", which)))
