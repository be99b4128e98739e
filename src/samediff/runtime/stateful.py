"""A compiled function that also takes state, such as the weights that it trains."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from samediff.backends.executable import ON_DEVICE, Run
from samediff.core.dtypes import Array
from samediff.graph.graph import Graph, Tensor
from samediff.graph.lazy_arrays import materialise
from samediff.primitives import Value
from samediff.runtime.function import Function
from samediff.runtime.variant import Feed
from samediff.tracing.mode import training_mode

# Builds the results from the state, and from a function that reads placeholders and stored tensors.
BuildResults = Callable[[Sequence[Value], Callable[[Tensor], Value]], list[Value]]


class StatefulFunction(Function):
    """A function whose state is fed like a placeholder.

    A stored array would be packed again after every change. The function is compiled in training
    mode, and its owner replaces it after an edit of the graph. It is cached on disk only given a
    `key`: all else that `build` depends on, in the terms of `Fingerprint`.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        backend: str | None,
        state: Sequence[Feed],
        build: BuildResults,
        key: object | None = None,
    ) -> None:
        self._state, self._build_results, self._build_key = state, build, key
        super().__init__(graph, inputs, outputs, backend, training=True)

    def run(
        self,
        feeds: tuple[Any, ...],
        state: Sequence[Array],
        state_results: int = 0,
        other_results: int = 0,
    ) -> tuple[Array, ...]:
        """Run on `state`, which must be dense and of the same types as in the first run.

        If the back end has a device, the first `state_results` results stay there, and
        `other_results` must count those after them.
        """
        call, arrays = self._dispatcher.find((*self._arrays(feeds), *state))
        if self._device is None:
            return self._dispatcher.run(call, arrays)
        out = [ON_DEVICE] * state_results + [None] * other_results
        return self._dispatcher.run(call, arrays, out)

    def bound(self, state: tuple[Array, ...]) -> Run:
        """The program, compiled for state of these shapes. Running it takes no lock.

        It must have no placeholders or guards, and read no stored tensor.
        """
        self._dispatcher.ignored_versions = self._graph.assignments
        call, arrays = self._dispatcher.find(state)
        key = arrays[-1]
        return lambda feeds, out=(): call.run((*feeds, key), out)

    def readable(self, state: Sequence[Any]) -> list[Array]:
        """The state as `run` takes it: lazy arrays are materialised, unless on this device."""
        native: Any = () if self._device is None else self._device.array_type
        return [x if isinstance(x, native) else materialise(x) for x in state]

    def ignore_last_assignment(self) -> None:
        """The graph's last assignment changed only state, so keep the cached calls."""
        self._dispatcher.ignored_versions += 1

    def _key(self) -> object | None:
        return None if self._build_key is None else (super()._key(), self._build_key)

    def _feeds(self) -> list[Feed]:
        return [*super()._feeds(), *self._state]

    def _build(self, feeds: Sequence[Value], read: Callable[[Tensor], Value]) -> list[Value]:
        fed, state = dict(zip(self._inputs, feeds, strict=False)), feeds[len(self._inputs) :]
        with training_mode(self._training):
            return self._build_results(state, lambda x: fed[x] if x in fed else read(x))

    def _check_shapes(self, arrays: tuple[Array, ...]) -> None:
        super()._check_shapes(arrays[: len(self._inputs)])
