"""Writes random programs of updates, loops and branches as Python source, which `dialects` runs.

A name starts with its kind: t is a square table of 4 rows or more, r a row, v a vector of any
length, and i an index from 0 to 3. With so few shapes, programs share most of their kernels.
"""

import re

PARAMETERS = "t0", "t1", "r0", "i0", "ids"
_MAX_DEPTH = 2

# In a template, T, R, V and I each stand for some name of that kind, and M for a way to update.
# W and J repeat the last V and I. No step is likely to give exactly 0.137, where masks jump.
_UPDATES = {
    "t": [
        "at(T)[I].M(tanh(R))",
        "at(T)[I].set(R)",
        "at(T)[I].set(T[J - 1] * 0.5)",
        "at(T)[I].add(T[I])",
        "at(T)[:, I].set(T[I])",
        "at(T)[I, I].M(tanh(R[I]))",
        "at(T)[I, ::-1].set(T[I])",
        "at(T)[1:].set(T[:-1])",
        "at(T)[:-1].add(T[1:])",
        "at(T)[1:-1, 1:-1].M(0.75)",
        "at(T)[::2].M(tanh(R))",
        "at(T)[I : J + 2].M(tanh(R))",
        "at(T)[:I].set(R)",
        "at(T)[ids].M(tanh(T[1:4]))",
        "at(T)[ids].set(T[:3])",
        "at(T)[ids, ids[::-1]].add(R[:3])",
        "at(T)[T > 0.137].set(R[0])",
        "at(T)[R > 0.137].multiply(0.5)",
        "at(T)[I].add(tanh(V.sum()))",
        "scatter_update(T, I, R)",
        "scatter_add(T, ids, T[ids])",
    ],
    "r": ["at(R)[I].M(tanh(R[I - 1]))", "at(R)[ids].add(R[:3])", "at(R)[1:].set(R[:-1])"],
    "v": ["at(V)[:1].set(R[0])", "at(V)[::2].M(0.75)"],
    "i": ["(I + 1) % 4"],
}
_OTHERS = {
    "t": [
        "tanh(T)",
        "T + T",
        "T * tanh(R)",
        "T.T",
        "T - T.T",
        "T[::-1]",
        "T - T[I]",
        "T - T.mean(0)",
        "tanh(T @ T / 8)",
        "cumsum(T, 0) / 16",
        "concat([T[1:], R[None]])",
        "zeros_like(T)",
    ],
    "r": ["T[I]", "T[:, I]", "tanh(R + T[I])", "R[::-1]", "T[ids].mean(0)", "R * tanh(V.sum())"],
    "v": [
        "R[R > 0.137]",
        "T[T > 0.137]",
        "R[:I]",
        "R[I : J + 2]",
        "T[I:, 0]",
        "V[1:]",
        "V[::-1]",
        "V[W > 0.137]",
        "tanh(V)",
        "concat([V, R[:1]])",
        "concat([V, tanh(V[-2:])])",
        "concat([R[:I], V])",
    ],
    "i": ["(R > 0.137).sum() % 4", "3 - I", "size(V) % 4"],
}
_REPEATS = {"W": "V", "J": "I"}
_MODES = "set", "add", "add", "multiply", "min", "max"
_TESTS = "I % 2 == 0", "R[0] > 0.137", "size(V) > 1"
_KINDS = "ttttttrrvvvi"


