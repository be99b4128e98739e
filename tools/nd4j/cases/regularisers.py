"""Dropout and fake quantisation."""

import numpy as np

from nd4j.case import Case, Fault, uniform
from nd4j.jvm import java
from samediff import nn

ONLY_FLOAT32 = Fault(
    "dropoutInverted",
    "It gives nonsense for float64.",
    "With a probability of 0.5, ones become 0 or 3.75, where they should become 0 or 2.",
)
ONES = np.ones((20, 30), "f4")
X = uniform(3, 4, dtype="f4")
LOW, HIGH = np.float32([-1, -0.3, 0.2, -1.5]), np.float32([1.1, 1.3, 1.7, -0.25])


def keeps(share, value):
    def holds(outputs, x):
        (y,) = outputs
        np.testing.assert_allclose(y[y != 0], value, rtol=1e-6)
        # More than five standard deviations.
        assert abs((y != 0).mean() - share) < 0.1

    return holds


CASES = [
    Case(
        "nn.dropout",
        "unscaled",
        [ONES],
        lambda sd, x: sd.nn().dropout(x, 0.75),
        holds=keeps(0.75, 1),
    ),
    Case("nn.dropout", "keep-all", [X], lambda sd, x: sd.nn().dropout(x, 1.0)),
    Case(
        "op.dropout_inverted",
        "scaled",
        [ONES],
        lambda sd, x: sd.nn().dropoutInverted(x, 0.75),
        holds=keeps(0.75, 4 / 3),
    ),
    Case(
        "op.dropout_inverted",
        "float64",
        [X.astype("f8")],
        lambda sd, x: sd.nn().dropoutInverted(x, 1.0),
        fault=ONLY_FLOAT32,
        expected=np.float32,
        differentiable=False,
    ),
    Case("nn.dropout", "inference", [X], ours=lambda sd, x: nn.dropout(x, 0.25)),
    Case("nn.dropout", "drop-none", [X], ours=lambda sd, x: nn.dropout(x, 0.0, training=True)),
    Case("nn.dropout", "drop-all", [X], ours=lambda sd, x: nn.dropout(x, 1.0, training=True)),
    Case(
        "nn.dropout",
        "training",
        [ONES.astype("f8")],
        ours=lambda sd, x: nn.dropout(x, 0.25, training=True),
        holds=keeps(0.75, 4 / 3),
    ),
]


def quantisation(label, x, bits, narrow):
    def add(op, inputs, theirs, ours=None):
        inputs = [each.astype(x.dtype) for each in inputs]
        CASES.append(Case(op, label, inputs, theirs, ours, differentiable=False))

    def ours(sd, *inputs):
        return nn.fake_quant_with_min_max_vars_per_channel(
            *inputs, num_bits=bits, narrow_range=narrow
        )

    add(
        "nn.FakeQuantWithMinMaxVarsPerChannel",
        [x, LOW, HIGH],
        lambda sd, *a: java.FakeQuantWithMinMaxVarsPerChannel(
            sd, *a, bits, narrow
        ).outputVariable(),
        ours,
    )
    add(
        "op.fake_quant_with_min_max_vars",
        [x, np.array(-0.75), np.array(1.25)],
        lambda sd, *a: java.FakeQuantWithMinMaxVars(sd, *a, narrow, bits).outputVariable(),
        ours,
    )
    add(
        "op.fake_quant_with_min_max_args",
        [x],
        lambda sd, x: java.FakeQuantWithMinMaxArgs(
            sd, x, -0.75, 1.25, narrow, bits
        ).outputVariable(),
    )


quantisation("default", X, 8, False)
quantisation("narrow", uniform(2, 3, 4, dtype="f4"), 3, True)
quantisation("float64", X.astype("f8"), 4, False)
