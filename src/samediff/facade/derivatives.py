"""The methods of `SameDiff` that take derivatives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, overload

from samediff.core.dtypes import Array
from samediff.core.errors import GraphError
from samediff.facade.base import Feeds, GraphFacade, Named, is_single
from samediff.graph.graph import Definition, Tensor
from samediff.graph_api import derivatives
from samediff.graph_api.variable import Variable, fed_tensors, tensor_of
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
        """Add the gradient of the sum of all elements of `target` to the graph.

        A gradient is an ordinary Variable, so it can be differentiated again.

        Args:
            target: One or more floating Variables or names.
            wrt: What to differentiate with respect to: any floating Variable, or a list of them.
            output_gradient: Weights for the elements of `target`, which make the result a
                vector-Jacobian product. A Variable or an array, or a list for a list of targets.

        Returns:
            For each x in `wrt`, a Variable of x's shape named `x-grad`. A tuple if `wrt` is a list.

        Examples:
            >>> sd = samediff.SameDiff()
            >>> x = sd.placeholder("x", "float32", (None,))
            >>> dx = sd.grad(x * x, x)
            >>> sd.output({"x": [1.0, 3.0]}, dx)
            {'x-grad': array([2., 6.], dtype=float32)}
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
        """Add a Jacobian-vector product: the derivative of `target` in the direction `tangent`.

        Args:
            target: One or more floating Variables or names.
            wrt: What to differentiate with respect to: a floating Variable, or a list of them.
            tangent: The direction, of the shape of `wrt`: a Variable or an array, or a list of them
                if `wrt` is a list.

        Returns:
            For each target y, a Variable of y's shape named `y-jvp`. A tuple if `target` is a list.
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
        """Add the Jacobian: the gradient of each element of `target`.

        Args:
            target: A floating Variable or its name.
            wrt: What to differentiate with respect to: a floating Variable, or a list of them.

        Returns:
            For each x in `wrt`, a Variable of shape `target.shape + x.shape` named `x-jacobian`. A
            tuple if `wrt` is a list.
        """
        targets = [tensor_of(self._graph, target)]
        return self._derivative(derivatives.JACOBIAN, "jacobian", wrt, targets=targets)

    @overload
    def hessian(self, target: Named, wrt: Named) -> Variable: ...  # type: ignore[overload-overlap]
    @overload
    def hessian(self, target: Named, wrt: Sequence[Named]) -> tuple[tuple[Variable, ...], ...]: ...
    def hessian(
        self, target: Named, wrt: Named | Sequence[Named]
    ) -> Variable | tuple[tuple[Variable, ...], ...]:
        """Add the Hessian: the second derivatives of the sum of `target`.

        Args:
            target: A floating Variable or its name.
            wrt: What to differentiate with respect to: a floating Variable, or a list of them.

        Returns:
            A Variable of shape `wrt.shape + wrt.shape`. For a list, nested tuples in which
            `result[i][j]` is the block for `wrt[i]` and `wrt[j]`.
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
        """Add the gradient of each example's loss separately.

        Args:
            losses: A floating Variable or its name, whose first axis runs over examples. Example
                i's loss is the sum of `losses[i]`.
            wrt: What to differentiate with respect to: a floating Variable, or a list of them.

        Returns:
            For each x in `wrt`, a Variable named `x-grads` that stacks the gradients along a new
            first axis. A tuple if `wrt` is a list.
        """
        targets = [tensor_of(self._graph, losses)]
        return self._derivative(derivatives.PER_EXAMPLE, "grads", wrt, targets=targets)

    def checkpoint(self, scopes: str | Sequence[str] | None = None) -> list[str]:
        """Make gradients and training steps compute parts of the graph again, to save memory.

        Only each part's inputs are kept for the backward pass. This replaces earlier checkpoints,
        and is saved with the graph.

        Args:
            scopes: A pattern for name scopes, such as "encoder/layer.*", or a list of them. Each
                scope that matches is one part. By default, a graph of n ops is divided into about
                sqrt(n) parts. An empty list removes all checkpoints.

        Returns:
            The names of the parts.

        Raises:
            UnknownNameError: No name scope matches a pattern.

        Examples:
            >>> sd = samediff.SameDiff()
            >>> x = sd.placeholder("x", "float32", (None,))
            >>> for name in ("layer0", "layer1"):
            ...     with sd.name_scope(name):
            ...         x = np.tanh(x * 2)
            >>> sd.checkpoint("layer*")
            ['layer0', 'layer1']
        """
        from samediff import editing

        return editing.set_checkpoints(self._graph, scopes)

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
        """Evaluate gradients without adding them to the graph.

        Args:
            feeds: An array for each placeholder that is needed, keyed by its name or Variable.
            wrt: The Variables or names to differentiate with respect to. By default all trainable
                variables.
            loss: The Variables or names whose sum is differentiated. By default the marked losses,
                or else the graph's only output.
            backend: "cpu", "cuda" or "reference". By default the graph's back end.
            training: Whether dropout and batch norm act as in a training step. No weight or running
                statistic is updated.

        Returns:
            An array for each Variable in `wrt`, keyed by that Variable's name.

        Raises:
            GraphError: `wrt` or `loss` was left out, and the graph offers no default.

        Examples:
            >>> sd = samediff.SameDiff()
            >>> w = sd.var("w", [1.0, 2.0])
            >>> sd.calculate_gradients(loss=(w * w).sum())
            {'w': array([2., 4.])}
        """
        sources = self._tensors(self.variables(kind="variable") if wrt is None else wrt)
        if wrt is None and not sources:
            raise GraphError(
                "the graph has no trainable variables; pass wrt=, such as the names of its inputs, "
                "or call convert_to_variables() first"
            )
        targets = self._losses(loss)
        # The gradient node lives in the compile cache, so an edit drops it with its compiled code.
        key, cache = (tuple(targets), tuple(sources)), self._graph.compiled
        if key not in cache:
            cache[key] = derivatives.derivative_node(
                self._graph, derivatives.GRADIENT, targets=targets, wrt=sources
            ).outputs
            for gradient, source in zip(cache[key], sources, strict=True):
                gradient.name = f"{source.name}-grad"
        fed = fed_tensors(self._graph, feeds)
        results = evaluate(self._graph, fed, cache[key], backend, training=training)
        return {x.name: result for x, result in zip(sources, results, strict=True)}
