"""What a converter is given, for a layer, a vertex, a preprocessor, an activation or a loss."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from samediff.core import limits
from samediff.core.dtypes import DType
from samediff.core.errors import ArgumentError, FormatError, UnsupportedError
from samediff.formats.constants import add_constant
from samediff.formats.dl4j import noise
from samediff.formats.dl4j.network import Vertex
from samediff.formats.dl4j.objects import JavaObject, java_object
from samediff.formats.dl4j.parameters import FlatVector, Order, Parameter, Role
from samediff.formats.layers.activations import Activation, linear
from samediff.formats.layers.layer import Layer, add_weight
from samediff.formats.node import ConverterTable, UserConverters
from samediff.graph.graph import Graph
from samediff.graph_api.variable import Variable
from samediff.ops import activations, shapes, special

CONVERTERS: ConverterTable[Dl4jLayer] = ConverterTable()
converts = CONVERTERS.register

# The fields that `training` and `noise` read, and those that cannot change a result.
_COMMON_FIELDS = """
    layerName nin nout activationFn timeDistributedFormat configProperties numOutputs pretrain
    preTrainIterations legacyBatchScaledL2
    iupdater updater biasUpdater regularization regularizationBias constraints idropout dropOut
    weightNoise gradientNormalization gradientNormalizationThreshold l1 l2 l1Bias l2Bias biasL1
    biasL2 learningRate biasLearningRate learningRateSchedule momentum momentumSchedule rho epsilon
    rmsDecay adamMeanDecay adamVarDecay
    weightInit weightInitFn weightInitFnRecurrent weightInitRecurrent paramWeightInit dist
    distRecurrent biasInit gainInit forgetGateBiasInit visibleBiasInit
    cudnnAlgoMode cudnnAllowFallback cudnnBwdDataAlgo cudnnBwdFilterAlgo cudnnFwdAlgo
    helperAllowFallback layerParams vertexParams
