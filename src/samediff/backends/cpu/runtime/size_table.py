"""Sizes as a table of operations on words, which native code interprets.

Nothing is compiled for a program's sizes, and a new shape costs no Python for each of them. Native
code gives up at an overflow. Python then repeats the operations with unbounded integers, so an
overflow on the way to a size that fits does no harm.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from samediff.backends.llvm.builder import Code, Int, Module
from samediff.core.dtypes import Array
from samediff.shapes.shape_env import Guard
from samediff.shapes.sizes import Atom, Size, Symbol

EVALUATE = "samediff_evaluate"
# An operation is one of these, and the numbers of its result's word and of its operands' words.
ADD, MULTIPLY, DIVIDE, MINIMUM, MAXIMUM, EQUAL, LESS = range(7)
OPERATION_WORDS = 4
# Stands for any value that a word cannot hold. Native code gives up when it meets one.
_UNFIT = -(1 << 63)

_FUNCTIONS: Sequence[Callable[[int, int], int]] = (
    operator.add,
    operator.mul,
    lambda a, b: a // b if b else 0,
    min,
    max,
    lambda a, b: int(a == b),
    lambda a, b: int(a < b),
)
_OF_OPAQUE = {"//": DIVIDE, "min": MINIMUM, "max": MAXIMUM}

# Gives a table's words before a run, and their exact values if there was an overflow.
Evaluator = Callable[[Mapping[Symbol, int]], tuple[Array, list[int] | None]]


def fits(value: int) -> bool:
    return _UNFIT <= value < -_UNFIT


def as_words(values: Iterable[int]) -> Array:
    return np.array([x if fits(x) else _UNFIT for x in values], np.int64)


class SizeTable:
    """Gives each size a word. `late` lists the symbols that steps bind, in the steps' order.

    An operation belongs to the stage of the last late symbol that it depends on. Stage 0 is before
    the run.
    """

    def __init__(self, late: Sequence[Symbol] = ()) -> None:
        self._stage_of_symbol = {symbol: stage for stage, symbol in enumerate(late, 1)}
        self._operations: list[list[int]] = [[] for _ in range(len(late) + 1)]
        # The stage of each word.
        self._stages: list[int] = []
        self._words: dict[object, int] = {}
        self._constants: dict[int, int] = {}
        self._given: dict[Symbol, int] = {}
        self._late = {x: self._atom(x) for x in late}

    def __len__(self) -> int:
        return len(self._stages)

    def word(self, size: Size) -> int:
        if (word := self._words.get(size)) is not None:
            return word
        if isinstance(size, int):
            word = self._new_word(size, 0)
            self._constants[word] = size
            return word
        terms = [
            self._combine(MULTIPLY, [*map(self._atom, atoms), self.word(coefficient)])
            for atoms, coefficient in size.terms
        ]
        word = self._words[size] = self._combine(ADD, terms)
        return word

    def condition(self, guard: Guard) -> int:
        """A word that is 1 if the guard holds, and otherwise 0."""
        test = EQUAL if guard.relation in ("==", "!=") else LESS
        word = self.apply(test, self.word(guard.right), self.word(guard.left))
        return word if guard.relation in ("==", ">") else self.apply(EQUAL, word, self.word(0))

    def apply(self, operation: int, a: int, b: int) -> int:
        """The word for an operation on two words."""
        left, right = self._constants.get(a), self._constants.get(b)
        if left is not None and right is not None:
            return self.word(_FUNCTIONS[operation](left, right))
        if (operation, left) in ((ADD, 0), (MULTIPLY, 1)):
            return b
        if (operation, right) in ((ADD, 0), (MULTIPLY, 1)):
            return a
        if (key := (operation, a, b)) not in self._words:
            stage = max(self._stages[a], self._stages[b])
            self._operations[stage] += [operation, self._new_word(key, stage), a, b]
        return self._words[key]

    def _combine(self, operation: int, words: Sequence[int]) -> int:
        """The earliest operands come first, which leaves the least to do in a loop."""
        in_order = sorted(words, key=self._stages.__getitem__)
        return functools.reduce(functools.partial(self.apply, operation), in_order)

    def _atom(self, atom: Atom) -> int:
        if not isinstance(atom, Symbol):
            return self.apply(_OF_OPAQUE[atom.kind], self.word(atom.left), self.word(atom.right))
        if atom not in self._words:
            word = self._new_word(atom, self._stage_of_symbol.get(atom, 0))
            if atom not in self._stage_of_symbol:
                self._given[atom] = word
        return self._words[atom]

    def _new_word(self, key: object, stage: int) -> int:
        word = self._words[key] = len(self._stages)
        self._stages.append(stage)
        return word

    def operations_after(self, symbol: Symbol) -> list[int]:
        """The operations to run once a late symbol has been bound."""
        return self._operations[self._stage_of_symbol[symbol]]

    def evaluator(self, evaluate: Callable[[int, int, int], int]) -> Evaluator:
        """`evaluate` is the native `EVALUATE`. The table must be complete."""
        operations = np.array(self._operations[0], np.int64)
        initial = as_words(self._constants.get(word, 0) for word in range(len(self)))
        is_exact = all(map(fits, self._constants.values()))

        def words_for(sizes: Mapping[Symbol, int]) -> tuple[Array, list[int] | None]:
            words, given = initial.copy(), [sizes[x] for x in self._given]
            if is_exact and all(map(fits, given)):
                words[list(self._given.values())] = given
                if not evaluate(operations.ctypes.data, len(operations), words.ctypes.data):
                    return words, None
            values = self.exact(words, sizes)
            return as_words(values), values

        return words_for

    def late_values(self, words: Array) -> dict[Symbol, int]:
        return {symbol: words.item(word) for symbol, word in self._late.items()}

    def exact(self, words: Array, sizes: Mapping[Symbol, int]) -> list[int]:
        """The value of each word, from `sizes` and the late symbols' values in `words`."""
        values: list[int] = words.tolist()
        for word, value in self._constants.items():
            values[word] = value
        for symbol, word in self._given.items():
            values[word] = sizes[symbol]
        for stage in self._operations:
            for at in range(0, len(stage), OPERATION_WORDS):
                operation, result, a, b = stage[at : at + OPERATION_WORDS]
                values[result] = _FUNCTIONS[operation](values[a], values[b])
        return values


