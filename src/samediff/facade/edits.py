"""The methods of `SameDiff` that copy and edit graphs. An edit that fails changes nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from samediff.core.errors import ArgumentError
from samediff.facade.base import GraphFacade, Named
from samediff.graph_api.variable import Variable, tensor_of, variable_of

if TYPE_CHECKING:
    from samediff.editing import Match, Pattern, QuantizationReport


class Editing(GraphFacade):
    def copy(self) -> Self:
        """Copy the graph.

        Returns:
            An independent graph with the same names, values, training state and random state.
        """
        from samediff import editing

        clone = type(self)()
        editing.copy_into(clone._graph, self._graph)
        return clone

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Self:
        return self.copy()

    def cut(
        self, inputs: Named | Sequence[Named] = (), outputs: Named | Sequence[Named] | None = None
    ) -> Self:
        """Extract a part of the graph. The original is left unchanged.

        Args:
            inputs: Variables or names that become placeholders in the new graph.
            outputs: One or more Variables or names. By default `sd.outputs`.

        Returns:
            A new graph with only what computes `outputs` from `inputs` and any other placeholders.

        Raises:
            GraphError: A derivative that is kept is taken through one of `inputs`.

        Examples:
            >>> sd = samediff.SameDiff()
            >>> hidden = (sd.placeholder("x", "float32") * 2).rename("hidden")
            >>> head = sd.cut(inputs=hidden, outputs=hidden + 1)
            >>> head.inputs
            ['hidden']
        """
        from samediff import editing

        wanted = self._outputs(outputs)
        part = type(self)()
        editing.cut_into(part._graph, self._graph, self._tensors(inputs), wanted)
        return part

    def join(
        self,
        other: GraphFacade,
        connections: Mapping[Any, Named] | None = None,
        *,
        prefix: str | None = None,
    ) -> dict[str, Variable]:
        """Add a copy of another graph to this one.

        Args:
            other: The graph to copy. It is left unchanged.
            connections: Maps placeholders of `other` to the Variables of this graph that feed them.
                The remaining placeholders become inputs of this graph.
            prefix: A name scope for the copied Variables, which avoids clashes of names.

        Returns:
            The copies of the outputs of `other`, keyed by the names that they have in `other`.

        Raises:
            DTypeError: A connected Variable has another dtype than its placeholder.
            ShapeError: A connected Variable does not fit its placeholder's shape.
        """
        from samediff import editing

        if not isinstance(other, GraphFacade) or not isinstance(connections, Mapping | None):
            raise ArgumentError("join takes a SameDiff, and a mapping from its placeholders")
        links = {
            tensor_of(other._graph, placeholder): tensor_of(self._graph, feed)
            for placeholder, feed in (connections or {}).items()
        }
        outputs = editing.join(self._graph, other._graph, links, prefix)
        return {name: variable_of(x) for name, x in outputs.items()}

    def replace(self, old: Named, new: Named | Callable[[Variable], Variable]) -> Variable:
        """Make every op that reads `old` read `new` instead.

        Args:
            old: The Variable to replace, or its name.
            new: The replacement. To insert ops after `old`, give a function that takes `old` and
                builds the replacement.

        Returns:
            The Variable that those ops now read.

        Raises:
            GraphError: The edit would make a cycle.
        """
        from samediff import editing

        return variable_of(editing.replace(self._graph, tensor_of(self._graph, old), new))

    def find_matches(self, pattern: Pattern) -> list[Match]:
        """Find the results of ops that match a pattern.

        Args:
            pattern: The structure to look for.

        Returns:
            The matches, in dependency order.
        """
        from samediff import editing

        return editing.find_matches(self._graph, pattern)

    def replace_matches(
        self, pattern: Pattern, replacement: Callable[[Match], Variable | None]
    ) -> list[Variable]:
        """Rewrite each match of a pattern. The matched outputs keep their names and consumers.

        Args:
            pattern: The structure to look for.
            replacement: Takes a `Match`, and builds the new value of its output. It may return None
                to leave that match alone.

        Returns:
            The outputs that were rewritten.

        Examples:
            >>> sd = samediff.SameDiff()
            >>> y = sd.nn.relu(sd.placeholder("x", "float32"), name="y")
            >>> relu = samediff.Pattern(sd.nn.relu, "input")
            >>> [x.name for x in sd.replace_matches(relu, lambda match: -match["input"])]
            ['y']
            >>> sd.output({"x": [2.0]})
            {'y': array([-2.], dtype=float32)}
        """
        from samediff import editing

        return editing.replace_matches(self._graph, pattern, replacement)

    def convert_dtypes(self, dtypes: Any) -> None:
        """Change the dtypes of placeholders, variables and constants, and so of the ops' results.

        Args:
            dtypes: A mapping from Variables, names or glob patterns to dtypes. Or one floating
                dtype for everything floating, including the `dtype` settings of ops.

        Raises:
            DTypeError: A stored value or an op's numeric argument does not fit the new dtype.
        """
        from samediff import editing

        editing.convert_dtypes(self._graph, dtypes)

    def convert_to_variables(self, which: Named | Sequence[Named] | None = None) -> list[Variable]:
        """Make floating constants trainable, for example to fine-tune an imported model.

        Args:
            which: Variables, names or glob patterns. By default the constants that the model's file
                marks as parameters, or that ops read as weights.

        Returns:
            The selected Variables.
        """
        from samediff import editing

        return list(map(variable_of, editing.convert_kind(self._graph, "variable", which)))

    def convert_to_constants(self, which: Named | Sequence[Named] | None = None) -> list[Variable]:
        """Freeze variables, so that training leaves them unchanged.

        Args:
            which: Variables, names or glob patterns. By default all trainable variables.

        Returns:
            The selected Variables.
        """
        from samediff import editing

        return list(map(variable_of, editing.convert_kind(self._graph, "constant", which)))

    def add_lora(
        self,
        targets: Named | Sequence[Named],
        *,
        rank: int,
        alpha: float | None = None,
        seed: int = 0,
    ) -> list[Variable]:
        """Freeze weights, and add trainable low-rank adapters (LoRA) to them.

        Each weight W then acts as `W + alpha / rank * A @ B`. B starts at zero, so the model's
        results are unchanged until it is trained.

        Args:
            targets: Variables, names or glob patterns. A weight selects every matmul, convolution
                and einsum that reads it, and the result of such an op selects only that one.
            rank: The inner size of `A @ B`.
            alpha: Scales the update. By default `rank`, which gives a scale of 1.
            seed: Seeds the initial values of A.

        Returns:
            A and then B, for each weight.

        Raises:
            GraphError: A selected op already has an adapter.

        Examples:
            >>> sd = samediff.SameDiff()
            >>> x = sd.placeholder("x", "float32", (None, 8))
            >>> y = x @ sd.var("w", np.ones((8, 4)), "float32")
            >>> [(factor.name, factor.shape) for factor in sd.add_lora("w", rank=2)]
            [('w/lora_a', (8, 2)), ('w/lora_b', (2, 4))]
            >>> [weight.name for weight in sd.merge_lora()]
            ['w']
        """
        from samediff import editing

        return list(map(variable_of, editing.add_lora(self._graph, targets, rank, alpha, seed)))

    def merge_lora(self) -> list[Variable]:
        """Fold all adapters into their weights, and remove the adapters.

        If other ops read a weight too, the adapted ops get an updated copy, `name/merged`. A
        quantised weight is quantised again.

        Returns:
            The updated weights.

        Raises:
            GraphError: The graph has no adapters, or other ops depend on a part of one.
        """
        from samediff import editing

        return list(map(variable_of, editing.merge_lora(self._graph)))

    def quantize(
        self,
        format: str,
        which: Named | Sequence[Named] | None = None,
        *,
        calibration: Mapping[Any, Any] | Iterable[Mapping[Any, Any]] | None = None,
    ) -> QuantizationReport:
        """Store the weights of matmuls, convolutions and look-ups in fewer bits, and freeze them.

        Args:
            format: "q4_0" or "q8_0", for blocks of 32 weights of 4 or 8 bits, or "int8", which also
                rounds the layers' inputs, and multiplies in integers.
            which: Variables, names or glob patterns. By default all such weights.
            calibration: For "int8": a dict of feeds or several, which fix the ranges of the
                activations. Without it, each call finds its own.

        Returns:
            Which weights are quantised, and why any other stays in floats.

        Raises:
            GraphError: No weight can be quantised.

        Examples:
            >>> sd = samediff.SameDiff()
            >>> x = sd.placeholder("x", "float32", (None, 64))
            >>> y = x @ sd.var("w", np.ones((64, 4)), "float32")
            >>> print(sd.quantize("q4_0"))
            quantised 1 weight, from 1,024 bytes to 144
        """
        from samediff import editing

        return editing.quantize(self._graph, format, which, calibration)

    def dequantize(self) -> list[Variable]:
        """Store quantised weights as floats, and stop rounding activations.

        An activation with a fixed range is still limited to it.

        Returns:
            The weights, as constants.

        Raises:
            GraphError: Nothing is quantised.
        """
        from samediff import editing

        return list(map(variable_of, editing.dequantize(self._graph)))
