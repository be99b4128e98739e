"""Gives each layer its arrays from the file.

An archive has a group for each layer and sublayer. An `.h5` file has one list for each layer of the
outermost model, with the trained weights of all its sublayers first, and then the others.
"""

from __future__ import annotations

import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from samediff.core.errors import FormatError
from samediff.formats.keras import older
from samediff.formats.keras.files import WEIGHTS_GROUP, KerasFile
from samediff.formats.keras.specs import LayerSpec, StoredWeight
from samediff.formats.keras.structure import snake_case

_WITH_BIAS = {
    "Dense": 1,
    **{f"{x}{n}D": 1 for x in ("Conv", "DepthwiseConv", "LocallyConnected") for n in (1, 2, 3)},
    **{f"Conv{n}DTranspose": 1 for n in (1, 2, 3)},
    **{f"SeparableConv{n}D": 2 for n in (1, 2)},
    **dict.fromkeys(("ConvLSTMCell", "GRUCell", "LSTMCell", "SimpleRNNCell"), 2),
}
_ATTENTION = "GroupedQueryAttention", "MultiHeadAttention"
# The sublayers of those, in the order of an `.h5` file.
_PROJECTIONS = "query_dense", "key_dense", "gate_dense", "value_dense", "output_dense"
_NORMS = "BatchNormalization", "GroupNormalization", "LayerNormalization"
_STATISTICS = {"Normalization": 3, "SpectralNormalization": 1}
# The group of a model's layers. Keras 2.12 and 2.13 have the second name.
_CONTAINERS = "layers", "layer_checkpoint_dependencies"


def assign_weights(model: LayerSpec, file: KerasFile) -> None:
    if file.read_member is None:
        _assign_lists(model, file)
        for spec in model.walk():
            _upgrade(spec, file)
    else:
        _Groups(file).assign(model, "")


def _upgrade(spec: LayerSpec, file: KerasFile) -> None:
    if spec.weights and not spec.is_custom:
        arrays = older.upgrade_weights(spec, [x.array for x in spec.weights], file)
        is_same = len(arrays) == len(spec.weights)
        names = [x.name for x in spec.weights] if is_same else [""] * len(arrays)
        spec.weights = list(map(StoredWeight, names, arrays))


def _counts(spec: LayerSpec) -> tuple[int, int]:
    """How many weights of its own a layer has: those that can be trained, and the others."""
    kind, setting = spec.kind, spec.config.get
    if kind in _WITH_BIAS:
        return _WITH_BIAS[kind] + bool(setting("use_bias", True)), 0
    if kind in _ATTENTION:
        return (4 + bool(setting("use_gate"))) * (1 + bool(setting("use_bias", True))), 0
    if kind in _NORMS:
        affine = 1 if setting("rms_scaling") else setting("scale", True) + setting("center", True)
        return affine, (2 + 2 * bool(setting("renorm"))) * (kind == "BatchNormalization")
    if kind in ("Attention", "AdditiveAttention"):
        return bool(setting("use_scale")) + (setting("score_mode") == "concat"), 0
    if kind == "EinsumDense":
        return 1 + (setting("bias_axes") is not None), 0
    if kind == "Normalization" and setting("mean") is not None:
        return 0, 0
    has_one = kind in ("Embedding", "LayerScale", "PReLU", "RMSNormalization")
    return int(has_one), _STATISTICS.get(kind, 0)


def _assign_lists(model: LayerSpec, file: KerasFile) -> None:
    known = {spec.name for spec in model.walk()}
    unclaimed = (x for x in file.store.names(WEIGHTS_GROUP, "layer_names") if x not in known)
    for name, spec in model.children.items():
        group = f"{WEIGHTS_GROUP}/{name}"
        if group not in file.store.attributes and spec.wiring is not None:
            if any(f"{WEIGHTS_GROUP}/{x.name}" in file.store.attributes for x in spec.walk()):
                # Keras 1 lists the layers of a nested sequence among the outer model's.
                _assign_lists(spec, file)
                continue
            # Before Keras 2.2.3, a sequence within a sequence has no name in the configuration.
            group = f"{WEIGHTS_GROUP}/{next(unclaimed, name)}"
        stored = [StoredWeight(*each) for each in file.store.listed_arrays(group)]
        if not spec.children:
            spec.weights = stored
            continue
        owners = _owners(spec, stored, file)
        if len(owners) != len(stored):
            raise FormatError(f"{name!r} needs {len(owners)} weights, but has {len(stored)}")
        shares = defaultdict(list)
        for owner, weight in zip(owners, stored, strict=True):
            shares[owner].append(weight)
        for owner, weights in shares.items():
            owner.weights = weights