""".split()  # noqa: SIM905
# Activations that the recurrent layers must recognise, to become one op.
_PLAIN_ACTIVATIONS: dict[str, Activation] = {
    "ActivationHardSigmoid": activations.hard_sigmoid,
    "ActivationIdentity": linear,
    "ActivationSigmoid": activations.sigmoid,
    "ActivationTanH": special.tanh,
}
_BIASES = "b", "bias"

CONVERTERS.update({x: lambda layer, f=f: f(layer.input(0)) for x, f in _PLAIN_ACTIVATIONS.items()})


@dataclass
class Model:
    """What the layers of one file share."""

    graph: Graph
    dtype: DType
    coefficients: FlatVector
    # From 1.0.0-M2.1 on, the parameters are stored as a vector and not as a row.
    is_latest: bool
    converters: UserConverters
    vertex_names: Collection[str]
    # The network's inputs and their masks.
    inputs: dict[str, tuple[Variable, Variable | None]] = field(default_factory=dict)
    # By the name of a vertex.
    parameters: dict[str, list[Parameter]] = field(default_factory=dict)
    # By the name of an output layer: a function from its labels' name to them and their loss.
    losses: dict[str, Callable[[str], tuple[Variable, Variable]]] = field(default_factory=dict)
    # The vertices whose inputs depend on a trained weight.
    after_trained: set[str] = field(default_factory=set)
    # Running statistics, and their values after a training step.
    statistics: list[tuple[Variable, Variable]] = field(default_factory=list)
    # What stops training as Java would do it, though the network runs.
    obstacles: list[str] = field(default_factory=list)

    @property
    def batch_size(self) -> Variable:
        first, _ = next(iter(self.inputs.values()))
        return shapes.size_at(first, 0)

    def free_name(self, name: str) -> str:
        """The name, or a variant of it that neither a vertex nor a tensor has."""
        while name in self.vertex_names or name in self.graph.tensors:
            name += "_"
        return name

    def users_converter(self, class_name: str) -> Any:
        keys = class_name, class_name.rpartition(".")[2]
        return next((self.converters[x] for x in keys if x in self.converters), None)


@dataclass(frozen=True)
class Context:
    """What the wrappers around a layer tell it."""

    model: Model
    vertex: Vertex
    # Goes before the names of weights, as "f" and "b" do in a `Bidirectional`.
    prefix: str = ""
    is_frozen: bool = False
    has_state: bool = True
    # An LSTM ignores its mask, unless a `LastTimeStep` or `MaskZeroLayer` is around it.
    forces_mask: bool = False
    depth: int = 0


class Dl4jLayer(Layer):
    def __init__(
        self,
        context: Context,
        operation: JavaObject,
        inputs: Sequence[Variable],
        masks: Sequence[Variable | None] = (),
    ) -> None:
        self.context, self.model = context, context.model
        name, is_trainable = context.vertex.name, not context.is_frozen
        class_name, fields = operation
        graph = self.model.graph
        super().__init__(graph, name, class_name, inputs, masks, fields, is_trainable=is_trainable)
        self.ignore(*_COMMON_FIELDS)
        # The mask by which a `LastTimeStep` around the layer finds the last step.
        self.step_mask = self.mask
        self._is_before_m1: bool | None = None

    def converted(self, users_converter: Any = None) -> Variable:
        limits.check_depth(self.context.depth)
        if converter := users_converter or self.model.users_converter(self.op_type):
            if not isinstance(result := converter(self), Variable):
                raise ArgumentError(f"its converter must return a Variable, got {result!r}")
            mask = self.output_mask
            if mask is self.mask and mask is not None and not _has_sizes_of(result, mask):
                self.output_mask = None
            return result
        return self._built_in()

    def _built_in(self) -> Variable:
        if self.op_type not in CONVERTERS:
            raise UnsupportedError(f"{self.op_type} is not supported")
        result: Variable = CONVERTERS[self.op_type](self)
        self.check_all_read()
        return result

    def part(
        self,
        data: Any,
        inputs: Sequence[Variable],
        mask: Variable | None = None,
        **changes: Any,
    ) -> Dl4jLayer:
        """A layer or other object within this one. `changes` are to its `Context`."""
        context = dataclasses.replace(self.context, depth=self.context.depth + 1, **changes)
        return Dl4jLayer(context, java_object(data), inputs, [mask])

    def activation(self, name: str = "activationFn", default: str = "identity") -> Activation:
        """Take an attribute that is an activation.

        Args:
            name: The attribute's name in the file.
            default: The activation if the layer lacks the attribute.

        Returns:
            A function from a Variable to a Variable.
        """
        data = self.take(name, default)
        class_name = java_object(data).class_name
        if class_name in _PLAIN_ACTIVATIONS and not self.model.users_converter(class_name):
            return _PLAIN_ACTIVATIONS[class_name]
        return lambda x: self.part(data, [x]).converted()

    def weight(
        self,
        name: str,
        shape: Sequence[int | None] | None = None,
        *,
        trainable: bool = True,
        order: Order | None = None,
        role: Role | None = None,
    ) -> Variable:
        """By default a matrix is stored in Fortran's order, unless its layer is a SameDiff one."""
        if shape is None or None in shape:
            raise ArgumentError(f"the file has no shapes, so the weight {name!r} needs every size")
        order = order or ("F" if len(shape) == 2 and not self.is_samediff else "C")
        role = role or ("statistic" if not trainable else "bias" if name in _BIASES else "weight")
        context, array = self.context, self.model.coefficients.take(shape, order)
        is_trained = self.is_trainable and role in ("weight", "bias", "scale")
        whole_name = f"{context.vertex.key}_{context.prefix}{name}"
        variable = add_weight(self.graph, whole_name, array, is_trained=is_trained)
        parameter = Parameter(variable, order, role, name, self.config, context.has_state)
        self.model.parameters.setdefault(self.name, []).append(parameter)
        if not is_trained or "weightNoise" not in self.config or role == "scale":
            return variable
        return self._noisy(noise.on_weight, variable, self.config["weightNoise"], role == "bias")

    def bias(self, size: int, name: str = "b", *, default: bool = True) -> Variable | None:
        return self.weight(name, [size], role="bias") if self.take("hasBias", default) else None

    def dropped_input(self) -> Variable:
        """The first input, after the layer's dropout."""
        if self.context.is_frozen:
            return self.input(0)
        return self._noisy(noise.on_input, self.input(0), self.config, self.context.vertex.settings)

    def _noisy(self, add: Callable[..., Variable], x: Variable, *settings: Any) -> Variable:
        try:
            return add(x, *settings)
        except noise.UnknownNoiseError as error:
            self.model.obstacles.append(f"{error} of the layer {self.name!r}")
            return x

    def constant(self, value: Any) -> Variable:
        return add_constant(self.graph, np.asarray(value, self.model.dtype))

    def integers(self, name: str, count: int, default: int | None = None) -> list[int]:
        """Take the first `count` entries of a list, or one number that stands for them all."""
        given = self.take(name) if default is None else self.take(name, default)
        found = given[:count] if isinstance(given, list) else [given] * count
        if len(found) != count or not all(type(each) is int for each in found):
            raise FormatError(f"{name} must be {count} integers, got {given!r}")
        return found

    @property
    def is_samediff(self) -> bool:
        return "layerParams" in self.config or "vertexParams" in self.config

    def written_by(self, release: str) -> Variable:
        """Convert the layer as the reader would, given the release that saved the file.

        Args:
            release: Such as "1.0.0-beta7" or "1.0.0-M1.1".

        Returns:
            The layer's result.
        """
        self._is_before_m1 = "-M" not in release
        return self._built_in()

    def is_before_m1(self, field_of_beta7: str) -> bool:
        """1.0.0-M1 changed the order of some weights, but left nothing in the file to show it.

        The layer has had `field_of_beta7` since the release before that one.
        """
        if self._is_before_m1 is not None:
            return self._is_before_m1
        if field_of_beta7 in self.config and not self.model.is_latest:
            raise UnsupportedError(
                "1.0.0-beta7 and 1.0.0-M1 order this layer's weights differently, and the file "
                f"could be from either; say which with converters={{{self.op_type!r}: "
                "lambda layer: layer.written_by('1.0.0-beta7')}"
            )
        return not self.model.is_latest


def _has_sizes_of(y: Variable, mask: Variable) -> bool:
    """Whether the result of a user's function still has the steps or pixels of its input."""
    sizes = y.tensor.type.shape or ()
    return all(size == 1 or size in sizes for size in mask.tensor.type.shape or ())
