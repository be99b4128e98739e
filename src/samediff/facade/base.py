"""What every part of `SameDiff` builds on: making, finding and running Variables."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypeAlias, get_args

from samediff import (
    backends,
)
from samediff.core.dtypes import FLOATS, Array, as_dtype
from samediff.core.errors import ArgumentError, DTypeError, GraphError
from samediff.core.origin import user_line
from samediff.graph.graph import Graph, Kind, Tensor
from samediff.graph.summary import outline, summarise
from samediff.graph_api import hints
from samediff.graph_api.variable import Variable, fed_tensors, tensor_of, variable_of
from samediff.runtime.arrays import as_array, convert, frozen
from samediff.runtime.function import Function, evaluate

Named: TypeAlias = Variable | str
Feeds: TypeAlias = Mapping[Any, Any] | None


class GraphFacade:
    def __init__(self, *, backend: str | None = None) -> None:
        self._graph = Graph(None if backend is None else backends.resolve(backend))

    def placeholder(
        self, name: str, dtype: Any, shape: Sequence[int | str | None] | None = None
    ) -> Variable:
        """An input. A size is an int, a name or None. With no shape, it takes any rank."""
        return variable_of(self._graph.add_placeholder(name, as_dtype(dtype), shape, user_line()))

    def var(self, name: str, value: Any, dtype: Any = None) -> Variable:
        """A trainable variable, which holds a copy of a floating `value`."""
        return self._stored("variable", name, value, dtype)

    def constant(self, name: str, value: Any, dtype: Any = None) -> Variable:
        """A copy of `value` that is not trained."""
        return self._stored("constant", name, value, dtype)

    def _stored(self, kind: Kind, name: str, value: Any, dtype: Any) -> Variable:
        what = f"{kind} {name!r}"
        array = frozen(
            as_array(value, what) if dtype is None else convert(value, as_dtype(dtype), what)
        )
        if kind == "variable" and array.dtype not in FLOATS:
            hint = "use constant, or dtype="
            if isinstance(value, tuple):
                hint = "it takes the initial values, such as np.zeros(shape, 'float32')"
            raise DTypeError(f"{what} must be floating, got {array.dtype}; {hint}")
        return variable_of(self._graph.add_stored(name, kind, array, user_line()))

    def name_scope(self, name: str) -> AbstractContextManager[None]:
        """Within `with sd.name_scope("a"):`, new names start with `a/`. Scopes nest."""
        return self._graph.scope(name)

    def __getitem__(self, name: Named) -> Variable:
        return variable_of(tensor_of(self._graph, name))

    def __contains__(self, name: object) -> bool:
        if isinstance(name, Variable):
            return name.tensor.graph is self._graph
        return name in self._graph.tensors

    def __iter__(self) -> Iterator[str]:
        """The names of everything in the graph."""
        return iter(list(self._graph.tensors))

    def variables(self, *, kind: Kind | None = None, scope: str | None = None) -> list[Variable]:
        """All Variables, or those of one kind or within one name scope."""
        if kind is not None and kind not in get_args(Kind):
            raise ArgumentError(f"kind must be one of {get_args(Kind)}, got {kind!r}")
        prefix = "" if scope is None else scope.rstrip("/") + "/"
        found = (x for x in self._graph.tensors.values() if x.name.startswith(prefix))
        return [variable_of(x) for x in found if kind in (None, x.kind)]

    @property
    def inputs(self) -> list[str]:
        """The names of the placeholders."""
        return [x.name for x in self.variables(kind="placeholder")]

    @property
    def outputs(self) -> list[str]:
        """The names of the outputs that you or a file declared, or else of unused results."""
        return [x.name for x in self._graph.outputs()]

    @outputs.setter
    def outputs(self, outputs: Named | Sequence[Named]) -> None:
        self._graph.declared_outputs = list(dict.fromkeys(self._tensors(outputs)))

    @property
    def losses(self) -> list[str]:
        """The names of the Variables that were marked as losses."""
        return [x.name for x in self._graph.losses]

    def output(
        self,
        feeds: Feeds = None,
        outputs: Named | Sequence[Named] | None = None,
        *,
        backend: str | None = None,
        training: bool = False,
    ) -> dict[str, Array]:
        """Compute `outputs`, by default the graph's own, and nothing that they do not need.

        With `training`, dropout and batch norm act as in a training step, but nothing is updated.
        """
        wanted = self._graph.outputs() if outputs is None else self._tensors(outputs)
        fed = fed_tensors(self._graph, feeds)
        results = evaluate(self._graph, fed, wanted, backend, training=training)
        return {x.name: result for x, result in zip(wanted, results, strict=True)}

    def function(
        self,
        inputs: Named | Sequence[Named],
        outputs: Named | Sequence[Named],
        *,
        backend: str | None = None,
        training: bool = False,
    ) -> Function:
        """The fast call: it takes one array for each input, and returns a tuple."""
        return Function(
            self._graph, self._tensors(inputs), self._tensors(outputs), backend, training=training
        )

    def summary(self) -> str:
        """A table of everything in the graph, with types and inputs."""
        return summarise(self._graph)

    def __repr__(self) -> str:
        return f"<SameDiff {outline(self._graph)}>"

    if not TYPE_CHECKING:
        __getattr__ = staticmethod(hints.missing_from_graph)

    def _stored_losses(self) -> list[Tensor]:
        if self._graph.losses:
            return self._graph.losses
        outputs = self._graph.outputs()
        if len(outputs) != 1:
            raise GraphError(f"the graph has {len(outputs)} outputs and no loss; pass loss=")
        return outputs

    def _tensors(self, named: Named | Sequence[Named]) -> list[Tensor]:
        listed: Any = [named] if is_single(named) else named
        return [tensor_of(self._graph, each) for each in listed]


def is_single(named: object) -> bool:
    return isinstance(named, Variable | str) or not isinstance(named, Iterable)
