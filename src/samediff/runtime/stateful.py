"""A compiled function that also takes state, such as the weights that it trains."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from samediff.core.dtypes import Array
from samediff.graph.graph import Graph, Tensor
from samediff.primitives import Value
from samediff.runtime.function import Function
from samediff.runtime.variant import Feed
from samediff.tracing.mode import training_mode

# Builds the results from the state, and from a way to read the tensors that no node makes.
BuildResults = Callable[[Sequence[Value], Callable[[Tensor], Value]], list[Value]]


class StatefulFunction(Function):
    """State is fed like a placeholder, since a stored array is packed again whenever it changes.

    It is compiled for training, and its owner replaces it after an edit of the graph.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        backend: str | None,
        state: Sequence[Feed],
        build: BuildResults,
    ) -> None:
        self._state, self._build_results = state, build
        super().__init__(graph, inputs, outputs, backend, training=True)

    def run(
        self, feeds: tuple[Any, ...], state: Sequence[Array], into: Sequence[Array | None] = ()
    ) -> tuple[Array, ...]:
        """The state is trusted to be dense, and of the types that it had in the first run."""
        call, arrays = self._dispatcher.find((*self._arrays(feeds), *state))
        return call.run(arrays, into)

    @property
    def is_on_gpu(self) -> bool:
        """If so, the state may be arrays of the GPU, and `into` can leave results there."""
        return self._backend == "cuda"

    def excuse_assignment(self) -> None:
        """The graph's latest assignment was to state alone, so nothing needs to be refreshed."""
        self._dispatcher.excused += 1

    def _feeds(self) -> list[Feed]:
        return [*super()._feeds(), *self._state]

    def _build(self, feeds: Sequence[Value], read: Callable[[Tensor], Value]) -> list[Value]:
        fed, state = dict(zip(self._inputs, feeds, strict=False)), feeds[len(self._inputs) :]
        with training_mode(self._training):
            return self._build_results(state, lambda x: fed[x] if x in fed else read(x))

    def _check_shapes(self, arrays: tuple[Array, ...]) -> None:
        super()._check_shapes(arrays[: len(self._inputs)])
