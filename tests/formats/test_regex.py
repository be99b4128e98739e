"""Regular expressions from files match as a backtracking engine would, but in linear time."""

import itertools
import random
import re

import pytest

from samediff import ArgumentError
from samediff.formats.host_ops.patterns import compile_re2


def random_pattern(rng, depth):
    if not depth:
        return rng.choice(["a", "b", "A", ".", "[ab]", "[^a]", r"\b", "^", ""])
    left, right = (random_pattern(rng, rng.randrange(depth)) for _ in range(2))
    count = rng.choice(["*", "+", "?", "*?", "{2}", "{0,2}", "{1,}", "{0}"])
    return rng.choice([left + right, f"{left}|{right}", f"({left}){count}{right}", f"(?i:{left})"])


def test_random_patterns_agree_with_python():
    rng = random.Random(0)
    texts = ["".join(x) for n in range(4) for x in itertools.product("abA ", repeat=n)]
    matched = 0
    for pattern in (random_pattern(rng, 5) for _ in range(300)):
        expected = [bool(re.fullmatch(pattern, text)) for text in texts]
        assert list(map(compile_re2(pattern).matches, texts)) == expected, pattern
        matched += sum(expected)
    assert matched > 1000


@pytest.mark.parametrize("pattern", ["(a+)+b", "(a|a)*b", "(.*){30}b", "(a?){100}a{100}b"])
def test_what_takes_a_backtracking_engine_years(pattern):
    assert not compile_re2(pattern).matches("a" * 150)
    assert compile_re2(pattern).matches("a" * 150 + "b")


@pytest.mark.parametrize(
    "pattern", ["((a{1000}){1000}){1000}", "a{1001}", "a**", "*", "a)", "[a", "(" * 5000]
)
def test_what_re2_refuses_too(pattern):
    with pytest.raises(ArgumentError, match="cannot use the pattern"):
        compile_re2(pattern)
