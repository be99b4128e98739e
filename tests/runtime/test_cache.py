"""The runtime's LRU cache."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from samediff import SameDiff
from samediff.runtime import cache, function
from samediff.runtime.cache import Cache


def filled(keys):
    entries = Cache(len(keys))
    for key in keys:
        entries.put(key, key.upper())
    return entries


def test_the_least_recently_used_entry_is_evicted():
    entries = filled("abc")
    for new in "def":
        assert entries["a"] == "A"
        entries.put(new, new.upper())
    assert [entries[key] for key in "abcdef"] == ["A", None, None, None, "E", "F"]


def test_an_entry_that_has_been_read_can_be_replaced_and_cleared():
    entries = filled("ab")
    assert entries["b"] == "B"
    entries.put("b", "new")
    assert (entries["a"], entries["b"]) == ("A", "new")
    entries.clear()
    assert (entries["a"], entries["b"]) == (None, None)


def test_a_repeated_hit_takes_no_lock(monkeypatch):
    entries = filled("ab")
    assert entries["a"] == "A"
    monkeypatch.setattr(cache, "_lock", None)
    assert entries["a"] == "A"


@pytest.mark.parametrize("remove", [lambda x: x.put("a", 1), lambda x: x.put("b", 1), Cache.clear])
def test_entries_are_freed_outside_the_lock(remove):
    entries, was_locked = Cache(1), []

    class Entry:
        def __del__(self):
            was_locked.append(cache._lock._is_owned())

    entries.put("a", Entry())
    assert entries["a"]
    remove(entries)
    assert was_locked == [False]


def test_threads_read_and_evict_at_once():
    entries, usual = Cache(4), sys.getswitchinterval()

    def work(stride):
        for number in range(2000):
            key = number * stride % 7
            assert entries[key] in (None, str(key))
            entries.put(key, str(key))

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(work, range(1, 5)))
    finally:
        sys.setswitchinterval(usual)
    assert sum(entries[key] is not None for key in range(7)) == 4


def test_eval_keeps_the_function_that_is_in_use(monkeypatch):
    sd, made = SameDiff(backend="reference"), []
    x = sd.var("x", 1.0)
    frequent, *rare = (x + number for number in range(5))
    initialise = function.Function.__init__
    monkeypatch.setattr(function, "_MAX_CACHED_FUNCTIONS", 2)
    monkeypatch.setattr(
        function.Function, "__init__", lambda *a, **k: made.append(initialise(*a, **k))
    )
    for y in rare:
        frequent.eval(), y.eval()
    assert len(made) == 5
