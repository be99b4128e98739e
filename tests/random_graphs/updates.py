"""Random graphs of updates, loops, donation and sizes from data, with NumPy's answers."""

import random

import numpy as np

from random_graphs.dialects import NUMPY, define, words_of
from random_graphs.programs import PARAMETERS, ProgramWriter
from samediff import SameDiff

_SIDES = 4, 5, 9, 19
# Enough for threads to share a kernel.
_LARGE_SIDE = 300
# A complex step gives a derivative to the last digits, and crosses no jump.
_STEP = 1e-30


class UpdateGraph:
    """A random program, which `str` shows, and how it is called."""

    def __init__(self, seed):
        self._random, self._numbers = random.Random(seed), np.random.default_rng(seed)
        self.large, self._is_fixed = seed % 64 == 1, seed % 2 == 0
        self._weight = self._numbers.uniform(-1, 1, (4, 4))
        self.source = ProgramWriter(
            self._random, has_weight=self._is_fixed, is_large=self.large
        ).source
        self._is_differentiated = self._random.random() < 0.25
        self._donated = [name for name in PARAMETERS[:3] if self._random.random() < 0.4]

    def __str__(self):
        shapes = "fixed" if self._is_fixed else "symbolic"
        gradients = "with" if self._is_differentiated else "no"
        return f"# {shapes} shapes, {gradients} gradients, donating {self._donated}\n{self.source}"

    def build(self):
        """The graph, its inputs, its results followed by any gradients, and the donated inputs."""
        sd, side = SameDiff(), 4 if self._is_fixed else "n"
        shapes = (side, side), (side, side), (side,), (), (3,)
        dtypes = ["float64"] * 3 + ["int64"] * 2
        inputs = list(map(sd.placeholder, PARAMETERS, dtypes, shapes))
        words = words_of(sd) | {"t_weight": sd.var("t_weight", self._weight)}
        results = define(self.source, words)(*inputs)
        if self._is_differentiated:
            results += sd.grad([np.tanh(x) for x in results], inputs[:3])
        return sd, inputs, results, [sd[name] for name in self._donated]

    def feeds(self):
        side = 4 if self._is_fixed else _LARGE_SIDE if self.large else self._random.choice(_SIDES)
        floats = [self._numbers.uniform(-1, 1, (side,) * rank) for rank in (2, 2, 1)]
        return [*floats, np.array(self._random.randrange(4)), self._numbers.integers(-4, 4, 3)]

    def assert_matches_numpy(self, feeds, results):
        """Gradients are checked along one random direction."""
        directions = [self._numbers.normal(size=x.shape) for x in feeds[:3]]
        moved = [x + 1j * _STEP * d for x, d in zip(feeds, directions, strict=False)]
        program = define(self.source, NUMPY | {"t_weight": self._weight + 0j})
        wanted = program(*moved, int(feeds[3]), feeds[4])
        for got, want in zip(results, wanted, strict=not self._is_differentiated):
            assert_close(got, want.real)
        if self._is_differentiated:
            gradients = zip(results[len(wanted) :], directions, strict=True)
            slope = sum(np.tanh(x).sum() for x in wanted).imag / _STEP
            assert_close(sum((x * d).sum() for x, d in gradients), slope)


def assert_close(got, want):
    """Loops amplify a last digit, but a stale or overwritten element is wrong in its first."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if not np.all(abs(got - want) <= 1e-9 * np.abs(want).max(initial=1)):
        raise AssertionError(f"got\n{got}\nbut wanted\n{want}")
