"""What a file that holds only the outputs of a graph would leave out."""

from __future__ import annotations

from samediff.core.errors import UnsupportedError
from samediff.graph.graph import Graph, Tensor, toposort_nodes


def tensors_read(graph: Graph) -> set[Tensor]:
    """The graph's outputs, and every tensor that is read to compute them."""
    outputs = graph.outputs()
    return {*outputs, *(x for node in toposort_nodes(outputs) for x in node.inputs)}


def refuse_dropped_weights(graph: Graph) -> None:
    """Refuses to drop trained weights, such as a new head that no declared output reads."""
    outputs, read = graph.outputs(), tensors_read(graph)
    trained = (x for x in graph.tensors.values() if x.is_trained or x in graph.updater_state)
    if dropped := [x for x in trained if x not in read]:
        others = f" and {len(dropped) - 1} more" if len(dropped) > 1 else ""
        raise UnsupportedError(
            f"the weight {dropped[0].name!r}{others} would be left out, since the outputs "
            f"{[x.name for x in outputs]} do not need it; pass outputs= to say what the "
            "file should compute, or save as .samediff"
        )
