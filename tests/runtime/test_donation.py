import pickle

import numpy as np
import pytest

import samediff
from samediff import ArgumentError, SameDiff


def shifted(backend="cpu"):
    sd = SameDiff(backend=backend)
    x, y = (sd.placeholder(name, "float64", (None,)) for name in "xy")
    return sd.function([x, y], [x.at[0].set(-1).at[1].add(y[0])], donate=[x])


def test_a_decode_step_copies_no_cache():
    sd = SameDiff(backend="cpu")
    cache = sd.placeholder("cache", "float32", (1, 2, 16, 4))
    token = sd.placeholder("token", "float32", (1, 2, 4))
    position = sd.placeholder("position", "int64", ())
    updated = cache.at[:, :, position].set(token)
    seen = updated[:, :, : position + 1]
    scores = token[:, :, None] @ seen.transpose(0, 1, 3, 2)
    attended = samediff.nn.softmax(scores, axis=-1) @ seen
    step = sd.function([token, position, cache], [attended, updated], donate=[cache])
    tokens = np.random.default_rng(0).standard_normal((1, 2, 6, 4), np.float32)
    array = np.zeros((1, 2, 16, 4), np.float32)
    for at in range(6):
        got, returned = step(tokens[:, :, at], at, array)
        assert returned is array
        weights = np.exp(tokens[:, :, at, None] @ tokens[:, :, : at + 1].swapaxes(2, 3))
        want = weights / weights.sum(-1, keepdims=True) @ tokens[:, :, : at + 1]
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)
    assert "copies: 0\n" in step.explain()
    assert step.compilations == 1


def test_each_result_comes_back_in_the_feed_that_it_updates_or_else_in_order():
    sd = SameDiff(backend="cpu")
    a, b, c, d = inputs = [sd.placeholder(name, "float64", (2,)) for name in "abcd"]
    function = sd.function(inputs, [d.at[0].set(0), b + c, a, a - b], donate=inputs)
    feeds = [np.array([n, n + 1.0]) for n in (1, 3, 5, 7)]
    results = function(*feeds)
    assert [x.tolist() for x in results] == [[0, 8], [8, 10], [1, 2], [-2, -2]]
    assert all(x is feeds[i] for x, i in zip(results, (3, 0, 1, 2), strict=True))


def test_an_elementwise_update_of_several_feeds_is_one_kernel():
    sd = SameDiff(backend="cpu")
    w, m, g = (sd.placeholder(name, "float64", (40,)) for name in "wmg")
    moment = 0.5 * m + g
    function = sd.function([w, m, g], [w - moment - m, moment], donate=[w, m])
    results = function(np.full(40, 9.0), np.full(40, 2.0), np.full(40, 3.0))
    assert [set(x) for x in results] == [{3}, {4}]
    assert "kernels: 1 " in function.explain()


def test_arrays_that_must_not_change_are_copied():
    function, memory = shifted(), np.arange(4.0)
    read_only = memory.view()
    read_only.flags.writeable = False
    other = np.zeros(1)
    for x, y in [
        (read_only, other),
        (memory, memory[:1]),
        (memory, memory[::2]),
        (memoryview(memory), other),
    ]:
        assert function(x, y)[0].tolist() == [-1, 1, 2, 3]
        assert memory.tolist() == [0, 1, 2, 3]
    assert function(memory[:3], memory[3:])[0].tolist() == [-1, 4, 2]
    assert memory.tolist() == [-1, 4, 2, 3]


def test_a_call_that_starts_again_finds_its_feed_unchanged():
    sd = SameDiff(backend="cpu")
    x = sd.placeholder("x", "float64", (4,))

    def body(i, c, total):
        c = c.at[i].add(1)
        return i + 1, c, total + c[i : i + 2].sum()

    _, c, total = sd.while_loop(lambda i, *_: i < 4, body, (0, x, np.float64(0)))
    function = sd.function([x], [c, total], donate=[x])
    assert [x.tolist() for x in function(np.arange(4.0))] == [[1, 2, 3, 4], 16]
    assert function.compilations == 2  # the last slice is short, which the first variant refuses


def test_pickling_keeps_the_donation():
    x = np.arange(3.0)
    assert pickle.loads(pickle.dumps(shifted()))(x, [5.0])[0] is x
    assert x.tolist() == [-1, 6, 2]


@pytest.mark.parametrize(
    ("donate", "message"), [("y", "not among the function's inputs"), (["x", "x"], "twice")]
)
def test_only_inputs_can_be_donated(donate, message):
    sd = SameDiff()
    x, _ = (sd.placeholder(name, "float64", (2,)) for name in "xy")
    with pytest.raises(ArgumentError, match=message):
        sd.function([x], [x + 1], donate=donate)
