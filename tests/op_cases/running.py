"""Builds a case as a graph, and compares its results."""

import numpy as np

import samediff
from samediff import SameDiff


def map_inputs(args, function):
    def visit(item):
        if isinstance(item, list):
            return list(map(visit, item))
        return function(item) if isinstance(item, np.ndarray) else item

    return tuple(map(visit, args))


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def build(case, shape_of):
    sd, feeds = SameDiff(), {}

    def placeholder(array):
        variable = sd.placeholder(f"input{len(feeds)}", array.dtype, shape_of(array))
        feeds[variable] = array
        return variable

    results = samediff.execute(case.op, *map_inputs(case.args, placeholder), **case.kwargs)
    return sd, feeds, as_tuple(results)


def assert_results(results, expected, tolerance=1e-13):
    for got, want in zip(results, map(np.asarray, as_tuple(expected)), strict=True):
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=True)


def is_differentiable(case):
    floating = []
    map_inputs(case.args, lambda x: floating.append(x.dtype == float))
    return any(floating) and np.asarray(as_tuple(case.expected(*case.args))[0]).dtype == float


MODULES = ["bitwise", "cnn", "fft", "image", "linalg", "loss", "math", "nn", "random", "rnn"]


NAMESPACES = [samediff, *(getattr(samediff, name) for name in MODULES)]
