"""Ctrl-C stops native work. The timers count CPU time, so a busy machine makes no difference."""

import gc
import signal
import threading
import time

import llvmlite.binding
import numpy as np
import pytest
from processes import forked

import samediff
from samediff import SameDiff, cnn, math, nn
from samediff.backends.llvm.target import host
from samediff.training import Adam


def signal_soon(handler):
    signal.signal(signal.SIGPROF, handler)
    signal.setitimer(signal.ITIMER_PROF, 0.05)


def assert_stops(action):
    """Assert that Ctrl-C stops the action within one second of CPU time per thread."""
    began = time.process_time()
    signal_soon(signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        action()
    assert time.process_time() - began < 0.05 + samediff.get_num_threads()


def pairs(x):
    return x[:, None] + x


def chain(x):
    for _ in range(1000):
        x = samediff.cumsum(x)
    return x


def filtered(x):
    return cnn.conv1d(x[None, None], samediff.stack([x[::2], x[1::2]], 1)[:, None])


def recurrence(x):
    weights = np.eye(40)
    start = samediff.broadcast_to(x[:40_000, None], (samediff.size_at(x[:40_000], 0), 40))
    return samediff.scan(lambda h, each: (math.sin(h @ weights + each), each), start, x)[0]


# Each takes a vector. For a long one, each would run for seconds at least, and most for hours.
LONG = {
    "while loop": lambda x: samediff.while_loop(lambda y: y > 100, math.abs, x.sum()),
    "scan": lambda x: samediff.scan(lambda y, row: (math.sin(y + row), row), x, x)[0],
    "chain of short steps": chain,
    "sum of everything": lambda x: math.tanh(pairs(x)).sum(),
    "sums of rows": lambda x: math.tanh(pairs(x)).sum(1),
    "sums of columns": lambda x: math.zeta(pairs(x), pairs(x)).sum(0),
    "convolution": filtered,
    # On all of x, a virtual machine can take seconds just to map the first tile's memory.
    "attention": lambda x: nn.dot_product_attention(*[x[:400_000].reshape(2, -1, 2)] * 3),
    "split loop": recurrence,
}


@pytest.mark.parametrize(
    ("name", "threads"), list(zip(LONG, [1, 2, 1, 2, 1, 2, 1, 2, 2], strict=True))
)
@forked
def test_long_work_stops_and_the_function_stays_usable(name, threads):
    sd, short = SameDiff(backend="cpu"), np.linspace(2, 3, 8)
    x = sd.placeholder("x", "float64", (None,))
    function = sd.function([x], [LONG[name](x)])
    samediff.set_num_threads(threads)
    before = function(short)
    assert_stops(lambda: function(np.full(2_000_000, 2.0)))
    np.testing.assert_array_equal(function(short), before)


def grid_sum(sd, length):
    x = sd.placeholder("x", "float64", (length,))
    return x, math.tanh(pairs(x)).sum()


@forked
def test_a_fast_call_raises_the_interrupt_instead_of_falling_back():
    sd = SameDiff(backend="cpu")
    x, total = grid_sum(sd, 1_000_000)
    function, feed = sd.function([x], [total]), np.ones(1_000_000)
    function.explain(feed)
    call = function._dispatcher.latest
    assert math.add(1.0, 1.0, backend="cpu") == 2  # this thread's stack has now been checked
    bind_fast_call = call.variant.loaded.executable.bind_fast_call(call._resident, call.sizes)
    assert_stops(lambda: bind_fast_call((feed,)))


@forked
def test_a_handler_that_returns_lets_the_work_go_on_and_may_compute():
    # The handler ends the loop through its feed. A lone number would be read only once.
    sd, feed, seen = SameDiff(backend="cpu"), np.array([0, 0]), []
    flag = sd.placeholder("flag", "int64", (2,))
    iterations = sd.while_loop(lambda i: flag[i // 2**62] == 0, lambda i: i + 1, 0)

    def handler(*_):
        seen.append(math.add(np.ones(300_000), 1.0).sum())
        feed[0] = 1

    assert iterations.eval({flag: [1, 1]}) == 0
    signal_soon(handler)
    assert iterations.eval({flag: feed}) > 0
    assert seen == [600_000]


@forked
def test_llvm_works_where_no_signal_is_handled(monkeypatch):
    """A handler that raised between two LLVM calls could free a context before its module."""
    callers = set()
    note = lambda: callers.add(threading.current_thread())  # noqa: E731
    host()
    gc.disable()  # dropping older code calls LLVM too
    llvmlite.binding.ffi.register_lock_callback(note, note)
    monkeypatch.setenv("SAMEDIFF_CACHE_DIR", "")
    x = SameDiff(backend="cpu").placeholder("x", "int64", ())
    assert (x * 15485863).eval({x: 2}) == 30971726
    assert callers
    assert threading.main_thread() not in callers


@forked
def test_a_training_step_that_is_stopped_changes_nothing():
    def trained(is_stopped):
        sd = SameDiff(backend="cpu")
        x, total = grid_sum(sd, None)
        w = sd.var("w", np.arange(3.0))
        step = sd.train_step(loss=(w * w).sum() * total, updater=Adam(0.1))
        for number in range(6):
            step({x: np.ones(4)})
            if is_stopped and number == 3:
                assert_stops(lambda: step({x: np.ones(1_000_000)}))
        return w.value

    np.testing.assert_array_equal(trained(True), trained(False))
