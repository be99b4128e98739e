"""Calls each layer's converter, and names the results and the weights."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from samediff.core import limits
from samediff.core.dtypes import FLOAT32, FLOATS, as_dtype
from samediff.core.errors import FormatError, UnsupportedError
from samediff.core.origin import ImportedNode, current_origin
from samediff.formats.keras.converters import CONVERTERS
from samediff.formats.keras.files import KerasFile
from samediff.formats.keras.layer import Context, KerasLayer, dtype_of_policy
from samediff.formats.keras.specs import INPUT, LayerSpec, Ref, leaves, map_leaves
from samediff.formats.layers.layer import add_weight
from samediff.formats.layouts import check_layout
from samediff.formats.node import UserConverters, require_converters
from samediff.formats.reading import converting
from samediff.graph.graph import Graph, Tensor
from samediff.graph_api.variable import Variable, variable_of
from samediff.ops import shapes


class Made(NamedTuple):
    """What one call of a layer gave."""

    layer: KerasLayer
    results: list[Variable]


class Importer:
    """The state of one import. Converters see it as a `Conversion`."""

    def __init__(self, graph: Graph, file: KerasFile, converters: UserConverters) -> None:
        self.graph, self.file, self._converters = graph, file, converters
        self.masks: dict[Tensor, Variable] = {}
        # Those that layers add.
        self.losses: list[Variable] = []
        # Why the model cannot be trained as Keras would train it.
        self.untrainable: list[str] = []
        # Each layer's weights by their names within it, in the file's order.
        self.weights: dict[LayerSpec, dict[str, Variable]] = {}
        self.calls: list[Made] = []
        self._by_number: dict[tuple[LayerSpec, int], Variable] = {}
        self._aliases: dict[Tensor, str] = {}
        # Results that have a layer's name, which they keep.
        self._named: set[Tensor] = set()
        self._reserved: set[str] = set()

    def check(self, model: LayerSpec) -> None:
        """Refuse what has no converter, and a model that expands too far."""
        needed = _needed(model, set())
        unknown = (x for x in needed if not (x.is_custom or x.kind in CONVERTERS or x.wiring))
        named = (
            (x.class_name if "." in x.kind and not x.is_op else x.kind, x.name) for x in unknown
        )
        require_converters(self.file.path, "layers or activations", named)
        limits.current_usage().expect_nodes(_size(model, {}))

    def convert(self, model: LayerSpec) -> None:
        """Add the whole model."""
        assert model.wiring is not None
        inputs, outputs = model.wiring.inputs, model.wiring.outputs
        self._reserved = {*(outputs if isinstance(outputs, dict) else ())}
        keys = sorted(inputs) if isinstance(inputs, dict) else []
        specs = [model.children[ref.layer] for ref in leaves(inputs)]
        names = keys if len(keys) == len(specs) else [spec.name for spec in specs]
        declared = list(map(_input_shape, specs))
        is_one_batch = len({shape[0] for shape in declared}) == 1
        given = []
        for spec, name, (batch, *sizes) in zip(specs, names, declared, strict=True):
            shape = ["batch" if is_one_batch or batch is None else batch, *sizes]
            given.append(self._placeholder(spec, name, shape))
        found = self._run(model, given, Context(is_trainable=model.is_trainable))
        self._reserved = set()
        self._declare_outputs(found)
        self._set_aliases()

    def call(
        self, spec: LayerSpec, args: Sequence[Any], kwargs: Mapping[str, Any], context: Context
    ) -> Any:
        """Convert one call of a layer or a nested model."""
        with self._converting(spec), self.graph.scope(spec.name or spec.kind):
            layer = KerasLayer(self, spec, args, kwargs, context)
            if spec.wiring is not None:
                found = self._run(spec, _model_inputs(layer), layer.inner_context)
            elif spec.is_custom:
                keys = spec.name, spec.class_name, spec.kind
                layer.keep_mask()
                found = next(self._converters[x] for x in keys if x in self._converters)(layer)
            else:
                found = CONVERTERS[spec.kind](layer)
                layer.check_all_read()
            return self._named_results(layer, found)

    def weight(self, layer: KerasLayer, number: int, name: str, trainable: bool) -> Variable:
        """The layer's weight with this number. It is added on its first use."""
        if (key := (layer.spec, number)) not in self._by_number:
            stored, array = layer.spec.weights[number]
            is_trained = trainable and as_dtype(array.dtype) in FLOATS
            full_name = self.free_name(f"{layer.path}/{name}")
            weight = add_weight(self.graph, full_name, array, is_trained=is_trained)
            self._by_number[key] = self.weights.setdefault(layer.spec, {})[name] = weight
            self._named.add(weight.tensor)
            if self.file.read_member is None:
                self._aliases[weight.tensor] = stored.removesuffix(":0")
            elif self.file.model["class_name"] == "Sequential":
                # Its path in Keras 3.
                self._aliases[weight.tensor] = (
                    f"{self.file.model['config'].get('name')}/{full_name}"
                )
        return self._by_number[key]

    def free_name(self, name: str) -> str:
        """`name`, with a number if it is taken."""
        found, number = name, 0
        while found in self.graph.tensors or found in self._reserved:
            number += 1
            found = f"{name}_{number}"
        return found

    def _converting(self, spec: LayerSpec) -> Any:
        return converting(ImportedNode(self.file.path.name, spec.kind, spec.name), spec.kind)

    def _placeholder(self, spec: LayerSpec, name: str, shape: Sequence[Any]) -> Variable:
        with self._converting(spec):
            if spec.config.get("ragged"):
                raise UnsupportedError("a ragged input is not supported; pad it, and use a mask")
            stated = spec.config.get("dtype") or spec.config.get("input_dtype")
            dtype = dtype_of_policy(stated) or FLOAT32
            tensor = self.graph.add_placeholder(name, dtype, list(shape), current_origin())
        self._named.add(tensor)
        return variable_of(tensor)

    def _run(self, model: LayerSpec, inputs: Sequence[Variable], context: Context) -> Any:
        assert model.wiring is not None
        refs = leaves(model.wiring.inputs)
        if len(refs) != len(inputs):
            raise FormatError(f"it has {len(refs)} inputs, and is called with {len(inputs)}")
        results = {(ref.layer, ref.call): [x] for ref, x in zip(refs, inputs, strict=True)}

        def resolve(item: Any) -> Any:
            if not isinstance(item, Ref):
                return item
            found = results[item.layer, item.call]
            if not 0 <= item.position < len(found):
                raise FormatError(f"the layer {item.layer!r} has no result {item.position}")
            return found[item.position]

        for name, number, args, kwargs in model.wiring.calls:
            args, kwargs = map_leaves(resolve, (args, kwargs))
            results[name, number] = leaves(self.call(model.children[name], args, kwargs, context))
        return map_leaves(resolve, model.wiring.outputs)

    def _named_results(self, layer: KerasLayer, found: Any) -> Any:
        """The results under the layer's name, with their masks."""
        results = [x for x in leaves(found) if isinstance(x, Variable)]
        if layer.spec.is_custom and (not results or len(results) < len(leaves(found))):
            raise UnsupportedError(f"its converter must return Variables, got {found!r}")
        if not results:
            return found
        # These versions lose the mask in a layer that takes a list, such as Add.
        is_lost = (3, 0) <= layer.version < (3, 4) and any(type(x) is list for x in layer.args[:1])
        masks = [] if is_lost else leaves(layer.output_mask)
        masks += [None] * (len(results) - len(masks))
        renamed = []
        for position, (x, mask) in enumerate(zip(results, masks, strict=False)):
            if layer.spec.wiring is not None:
                mask = self.masks.get(x.tensor)
            x = self._rename(x, f"{layer.path}:{position}" if position else layer.path)
            if mask is not None:
                self.masks[x.tensor] = mask
            renamed.append(x)
        self.calls.append(Made(layer, renamed))
        return renamed if len(renamed) > 1 else renamed[0]

    def _rename(self, x: Variable, name: str) -> Variable:
        if x.tensor in self._named or x.kind != "array":
            x = shapes.identity(x)
        self._named.add(x.tensor)
        return x.rename(self.free_name(name))

    def _declare_outputs(self, found: Any) -> None:
        outputs = leaves(found)
        keys = sorted(found) if isinstance(found, dict) and len(found) == len(outputs) else None
        declared: dict[Tensor, None] = {}
        for position, x in enumerate(outputs):
            if keys or x.kind != "array" or x.tensor in declared:
                mask, name = self.masks.get(x.tensor), keys[position] if keys else x.name
                x = self._rename(x, name if name not in self.graph.tensors else f"{name}_output")
                self.masks |= {} if mask is None else {x.tensor: mask}
            declared[x.tensor] = None
        self.graph.declared_outputs = list(declared)

    def _set_aliases(self) -> None:
        counts = Counter(self._aliases.values())
        for tensor, alias in self._aliases.items():
            if alias and counts[alias] == 1 and alias not in self.graph.tensors:
                tensor.alias = alias


