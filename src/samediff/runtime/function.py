"""Compiled functions of a graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from samediff import backends
from samediff.backends.executable import ON_DEVICE, FastCall
from samediff.backends.observers import pre_run_hook, step_timer
from samediff.core.dtypes import STORAGE_ONLY, Array
from samediff.core.errors import ArgumentError, FeedError, ShapeError
from samediff.core.origin import warn
from samediff.core.settings import get_num_threads
from samediff.graph.graph import DeclaredShape, Graph, Tensor, toposort_nodes
from samediff.primitives import Value
from samediff.runtime.arrays import convert
from samediff.runtime.cache import Cache
from samediff.runtime.dispatch import Dispatcher
from samediff.runtime.donation import donated_positions, safe_to_overwrite
from samediff.runtime.variant import Feed
from samediff.tracing.decompose import decompose
from samediff.tracing.mode import training_mode

_MAX_CACHED_FUNCTIONS = 128
_NO_FAST_CALL: tuple[object, FastCall] = (None, lambda feeds: None)


class Function:
    """A compiled part of a graph: `function(*feeds)` returns a tuple of new arrays.

    Make one with `SameDiff.function`. It compiles on the first call, and again only after an edit
    of the graph or for feeds that break one of its guards. It reads the current values of
    variables, and may be called from several threads at once.

    Examples:
        >>> sd = samediff.SameDiff()
        >>> x = sd.placeholder("x", "float64", (None,))
        >>> double = sd.function([x], [2 * x])
        >>> double([1.0, 2.0])
        (array([2., 4.]),)
        >>> double([1.0, 2.0, 3.0])
        (array([2., 4., 6.]),)
        >>> double.compilations
        1
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        backend: str | None,
        donate: Sequence[Tensor] = (),
        *,
        training: bool = False,
    ) -> None:
        self._training = bool(training)
        self._donated = donated_positions(inputs, donate)
        # The shape mismatches that have already been warned about.
        self._shape_warnings: set[str] = set()
        self._graph, self._inputs, self._outputs = graph, tuple(inputs), tuple(outputs)
        self._backend = backends.resolve(graph.backend if backend is None else backend)
        self._reset()

    def _reset(self) -> None:
        """Drop all that was compiled, and read the graph as it is now."""
        _check_inputs(self._inputs, self._outputs)
        self._dtypes = [x.type.dtype for x in self._inputs]
        self._has_labels = any(x.is_label for x in self._inputs)
        self._dispatcher = Dispatcher(
            self._build, self._feeds(), self._backend, self._graph, self._check_shapes, self._key()
        )
        self._device, self._edits = self._dispatcher.device, self._graph.edits
        # The state in which the last call was made, and a native entry point that repeats that
        # call. The entry point is valid only while the state is the same.
        self._fast_call = _NO_FAST_CALL

    def _key(self) -> object | None:
        """All that `_build` depends on, for the disk cache."""
        return self._inputs, self._outputs, self._training

    def _feeds(self) -> list[Feed]:
        return [
            Feed(x.name, _required_shape(x), donated=position in self._donated)
            for position, x in enumerate(self._inputs)
        ]

    def __call__(self, *feeds: Any) -> tuple[Array, ...]:
        """Compute the outputs.

        Args:
            *feeds: An array for each input, in order. It is cast to the placeholder's dtype if that
                is exact, or only rounds a float to a narrower one.

        Returns:
            A new array for each output, in order. On the cuda back end, these are CuPy arrays if
            any feed is on the GPU. A donated feed may be overwritten, and be one of them.

        Raises:
            ArgumentError: The number of feeds is wrong.
            DTypeError: A feed has values that its placeholder's dtype cannot hold.
            ShapeError: A feed does not have its placeholder's shape.
        """
        graph, (last_state, fast_call) = self._graph, self._fast_call
        state = (
            graph.edits,
            graph.assignments,
            get_num_threads(),
            step_timer.get(),
            pre_run_hook.get(),
        )
        if state == last_state and (results := fast_call(feeds)) is not None:
            return results
        if self._edits != graph.edits:
            self._reset()
        arrays = self._arrays(feeds)
        if self._donated:
            arrays = safe_to_overwrite(feeds, arrays, self._donated)
        call, arrays = self._dispatcher.find(arrays)
        if (device := self._device) is not None and any(map(device.holds, feeds)):
            results = self._dispatcher.run(call, arrays, [ON_DEVICE] * len(self._outputs))
            return tuple(map(device.export, results))
        results = self._dispatcher.run(call, arrays)
        # A fast call would bypass the profiler's and the debug mode's hooks, and the checks on
        # donated feeds.
        is_plain = state[3:] == (None, None) and not self._donated
        new_fast_call = call.fast_call(state[2]) if is_plain else None
        self._fast_call = _NO_FAST_CALL if new_fast_call is None else (state, new_fast_call)
        return results

    @property
    def compilations(self) -> int:
        """How many times this function has been compiled since the graph was last edited."""
        return self._dispatcher.compilations

    def explain(self, *feeds: Any) -> str:
        """Describe the compiled program, compiling it if necessary.

        Args:
            *feeds: The feeds to describe the program for. Without them, it is the program of the
                last call, or else the one for zeros with 2 for each dynamic dimension.

        Returns:
            Text that lists the sizes, guards, kernels, host steps and memory.

        Raises:
            ArgumentError: There are no feeds and no earlier call, and an input's rank is unknown.
        """
        if self._edits != self._graph.edits:
            self._reset()
        call = self._dispatcher.latest
        if feeds or call is None:
            call, _ = self._dispatcher.find(self._arrays(feeds or self._example_feeds()))
            self._fast_call = _NO_FAST_CALL
        heading = f"{self!r} on {self._dispatcher.backend}, compilations: {self.compilations}"
        return "\n".join([heading, *call.variant.describe(call.sizes)])

    def __repr__(self) -> str:
        return f"Function({_names(self._inputs)} -> {_names(self._outputs)})"

    def __reduce__(self) -> tuple[Any, ...]:
        """A function is pickled with its graph, and compiles again on its next call."""
        donate = [self._inputs[position] for position in self._donated]
        make = functools.partial(Function, training=self._training)
        return make, (self._graph, self._inputs, self._outputs, self._backend, donate)

    def _arrays(self, feeds: tuple[Any, ...]) -> tuple[Array, ...]:
        if len(feeds) != len(self._dtypes):
            count = len(self._dtypes)
            raise ArgumentError(
                f"the function takes {count} feed{'s' * (count != 1)} "
                f"({_names(self._inputs)}), but got {len(feeds)}"
            )
        if self._has_labels:
            return tuple(map(_with_rank, map(self._convert, feeds, self._inputs), self._inputs))
        for feed, dtype in zip(feeds, self._dtypes, strict=False):
            if (
                type(feed) is not np.ndarray
                or feed.dtype is not dtype
                or not ((flags := feed.flags).c_contiguous and flags.aligned)
            ):
                return tuple(map(self._convert, feeds, self._inputs))
        return feeds

    def _convert(self, feed: Any, placeholder: Tensor) -> Any:
        dtype, what = placeholder.type.dtype, f"placeholder {placeholder.name!r}"
        if self._device is not None and self._device.holds(feed):
            feed = self._device.borrow(feed, what)
            # A feed of another dtype is cast on the host, which checks that nothing is lost.
            if feed.dtype == dtype and dtype not in STORAGE_ONLY:
                return feed
        return convert(feed, dtype, what)

    def _build(self, feeds: Sequence[Value], read: Callable[[Tensor], Value]) -> list[Value]:
        fed = dict(zip(self._inputs, feeds, strict=True))
        with training_mode(self._training):
            return decompose(self._outputs, lambda x: fed[x] if x in fed else read(x), fed=fed)

    def _check_shapes(self, arrays: tuple[Array, ...]) -> None:
        try:
            self._require_declared_shapes(arrays)
        except ShapeError as error:
            names = (size for x in self._inputs for size in x.type.declared_shape or ())
            if self._graph.checks_feed_shapes or any(isinstance(size, str) for size in names):
                raise
            if error.cause not in self._shape_warnings:
                self._shape_warnings.add(error.cause)
                warn(f"{error.cause}; it is run as it is, as SameDiff would")

    def _require_declared_shapes(self, arrays: tuple[Array, ...]) -> None:
        named: dict[str, tuple[int, str]] = {}
        for tensor, array in zip(self._inputs, arrays, strict=True):
            declared = _required_shape(tensor)
            if declared is None:
                continue
            mismatch = f"placeholder {tensor.name!r} has shape {declared}, but got {array.shape}"
            if len(declared) != array.ndim:
                raise ShapeError(f"{mismatch}: rank {array.ndim} instead of {len(declared)}")
            for wanted, size in zip(declared, array.shape, strict=True):
                if isinstance(wanted, int) and wanted != size:
                    raise ShapeError(mismatch)
                if isinstance(wanted, str):
                    first, owner = named.setdefault(wanted, (size, tensor.name))
                    if size != first and not self._graph.checks_size_names:
                        self._dispatcher.forget_size_names()
                    elif size != first:
                        raise ShapeError(f"{mismatch}, while {wanted!r} is {first} in {owner!r}")

    def _example_feeds(self) -> tuple[Array, ...]:
        """Zeros, with 2 for every dynamic dimension."""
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
    """Compute `outputs` with a `Function` that is cached on the graph."""
    backend_name = backends.resolve(graph.backend if backend is None else backend)
    key = frozenset(feeds), tuple(outputs), backend_name, bool(training)
    # The cache is kept in `graph.compiled`, so that an edit of the graph drops it.
    if (functions := graph.compiled.get(Function)) is None:
        functions = graph.compiled.setdefault(Function, Cache(_MAX_CACHED_FUNCTIONS))
    if (cached := functions[key]) is None:
        _check_inputs(list(feeds), outputs)
        inputs = inputs_among(feeds, outputs)
        cached = Function(graph, inputs, outputs, backend_name, training=training), inputs
        functions.put(key, cached)
    function, inputs = cached
    results: tuple[Array, ...] = function(*(feeds[tensor] for tensor in inputs))
    return results


