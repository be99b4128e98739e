"""Recovers a rotary embedding from the tables of cosines and sines that an ONNX model stores."""

from __future__ import annotations

import math

import numpy as np

from samediff.core.dtypes import FLOAT32, FLOAT64, Array
from samediff.formats.decoders.description import Rotary
from samediff.formats.decoders.genai_dataflow import Dataflow
from samediff.formats.decoders.rotary import rotary

# The tables were computed in float32, so each angle is off by up to about this share of itself.
_TOLERANCE = 1e-6
_CHUNK = 2048


def recover(flow: Dataflow, cos: str, sin: str, length: str) -> tuple[Rotary, int]:
    """The embedding, and how many positions it has. `length` names the sequence's length."""
    if flow.type_of(cos) != "If":
        frequencies, magnitude, count = _fitted(flow, flow.array(cos), flow.array(sin))
        return rotary(frequencies, magnitude), count
    choices = [flow.producer(x, "If", output=None) for x in (cos, sin)]
    compared, bound = flow.producer(choices[0].inputs[0], "Greater").inputs
    is_by_length = compared == length and choices[0].inputs == choices[1].inputs
    flow.require(is_by_length, "its rotary tables are not chosen by the sequence's length")
    (short, magnitude, _), (long, long_magnitude, count) = (
        _fitted(flow, *(flow.branch(x, name) for x in choices))
        for name in ("else_branch", "then_branch")
    )
    is_alike = math.isclose(magnitude, long_magnitude, rel_tol=_TOLERANCE) and len(short) == len(
        long
    )
    flow.require(is_alike, "its short and long rotary tables differ in more than frequencies")
    return rotary(short, magnitude, long, int(flow.positive_scalar(bound))), count


def _fitted(flow: Dataflow, cos: Array, sin: Array) -> tuple[Array, float, int]:
    """The f, m and length for which cos[p] + i sin[p] is m exp(i p f) in every row."""
    flow.require(
        cos.dtype == sin.dtype == FLOAT32, f"its rotary tables are {cos.dtype}, not float32"
    )
    problem = "its rotary tables do not turn at constant rates"
    flow.require(cos.shape == sin.shape and cos.ndim == 2 and len(cos) > 1 and cos.size, problem)
    flow.require(np.isfinite(cos).all() and np.isfinite(sin).all() and cos[0, 0] > 0, problem)
    magnitude, last = float(cos[0, 0]), len(cos) - 1
    frequencies = np.arctan2(sin[1], cos[1], dtype=FLOAT64)
    # The last row gives the digits that the first lacks.
    frequencies += np.angle((cos[last] + 1j * sin[last]) * np.exp(-1j * last * frequencies)) / last
    for start in range(0, len(cos), _CHUNK):
        rows = slice(start, start + _CHUNK)
        angles = np.arange(start, start + len(cos[rows]))[:, None] * frequencies
        errors = abs((cos[rows] + 1j * sin[rows]) / magnitude - np.exp(1j * angles))
        flow.require((errors <= _TOLERANCE * (1 + abs(angles))).all(), problem)
    return frequencies, magnitude, len(cos)
