"""Reads normalizer.bin into constants. As in Java, the network itself does not apply them.

Every kind of normaliser comes down to `(x - shift) / scale`, with numbers for each channel.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from samediff.core.dtypes import Array
from samediff.core.errors import FormatError
from samediff.core.origin import warn
from samediff.formats.archives import Archive
from samediff.formats.dl4j import NORMALIZER, PREPROCESSOR
from samediff.formats.dl4j.streams import JavaStream
from samediff.formats.layers.layer import add_weight
from samediff.graph.graph import Graph
from samediff.graph_api.variable import Variable

# The shift and the scale, by the position of an input or an output.
_Scalings: TypeAlias = Mapping[int, tuple[Array, Array]]
# The target range of a min-max scaler, or None to standardise.
_Range: TypeAlias = tuple[float, float] | None
# ND4J's `EPS_THRESHOLD`, the least deviation or range.
_LEAST = 1e-5
# The number of that strategy in a hybrid normaliser.
_MIN_MAX = 2
_JAVA_OBJECT = b"\xac\xed"


def add_normalizer(
    graph: Graph, archive: Archive, inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> None:
    if NORMALIZER in archive.names and archive.read(NORMALIZER, 2) != _JAVA_OBJECT:
        kind, found = _read(JavaStream(archive.read(NORMALIZER), NORMALIZER))
    elif {NORMALIZER, PREPROCESSOR} & set(archive.names):
        kind, found = "a serialised Java object, which is not read", None
    else:
        return
    if found is None:
        warn(f"the network's normaliser is {kind}; normalise the inputs yourself")
    graph.metadata["normalizer"] = kind
    for variables, scalings in zip((inputs, outputs), found or (), strict=False):
        for position, arrays in scalings.items():
            if not 0 <= position < len(variables) or arrays[0].shape != arrays[1].shape:
                raise FormatError(f"{NORMALIZER} does not fit the network")
            x = variables[position]
            for part, array in zip(("shift", "scale"), arrays, strict=True):
                # The channels are the second axis.
                shape = [-1, *[1] * ((x.ndim or 2) - 2)] if array.ndim else []
                array = array.reshape(shape).astype(x.dtype)
                add_weight(graph, f"normalizer/{x.name}/{part}", array, is_trained=False)


def _read(stream: JavaStream) -> tuple[str, Sequence[_Scalings] | None]:
    """The kind, and the scalings of the inputs and of the labels."""
    if stream.text() != "NORMALIZER" or stream.number("i") != 1:
        raise FormatError(f"{NORMALIZER} has an unknown header")
    match kind := stream.text():
        case "STANDARDIZE" | "MIN_MAX" | "MULTI_STANDARDIZE" | "MULTI_MIN_MAX":
            counts = [1, int(stream.number("?"))]
            if kind.startswith("MULTI"):
                counts = [stream.number("i"), stream.number("i")]
            target = _range(stream) if kind.endswith("MIN_MAX") else None
            return kind, [
                {i: _scaling(stream.array(), stream.array(), target) for i in range(count)}
                for count in counts
            ]
        case "IMAGE_MIN_MAX":
            target, brightest = _range(stream), np.array(stream.number("d"))
            return kind, [{0: _scaling(np.zeros(()), brightest, target)}]
        case "MULTI_HYBRID":
            return kind, _hybrid(stream)
        case "CUSTOM":
            return f"CUSTOM, of the class {stream.text()}, which is not read", None
    return f"{kind}, which is not read", None


def _range(stream: JavaStream) -> _Range:
    low, high = stream.number("d"), stream.number("d")
    if not low < high and not low > high:
        raise FormatError(f"{NORMALIZER} has the range from {low} to {high}")
    return low, high


def _scaling(first: Array, second: Array, target: _Range) -> tuple[Array, Array]:
    """From the mean and the deviation, or from the minimum and the maximum."""
    first, second = first.astype(np.float64), second.astype(np.float64)
    if target is None:
        return first, np.maximum(second, _LEAST)
    scale = np.maximum(second - first, _LEAST) / (target[1] - target[0])
    return np.asarray(first - target[0] * scale), np.asarray(scale)


def _hybrid(stream: JavaStream) -> list[_Scalings]:
    """Statistics by position; a default strategy for inputs and for labels; then the exceptions."""

    def statistics() -> tuple[Array, Array]:
        stream.number("i")
        return stream.array(), stream.array()

    def strategy() -> _Range:
        return _range(stream) if stream.number("i") == _MIN_MAX else None

    def by_position(read: Callable[[], Any]) -> dict[int, Any]:
        return {stream.number("i"): read() for _ in range(stream.number("i"))}

    found = by_position(statistics), by_position(statistics)
    defaults = strategy(), strategy()
    exceptions = by_position(strategy), by_position(strategy)
    return [
        {i: _scaling(a, b, own.get(i, default)) for i, (a, b) in each.items()}
        for each, default, own in zip(found, defaults, exceptions, strict=True)
    ]