def required_placeholders(outputs: Sequence[Tensor]) -> list[Tensor]:
    """The placeholders that `outputs` depend on."""
    read = (tensor for node in toposort_nodes(outputs) for tensor in node.inputs)
    return list(dict.fromkeys(x for x in (*read, *outputs) if x.kind == "placeholder"))


def inputs_among(fed: Iterable[Tensor], outputs: Sequence[Tensor]) -> list[Tensor]:
    """The placeholders that `outputs` depend on, and the optional inputs that are `fed`."""
    return [*required_placeholders(outputs), *(x for x in fed if x.is_default)]


def _required_shape(tensor: Tensor) -> DeclaredShape | None:
    """The feed of a computed optional input is compared with its default, while tracing."""
    return None if tensor.producer else tensor.type.declared_shape


def _with_rank(feed: Any, placeholder: Tensor) -> Any:
    """One label for each example may come as a vector or as a column."""
    declared = placeholder.type.declared_shape
    if not placeholder.is_label or declared is None or not isinstance(feed, np.ndarray):
        return feed
    if feed.shape[len(declared) :] == (1,):
        return feed[..., 0]
    return feed[..., None] if declared[feed.ndim :] == (1,) else feed


def _check_inputs(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    for tensor in inputs:
        if tensor.is_default:
            tensor.require_changeable()
        elif tensor.kind != "placeholder":
            cut = f"sd.cut(inputs=[{tensor.name!r}]) gives a graph that starts from it"
            hint = cut if tensor.array is None else "assign to its value instead"
            raise FeedError(f"{tensor.name!r} is not a placeholder, so it cannot be fed; {hint}")
    if len(set(inputs)) < len(inputs):
        raise FeedError(f"a placeholder is listed twice among {_names(inputs)}")
    if missing := [x for x in required_placeholders(outputs) if x not in inputs]:
        listed = ", ".join(f"{x.name!r} ({x.type})" for x in missing)
        raise FeedError(f"missing feed for placeholder {listed}, needed for {_names(outputs)}")


def _names(tensors: Iterable[Tensor]) -> str:
    return ", ".join(tensor.name for tensor in tensors)
