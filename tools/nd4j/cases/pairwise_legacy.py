"""Legacy ops of two tensors, and `compat_sparse_to_dense`."""

import numpy as np

from nd4j.case import Case, Fault, uniform
from nd4j.cases.pairwise import MOD_GRADIENT
from nd4j.jvm import java

NOT_RUN = Fault(
    "PowPairwise RemainderOp Set",
    "A graph with one of these is saved, but cannot run. The ONNX importer makes the first of Pow.",
    "They throw, since their classes do not compute the shape of the result.",
)
COPY = Fault(
    "CopyOp",
    "With one input, as the TensorFlow importer makes it, it gives the sign.",
    "The copy of -7.5 is -1: its number, 1, is that of `sign` among the ops of one input.",
)
EPS = Fault("Eps", "It is true whatever the operands.", "1.5 is said to be within 1e-5 of 2.")
SPARSE_BITS = Fault(
    "CompatSparseToDense",
    "The result has the dtype of the indices, and holds the bits of the values.",
    "With int64 indices, the value 5.5 becomes 4617878467915022336.",
)

X, Y = uniform(2, 3, low=-4, high=4), uniform(2, 3)


def _imported(sd, name, inputs):
    """As the importers make it. After the constructor for two variables, Java cannot save."""
    op = java[name]()
    op.setSameDiff(sd)
    op.setOwnName(None)
    op.setInstanceId()
    sd.addArgsFor(list(inputs), op)
    return op.outputVariable()


def _legacy(op, name, inputs, expected, **settings):
    return Case(
        f"op.{op}",
        f"{len(inputs)}-{inputs[0].dtype}",
        inputs,
        lambda sd, *given: _imported(sd, name, given),
        expected=expected,
        **settings,
    )


def _sparse(label, values, *default, **settings):
    def dense(indices, shape, values, default=0):
        result = np.full(shape, default, indices.dtype)
        result[tuple(indices.T)] = values
        return result

    return Case(
        "op.compat_sparse_to_dense",
        label,
        [np.int64([[0, 1], [1, 2], [1, 0]]), np.int64([2, 3]), values, *default],
        lambda sd, *given: java.CompatSparseToDense(sd, *given).outputVariable(),
        expected=dense,
        **settings,
    )


_WHOLE = [np.int32([7, -7, 7, -7]), np.int32([2, 9, -2, -2])]
CASES = [
    _legacy("max_pairwise", "transforms.same.Max", [X, Y], np.maximum),
    _legacy("max_pairwise", "transforms.same.Max", _WHOLE, np.maximum),
    _legacy("min_pairwise", "transforms.same.Min", [X, Y], np.minimum),
    _legacy("min_pairwise", "transforms.same.Min", _WHOLE, np.minimum),
    _legacy(
        "amax_pairwise",
        "transforms.same.AMax",
        [X, Y],
        lambda x, y: np.where(abs(x) > abs(y), x, y),
    ),
    _legacy(
        "amin_pairwise",
        "transforms.same.AMin",
        [X, Y],
        lambda x, y: np.where(abs(x) < abs(y), x, y),
    ),
    _legacy("fmod", "FModOp", [X, Y], np.fmod, gradient_fault=MOD_GRADIENT),
    _legacy("fmod", "FModOp", _WHOLE, np.fmod),
    _legacy("copy", "CopyOp", [X, Y], lambda x, y: y),
    _legacy("copy", "CopyOp", [X], lambda x: x, fault=COPY),
    _legacy("set", "pairwise.Set", [X], lambda x: x, fault=NOT_RUN),
    _legacy("set", "pairwise.Set", [X, Y], lambda x, y: y, fault=NOT_RUN),
    _legacy("pow_pairwise", "PowPairwise", [abs(X), Y], np.power, fault=NOT_RUN),
    _legacy("remainder", "RemainderOp", [X, Y], lambda x, y: x - y * np.rint(x / y), fault=NOT_RUN),
    Case(
        "op.eps",
        "tolerance",
        [np.array([1.5, 1, -3, 0]), np.array([2, 1.125, -3, -0.5])],
        lambda sd, x, y: java.Eps(sd, x, y, [0.25]).outputVariable(),
        fault=EPS,
        expected=lambda x, y: abs(x - y) <= 0.25,
    ),
    _sparse("zeros", np.int64([5, 6, -7])),
    _sparse("default", np.int64([5, 6, -7]), np.array(9)),
    _sparse("floats", np.array([5.0, 6, -7]), np.array(9.0), fault=SPARSE_BITS),
]
