"""The two meanings of a random program's words: a graph's ops, and plain NumPy."""

from types import SimpleNamespace

import numpy as np

import samediff

_UFUNCS = {"add": np.add, "multiply": np.multiply, "min": np.minimum, "max": np.maximum}


class _At:
    def __init__(self, array):
        self._array = array

    def __getitem__(self, index):
        def assign(values):
            result = self._array.copy()
            result[index] = values
            return result

        def combine_with(ufunc):
            def combine(values):
                result = self._array.copy()
                ufunc.at(result, index, values)
                return result

            return combine

        return SimpleNamespace(set=assign, **{k: combine_with(x) for k, x in _UFUNCS.items()})


def _while_loop(test, body, carries):
    while test(*carries):
        carries = body(*carries)
    return carries


def _scan(body, carries, rows, reverse):
    step, stack = -1 if reverse else 1, []
    for row in rows[::step]:
        carries, result = body(carries, row)
        stack.append(result)
    return carries, np.stack(stack[::step])


NUMPY = {
    "at": _At,
    "concat": np.concatenate,
    "cond": lambda test, then, otherwise: then() if test else otherwise(),
    "cumsum": np.cumsum,
    "scan": _scan,
    "scatter_add": lambda x, index, values: _At(x)[index].add(values),
    "scatter_update": lambda x, index, values: _At(x)[index].set(values),
    "size": np.size,
    "tanh": np.tanh,
    "while_loop": _while_loop,
    "zeros_like": np.zeros_like,
}


def words_of(sd):
    ops = "concat", "cumsum", "scatter_add", "scatter_update", "size", "zeros_like"
    words = {name: getattr(samediff, name) for name in ops}
    words |= {name: getattr(sd, name) for name in ("cond", "scan", "while_loop")}
    return words | {"at": lambda x: x.at, "tanh": np.tanh}


def define(source, words):
    """The function `program` of the source, with these meanings for its words."""
    names = dict(words)
    exec(source, names)
    return names["program"]