def define_evaluate(module: Module) -> None:
    """Define the interpreter. It takes the table's length in words, and returns 1 if it gave up."""
    code = module.function(EVALUATE, "ptr %operations, i64 %length, ptr %words", returns="i64")

    def give_up_if(condition: str) -> None:
        with code.when(condition):
            code.leave("i64 1")

    def run(operation: int) -> None:
        code.set_word("%words", result, emit_operation(operation, a, b, give_up_if))

    with code.range(0, code.int("%length"), OPERATION_WORDS) as at:
        kind, result, *operands = (code.word("%operations", at + i) for i in range(OPERATION_WORDS))
        a, b = (code.word("%words", x) for x in operands)
        code.switch(kind, {x: functools.partial(run, x) for x in range(len(_FUNCTIONS))})
    code.leave("i64 0")


def emit_operation(operation: int, a: Int, b: Int, give_up_if: Callable[[str], None]) -> Int:
    code = a.code

    def checked(name: str) -> Int:
        pair = code.call("{i64, i1}", f"llvm.{name}.with.overflow.i64", ("i64", a), ("i64", b))
        give_up_if(code.let(f"extractvalue {{i64, i1}} {pair}, 1"))
        return code.int(code.let(f"extractvalue {{i64, i1}} {pair}, 0"))

    give_up_if(a.minimum(b).equals(_UNFIT))
    emitters: dict[int, Callable[[], Int]] = {
        ADD: lambda: checked("sadd"),
        MULTIPLY: lambda: checked("smul"),
        DIVIDE: lambda: _floor_quotient(code, a, b),
        MINIMUM: lambda: a.minimum(b),
        MAXIMUM: lambda: a.maximum(b),
        EQUAL: lambda: code.choose(a.equals(b), 1, 0),
        LESS: lambda: code.choose(a < b, 1, 0),
    }
    return emitters[operation]()


def _floor_quotient(code: Code, a: Int, b: Int) -> Int:
    divisor = code.choose(b.equals(0), 1, b)
    quotient = code.int(code.let(f"sdiv i64 {a}, {divisor}"))
    rest = a - quotient * divisor
    signs_differ = code.int(code.let(f"xor i64 {rest}, {divisor}")) < 0
    was_rounded_up = code.let(f"and i1 {rest.differs(0)}, {signs_differ}")
    return code.choose(b.equals(0), 0, quotient - code.choose(was_rounded_up, 1, 0))
