"""Operators that make tensors: constants, ranges and random draws."""

from __future__ import annotations

from typing import Any

import numpy as np

from samediff.core.dtypes import FLOAT32, FLOAT64, INT64, STRING, DType
from samediff.core.errors import UnsupportedError
from samediff.formats.host_ops.seeds import seed_series
from samediff.formats.onnx.node import Converted, OnnxNode, converts
from samediff.formats.onnx.tensors import dtype_of
from samediff.formats.operands import in_dtype, iota
from samediff.graph_api.registry import execute
from samediff.graph_api.variable import Variable
from samediff.ops import creation, logic, lookups, shapes
from samediff.ops.sampling import continuous, discrete


@converts("Constant")
def _constant(node: OnnxNode) -> Variable:
    kinds = {"": None, "_float": FLOAT32, "_floats": FLOAT32, "_int": INT64, "_ints": INT64}
    kinds |= {"_string": STRING, "_strings": STRING}
    for suffix, dtype in kinds.items():
        if (value := node.take("value" + suffix, None)) is not None:
            return node.scope.file_constant(np.asarray(value, dtype), "".join(node.output_names))
    raise UnsupportedError("sparse constants are not supported")


@converts("ConstantOfShape")
def _constant_of_shape(node: OnnxNode) -> Variable:
    return creation.fill(node.input(0), node.take("value", np.zeros(1, FLOAT32)).reshape(()))


@converts("Range")
def _range(node: OnnxNode) -> Variable:
    # Half floats are stepped in float32 or better, whichever type this asks for.
    node.take("stash_type", None)
    return creation.arange(*node.inputs, dtype=node.input(0).dtype)


def _dtype_or_inputs(node: OnnxNode) -> DType:
    code = node.take("dtype", None)
    if code is not None:
        return dtype_of(code)
    return node.input(0).dtype if node.inputs else FLOAT32


@converts("EyeLike")
def _eye_like(node: OnnxNode) -> Variable:
    x = node.input(0)
    rows, columns = iota(x, shapes.size_at(x, 0)), iota(x, shapes.size_at(x, 1))
    return in_dtype(rows[:, None] + node.take("k", 0) == columns, _dtype_or_inputs(node))


@converts("OneHot")
def _one_hot(node: OnnxNode) -> Variable:
    indices, depth = in_dtype(node.input(0), INT64), in_dtype(node.input(1), INT64).reshape(())
    if node.opset >= 11:
        indices = logic.where(indices < 0, indices + depth, indices)
    values = node.input(2)
    return lookups.one_hot(indices, depth, node.take("axis", -1), values[1], values[0])


def seed_of(node: OnnxNode) -> Any:
    """The `seed=` for a random op. The standard names no generator, so we use our own."""
    seed = node.take("seed", None)
    if seed is None:
        return None
    # Dropout's is an integer, and the others' a float.
    start = int(seed) if float(seed).is_integer() else int(np.float64(seed).view(INT64))
    return seed_series.add_to(node.graph, start)


@converts("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def _random(node: OnnxNode) -> Converted:
    shape = shapes.shape_of(node.input(0)) if node.op_type.endswith("Like") else node.take("shape")
    if "Normal" in node.op_type:
        draw, settings = continuous.normal, (node.take("mean", 0.0), node.take("scale", 1.0))
    else:
        draw, settings = continuous.uniform, (node.take("low", 0.0), node.take("high", 1.0))
    dtype = _dtype_or_inputs(node)
    return draw.add_to(node.graph, *settings, shape, dtype=dtype, seed=seed_of(node))


@converts("Bernoulli")
def _bernoulli(node: OnnxNode) -> Variable:
    return in_dtype(discrete.bernoulli(node.input(0), seed=seed_of(node)), _dtype_or_inputs(node))


@converts("Multinomial")
def _multinomial(node: OnnxNode) -> Variable:
    logits = in_dtype(node.input(0), FLOAT64)
    shape = [shapes.size_at(logits, 0), node.take("sample_size", 1), shapes.size_at(logits, 1)]
    # The Gumbel-max trick: -log of an exponential draw is Gumbel noise.
    exponentials = continuous.exponential(1.0, shape, dtype=FLOAT64, seed=seed_of(node))
    winners = execute("argmax", logits[:, None] - execute("log", exponentials), -1)
    return in_dtype(winners, dtype_of(node.take("dtype", 6)))
