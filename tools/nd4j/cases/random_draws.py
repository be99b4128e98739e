"""Random ops, which are held to the moments and the support of their distributions."""

import numpy as np
import scipy.stats

from nd4j.case import Fault, uniform
from nd4j.case_list import CaseList
from nd4j.jvm import java

SHAPE, X = [40, 50], uniform(6, 5)
CASES = CaseList()
case = CASES.case


def moments(mean, stddev, low=-np.inf, high=np.inf, whole=False):
    """Within six standard errors, which chance exceeds less than once in a million runs."""

    def holds(outputs, *inputs):
        x = outputs[0].astype(float)
        assert low <= x.min() <= x.max() <= high
        assert not whole or (x == x.round()).all()
        assert abs(x.mean() - mean) < 6 * stddev / x.size**0.5, x.mean()
        squares = (x - mean) ** 2
        assert abs(squares.mean() - stddev**2) < 6 * squares.std() / x.size**0.5, x.std()

    return holds


LOG_NORMAL_MEAN = np.exp(0.5 + 0.25**2 / 2)
DISTRIBUTIONS = {
    "uniform": ("uniform", [-1.0, 3.0], moments(1, 4 / 12**0.5, -1, 3)),
    "normal": ("normal", [1.0, 2.0], moments(1, 2)),
    "logNormal": (
        "log_normal",
        [0.5, 0.25],
        moments(LOG_NORMAL_MEAN, LOG_NORMAL_MEAN * np.expm1(0.25**2) ** 0.5, 0),
    ),
    "normalTruncated": ("normal_truncated", [1.0, 2.0], moments(1, 2 * 0.8796, -3, 5)),
    "bernoulli": ("bernoulli", [0.25], moments(0.25, 0.1875**0.5, 0, 1, whole=True)),
    "binomial": ("binomial", [8, 0.25], moments(2, 1.5**0.5, 0, 8, whole=True)),
    "exponential": ("exponential", [4.0], moments(0.25, 0.25, 0)),
}
for method, (name, numbers, holds) in DISTRIBUTIONS.items():
    # Java declares these as float64, whatever it is asked for.
    is_wide = method in ("binomial", "normalTruncated")

    def theirs(sd, method=method, numbers=numbers, dtype="DOUBLE" if is_wide else "FLOAT"):
        return getattr(sd.random(), method)(*numbers, dtype, SHAPE)

    def ours(sd, shape=SHAPE, dtype="float32", name=name, numbers=numbers):
        return getattr(sd.random, name)(*numbers, shape, dtype=dtype)

    op = f"random.{method}"
    case(op, "float32", [], None if is_wide else theirs, ours, holds=holds)
    case(
        op,
        "float64",
        [],
        theirs if method == "binomial" else None,
        lambda sd, draw=ours: draw(sd, dtype="float64"),
        holds=holds,
    )
    if method in ("uniform", "normal", "bernoulli", "exponential"):
        case(
            op,
            "shape-input",
            [np.array(SHAPE)],
            ours=lambda sd, shape, draw=ours: draw(sd, shape, "float64"),
            holds=holds,
        )
    if method in ("bernoulli", "binomial"):
        case(op, "int32", [], ours=lambda sd, draw=ours: draw(sd, dtype="int32"), holds=holds)
case(
    "random.normalTruncated",
    "double",
    [],
    lambda sd: sd.random().normalTruncated(1.0, 2.0, "DOUBLE", SHAPE),
    holds=DISTRIBUTIONS["normalTruncated"][2],
    fault=Fault(
        "normalTruncated",
        "It draws FLOAT into a variable that is declared DOUBLE.",
        "Asked for DOUBLE, the array that comes out is FLOAT.",
    ),
    expected=lambda: scipy.stats.truncnorm(-2, 2, 1, 2).rvs(SHAPE, random_state=0).round(2),
)

for name, cls, arguments, holds in [
    ("randomuniform", "DistributionUniform", [-1.0, 3.0], DISTRIBUTIONS["uniform"][2]),
    ("randomnormal", "RandomNormal", [1.0, 2.0], DISTRIBUTIONS["normal"][2]),
    ("random_bernoulli", "RandomBernoulli", [0.25], DISTRIBUTIONS["bernoulli"][2]),
]:
    case(
        f"op.{name}",
        "class",
        [np.array(SHAPE)],
        lambda sd, shape, cls=cls, a=arguments: java[cls](sd, shape, *a).outputVariable(),
        holds=holds,
    )
case(
    "op.random_normal",
    "standard",
    [np.array(SHAPE)],
    lambda sd, shape: java.RandomStandardNormal(sd, [shape]).outputVariable(),
    holds=moments(0, 1),
)
case(
    "op.random_gamma",
    "rate",
    [np.array(SHAPE), np.float32([3]), np.float32([2])],
    lambda sd, *x: java.RandomGamma(sd, *x, []).outputVariable(),
    holds=moments(1.5, 3**0.5 / 2, 0),
)
case(
    "op.random_poisson",
    "rate",
    [np.array(SHAPE), np.float32([3])],
    lambda sd, *x: java.RandomPoisson(sd, *x, []).outputVariable(),
    holds=moments(3, 3**0.5, 0, whole=True),
)
LOGITS = np.log(np.float32([[1, 2, 5], [1, 2, 5]]))
for ints, logits in [([0], LOGITS), ([], LOGITS.T)]:
    CASES.imported(
        "random_multinomial",
        "rows" if ints else "columns",
        [logits, np.int32(1000)],
        ints=ints,
        dtypes=["int64"],
        holds=moments(1.5, 0.5**0.5, 0, 2, whole=True),
    )


def is_shuffled(outputs, x):
    assert sorted(outputs[0].tolist()) == sorted(x.tolist())
    assert (outputs[0] != x).any()


case(
    "op.random_shuffle",
    "rows",
    [X.reshape(15, 2)],
    lambda sd, x: java.RandomShuffle(sd, x, []).outputVariable(),
    holds=is_shuffled,
)
