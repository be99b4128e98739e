"""Compiled functions of a graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from samediff import backends
from samediff.backends.executable import FastCall
from samediff.backends.observers import previewer, timekeeper
from samediff.core.dtypes import DENSE, Array
from samediff.core.errors import ArgumentError, FeedError, ShapeError
from samediff.core.origin import warn
from samediff.core.settings import get_num_threads
from samediff.graph.graph import Graph, Tensor, toposort_nodes
from samediff.primitives import Value
from samediff.runtime.arrays import convert
from samediff.runtime.dispatch import Dispatcher
from samediff.runtime.variant import Feed
from samediff.tracing.decompose import decompose
from samediff.tracing.mode import training_mode

_MAX_CACHED_FUNCTIONS = 128
_NOTHING_TO_REPEAT: tuple[object, FastCall] = (None, lambda feeds: None)


class Function:
    """A part of a graph, compiled: `function(*feeds)` returns a tuple of new arrays.

    It compiles when first called, and again only for feeds that break one of its guards. It reads
    the current values of variables, and may be called from several threads at once. On the cuda
    back end, the results are CuPy arrays if any feed is on the GPU.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        backend: str | None,
        *,
        training: bool = False,
    ) -> None:
        self._training = bool(training)
        # The feeds of other shapes than declared that have been warned of.
        self._misfits: set[str] = set()
        self._graph, self._inputs, self._outputs = graph, tuple(inputs), tuple(outputs)
        self._backend = backends.resolve(graph.backend if backend is None else backend)
        self._read_graph()

    def _read_graph(self) -> None:
        """Start afresh from the graph as it is now."""
        _check_inputs(self._inputs, self._outputs)
        self._dtypes = [x.type.dtype for x in self._inputs]
        self._dispatcher = Dispatcher(
            self._build, self._feeds(), self._backend, self._graph, self._check_shapes
        )
        self._edits = self._graph.edits
        # A quicker way to make the last call again, and all that must be as it was then.
        self._repeat = _NOTHING_TO_REPEAT

    def _feeds(self) -> list[Feed]:
        return [Feed(x.name, x.type.declared_shape) for x in self._inputs]

    def __call__(self, *feeds: Any) -> tuple[Array, ...]:
        graph, (moment, shortcut) = self._graph, self._repeat
        now = graph.edits, graph.assignments, get_num_threads(), timekeeper.get(), previewer.get()
        if now == moment and (results := shortcut(feeds)) is not None:
            return results
        if self._edits != graph.edits:
            self._read_graph()
        call, arrays = self._dispatcher.find(self._arrays(feeds))
        if self._backend == "cuda":
            return tuple(_gpu_calls().run(call, feeds, arrays))
        results = call.run(arrays)
        quicker = call.shortcut(now[2]) if now[3:] == (None, None) else None
        self._repeat = _NOTHING_TO_REPEAT if quicker is None else (now, quicker)
        return results

    @property
    def compilations(self) -> int:
        """How many times this function has been compiled since the graph was last edited."""
        return self._dispatcher.compilations

    def explain(self, *feeds: Any) -> str:
        """The guards, kernels, host steps and memory for these feeds, or else for the last call."""
        if self._edits != self._graph.edits:
            self._read_graph()
        call = self._dispatcher.latest
        if feeds or call is None:
            call, _ = self._dispatcher.find(self._arrays(feeds or self._example_feeds()))
            self._repeat = _NOTHING_TO_REPEAT
        heading = f"{self!r} on {self._dispatcher.backend}, compilations: {self.compilations}"
        return "\n".join([heading, *call.variant.describe(call.sizes)])

    def __repr__(self) -> str:
        return f"Function({_names(self._inputs)} -> {_names(self._outputs)})"

    def __reduce__(self) -> tuple[Any, ...]:
        """It is pickled with its graph, and compiles again where it is next called."""
        make = functools.partial(Function, training=self._training)
        return make, (self._graph, self._inputs, self._outputs, self._backend)

    def _arrays(self, feeds: tuple[Any, ...]) -> tuple[Array, ...]:
        if len(feeds) != len(self._dtypes):
            count = len(self._dtypes)
            raise ArgumentError(
                f"the function takes {count} feed{'s' * (count != 1)} "
                f"({_names(self._inputs)}), but got {len(feeds)}"
            )
        for feed, dtype in zip(feeds, self._dtypes, strict=False):
            if type(feed) is not np.ndarray or feed.dtype is not dtype or ~feed.flags.num & DENSE:
                pairs = zip(feeds, self._inputs, strict=True)
                take = _gpu_calls().convert if self._backend == "cuda" else convert
                return tuple(take(a, x.type.dtype, f"placeholder {x.name!r}") for a, x in pairs)
        return feeds

    def _build(self, feeds: Sequence[Value], read: Callable[[Tensor], Value]) -> list[Value]:
        fed = dict(zip(self._inputs, feeds, strict=True))
        with training_mode(self._training):
            return decompose(self._outputs, lambda x: fed[x] if x in fed else read(x))

    def _check_shapes(self, arrays: tuple[Array, ...]) -> None:
        try:
            self._require_declared_shapes(arrays)
        except ShapeError as error:
            names = (size for x in self._inputs for size in x.type.declared_shape or ())
            if self._graph.checks_feed_shapes or any(isinstance(size, str) for size in names):
                raise
            if error.cause not in self._misfits:
                self._misfits.add(error.cause)
                warn(f"{error.cause}; it is run as it is, as SameDiff would")

    def _require_declared_shapes(self, arrays: tuple[Array, ...]) -> None:
        named: dict[str, tuple[int, str]] = {}
        for tensor, array in zip(self._inputs, arrays, strict=True):
            declared = tensor.type.declared_shape
            if declared is None:
                continue
            misfit = f"placeholder {tensor.name!r} has shape {declared}, but got {array.shape}"
            if len(declared) != array.ndim:
                raise ShapeError(f"{misfit}: rank {array.ndim} instead of {len(declared)}")
            for wanted, size in zip(declared, array.shape, strict=True):
                if isinstance(wanted, int) and wanted != size:
                    raise ShapeError(misfit)
                if isinstance(wanted, str):
                    first, owner = named.setdefault(wanted, (size, tensor.name))
                    if size != first:
                        raise ShapeError(f"{misfit}, while {wanted!r} is {first} in {owner!r}")

    def _example_feeds(self) -> tuple[Array, ...]:
        """Zeros, with 2 for every size that is left open."""
        shapes = [x.type.declared_shape for x in self._inputs]
        if None in shapes:
            raise ArgumentError("a placeholder's rank is unknown; pass example feeds to explain")
        return tuple(
            np.zeros([size if isinstance(size, int) else 2 for size in shape or ()], dtype)
            for shape, dtype in zip(shapes, self._dtypes, strict=True)
        )