def _owners(layer: LayerSpec, stored: Sequence[StoredWeight], file: KerasFile) -> list[LayerSpec]:
    """The sublayer that each weight in a layer's list belongs to."""
    specs = list(layer.walk())
    counts = {x: _counts(x) for x in specs if not x.is_custom}
    counts = {x: (older.stored_count(x, a, file), b) for x, (a, b) in counts.items()}
    # In Keras 3, a frozen model hides which of its layers are not.
    is_sorted = layer.is_trainable or file.version.major < 3
    trained = [x for x in specs if is_sorted and x.is_trainable]
    owners = [x for x in trained for _ in range(counts.get(x, (0, 0))[0])]
    is_trained = set(trained)
    for spec, (parameters, statistics) in counts.items():
        owners += [spec] * (statistics + parameters * (spec not in is_trained))
    # Only its name tells which weights a custom layer has, unless it is the only one.
    custom = {x.name: x for x in specs if x.is_custom}
    rest = iter(owners)
    merged: list[LayerSpec] = []
    for weight in stored if custom else ():
        named = (custom[part] for part in weight.name.split("/")[:-1] if part in custom)
        only = next(iter(custom.values())) if not owners and len(custom) == 1 else None
        if owner := next(named, None) or only or next(rest, None):
            merged.append(owner)
    return [*merged, *rest]


class _Groups:
    """The arrays of an archive. Their paths follow the attributes of Keras's objects."""

    def __init__(self, file: KerasFile) -> None:
        self._major = file.version.major
        # Versions differ in which attributes are private.
        self._arrays = {
            "/".join(part.lstrip("_") for part in path.split("/")): array
            for path, array in file.store.arrays.items()
        }
        self._paths = sorted(self._arrays)
        self._seen: set[LayerSpec] = set()

    def assign(self, spec: LayerSpec, prefix: str) -> None:
        if spec in self._seen:
            return
        self._seen.add(spec)
        spec.group = prefix
        paths = self._below(prefix) if spec.is_custom else self._below(f"{prefix}vars/")
        if spec.kind in _ATTENTION and not spec.is_custom:
            paths = [x for name in _PROJECTIONS for x in self._below(f"{prefix}{name}/")]
        spec.weights = [StoredWeight(x.removeprefix(prefix), self._arrays[x]) for x in paths]
        if spec.kind == "SpectralNormalization":
            del spec.weights[:1]  # the wrapped layer's kernel again
        for role, child in self._children(spec, prefix):
            self.assign(child, f"{prefix}{role}/")

    def _children(self, spec: LayerSpec, prefix: str) -> Iterator[tuple[str, LayerSpec]]:
        if spec.wiring is None and spec.kind != "StackedRNNCells":
            yield from spec.children.items()
            return
        known = (x for x in (*_CONTAINERS, "pipeline_layers") if self._below(f"{prefix}{x}/"))
        container = next(known, "layers") if spec.wiring else "cells"
        counts: Counter[str] = Counter()
        for child in spec.children.values():
            if child.kind.startswith("ops.") or (child in self._seen and self._major < 3):
                continue
            stem = snake_case(child.class_name)
            yield f"{container}/{stem}" + (f"_{counts[stem]}" if counts[stem] else ""), child
            counts[stem] += 1

    def _below(self, prefix: str) -> list[str]:
        """A group's own arrays in their order, and then those of its subgroups."""
        start = bisect.bisect_left(self._paths, prefix)
        paths = self._paths[start : bisect.bisect_left(self._paths, f"{prefix}\U0010ffff", start)]
        parts = {x: x.rpartition("/") for x in paths}
        return sorted(paths, key=lambda x: (x.count("/"), parts[x][0], len(x), x))
