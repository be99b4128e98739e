"""Gives each output its loss, and weighs, masks and reduces that to a scalar."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from samediff.core.dtypes import FLOATS
from samediff.core.errors import FormatError, SameDiffError, UnsupportedError
from samediff.formats.keras.compiling import cross_entropies  # noqa: F401  (registers its losses)
from samediff.formats.keras.compiling.dialects import Dialect, is_object
from samediff.formats.keras.compiling.losses import LOSSES, Loss, is_built_in
from samediff.formats.keras.importer import Importer
from samediff.formats.keras.specs import LayerSpec, leaves
from samediff.formats.layers.axes import aligned
from samediff.formats.layers.objective import optional_input
from samediff.formats.node import UserConverters
from samediff.formats.operands import rank_of
from samediff.graph_api.variable import Variable, variable_of
from samediff.ops import arithmetic, creation, logic, shapes

_MEANS = "auto", "mean", "sum_over_batch_size"
# The gradient of a loss that is not reduced is that of its sum.
_SUMS = "none", "sum"


def add_output_losses(
    importer: Importer, model: LayerSpec, converters: UserConverters
) -> list[Variable]:
    """The losses are named "loss", or "OUTPUT/loss" if there are several; likewise their feeds."""
    assert model.wiring is not None
    compiled, refs = importer.file.compiled or {}, model.wiring.outputs
    outputs = list(map(variable_of, importer.graph.declared_outputs))
    keys = sorted(refs) if isinstance(refs, dict) else [ref.layer for ref in leaves(refs)]
    entries = _for_each_output(compiled.get("loss"), keys, len(outputs))
    factors = _for_each_output(compiled.get("loss_weights"), keys, len(outputs))
    chosen = [x for x in zip(outputs, entries, factors, strict=True) if x[1] is not None]
    found = []
    for output, entry, factor in chosen:
        prefix = f"{output.name}/" * (len(chosen) > 1)
        name, labels, weights = (
            importer.free_name(prefix + x) for x in ("loss", "labels", "sample_weight")
        )
        with importer.graph.scope(name):
            loss = Loss(entry, _predictions(output), labels, Dialect.of(importer.file))
            values = _values(loss, converters)
            total = _reduced(loss, values, importer.masks.get(output.tensor), weights)
            found.append(
                (shapes.identity(total) if factor is None else factor * total).rename(name)
            )
    return found


def _for_each_output(setting: Any, keys: Sequence[str], count: int) -> list[Any]:
    """One item for all outputs, a list in their order, or a dict by their names."""
    if is_object(setting) or not isinstance(setting, list | tuple | dict):
        return [setting] * count
    if isinstance(setting, Mapping) and setting.keys() <= set(keys):
        setting = [setting.get(key) for key in keys]
    found = _flattened(setting) or [None] * count
    if len(found) != count or (isinstance(setting, Mapping) and len(keys) == count):
        raise UnsupportedError(f"the losses {setting!r} do not match the outputs {list(keys)}")
    return found


def _flattened(nest: Any) -> list[Any]:
    if isinstance(nest, dict) and not is_object(nest):
        nest = [nest[key] for key in sorted(nest)]
    return [y for x in nest for y in _flattened(x)] if isinstance(nest, list | tuple) else [nest]


def _predictions(output: Variable) -> Variable:
    if output.dtype not in FLOATS:
        raise UnsupportedError(f"the output {output.name!r} has a loss, but is {output.dtype}")
    # A loss is a mean along the last axis, which must not be the batch's.
    return output[:, None] if rank_of(output) == 1 else output


def _values(loss: Loss, converters: UserConverters) -> Variable:
    if own := converters.get(loss.name) or converters.get(loss.name.rpartition(">")[2]):
        if not isinstance(values := own(loss), Variable):
            raise UnsupportedError(f"the converter of {loss.name!r} must return a Variable")
        return values
    if not is_built_in(loss):
        raise UnsupportedError(
            f"the loss {loss.name!r} is not supported, unless load's converters= has a function "
            "for it"
        )
    try:
        values = LOSSES[loss.op_type](loss)
        loss.ignore("reduction", "dtype", "fn")
        loss.check_all_read()
    except SameDiffError as error:
        error.cause = f"the loss {loss.name!r}: {error.cause}"
        raise
    return values


def _reduced(loss: Loss, values: Variable, mask: Variable | None, weights_name: str) -> Variable:
    # In Keras 3, None is a spelling of "none".
    reduction = loss.config.get("reduction", "auto") or "none"
    if reduction not in (*_MEANS, *_SUMS, "mean_with_sample_weight"):
        raise FormatError(f"the loss {loss.name!r} has the reduction {reduction!r}")
    if not rank_of(values):
        return values
    if mask is not None and rank_of(mask) > rank_of(values):
        raise UnsupportedError(f"the output's mask has more axes than its loss {loss.name!r}")
    weights = given = optional_input(weights_name, creation.ones_like(values))
    mask = None if mask is None else aligned(mask, rank_of(values))
    counted = mask if loss.dialect.averages_unmasked else None
    if loss.mask is not None:
        mask, counted = (loss.mask if x is None else x & loss.mask for x in (mask, counted))
    if mask is not None:
        weights, values = logic.where(mask, weights, 0), logic.where(mask, values, 0)
    if reduction in _SUMS:
        return (values * weights).sum()
    if reduction not in _MEANS:
        return arithmetic.divide_no_nan((values * weights).sum(), weights.sum())
    total = (values * weights).mean()
    for flags in counted, logic.neq(given, 0) if loss.dialect.has_older_losses else None:
        if flags is not None:
            total = arithmetic.divide_no_nan(total, flags.astype(total.dtype).mean())
    return total
