"""Tensor arrays, which we only read, and strings as data."""

import numpy as np

import samediff
from nd4j.case import Case, Fault, uniform
from nd4j.jvm import java

X, Y = uniform(2, 3), uniform(2, 3)
PLACEHOLDER = Fault(
    "TensorArray",
    "Writing a placeholder throws.",
    "The session looks for its array among the results of ops; x.mul(1) can be written.",
)
SCATTER = Fault(
    "TensorArray",
    "scatter ignores the order of the indices.",
    "It writes row indices[i], not row i, at indices[i].",
)
LAST = Fault(
    "TensorArray",
    "itemAtIndex without a position throws.",
    "It reads position -1, for the last, which the session does not take from the end.",
)
REMOVE = Fault(
    "TensorArray",
    "Removing an element from a sequence leaves it empty.",
    "After one of two elements is removed, reading position 0 throws for a list of size 0.",
)
ONE_INDEX = Fault(
    "TensorArray",
    "gather with one index gives the whole array.",
    "Any single index is taken for the -1 that stands for all.",
)


def _written(sd, *items):
    array = sd.tensorArray("DOUBLE")
    flow = array.getVar()
    for position, x in enumerate(items):
        flow = array.write(flow, position, x)
    return array, flow


def _computed(build):
    """Java writes only the results of ops."""
    return lambda sd, *items: build(sd, *(x.mul(1.0) for x in items))


def _after_writes(use):
    return _computed(lambda sd, *items: use(sd, *_written(sd, *items)))


def _stacked(sd, *items):
    array, flow = _written(sd, *items)
    return array.stack(flow)


def _after(flow, result):
    result.addControlDependency(flow)
    return result


def _scattered(sd, x):
    array = sd.tensorArray("DOUBLE")
    return array.stack(array.scatter(array.getVar(), x, [1, 0]))


def _unstacked(sd, x):
    array = sd.tensorArray("DOUBLE")
    return array.gather(array.unstack(array.getVar(), x), [1, 1, 0])


def _split(sd, x):
    array = sd.tensorArray("DOUBLE")
    inputs = [array.getVar(), x, sd.constant(np.int32([1, 1])), array.getVar()]
    return array.stack(java.TensorArraySplit(sd, inputs).outputVariable())


def _sequence(use):
    return _computed(lambda sd, *x: use(sd, java.TensorArray.createTensorArrayFrom(sd, list(x))))


def _removed(sd, sequence):
    rest = java.TensorArray.removeFromTensorArray(sd, sequence, sd.constant(np.int32(0)))
    return java.TensorArray.itemAtIndex(sd, [rest, sd.constant(np.int32(0))])


CASES = [
    # Java declares what it reads through the handle as bool, and so makes no loss of it.
    Case(f"op.{name}", label, [X, Y], _after_writes(use), differentiable=label != "dependency")
    for name, label, use in [
        ("gather_list", "stack", lambda sd, array, flow: array.stack(flow)),
        ("gather_list", "gather", lambda sd, array, flow: array.gather(flow, [1, 0, 1])),
        ("read_list", "dependency", lambda sd, array, flow: _after(flow, array.read(1))),
        ("read_list", "flow", lambda sd, array, flow: array.read(flow, sd.constant(np.int32(1)))),
        ("stack_list", "concat", lambda sd, array, flow: _after(flow, array.concat(flow))),
        ("size_list", "size", lambda sd, array, flow: array.size(flow)),
    ]
]
CASES += [
    Case(
        "op.scatter_list",
        "scatter",
        [X],
        _computed(_scattered),
        fault=SCATTER,
        expected=lambda x: x[::-1],
    ),
    Case("op.scatter_list", "unstack", [X], _computed(_unstacked)),
    Case("op.split_list", "split", [X], _computed(_split)),
    Case(
        "op.gather_list",
        "placeholders",
        [X, Y],
        _stacked,
        fault=PLACEHOLDER,
        expected=lambda *x: np.stack(x),
    ),
    Case(
        "op.gather_list",
        "one",
        [X, Y],
        _after_writes(lambda sd, array, flow: array.gather(flow, [1])),
        fault=ONE_INDEX,
        expected=lambda x, y: y[None],
    ),
    Case(
        "op.read_list",
        "last",
        [X, Y],
        _sequence(lambda sd, x: java.TensorArray.itemAtIndex(sd, [x])),
        fault=LAST,
        expected=lambda x, y: y,
    ),
    Case(
        "op.delete_list",
        "first",
        [X, Y],
        _sequence(_removed),
        fault=REMOVE,
        expected=lambda x, y: y,
    ),
]

# Java keeps only the low byte of each character, so these are ASCII. It cannot gather them.
TEXTS = np.array([["a", "bc"], ["", "def"]], "T")
CASES += [
    Case(
        "samediff.identity",
        "strings",
        [],
        lambda sd: sd.identity(sd.constant(TEXTS)),
        lambda sd: samediff.identity(sd.constant("texts", TEXTS)),
    ),
]
