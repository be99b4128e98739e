"""Holds a compiled back end against the reference, on random graphs."""

import os

import numpy as np
from guard_pages import SIDES, guard_pages
from random_graphs import MAX_OPS, RandomGraph, is_float

import samediff

SEEDS = range(*map(int, os.environ.get("SAMEDIFF_TEST_SEEDS", "0:320").split(":")))


def assert_agree(got, want, epsilon):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if not is_float(want):
        np.testing.assert_array_equal(got, want)
        return
    if got.tobytes() == want.tobytes():
        return
    got, want = got.astype(float), want.astype(float)
    scale = np.abs(want[np.isfinite(want)]).max(initial=1)
    # The back ends round some float32 and float64 functions differently. They round half floats
    # alike, but for the rare result that such a difference tips over.
    tolerance = 4 * epsilon if epsilon > 1e-4 else 256 * epsilon
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale)


def check_against_reference(seed):
    graph = RandomGraph(seed)
    assert graph.op_count <= MAX_OPS
    wanted = [*graph.outputs, *graph.gradients]
    cpu, reference = (
        graph.sd.function(graph.placeholders, wanted, backend=name) for name in ("cpu", "reference")
    )
    for turn in range(1 if graph.large else 3):
        feeds, side = graph.feeds(), SIDES[(seed // 4 + turn) % 2]
        # The guarded call comes first, since that one packs the weights.
        samediff.set_num_threads(2)
        with guard_pages(side):
            shared = cpu(*feeds)
        samediff.set_num_threads(1)
        alone = cpu(*feeds)
        for variable, one, two, want in zip(wanted, alone, shared, reference(*feeds), strict=True):
            assert one.tobytes() == two.tobytes()
            assert_agree(one, want, graph.epsilon)
            assert variable.dtype == want.dtype
            for declared, size in zip(variable.shape, want.shape, strict=True):
                assert not isinstance(declared, int) or declared == size