class ProgramWriter:
    """`source` defines `program`, a function of PARAMETERS that returns a list of float arrays."""

    def __init__(self, random, *, has_weight, is_large):
        self._random, self._is_large = random, is_large
        self._lines, self._count, self._unread = [], len(PARAMETERS), set()
        scope = [*["t_weight"] * has_weight, *PARAMETERS[-2::-1]]
        self._block(scope, 0, random.randint(1, 3))
        floats = [x for x in scope if x[0] != "i"]
        # An older version that is a result too must outlive its updates.
        older = random.choices(floats, k=random.choice([0, 0, 1]))
        self.results = [*(x for x in floats if x in self._unread), *older] or floats[-1:]
        self._write(0, f"return [{', '.join(self.results)}]")
        self.source = "\n".join([f"def program({', '.join(PARAMETERS)}):", *self._lines])

    def _write(self, depth, line):
        self._lines.append("    " * (depth + 1) + line)

    def _new(self, kinds):
        self._count += len(kinds)
        return [f"{kind}{self._count - n}" for n, kind in enumerate(kinds)]

    def _assign(self, scope, depth, names, expression):
        self._write(depth, f"{', '.join(names)} = {expression}")
        scope += names
        self._unread.update(names)

    def _pick(self, scope, kind):
        names = [x for x in scope if x[0] == kind]
        if not names:
            return self._fill(scope, self._random.choice(["R[R > 0.137]", "R[:I]", "R[:2]"]))
        name = names[-1] if self._random.random() < 0.6 else self._random.choice(names)
        self._unread.discard(name)
        return name

    def _fill(self, scope, template):
        chosen = {}

        def choose(match):
            if (letter := match[0]) == "M":
                return self._random.choice(_MODES)
            if letter in _REPEATS:
                return chosen[_REPEATS[letter]]
            chosen[letter] = self._pick(scope, letter.lower())
            return chosen[letter]

        return re.sub(r"(?<!\.)\b[TRVIWJ]\b|\bM\b", choose, template)

    def _block(self, scope, depth, length, kinds=_KINDS):
        for _ in range(length):
            if depth < _MAX_DEPTH and self._random.random() < (0.15 if depth else 0.35):
                controls = self._while_loop, self._while_loop, self._scan, self._branch
                self._random.choice(controls)(scope, depth)
            else:
                self._statement(scope, depth, self._random.choice(kinds))

    def _statement(self, scope, depth, kind):
        is_update = self._random.random() < (0.7 if kind == "t" else 0.3)
        template = self._random.choice((_UPDATES if is_update else _OTHERS)[kind])
        self._assign(scope, depth, self._new(kind), self._fill(scope, template))

    def _carried_kinds(self):
        return self._random.choices(_KINDS, k=self._random.choice([1, 1, 2, 2, 3]))

    def _body(self, scope, depth, carries):
        """Writes a loop's statements, and gives the next value of each carry."""
        self._block(scope, depth, self._random.randint(1, 2), [x[0] for x in carries])
        following = []
        for carry in carries:
            fresh = [x for x in scope if x[0] == carry[0] and x in self._unread]
            others = [x for x in carries if x[0] == carry[0] and x != carry]
            if fresh and self._random.random() < 0.9:
                following.append(fresh[-1])
            else:
                # It is unchanged, swapped, or replaced by anything in scope.
                following.append(
                    self._random.choice([carry, *others * 2, self._pick(scope, carry[0])])
                )
            self._unread.discard(following[-1])
        return ", ".join(following)

    def _while_loop(self, scope, depth):
        kinds = self._carried_kinds()
        first = ", ".join(self._pick(scope, kind) for kind in kinds)
        name, counter, *carries = self._new(["body", "i", *kinds])
        parameters = ", ".join([counter, *carries])
        self._write(depth, f"def {name}({parameters}):")
        following = self._body([*scope, *carries, counter], depth + 1, carries)
        self._write(depth + 1, f"return {counter} + 1, {following}")
        limit = self._fill(scope, self._random.choice(["3", "4", "I"]))
        test = f"{counter} < {limit}"
        if "t" in kinds and self._random.random() < 0.2:
            test = f"({test}) & ({carries[kinds.index('t')]}[0, 0] < 1.137)"
        loop = f"while_loop(lambda {parameters}: {test}, {name}, (0, {first}))"
        self._assign(scope, depth, self._new(kinds), f"{loop}[{'1:' if kinds[1:] else 1}]")

    def _scan(self, scope, depth):
        kinds = self._carried_kinds()
        first = ", ".join(self._pick(scope, kind) for kind in kinds)
        name, row, *carries = self._new(["body", "r", *kinds])
        self._write(depth, f"def {name}(carries, {row}):")
        self._write(depth + 1, f"[{', '.join(carries)}] = carries")
        inner = [*scope, row, *carries]
        following = self._body(inner, depth + 1, carries)
        stacked = self._fill(inner, self._random.choice(["R", "T[I]"]))
        self._write(depth + 1, f"return [{following}], {stacked}")
        is_whole = not depth and not self._is_large and self._random.random() < 0.5
        rows = self._fill(scope, "T" if is_whole else "T[:3]")
        reverse = self._random.random() < 0.3
        *lasts, stack = self._new([*kinds, "t" if is_whole else "stack"])
        scan = f"scan({name}, [{first}], {rows}, reverse={reverse})"
        self._write(depth, f"[{', '.join(lasts)}], {stack} = {scan}")
        scope += [stack] * is_whole + lasts
        self._unread.update(lasts, [stack] * (self._random.random() < 0.7))
        if not is_whole and stack in self._unread:
            self._assign(scope, depth, self._new("t"), self._fill(scope, f"at(T)[:3].set({stack})"))

    def _branch(self, scope, depth):
        kinds, names = self._carried_kinds()[:2], self._new(["then", "otherwise"])
        for name in names:
            self._write(depth, f"def {name}():")
            inner = list(scope)
            self._block(inner, depth + 1, self._random.randint(name == names[0], 1), kinds)
            self._write(depth + 1, f"return {', '.join(self._pick(inner, x) for x in kinds)}")
        test = self._fill(scope, self._random.choice(_TESTS))
        self._assign(scope, depth, self._new(kinds), f"cond({test}, {', '.join(names)})")
