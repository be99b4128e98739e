"""One call of a layer, as a converter sees it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from samediff.core.dtypes import Array
from samediff.core.origin import current_origin
from samediff.formats.constants import read_only
from samediff.formats.node import MISSING, SourceNode
from samediff.graph.graph import Graph, Kind, StaticType, Tensor
from samediff.graph_api.variable import Variable, variable_of


class Layer(SourceNode):
    """A layer of a Keras or Deeplearning4j model. Its attributes are the keys of its configuration.

    A mask is a bool tensor that is false at the padding of a sequence. `masks` has one, or None,
    for each input. `output_mask` goes on with the results, and starts as the first input's. It
    may be a list, with an entry for each result.
    """

    def __init__(
        self,
        graph: Graph,
        name: str,
        op_type: str,
        values: Iterable[Any],
        masks: Iterable[Variable | None],
        config: Mapping[str, Any],
        *,
        is_trainable: bool,
    ) -> None:
        super().__init__(graph, name, op_type, values, config)
        self.config, self.masks, self.is_trainable = config, list(masks), is_trainable
        self.output_mask: Any = self.mask

    @property
    def mask(self) -> Variable | None:
        """The mask of the first input."""
        return self.masks[0] if self.masks else None

    def _attribute(self, name: str) -> Any:
        return self.config.get(name, MISSING)

    @abstractmethod
    def weight(
        self, name: str, shape: Sequence[int | None] | None = None, *, trainable: bool = True
    ) -> Variable:
        """Take the layer's next weight, in the order in which the file stores them.

        Args:
            name: The weight's name within the layer.
            shape: The shape that it must have, with None for any size. A Deeplearning4j file does
                not store shapes, so every size is needed there.
            trainable: False for a statistic, which is a constant. So is a frozen layer's weight.

        Returns:
            The weight. Keras's is named "LAYER/NAME", and every call of a shared layer gets the
            same one. Deeplearning4j's is "LAYER_NAME", with the layer's index in a sequence.
        """


def add_weight(graph: Graph, name: str, array: Array, *, is_trained: bool) -> Variable:
    """Add a weight under exactly this name, whatever the current scope."""
    array = read_only(array)
    static = StaticType(array.dtype, array.shape)
    kind: Kind = "variable" if is_trained else "constant"
    tensor = Tensor(graph, "", kind, static, current_origin(), array=array)
    graph.register([tensor], None, "weight")
    graph.rename(tensor, name)
    # A frozen weight stays frozen, unless `convert_to_variables` is given its name.
    tensor.is_parameter = is_trained
    return variable_of(tensor)
