"""Our files draw anew in each run in Java, and in each node."""

import itertools

import numpy as np
import pytest

import samediff
from nd4j import graphs
from nd4j.jvm import java


@pytest.mark.parametrize("is_fixed", [True, False])
@pytest.mark.parametrize("name", ["uniform", "normal", "bernoulli", "exponential"])
def test_draws_differ(name, is_fixed, tmp_path):
    sd, names = samediff.SameDiff(), ["a", "b"]
    feeds = {} if is_fixed else {"shape": np.array([2000])}
    shape = (2000,) if is_fixed else sd.placeholder("shape", "int64", (1,))
    numbers = (0.0, 1.0) if name in ("uniform", "normal") else (0.5,)
    for each in names:
        getattr(sd.random, name)(*numbers, shape, dtype="float32").rename(each)
    sd.save(tmp_path / "draws.fb", outputs=names)
    loaded = java.SameDiff.load(tmp_path / "draws.fb", False)
    draws = [x for _ in range(2) for x in graphs.run_in_java(loaded, feeds, names).values()]
    # Two shifts within 1 / 2000 can give equal Bernoulli draws, so one equal pair is let pass.
    assert sum(np.array_equal(a, b) for a, b in itertools.combinations(draws, 2)) <= 1
