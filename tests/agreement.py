"""Holds a compiled back end against the reference, on random graphs."""

import itertools
import os
from unittest import mock

import numpy as np
from guard_pages import SIDES, guard_pages
from random_graphs import MAX_OPS, RandomGraph, UpdateGraph, is_float
from random_graphs.updates import assert_close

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


def check_aliasing(seed, backend="cpu", guarded=guard_pages):
    """Aliasing changes no bit and no feed that is kept, and the results are NumPy's."""
    graph = UpdateGraph(seed)
    try:
        check_update_graph(graph, backend, lambda turn: guarded(SIDES[(seed // 2 + turn) % 2]))
    except Exception as error:
        error.add_note(str(graph))
        raise


def check_update_graph(graph, backend, guarded):
    sd, inputs, outputs, donated = graph.build()
    reference = sd.function(inputs, outputs, backend="reference")
    aliased, plain = (sd.function(inputs, outputs, backend=backend, donate=donated) for _ in "10")
    samediff.set_num_threads(2 if graph.large else 1)

    def call(function, feeds, aliasing):
        given = [x.copy() for x in feeds]
        # Any call may compile.
        with mock.patch.dict(os.environ, SAMEDIFF_ALIASING=aliasing):
            results = function(*given)
        for variable, before, after in zip(inputs, feeds, given, strict=True):
            if not any(variable is x for x in donated):
                assert before.tobytes() == after.tobytes(), f"the feed {variable.name} changed"
                assert not any(np.shares_memory(after, x) for x in results)
        assert not any(np.shares_memory(*pair) for pair in itertools.combinations(results, 2))
        return results

    for turn in range(2):
        feeds = graph.feeds()
        wanted = reference(*feeds)
        graph.assert_matches_numpy(feeds, wanted)
        with guarded(turn):
            on, off = call(aliased, feeds, "1"), call(plain, feeds, "0")
        # Without guard pages, buffers share the arena.
        for *others, got, want in zip(on, call(aliased, feeds, "1"), off, wanted, strict=True):
            assert_close(got, want)
            for other in others:
                assert_close(other, got)
                assert other.tobytes() == got.tobytes(), "aliasing changed the last digits"
