"""Derivatives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, overload

from samediff.core.dtypes import Array
from samediff.core.errors import GraphError
from samediff.facade.base import Feeds, GraphFacade, Named, is_single
from samediff.graph.graph import Definition, Tensor
from samediff.graph_api.variable import Variable, fed_tensors, tensor_of
from samediff.ops import derivatives
from samediff.runtime.function import evaluate


class Derivatives(GraphFacade):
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
            listed = [output_gradient] if is_single(target) else output_gradient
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
        seeds = derivatives.seeds_for(sources, [tangent] if is_single(wrt) else tangent, "tangent")
        names = [f"{x.name}-jvp" for x in targets]
        results = derivatives.add_derivative(
            self._graph, derivatives.JVP, names, targets=targets, wrt=sources, seeds=seeds
        )
        return results[0] if is_single(target) else results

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
        return blocks[0] if is_single(wrt) else rows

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
        return results[0] if is_single(wrt) else results

    def calculate_gradients(
        self,
        feeds: Feeds = None,
        wrt: Named | Sequence[Named] | None = None,
        *,
        loss: Named | Sequence[Named] | None = None,
        backend: str | None = None,
        training: bool = False,
    ) -> dict[str, Array]:
        """Compute gradients, keyed by the names in `wrt`, without adding to the graph.

        `wrt` defaults to the trainable variables, and `loss` to the marked losses or else the
        graph's only output. With `training`, dropout and batch norm act as in a training step.
        """
        sources = self._tensors(self.variables(kind="variable") if wrt is None else wrt)
        if wrt is None and not sources:
            raise GraphError(
                "the graph has no trainable variables; pass wrt=, such as the names of its inputs, "
                "or call convert_to_variables() first"
            )
        targets = self._stored_losses() if loss is None else self._tensors(loss)
        # Kept beside the functions that are compiled from them, which an edit drops too.
        key, kept = (tuple(targets), tuple(sources)), self._graph.compiled
        if key not in kept:
            kept[key] = derivatives.derivative_node(
                self._graph, derivatives.GRADIENT, targets=targets, wrt=sources
            ).outputs
            for gradient, source in zip(kept[key], sources, strict=True):
                gradient.name = f"{source.name}-grad"
        fed = fed_tensors(self._graph, feeds)
        results = evaluate(self._graph, fed, kept[key], backend, training=training)
        return {x.name: result for x, result in zip(sources, results, strict=True)}
