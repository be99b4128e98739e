"""Dropout on a layer's input and noise on its weights. Java's p is the probability of keeping."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from samediff.formats.dl4j.objects import java_object
from samediff.formats.layers import noise
from samediff.formats.operands import rank_of
from samediff.graph_api.variable import Variable
from samediff.ops import shapes
from samediff.ops.dropout import in_train_phase
from samediff.ops.sampling import continuous

_SELU = {"alpha": 1.6732632423543772, "lambda": 1.0507009873554805}


class UnknownNoiseError(Exception):
    """The argument names noise that we cannot draw. It stops training, but not inference."""


def on_input(x: Variable, layer: Mapping[str, Any], settings: Mapping[str, Any]) -> Variable:
    if "idropout" not in layer:
        kept = layer.get("dropOut", 0)
        if kept and settings.get("useDropConnect"):
            raise UnknownNoiseError("useDropConnect")
        return noise.dropout(x, 1 - kept) if kept else x
    name, fields = java_object(layer["idropout"])
    _check_unscheduled(name, fields)
    match name:
        case "Dropout":
            return noise.dropout(x, 1 - fields["p"])
        case "SpatialDropout":
            return noise.dropout(x, 1 - fields["p"], range(2, rank_of(x)))
        case "AlphaDropout" if all(fields.get(key, x) == x for key, x in _SELU.items()):
            return noise.alpha_dropout(x, 1 - fields["p"])
        case "GaussianDropout":
            return noise.gaussian_dropout(x, fields["rate"])
        case "GaussianNoise":
            return noise.gaussian_noise(x, fields["stddev"])
    raise UnknownNoiseError(f"the dropout {name}")


def on_weight(w: Variable, data: Any, is_bias: bool) -> Variable:
    name, fields = java_object(data)
    _check_unscheduled(name, fields)
    if name not in ("DropConnect", "WeightNoise"):
        raise UnknownNoiseError(f"the weight noise {name}")
    if is_bias and not (fields.get("applyToBias") or fields.get("applyToBiases")):
        return w
    if name == "DropConnect":
        # Unlike dropout, it does not scale what it keeps.
        is_kept = continuous.uniform(shape=shapes.shape_of(w)) < fields["weightRetainProb"]
        return in_train_phase(w * is_kept, w)
    drawn = _drawn(fields["distribution"], w)
    return in_train_phase(w + drawn if fields.get("additive") else w * drawn, w)


def _check_unscheduled(name: str, fields: Mapping[str, Any]) -> None:
    if any(key.lower().endswith("schedule") for key in fields):
        raise UnknownNoiseError(f"the schedule in the {name}")


def _drawn(distribution: Mapping[str, Any], like: Variable) -> Variable:
    name, shape = str(distribution.get("type")).rpartition(".")[2], shapes.shape_of(like)
    if name in ("NormalDistribution", "GaussianDistribution"):
        return continuous.normal(distribution["mean"], distribution["std"], shape, dtype=like.dtype)
    if name == "UniformDistribution":
        return continuous.uniform(
            distribution["lower"], distribution["upper"], shape, dtype=like.dtype
        )
    raise UnknownNoiseError(f"the weight noise from a {name}")