def _called(spec: LayerSpec) -> list[LayerSpec]:
    if spec.wiring is None:
        return list(spec.children.values())
    return [spec.children[call.layer] for call in spec.wiring.calls]


def _needed(spec: LayerSpec, seen: set[LayerSpec]) -> Iterator[LayerSpec]:
    if spec not in seen:
        seen.add(spec)
        yield spec
        for child in _called(spec):
            yield from _needed(child, seen)


def _size(spec: LayerSpec, known: dict[LayerSpec, int]) -> int:
    """The number of calls of layers, once nested models are inlined."""
    if spec not in known:
        known[spec] = 1 + sum(_size(child, known) for child in _called(spec))
    return known[spec]


def _input_shape(spec: LayerSpec) -> Sequence[int | None]:
    shape = spec.config.get("batch_shape") or spec.config.get("batch_input_shape")
    if spec.kind != INPUT or not shape:
        raise UnsupportedError(
            f"the shape of the input {spec.name!r} is not in the file; build the model, or give it "
            "an Input, before saving it"
        )
    sizes: list[int | None] = list(shape) if isinstance(shape, tuple) else shape
    check_layout(sizes, [int | None], f"the shape of the input {spec.name!r}")
    return sizes


def _model_inputs(layer: KerasLayer) -> list[Variable]:
    """The arguments of a nested model. A mask that the call gives goes with its input."""
    for x, mask in zip(layer.inputs, layer.masks, strict=False):
        if mask is not None:
            layer.conversion.masks.setdefault(x.tensor, mask)
    return layer.inputs
