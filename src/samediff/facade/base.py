"""The base class of `SameDiff`: creating, finding and evaluating Variables."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypeAlias, get_args

from samediff import backends
from samediff.core.dtypes import DIFFERENTIABLE, Array, as_dtype
from samediff.core.errors import ArgumentError, DTypeError, GraphError, UnsupportedError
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
        """Add an input, whose value is fed at each call.

        Args:
            name: A name that is new to the graph.
            dtype: The element type, such as "float32".
            shape: For each axis an int, None for a dynamic size, or a name for a dynamic size that
                is the same wherever the name is used. With no shape, any rank is accepted.

        Returns:
            The placeholder.

        Raises:
            GraphError: The name is taken.

        Examples:
            >>> sd = samediff.SameDiff()
            >>> sd.placeholder("x", "float32", ("batch", 3)).shape
            ('batch', 3)
        """
        return variable_of(self._graph.add_placeholder(name, as_dtype(dtype), shape, user_line()))

    def var(self, name: str, value: Any, dtype: Any = None) -> Variable:
        """Add a trainable variable.

        Args:
            name: A name that is new to the graph.
            value: The initial value, which is copied. See `samediff.training.initializers`.
            dtype: A floating dtype to convert the value to. By default the value's own.

        Returns:
            The variable.

        Raises:
            DTypeError: The dtype is not floating.
            GraphError: The name is taken.

        Examples:
            >>> sd = samediff.SameDiff()
            >>> sd.var("w", [1, 2], "float32").value
            array([1., 2.], dtype=float32)
        """
        return self._stored("variable", name, value, dtype)

    def constant(self, name: str, value: Any, dtype: Any = None) -> Variable:
        """Add a constant: a stored array that is not trained.

        Args:
            name: A name that is new to the graph.
            value: The value, which is copied.
            dtype: A dtype to convert the value to. By default the value's own.

        Returns:
            The constant.

        Raises:
            GraphError: The name is taken.

        Examples:
            >>> sd = samediff.SameDiff()
            >>> sd.constant("classes", [3, 1], "int32").value
            array([3, 1], dtype=int32)
        """
        return self._stored("constant", name, value, dtype)

    def _stored(self, kind: Kind, name: str, value: Any, dtype: Any) -> Variable:
        what = f"{kind} {name!r}"
        array = frozen(
            as_array(value, what) if dtype is None else convert(value, as_dtype(dtype), what)
        )
        if kind == "variable" and array.dtype not in DIFFERENTIABLE:
            hint = "use constant, or dtype="
            if isinstance(value, tuple):
                hint = "it takes the initial values, such as np.zeros(shape, 'float32')"
            raise DTypeError(f"{what} must be floating, got {array.dtype}; {hint}")
        return variable_of(self._graph.add_stored(name, kind, array, user_line()))

    def name_scope(self, name: str) -> AbstractContextManager[None]:
        """Prefix the names of new Variables with `name/`. Scopes can be nested.

        Args:
            name: The prefix, without a slash.

        Returns:
            A context manager, within which the prefix applies.

        Examples:
            >>> sd = samediff.SameDiff()
            >>> with sd.name_scope("dense"):
            ...     sd.var("bias", np.zeros(2)).name
            'dense/bias'
        """
        return self._graph.scope(name)

    def __getitem__(self, name: Named) -> Variable:
        """Look up a Variable: `sd["logits"]`.

        Args:
            name: A full name, or a Variable of this graph.

        Returns:
            The Variable.

        Raises:
            UnknownNameError: The graph has no such name.
        """
        return variable_of(tensor_of(self._graph, name))

    def __contains__(self, name: object) -> bool:
        """Whether a name or a Variable belongs to this graph."""
        if isinstance(name, Variable):
            return name.tensor.graph is self._graph
        return name in self._graph.tensors

    def __iter__(self) -> Iterator[str]:
        """Iterate over the names of all Variables in the graph."""
        return iter(list(self._graph.tensors))

    def variables(self, *, kind: Kind | None = None, scope: str | None = None) -> list[Variable]:
        """List the graph's Variables.

        Args:
            kind: Keep only one kind: "placeholder", "variable" (trainable), "constant", or "array"
                (the result of an op).
            scope: Keep only the Variables within this name scope.

        Returns:
            The Variables that match.
        """
        if kind is not None and kind not in get_args(Kind):
            raise ArgumentError(f"kind must be one of {get_args(Kind)}, got {kind!r}")
        prefix = "" if scope is None else scope.rstrip("/") + "/"
        found = (x for x in self._graph.tensors.values() if x.name.startswith(prefix))
        return [variable_of(x) for x in found if kind in (None, x.kind)]

    @property
    def inputs(self) -> list[str]:
        """The names of the placeholders, but for those in `labels`."""
        return [x.name for x in self._graph.inputs()]

    @property
    def labels(self) -> list[str]:
        """The names of the placeholders that only a loaded model's losses read."""
        return [name for name, x in self._graph.tensors.items() if x.is_label]

    @property
    def optional_inputs(self) -> list[str]:
        """The names of a loaded model's values that may be fed, and otherwise have a default."""
        return [name for name, x in self._graph.tensors.items() if x.is_default]

    @property
    def outputs(self) -> list[str]:
        """The names of the graph's outputs. Assign Variables or names to declare them.

        Until outputs are declared, by you or by a model file, they are the results that no op
        reads.
        """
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
        """Evaluate the graph, computing only what `outputs` need.

        The first call compiles, and later calls reuse the code. For many small calls, `function`
        has less overhead.

        Args:
            feeds: An array for each placeholder that is needed, keyed by its name or Variable.
            outputs: One or more Variables or names. By default `sd.outputs`.
            backend: "cpu", "cuda" or "reference". By default the graph's back end.
            training: Whether dropout and batch norm act as in a training step. No weight or running
                statistic is updated.

        Returns:
            An array for each output, keyed by its name.

        Raises:
            FeedError: A placeholder that is needed has no feed.

        Examples:
            >>> sd = samediff.SameDiff()
            >>> x = sd.placeholder("x", "float32", (None,))
            >>> y = (2 * x + 1).rename("y")
            >>> sd.output({"x": [0.0, 1.0]})
            {'y': array([1., 3.], dtype=float32)}
        """
        wanted = self._outputs(outputs)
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
        donate: Named | Sequence[Named] = (),
    ) -> Function:
        """Make a callable with positional arguments, which is the fastest way to run the graph.

        Args:
            inputs: The placeholders, as Variables or names, in the order of the arguments.
            outputs: The Variables or names to compute.
            backend: "cpu", "cuda" or "reference". By default the graph's back end.
            training: Whether dropout and batch norm act as in a training step. No weight or running
                statistic is updated.
            donate: Inputs whose arrays a call may overwrite and return as results, which saves a
                copy of, say, a cache. Use only the results afterwards: even a call that fails may
                have changed the array. One that is read-only, overlaps another feed or needs
                converting is copied first.

        Returns:
            A `Function` that takes one array for each input, and returns a tuple with one array for
            each output.

        Raises:
            ArgumentError: `donate` names something that is not among `inputs`, or names it twice.

        Examples:
            >>> sd = samediff.SameDiff()
            >>> x = sd.placeholder("x", "float32", (None,))
            >>> square = sd.function([x], [x * x])
            >>> square(np.float32([2, 3]))
            (array([4., 9.], dtype=float32),)
        """
        fed, computed, donated = map(self._tensors, (inputs, outputs, donate))
        return Function(self._graph, fed, computed, backend, donated, training=training)

    def summary(self) -> str:
        """Describe the graph.

        Returns:
            A text table of all Variables, with their types and inputs.
        """
        return summarise(self._graph)

    def __repr__(self) -> str:
        return f"<SameDiff {outline(self._graph)}>"

    if not TYPE_CHECKING:
        __getattr__ = staticmethod(hints.missing_from_graph)

    def _outputs(self, outputs: Named | Sequence[Named] | None) -> list[Tensor]:
        return self._graph.outputs() if outputs is None else self._tensors(outputs)

    def _losses(self, loss: Named | Sequence[Named] | None) -> list[Tensor]:
        if loss is not None:
            return self._tensors(loss)
        if self._graph.losses:
            return self._graph.losses
        if self._graph.missing_loss:
            raise UnsupportedError(f"{self._graph.missing_loss}; pass loss=")
        outputs = self._graph.outputs()
        if len(outputs) != 1:
            raise GraphError(f"the graph has {len(outputs)} outputs and no loss; pass loss=")
        return outputs

    def _tensors(self, named: Named | Sequence[Named]) -> list[Tensor]:
        listed: Any = [named] if is_single(named) else named
        return [tensor_of(self._graph, each) for each in listed]


def is_single(named: object) -> bool:
    return isinstance(named, Variable | str) or not isinstance(named, Iterable)
