"""Branches and loops."""

import numpy as np

from nd4j.case import Case, Fault, native, uniform
from nd4j.jvm import java

X, W, ROWS = uniform(2, 3), uniform(3, 3, low=-1, high=1), uniform(4, 3)


CONSTANT_SIDE = Fault(
    "ifCond",
    "A side that reads no variable from outside is chosen whatever the condition is.",
    "With a true condition, `ifCond(test, x, constant)` gives the constant.",
)


def _java_branch(sd, x, test):
    return sd.ifCond(lambda sd: test, lambda sd: sd.math().tanh(x), lambda sd: x.mul(x))


def _branch(sd, x, test):
    return sd.cond(test, lambda: np.tanh(x), lambda: x * x)


def _java_loop(step):
    """`step(sd, i, x, w)` is the next x."""

    def build(sd, x, w, count):
        def body(sd, state):
            i, x, count = state
            return [i.add(1), step(sd, i, x, w), sd.identity(count)]

        start = [sd.constant(np.array(0)), x, count]
        return sd.whileLoop(start, lambda sd, state: state[0].lt(state[2]), body)[1]

    return build


def _loop(step):
    def build(sd, x, w, count):
        return sd.while_loop(
            lambda i, x: i < count, lambda i, x: (i + 1, step(sd, i, x, w)), (0, x)
        )[1]

    return build


def _branching_step(sd, i, x, w):
    return sd.cond(i % 2 == 0, lambda: np.tanh(x @ w), lambda: x + 1)


def _looping_step(sd, i, x, w):
    return _loop(lambda sd, j, x, w: np.tanh(x @ w))(sd, x, w, i)


def _java_loop_in_branch(sd, x, w, count):
    y = _java_loop(lambda sd, i, x, w: x.mmul(w))(sd, x, w, count)
    return sd.ifCond(lambda sd: y.sum().gt(0), lambda sd: y.mul(2), lambda sd: y.neg())


def _loop_in_branch(sd, x, w, count):
    return sd.cond(count > 1, lambda: _looping_step(sd, count, x, w), lambda: -x)


def _numbered_names(sd, x, w, count):
    """As TensorFlow's are."""
    return _looping_step(sd, count, (x + 1).rename("a:0"), (w * 2).rename("a:1"))


def _asserted(sd, x, test):
    y = x.add(1)
    y.addControlDependency(java["transforms.Assert"](sd, test).outputVariable())
    return y


def _scan(sd, x, rows, reverse):
    return sd.scan(lambda c, row: (np.tanh(c + row), (c * row).sum(0)), x, rows, reverse=reverse)


def _loop_gradient(sd, x, rows):
    return sd.grad(_scan(sd, x, rows, False)[1].sum(), [x, rows])


CASES = [
    *(
        Case("op.switch", f"branch-{x}", [X, np.array(x)], _java_branch, _branch)
        for x in (True, False)
    ),
    *(
        Case(
            "op.switch",
            f"own-test-{x}",
            [np.array(x)],
            ours=lambda sd, x: sd.cond(x, lambda: ~x, lambda: x),
        )
        for x in (True, False)
    ),
    *(
        Case(
            "op.switch",
            f"constant-branch-{x}",
            [X, np.array(x)],
            lambda sd, x, test: sd.ifCond(
                lambda sd: test, lambda sd: x, lambda sd: sd.constant(X * 2)
            ),
            lambda sd, x, test: sd.cond(test, lambda: x, lambda: X * 2),
            fault=CONSTANT_SIDE if x else None,
            expected=lambda x, test: np.where(test, x, X * 2),
        )
        for x in (True, False)
    ),
]
for _count in (0, 1, 4):
    _inputs = [X, W, np.array(_count)]
    CASES += [
        Case(
            "op.enter",
            f"loop-{_count}",
            _inputs,
            _java_loop(lambda sd, i, x, w: sd.math().tanh(x.mmul(w))),
            _loop(lambda sd, i, x, w: np.tanh(x @ w)),
        ),
        Case("op.enter", f"branch-after-loop-{_count}", _inputs, _java_loop_in_branch),
        Case("op.enter", f"branch-in-loop-{_count}", _inputs, ours=_loop(_branching_step)),
        Case("op.enter", f"loop-in-loop-{_count}", _inputs, ours=_loop(_looping_step)),
        Case("op.enter", f"names-{_count}", _inputs, ours=_numbered_names),
        Case(
            "op.enter",
            f"invariant-work-{_count}",
            _inputs,
            ours=_loop(lambda sd, i, x, w: x @ (w * 2)),
        ),
        Case(
            "op.enter", f"invariant-result-{_count}", _inputs, ours=_loop(lambda sd, i, x, w: w[:2])
        ),
        Case("op.enter", f"loop-in-branch-{_count}", _inputs, ours=_loop_in_branch),
    ]
_SCANS = {
    "scan": lambda *x: _scan(*x, False),
    "reverse-scan": lambda *x: _scan(*x, True),
    "scan-gradient": _loop_gradient,
}
# Asked for the gradient of these loops, Java never returns.
CASES += [
    Case("op.enter", f"{name}-{rows}", [X, ROWS[:rows]], ours=build, differentiable=False)
    for name, build in _SCANS.items()
    for rows in (0, 1, 4)
]
CASES += [
    Case("op.loop_cond", "true", [np.array(True)], lambda sd, x: native(sd, "loop_cond", [x])),
    Case("op.Assert", "true", [X, np.array(True)], _asserted),
]
