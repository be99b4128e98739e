"""`SameDiff`: the graph as users meet it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from os import PathLike
from typing import Any, TypeAlias, overload

from samediff import (
    backends,
    bitwise,
    cnn,
    editing,
    fft,
    formats,
    image,
    linalg,
    loss,
    math,
    nn,
    rnn,
)
from samediff.core.dtypes import FLOATS, Array, as_dtype
from samediff.core.errors import ArgumentError, DTypeError, GraphError
from samediff.core.graph import Definition, Graph, Kind, Tensor
from samediff.core.origin import user_line
from samediff.core.summary import summarise
from samediff.editing import Match, Pattern
from samediff.ops import control, derivatives
from samediff.ops.variable import Variable, fed_tensors, tensor_of, variable_of
from samediff.random import GraphRandom
from samediff.runtime.arrays import as_array, convert, frozen
from samediff.runtime.function import Function, evaluate

Named: TypeAlias = Variable | str
Feeds: TypeAlias = Mapping[Any, Any] | None


class SameDiff:
    """A typed computation graph. Its methods take a Variable or its name.

    `backend` is the default for everything that the graph runs: "cpu" or "reference".
    """

    bitwise, linalg, loss, math, nn = bitwise, linalg, loss, math, nn
    cnn, fft, image, rnn = cnn, fft, image, rnn

    def __init__(self, *, backend: str | None = None) -> None:
        self._graph = Graph(None if backend is None else backends.resolve(backend))
        self._gradients: dict[tuple[tuple[Tensor, ...], ...], tuple[Tensor, ...]] = {}
        self._gradients_edit = 0

    @property
    def random(self) -> GraphRandom:
        """The random ops, bound to this graph and its seed."""
        return GraphRandom(self._graph)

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
            raise DTypeError(f"{what} must be floating, got {array.dtype}; use constant, or dtype=")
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
        prefix = "" if scope is None else scope.rstrip("/") + "/"
        found = (x for x in self._graph.tensors.values() if x.name.startswith(prefix))
        return [variable_of(x) for x in found if kind in (None, x.kind)]

    @property
    def inputs(self) -> list[str]:
        """The names of the placeholders."""
        return [x.name for x in self.variables(kind="placeholder")]

    @property
    def outputs(self) -> list[str]:
        """The names of the outputs that a loaded file declares, or else of unused results."""
        return [x.name for x in self._graph.outputs()]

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
    ) -> dict[str, Array]:
        """Compute `outputs`, by default the graph's own, and nothing that they do not need."""
        wanted = self._graph.outputs() if outputs is None else self._tensors(outputs)
        results = evaluate(self._graph, fed_tensors(self._graph, feeds), wanted, backend)
        return {x.name: result for x, result in zip(wanted, results, strict=True)}

    def function(
        self,
        inputs: Named | Sequence[Named],
        outputs: Named | Sequence[Named],
        *,
        backend: str | None = None,
    ) -> Function:
        """The fast call: it takes one array for each input, and returns a tuple."""
        return Function(self._graph, self._tensors(inputs), self._tensors(outputs), backend)

    @overload
    def grad(  # type: ignore[overload-overlap]
        self, target: Named | Sequence[Named], wrt: Named, *, output_gradient: Any = None
    ) -> Variable: ...
    @overload
    def grad(
        self, target: Named | Sequence[Named], wrt: Sequence[Named], *, output_gradient: Any = None
    ) -> tuple[Variable, ...]: ...
    def grad(
        self,
        target: Named | Sequence[Named],
        wrt: Named | Sequence[Named],
        *,
        output_gradient: Any = None,
    ) -> Variable | tuple[Variable, ...]:
        """The gradients of the sum of all elements of `target`, as Variables named `x-grad`.

        `wrt` is any floating value, or a list of them. Gradients can be differentiated again.
        `output_gradient` weights that sum: a Variable or an array, or a list for a list of targets.
        """
        targets, seeds = self._tensors(target), {}
        if output_gradient is not None:
            listed = [output_gradient] if _is_single(target) else output_gradient
            seeds["seeds"] = derivatives.seeds_for(targets, listed, "output_gradient")
        return self._derivative(derivatives.GRADIENT, "grad", wrt, targets=targets, **seeds)

    @overload
    def jvp(self, target: Named, wrt: Named | Sequence[Named], tangent: Any) -> Variable: ...
    @overload
    def jvp(
        self, target: Sequence[Named], wrt: Named | Sequence[Named], tangent: Any
    ) -> tuple[Variable, ...]: ...
    def jvp(
        self, target: Named | Sequence[Named], wrt: Named | Sequence[Named], tangent: Any
    ) -> Variable | tuple[Variable, ...]:
        """The derivative of each target as `wrt` moves along `tangent`, named `y-jvp`.

        `tangent` is a Variable or an array, or a list of them if `wrt` is a list.
        """
        targets, sources = self._tensors(target), self._tensors(wrt)
        seeds = derivatives.seeds_for(sources, [tangent] if _is_single(wrt) else tangent, "tangent")
        names = [f"{x.name}-jvp" for x in targets]
        results = derivatives.add_derivative(
            self._graph, derivatives.JVP, names, targets=targets, wrt=sources, seeds=seeds
        )
        return results[0] if _is_single(target) else results

    @overload
    def jacobian(self, target: Named, wrt: Named) -> Variable: ...  # type: ignore[overload-overlap]
    @overload
    def jacobian(self, target: Named, wrt: Sequence[Named]) -> tuple[Variable, ...]: ...
    def jacobian(
        self, target: Named, wrt: Named | Sequence[Named]
    ) -> Variable | tuple[Variable, ...]:
        """The gradient of each element of `target`, with shape `target.shape + x.shape`."""
        targets = [tensor_of(self._graph, target)]
        return self._derivative(derivatives.JACOBIAN, "jacobian", wrt, targets=targets)

    @overload
    def hessian(self, target: Named, wrt: Named) -> Variable: ...  # type: ignore[overload-overlap]
    @overload
    def hessian(self, target: Named, wrt: Sequence[Named]) -> tuple[tuple[Variable, ...], ...]: ...
    def hessian(
        self, target: Named, wrt: Named | Sequence[Named]
    ) -> Variable | tuple[tuple[Variable, ...], ...]:
        """The second derivatives of the sum of `target`, with shape `x.shape + x.shape`.

        For a list, `result[i][j]` is the block for `wrt[i]` and `wrt[j]`.
        """
        sources = self._tensors(wrt)
        names = [f"{x.name}-hessian" for x in sources for _ in sources]
        blocks = derivatives.add_derivative(
            self._graph, derivatives.HESSIAN, names, targets=self._tensors(target), wrt=sources
        )
        count = len(sources)
        rows = tuple(blocks[i * count : (i + 1) * count] for i in range(count))
        return blocks[0] if _is_single(wrt) else rows

    @overload
    def per_example_gradients(self, losses: Named, wrt: Named) -> Variable: ...  # type: ignore[overload-overlap]
    @overload
    def per_example_gradients(
        self, losses: Named, wrt: Sequence[Named]
    ) -> tuple[Variable, ...]: ...
    def per_example_gradients(
        self, losses: Named, wrt: Named | Sequence[Named]
    ) -> Variable | tuple[Variable, ...]:
        """The gradient of the sum of `losses[i]` for each i, stacked along a new first axis."""
        targets = [tensor_of(self._graph, losses)]
        return self._derivative(derivatives.PER_EXAMPLE, "grads", wrt, targets=targets)

    def _derivative(
        self,
        definition: Definition,
        suffix: str,
        wrt: Named | Sequence[Named],
        **groups: Sequence[Tensor],
    ) -> Variable | tuple[Variable, ...]:
        sources = self._tensors(wrt)
        names = [f"{x.name}-{suffix}" for x in sources]
        results = derivatives.add_derivative(self._graph, definition, names, **groups, wrt=sources)
        return results[0] if _is_single(wrt) else results

    def calculate_gradients(
        self,
        feeds: Feeds = None,
        wrt: Named | Sequence[Named] | None = None,
        *,
        loss: Named | Sequence[Named] | None = None,
        backend: str | None = None,
    ) -> dict[str, Array]:
        """Compute gradients, keyed by the names in `wrt`, without adding to the graph.

        `wrt` defaults to the trainable variables, and `loss` to the marked losses or else the
        graph's only output.
        """
        sources = self._tensors(self.variables(kind="variable") if wrt is None else wrt)
        targets = self._stored_losses() if loss is None else self._tensors(loss)
        key = tuple(targets), tuple(sources)
        if self._gradients_edit != self._graph.edits:
            self._gradients, self._gradients_edit = {}, self._graph.edits
        if key not in self._gradients:
            self._gradients[key] = derivatives.derivative_node(
                self._graph, derivatives.GRADIENT, targets=targets, wrt=sources
            ).outputs
            for gradient, source in zip(self._gradients[key], sources, strict=True):
                gradient.name = f"{source.name}-grad"
        results = evaluate(
            self._graph, fed_tensors(self._graph, feeds), self._gradients[key], backend
        )
        return {x.name: result for x, result in zip(sources, results, strict=True)}

    def cond(
        self,
        predicate: Any,
        true_fn: Callable[[], Any],
        false_fn: Callable[[], Any],
        *,
        name: str | Sequence[str] | None = None,
    ) -> Any:
        """`samediff.cond`, added to this graph even if no argument is a Variable."""
        return control.add_cond(self._graph, predicate, true_fn, false_fn, name)

    def while_loop(
        self,
        cond: Callable[..., Any],
        body: Callable[..., Any],
        loop_vars: Any,
        *,
        name: str | Sequence[str] | None = None,
    ) -> Any:
        """`samediff.while_loop`, added to this graph even if no argument is a Variable."""
        return control.add_while_loop(self._graph, cond, body, loop_vars, name)

    def scan(
        self,
        body: Callable[[Any, Any], tuple[Any, Any]],
        init: Any,
        xs: Any = None,
        *,
        length: Any = None,
        reverse: bool = False,
        name: str | Sequence[str] | None = None,
    ) -> tuple[Any, Any]:
        """`samediff.scan`, added to this graph even if no argument is a Variable."""
        return control.add_scan(self._graph, body, init, xs, length, reverse, name)

    def copy(self) -> SameDiff:
        """An independent graph with the same names, values and random state."""
        twin = SameDiff()
        editing.copy_into(twin._graph, self._graph)
        return twin

    def __copy__(self) -> SameDiff:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> SameDiff:
        return self.copy()

    def cut(
        self, inputs: Named | Sequence[Named] = (), outputs: Named | Sequence[Named] | None = None
    ) -> SameDiff:
        """A new graph with only what `outputs` need, in which `inputs` are placeholders."""
        wanted = self._graph.outputs() if outputs is None else self._tensors(outputs)
        part = SameDiff()
        editing.cut_into(part._graph, self._graph, self._tensors(inputs), wanted)
        return part

    def join(
        self,
        other: SameDiff,
        connections: Mapping[Any, Named] | None = None,
        *,
        prefix: str | None = None,
    ) -> dict[str, Variable]:
        """Add a copy of `other`, whose names start with `prefix/`, and give its outputs.

        `connections` maps placeholders of `other` to the Variables of this graph that feed them.
        The result is keyed by the names that the outputs have in `other`.
        """
        if not isinstance(other, SameDiff) or not isinstance(connections, Mapping | None):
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
        """Make constants trainable: by default the floating ones of rank 1 or more.

        `which` holds Variables, names or glob patterns. Returns what it selected.
        """
        return list(map(variable_of, editing.convert_kind(self._graph, "variable", which)))

    def convert_to_constants(self, which: Named | Sequence[Named] | None = None) -> list[Variable]:
        """Freeze variables, by default all of them. See `convert_to_variables`."""
        return list(map(variable_of, editing.convert_kind(self._graph, "constant", which)))

    def summary(self) -> str:
        """A table of everything in the graph, with types and inputs."""
        return summarise(self._graph)

    def __repr__(self) -> str:
        return f"<SameDiff with {len(self._graph.tensors)} variables>"

    def _stored_losses(self) -> list[Tensor]:
        if self._graph.losses:
            return self._graph.losses
        outputs = self._graph.outputs()
        if len(outputs) != 1:
            raise GraphError(f"the graph has {len(outputs)} outputs and no loss; pass loss=")
        return outputs

    def _tensors(self, named: Named | Sequence[Named]) -> list[Tensor]:
        listed: Any = [named] if _is_single(named) else named
        return [tensor_of(self._graph, each) for each in listed]


def _is_single(named: object) -> bool:
    return isinstance(named, Variable | str) or not isinstance(named, Iterable)


def load(path: str | PathLike[str], *, backend: str | None = None) -> SameDiff:
    """Open a model file, whose format is recognised by its content. Weights become constants."""
    sd = SameDiff(backend=backend)
    formats.read_into(sd._graph, path)
    return sd
