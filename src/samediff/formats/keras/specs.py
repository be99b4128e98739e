"""A Keras model as a tree of layers, the same for every version and kind of file."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from samediff.core.dtypes import Array

# The kind of a sequential or functional model.
MODEL = "Model"
INPUT = "InputLayer"
# Its kind goes on with the type of its op.
NODE_LAYER = "TensorFlowOpLayer"


@dataclass(frozen=True)
class Ref:
    """A result of a call of a layer, within one model."""

    layer: str
    call: int
    position: int


class StoredWeight(NamedTuple):
    # Its name in an `.h5` file, or its path below the layer's group in an archive.
    name: str
    array: Array


@dataclass(eq=False)
class LayerSpec:
    # What picks its converter: the class name, or for an op a name such as "ops.Add" or "tf.abs".
    kind: str
    name: str
    config: dict[str, Any]
    # Whether the user's converter builds it. If so, it holds its sublayers' weights too.
    is_custom: bool = False
    # Sublayers by their role, such as "cell" or "backward_layer". A model's go by their names.
    children: dict[str, LayerSpec] = field(default_factory=dict)
    # How a model's layers are connected.
    wiring: Wiring | None = None
    weights: list[StoredWeight] = field(default_factory=list)
    # As the file gives it.
    class_name: str = ""
    # In an archive, the path of its weights and assets.
    group: str = ""

    @property
    def is_op(self) -> bool:
        return self.kind.startswith(("ops.", "tf.", NODE_LAYER))

    @property
    def is_trainable(self) -> bool:
        return bool(self.config.get("trainable", True))

    def walk(self, seen: set[LayerSpec] | None = None) -> Iterator[LayerSpec]:
        """This layer and all within it, each once."""
        seen = set() if seen is None else seen
        if self not in seen:
            seen.add(self)
            yield self
            for child in self.children.values():
                yield from child.walk(seen)


class Call(NamedTuple):
    """One call of a layer. A `Ref` stands for each tensor among the arguments."""

    layer: str
    number: int
    args: list[Any]
    kwargs: dict[str, Any]


class Wiring(NamedTuple):
    # Both are a `Ref`, or lists and dicts of them.
    inputs: Any
    outputs: Any
    # The calls that the outputs and losses need, each after those that it reads.
    calls: list[Call]


def leaves(nest: Any) -> list[Any]:
    """The items of nested lists and dicts. As in Keras, a dict's go by their sorted keys."""
    if isinstance(nest, dict):
        nest = [nest[key] for key in sorted(nest)]
    if isinstance(nest, list | tuple):
        return [leaf for each in nest for leaf in leaves(each)]
    return [nest]


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    if isinstance(nest, dict):
        return {key: map_leaves(function, each) for key, each in nest.items()}
    if isinstance(nest, list | tuple):
        return type(nest)(map_leaves(function, each) for each in nest)
    return function(nest)
