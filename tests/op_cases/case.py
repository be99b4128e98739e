"""A row of the op suite, and seeded inputs for it."""

import inspect
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

_generators = {}


def uniform(*shape, low=-2.0, high=2.0):
    """Random inputs, from a stream of the calling module's own, which no other module affects."""
    frame = inspect.currentframe()
    while frame.f_code.co_filename == __file__:
        frame = frame.f_back
    seed = zlib.crc32(Path(frame.f_code.co_filename).name.encode())
    return _generators.setdefault(seed, np.random.default_rng(seed)).uniform(low, high, shape)


def positive(*shape):
    return uniform(*shape, low=0.3, high=3.0)


@dataclass
class Case:
    """Arrays among `args`, or in a list there, are the inputs; `expected` gets the same `args`."""

    op: str
    args: tuple
    expected: Callable
    kwargs: dict = field(default_factory=dict)
    # The op's derivative is zero by definition, so finite differences cannot check it.
    zero_gradient: bool = False
    # Some sizes of the result depend on the values of the inputs.
    sized_by_data: bool = False
    # The op refuses the inputs with an empty first axis, although `expected` takes them.
    refuses_empty: bool = False

    def __str__(self):
        return self.op
