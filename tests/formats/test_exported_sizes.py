"""Sizes that are decided while running, and their gradients, in exported ONNX and .fb files."""

import numpy as np
import pytest
from exporting import assert_same, exported

import samediff
from samediff import SameDiff

ROWS = np.random.default_rng(0).normal(size=(5, 3))
VECTOR = np.array([0.3, -0.7, 1.2, -0.1, 0.9, -1.4, 0.6])


class Python:
    """Control flow with the same interface, so that NumPy gives each program's expected result."""

    @staticmethod
    def cond(test, then, otherwise):
        return then() if test else otherwise()

    @staticmethod
    def while_loop(test, step, state):
        while test(*state):
            state = step(*state)
        return state

    @staticmethod
    def scan(step, carry, xs, reverse=False):
        order, ys = -1 if reverse else 1, []
        for x in xs[::order]:
            carry, y = step(carry, x)
            ys.append(y)
        return carry, np.array(ys[::order])


def repeated(lib, count, step, first):
    return lib.while_loop(lambda i, c: i < count, lambda i, c: (i + 1, step(i, c)), (0, first))[1]


def masks_in_a_scan(lib, x, n):
    return lib.scan(lambda c, r: (c / 2 + (r[r > 0] ** 2).sum(), c + r[r < 0].sum()), 0.0, x)[1]


def windows(lib, x, n):
    return repeated(lib, 3 * n, lambda i, c: np.tanh(c) + (x[i : i + 2] ** 2).sum(), 0.0)


def growing(lib, x, n):
    return repeated(lib, n, lambda i, c: np.concatenate([np.tanh(c), c[-1:] * 2]), x)


def doubling(lib, x, n):
    return repeated(lib, n, lambda i, c: np.concatenate([np.tanh(c), c]) * x.sum(), x)


def shrinking(lib, x, n):
    return lib.scan(lambda c, low: (c[c > low] * 1.1, low), x, np.array([-1, -0.5, 0.4]))[0]


def broadcasting(lib, x, n):
    return repeated(lib, n, lambda i, c: np.tanh(c + x), x[:1])


def broadcasting_masks(lib, x, n):
    return repeated(lib, n, lambda i, c: c + (x[x > c] * x[x >= x.max()]).sum() / 9, 0.0)


def branches(lib, x, n):
    return lib.cond(x[0] > 0, lambda: x[x > 0] ** 2, lambda: np.sin(x[:n]))


def ragged_rows(lib, x, n):
    return lib.scan(lambda c, r: (c, r[r > r.min()] ** 2), 0.0, x, reverse=True)[1]


def mask_in_the_test(lib, x, n):
    return lib.while_loop(lambda c: abs(c[c < 1]).sum() > 1.05, lambda c: (np.sin(c) / 2,), (x,))[0]


def nested(lib, x, n):
    def step(total, r):
        grown = repeated(lib, n, lambda i, c: np.concatenate([np.sin(c), c[c > 0.5]]), r[r > 0])
        return total + (grown**2).sum() / 10, total

    return lib.scan(step, 0.0, x)[0]


def written(x, index, value):
    if isinstance(x, samediff.Variable):
        return x.at[index].set(value)
    x = x.copy()
    x[index] = value
    return x


def writing_rows(lib, x, n):
    return repeated(lib, n, lambda i, c: written(c, i, np.sin(c[i - 1] * c[i])), x)


def writing_blocks(lib, x, n):
    return written(x, np.s_[n:, ::-2], np.sin(x[n:, :2]))


PROGRAMS = {
    **dict.fromkeys([masks_in_a_scan, broadcasting, ragged_rows, nested], ROWS),
    **dict.fromkeys([writing_rows, writing_blocks], ROWS),
    **dict.fromkeys([windows, growing, doubling, shrinking, broadcasting_masks], VECTOR),
    **dict.fromkeys([branches, mask_in_the_test], VECTOR),
}


def built(program):
    """A graph, with the program's result and the gradient of the sum of its sines."""
    sd, shape = SameDiff(backend="reference"), (None, *PROGRAMS[program].shape[1:])
    x, n = sd.placeholder("x", "float64", shape), sd.placeholder("n", "int64", ())
    y = samediff.identity(program(sd, x, n), name="y")
    return sd, [y, sd.grad(np.sin(y).sum(), x).rename("slope")]


def assert_right(program, run):
    example = PROGRAMS[program]
    for x, n in [(example, 3), (-example[:2], 1), (-abs(example), 2), (example, 0)]:
        steps = np.eye(x.size).reshape(-1, *x.shape) * 1e-6
        above, below = (
            np.array([np.sin(program(Python, x + step, n)).sum() for step in each])
            for each in (steps, -steps)
        )
        expected = program(Python, x, n), (above - below).reshape(x.shape) / 2e-6
        assert_same(run({"x": x, "n": np.int64(n)}), expected, 1e-7)


def loaded(path):
    sd = samediff.load(path, backend="reference")
    return lambda feeds: sd.output({x: feeds[x] for x in sd.inputs}, ["y", "slope"]).values()


@pytest.mark.parametrize("program", PROGRAMS)
def test_in_onnxruntime(program, tmp_path):
    assert_right(program, exported(*built(program), tmp_path))


@pytest.mark.parametrize("name", ["m.onnx", "m.fb"])
@pytest.mark.parametrize("program", [broadcasting, ragged_rows, writing_blocks, shrinking])
def test_loaded_again(program, name, tmp_path):
    sd, outputs = built(program)
    sd.save(tmp_path / name, outputs=outputs)
    assert_right(program, loaded(tmp_path / name))
