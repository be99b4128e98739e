"""One call of a Keras layer, as its converter sees it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from samediff.core.dtypes import FLOAT32, FLOATS, DType, as_dtype
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.keras.files import KerasFile, Version
from samediff.formats.keras.specs import LayerSpec, StoredWeight, leaves, map_leaves
from samediff.formats.layers.layer import Layer
from samediff.formats.node import MISSING, ConverterTable
from samediff.formats.operands import choice, in_dtype
from samediff.graph.graph import Graph, Tensor
from samediff.graph_api.variable import Variable
from samediff.ops import shapes

# Settings that only making a new layer, or compiling the model, needs.
_SUFFIXES = "_initializer", "_regularizer", "_constraint"
_GENERAL = "name", "trainable", "dtype", "batch_input_shape", "input_dtype", "seed", "autocast"


@dataclass(frozen=True)
class Context:
    """What a layer takes over from the models and wrappers around it."""

    # The names of the layers around it, each followed by a slash.
    prefix: str = ""
    is_trainable: bool = True
    # The mode that a call has fixed. None follows the program's.
    training: bool | None = None


class Conversion(Protocol):
    """What converters may ask of the import in progress. `importer.Importer` documents it."""

    graph: Graph
    file: KerasFile
    masks: dict[Tensor, Variable]
    losses: list[Variable]
    untrainable: list[str]

    def call(
        self, spec: LayerSpec, args: Sequence[Any], kwargs: Mapping[str, Any], context: Context
    ) -> Any: ...
    def weight(self, layer: KerasLayer, number: int, name: str, trainable: bool) -> Variable: ...
    def free_name(self, name: str) -> str: ...


def dtype_of_policy(policy: Any) -> DType | None:
    """The dtype of a layer's weights. A layer of mixed precision computes in that here too."""
    if isinstance(policy, dict):
        config = policy.get("config", {})
        policy = f"{config['mode']}_from_" if "mode" in config else config.get("name")
    if not isinstance(policy, str) or policy == "_infer":
        return None
    if "_from_" in policy:
        mode = policy.partition("_from_")[0]
        raise UnsupportedError(f"it is quantised by Keras ({mode}); save the model before that")
    return FLOAT32 if policy.startswith("mixed_") else as_dtype(policy)


class KerasLayer(Layer):
    """`inputs` are the tensors among the positional arguments of the call."""

    def __init__(
        self,
        conversion: Conversion,
        spec: LayerSpec,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        context: Context,
    ) -> None:
        self.conversion, self.spec, self.context = conversion, spec, context
        self.version: Version = conversion.file.version
        stated = dtype_of_policy(spec.config.get("dtype")) if not spec.is_op else None
        self.dtype = stated if stated in FLOATS else FLOAT32
        values = [x for x in leaves(list(args)) if isinstance(x, Variable)]
        masks = leaves(kwargs["mask"]) if kwargs.get("mask") is not None else None
        masks = masks or list(map(self.mask_of, values))
        # Keras casts floating inputs to the layer's dtype.
        cast = self._cast if stated in FLOATS and spec.wiring is None else lambda x: x
        self.args, self.kwargs = map_leaves(cast, (list(args), dict(kwargs)))
        values = [x for x in leaves(self.args) if isinstance(x, Variable)]
        is_trainable = context.is_trainable and spec.is_trainable
        super().__init__(
            *(conversion.graph, spec.name, spec.kind, values, masks, spec.config),
            is_trainable=is_trainable,
        )
        self.ignore(*_GENERAL, *(key for key in spec.config if key.endswith(_SUFFIXES)))
        self.output_mask = None
        self.path = context.prefix + spec.name
        # These versions override the mode of a call by that of the whole model.
        given = None if (3, 0) <= self.version < (3, 16) else kwargs.get("training")
        self.training = context.training if given is None else bool(given)
        self._unread_arguments = dict.fromkeys(kwargs.keys() - {"mask", "training"})
        self._taken: set[int] = set()

    def _cast(self, x: Any) -> Any:
        if not isinstance(x, Variable) or x.dtype not in FLOATS or x.dtype == self.dtype:
            return x
        cast = x.astype(self.dtype)
        if (mask := self.mask_of(x)) is not None:
            self.conversion.masks[cast.tensor] = mask
        return cast

    @property
    def x(self) -> Variable:
        """The first input, in the layer's floating dtype."""
        return in_dtype(self.input(0), self.dtype)

    @property
    def channels_first(self) -> bool:
        if self.take("data_format", None) is None:
            return False
        return choice(self, "data_format", "channels_last", "channels_first") == "channels_first"

    @property
    def stored_weights(self) -> Sequence[StoredWeight]:
        return self.spec.weights

    def mask_of(self, x: Variable) -> Variable | None:
        return self.conversion.masks.get(x.tensor)

    def keep_mask(self) -> None:
        """Pass the first input's mask on to the result."""
        self.output_mask = self.mask

    def argument(self, position: int | None, name: str, default: Any = MISSING) -> Any:
        """An argument of the call, by its position or its keyword."""
        self._unread_arguments.pop(name, None)
        if position is not None and position < len(self.args):
            return self.args[position]
        if name not in self.kwargs and default is MISSING:
            raise FormatError(f"the argument {name!r} is missing")
        return self.kwargs.get(name, default)

    def weight(
        self, name: str, shape: Sequence[int | None] | None = None, *, trainable: bool = True
    ) -> Variable:
        stored = self.spec.weights
        free = [number for number in range(len(stored)) if number not in self._taken]
        named = [n for n in range(len(stored)) if self.spec.is_custom and stored[n].name == name]
        if not named and not free:
            raise FormatError(f"the file lacks its weight {name!r}")
        number = (named or free)[0]
        self._taken.add(number)
        found = stored[number].array.shape
        if shape is not None and (
            len(shape) != len(found)
            or any(a not in (None, b) for a, b in zip(shape, found, strict=True))
        ):
            raise FormatError(f"its weight {name!r} has the shape {found}, not {tuple(shape)}")
        return self.conversion.weight(self, number, name, trainable and self.is_trainable)

    def weight_if(self, setting: str, name: str, shape: Sequence[int | None] | None) -> Any:
        """A weight that the layer has unless `setting` is false, or else None."""
        return self.weight(name, shape) if self.take(setting, True) else None

    @property
    def inner_context(self) -> Context:
        return Context(f"{self.path}/", self.is_trainable, self.training)

    def call(self, role: str, *args: Any, **kwargs: Any) -> Any:
        """Convert a call of a sublayer."""
        return self.conversion.call(self.spec.children[role], args, kwargs, self.inner_context)

    def name_value(self, x: Variable, name: str) -> None:
        """Let users find a value that is not a result, as "LAYER/NAME"."""
        shapes.identity(x).rename(self.conversion.free_name(f"{self.path}/{name}"))

    def refuse_training(self, reason: str) -> None:
        """Let the model run, but not train by its stored configuration."""
        self.conversion.untrainable.append(f"the layer {self.name!r} {reason}")

    def check_all_read(self) -> None:
        super().check_all_read()
        if given := [name for name in self._unread_arguments if self.kwargs[name] is not None]:
            raise UnsupportedError(f"the argument {given[0]!r} is not supported")
        if len(self._taken) < len(self.spec.weights):
            counts = f"{len(self.spec.weights)} weights for it, and it takes {len(self._taken)}"
            raise FormatError(f"the file has {counts}")


CONVERTERS: ConverterTable[KerasLayer] = ConverterTable()
converts = CONVERTERS.register
