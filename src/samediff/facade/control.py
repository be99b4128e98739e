"""Branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from samediff.facade.base import GraphFacade


class ControlFlow(GraphFacade):
    def cond(
        self,
        predicate: Any,
        true_fn: Callable[[], Any],
        false_fn: Callable[[], Any],
        *,
        name: str | Sequence[str] | None = None,
    ) -> Any:
        """Add a branch, like `samediff.cond`, even if no argument is a Variable of this graph.

        Args:
            predicate: A boolean scalar. Only the branch that it selects runs.
            true_fn: Takes no arguments, and builds a tensor, or a tuple, list or dict of tensors.
            false_fn: Builds the alternative, with the same structure and dtypes.
            name: A name for the results, or a list with one name for each.

        Returns:
            The selected branch's results, in the same structure.
        """
        from samediff.graph_api import control

        return control.add_cond(self._graph, predicate, true_fn, false_fn, name)

    def while_loop(
        self,
        cond: Callable[..., Any],
        body: Callable[..., Any],
        loop_vars: Any,
        *,
        name: str | Sequence[str] | None = None,
    ) -> Any:
        """Add a loop, like `samediff.while_loop`, even if no argument is a Variable of this graph.

        Args:
            cond: Takes the loop variables, and builds a boolean scalar: whether to continue.
            body: Takes the loop variables, and builds their next values, with the same dtypes and
                shapes.
            loop_vars: The initial values: one tensor, or a list of them.
            name: A name for the results, or a list with one name for each.

        Returns:
            The final values of the loop variables.
        """
        from samediff.graph_api import control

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
        """Add a scan, like `samediff.scan`, even if no argument is a Variable of this graph.

        Args:
            body: Builds one iteration: `carry, y = body(carry, x)`.
            init: The initial carry: a tensor, None, or a tuple, list or dict of tensors.
            xs: The tensors to iterate over along their first axis, in any such structure.
            length: The number of iterations, if there are no `xs`.
            reverse: Whether to start from the last x. Each y keeps the position of its x.
            name: A name for the results, or a list with one name for each.

        Returns:
            The final carry, and the ys stacked along a new first axis.
        """
        from samediff.graph_api import control

        return control.add_scan(self._graph, body, init, xs, length, reverse, name)