def evaluate(
    graph: Graph,
    feeds: Mapping[Tensor, Any],
    outputs: Sequence[Tensor],
    backend: str | None,
    *,
    training: bool = False,
) -> tuple[Array, ...]:
    """Compute `outputs` with a function that is kept for the next such call."""
    chosen = backends.resolve(graph.backend if backend is None else backend)
    key = frozenset(feeds), tuple(outputs), chosen, bool(training)
    # Looked up only once, since another thread may drop it.
    if (kept := graph.compiled.get(key)) is None:
        _check_inputs(list(feeds), outputs)
        inputs = required_placeholders(outputs)
        if len(graph.compiled) >= _MAX_CACHED_FUNCTIONS:
            graph.compiled.pop(next(iter(graph.compiled.copy())), None)
        kept = Function(graph, inputs, outputs, chosen, training=training), inputs
        graph.compiled[key] = kept
    function, inputs = kept
    results: tuple[Array, ...] = function(*(feeds[tensor] for tensor in inputs))
    return results


def required_placeholders(outputs: Sequence[Tensor]) -> list[Tensor]:
    read = (tensor for node in toposort_nodes(outputs) for tensor in node.inputs)
    return list(dict.fromkeys(x for x in (*read, *outputs) if x.kind == "placeholder"))


def _check_inputs(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    for tensor in inputs:
        if tensor.kind != "placeholder":
            cut = f"sd.cut(inputs=[{tensor.name!r}]) gives a graph that starts from it"
            hint = cut if tensor.array is None else "assign to its value instead"
            raise FeedError(f"{tensor.name!r} is not a placeholder, so it cannot be fed; {hint}")
    if len(set(inputs)) < len(inputs):
        raise FeedError(f"a placeholder is listed twice among {_names(inputs)}")
    if missing := [x for x in required_placeholders(outputs) if x not in inputs]:
        listed = ", ".join(f"{x.name!r} ({x.type})" for x in missing)
        raise FeedError(f"missing feed for placeholder {listed}, needed for {_names(outputs)}")


def _gpu_calls() -> Any:
    from samediff.runtime import gpu_calls

    return gpu_calls


def _names(tensors: Iterable[Tensor]) -> str:
    return ", ".join(tensor.name for tensor in tensors)
