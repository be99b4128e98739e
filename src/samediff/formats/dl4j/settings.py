"""A layer's updater, regularisation, clipping and constraints, in new and old spellings.

Old settings mean what the last release makes of them when it loads the file.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from samediff.core.errors import UnsupportedError
from samediff.formats.dl4j.objects import java_object, set_fields
from samediff.formats.dl4j.parameters import Parameter
from samediff.formats.flatgraph.training import UnknownClassError, read_record
from samediff.formats.layouts import check_layout
from samediff.training.constraints import Constraint, NonNegative, NormConstraint
from samediff.training.regularizers import L1, Regularizer, WeightDecay
from samediff.training.updaters import NoOp, Updater

# Up to 0.8.0, an updater is one of these names in capitals, with its fields in the layer.
_OLD_UPDATERS = "AdaDelta AdaGrad AdaMax Adam Nadam Nesterovs RmsProp Sgd"
_OLD_CLASSES = {"NONE": "NoOp", **{x.upper(): x for x in _OLD_UPDATERS.split()}}
_OLD_FIELDS = {"adamMeanDecay": "beta1", "adamVarDecay": "beta2"}


def updater_data(parameter: Parameter) -> Mapping[str, Any] | None:
    """The JSON of a parameter's updater, or None if it has none."""
    fields, is_bias = parameter.fields, parameter.role.endswith("bias")
    if parameter.role == "statistic" or not parameter.has_state:
        return None
    data = fields.get("iupdater", fields.get("updater"))
    if isinstance(data, str):
        name = f"org.nd4j.linalg.learning.config.{_OLD_CLASSES.get(data, data)}"
        own = "learningRate", "momentum", "rho", "epsilon", "rmsDecay", *_OLD_FIELDS
        data = {"@class": name} | {_OLD_FIELDS.get(x, x): fields[x] for x in own if x in fields}
    if not isinstance(data, Mapping):
        raise UnsupportedError("a layer without an updater")
    if is_bias and "biasLearningRate" in fields and "learningRate" in data:
        return {**data, "learningRate": fields["biasLearningRate"]}
    return fields.get("biasUpdater", data) if is_bias else data


def _record(data: Any, kind: type) -> Any:
    check_layout(data, {"@class": str}, f"a layer's {kind.__name__}")
    try:
        found = read_record(set_fields(data))
    except UnknownClassError as error:
        raise UnsupportedError(f"the class {error}") from None
    if not isinstance(found, kind):
        raise UnsupportedError(f"a {type(found).__name__} in place of a {kind.__name__}")
    return found


def updater_of(parameter: Parameter) -> Updater:
    if (data := updater_data(parameter)) is None:
        return NoOp()
    for old in "learningRateSchedule", "momentumSchedule":
        if parameter.fields.get(old):
            raise UnsupportedError(f"the {old}")
    updater: Updater = _record(data, Updater)
    return updater


def regularizers_of(parameter: Parameter, settings: Mapping[str, Any]) -> list[Regularizer]:
    fields, suffix = parameter.fields, "Bias" if parameter.role == "bias" else ""
    if parameter.role not in ("weight", "bias") or not settings.get("useRegularization", True):
        return []
    if (key := f"regularization{suffix}") in fields:
        check_layout(fields[key], list, key)
        return [_record(each, Regularizer) for each in fields[key]]
    l1, l2 = (fields.get(f"l{k}{suffix}", suffix and fields.get(f"biasL{k}")) for k in (1, 2))
    found: list[Regularizer] = [L1(l1)] if l1 else []
    return [*found, WeightDecay(l2, apply_learning_rate=False)] if l2 else found


def constraints_of(parameter: Parameter) -> list[Constraint]:
    check_layout(parameter.fields.get("constraints", []), list, "constraints")
    listed = map(java_object, parameter.fields.get("constraints", ()))
    return [
        each
        for name, fields in listed
        if parameter.name in fields.get("params", [parameter.name])
        for each in _constraints(name, fields)
    ]


def _constraints(name: str, fields: Mapping[str, Any]) -> list[Constraint]:
    """Java applies each constraint twice."""
    norm = {"axis": fields.get("dimensions") or None, "epsilon": fields.get("epsilon", 1e-6)}
    match name:
        case "NonNegativeConstraint":
            return [NonNegative()]
        case "UnitNormConstraint":
            return [NormConstraint(1, 1, axis=norm["axis"], epsilon=0)]
        case "MaxNormConstraint":
            return [NormConstraint(0, fields["maxNorm"], **norm)] * 2
        case "MinMaxNormConstraint" if fields.get("rate", 1) == 1:
            return [NormConstraint(fields["min"], fields["max"], **norm)] * 2
        case "MinMaxNormConstraint":
            # Java's formula then scales the weights by their norm, and not towards the bounds.
            raise UnsupportedError("a MinMaxNormConstraint whose rate is not 1")
    raise UnsupportedError(f"the constraint {name}")


def clipping_of(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a `WeightGroup` of all of a layer's weights."""
    threshold = fields.get("gradientNormalizationThreshold", 1.0)
    kinds: dict[str, dict[str, Any]] = {
        "None": {},
        "ClipElementWiseAbsoluteValue": {"clip_value": threshold},
        "ClipL2PerLayer": {"clip_group_norm": threshold},
        "ClipL2PerParamType": {"clip_norm": threshold},
        "RenormalizeL2PerLayer": {"normalize": "group"},
        "RenormalizeL2PerParamType": {"normalize": "weight"},
    }
    if (kind := str(fields.get("gradientNormalization", "None"))) not in kinds:
        raise UnsupportedError(f"the gradient normalisation {kind}")
    return kinds[kind]
