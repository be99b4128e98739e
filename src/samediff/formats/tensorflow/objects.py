"""What the object graph of a TensorFlow 2 SavedModel says about its variables."""

from __future__ import annotations

from typing import Any

_VALUE_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"


def object_at(objects: Any, key: bytes) -> int | None:
    """The number of a variable's object. A checkpoint's key is the path to it from the root."""
    found = 0
    for step in key.decode(errors="replace").removesuffix(_VALUE_SUFFIX).split("/"):
        children = _children(objects, found).items()
        escaped = {name.replace(".", "..").replace("/", ".S"): x for name, x in children}
        if step not in escaped:
            return None
        found = escaped[step]
    return found if objects else None


def trainable_objects(objects: Any) -> set[int]:
    """The variables that are marked trainable, less those of frozen layers.

    Freezing a Keras layer does not change its variables' marks. It shows only in the variable lists
    of the layer and of each model that contains it.
    """
    trainable = {i for i, x in enumerate(objects) if x.variable.trainable}
    for owner in range(len(objects)):
        lists = _children(objects, owner)
        trainable -= _members(objects, lists.get("non_trainable_variables"))
        if "trainable_variables" in lists:
            listed = _members(objects, lists["trainable_variables"])
            trainable -= _members(objects, lists.get("variables")) - listed
    return trainable


def _children(objects: Any, number: int) -> dict[str, int]:
    listed = objects[number].children if number < len(objects) else ()
    return {x.local_name: x.node_id for x in listed if 0 <= x.node_id < len(objects)}


def _members(objects: Any, number: int | None) -> set[int]:
    return set() if number is None else set(_children(objects, number).values())
