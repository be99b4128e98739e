"""The losses, in each reduction mode and with weights of each shape, and their `_grad` ops."""

import numpy as np
from scipy import special

from nd4j.case import Case, Fault, native, uniform
from nd4j.cases.layers import LOG_SOFTMAX_UNDERFLOW
from nd4j.jvm import java
from samediff import loss

NO_CHAIN_RULE = Fault(
    "absoluteDifference cosineDistance hingeLoss huberLoss l2Loss logLoss logPoisson "
    "meanPairwiseSquaredError meanSquaredError sigmoidCrossEntropy softmaxCrossEntropy "
    "sparseSoftmaxCrossEntropy",
    "The gradient ignores whatever is done with the loss afterwards, such as scaling it.",
    "A loss and twice that loss get the same gradient: the backward ops take no incoming gradient.",
)

NO_OUTPUT_TYPES = Fault(
    "ctcLoss sru sruCell",
    "It cannot be added to a graph.",
    "Java throws that the op did not override `calculateOutputDataTypes`.",
)

PAIR_COUNT = Fault(
    "meanPairwiseSquaredError",
    "It is wrong for more than two axes.",
    "It sums over all of an example but counts only along axis 1, so it can be negative.",
)
ZERO_TIMES_LOG = Fault(
    "logLoss logPoisson",
    "The loss is NaN for a perfect prediction with no epsilon, or for a count of 0 with `full`.",
    "It computes 0 log(0), whose limit is 0. `logLoss(label, predictions)` has no epsilon.",
)
SHUFFLED_INPUTS = Fault(
    "weightedCrossEntropyWithLogits",
    "The class `WeightedCrossEntropyLoss` throws, or gives a wrong loss.",
    "It passes logits, weights and labels to a kernel that takes labels, logits and weights.",
)

MODES = "none", "sum", "mean_by_weight", "mean_by_nonzero_weight_count"
SCORES, TARGETS = uniform(3, 4), uniform(3, 4)
CHANCES, SOFT_LABELS = (uniform(3, 4, low=0, high=1) for _ in range(2))
BINARY, ONE_HOT = (SOFT_LABELS > 0.5).astype(float), np.eye(4)[[2, 0, 3]]
FULL = np.maximum(uniform(3, 4, low=-0.5), 0)
COLUMN, SCALAR = np.array([[0.5], [0], [1.75]]), np.array(0.75)
CUBE, SOFT_CUBE = uniform(2, 3, 4), uniform(2, 3, 4, low=0, high=1)
CASES = []

# By Java's name: ours, the op in a file, the labels, the predictions, and the other settings.
LOSSES = {
    "absoluteDifference": (
        loss.absolute_difference,
        "absolute_difference_loss",
        TARGETS,
        SCORES,
        {},
    ),
    "meanSquaredError": (loss.mean_squared_error, "mean_sqerr_loss", TARGETS, SCORES, {}),
    "hingeLoss": (loss.hinge_loss, "hinge_loss", BINARY, SCORES, {}),
    "huberLoss": (loss.huber_loss, "huber_loss", TARGETS, SCORES, {"delta": 0.75}),
    "logLoss": (loss.log_loss, "log_loss", SOFT_LABELS, CHANCES, {"epsilon": 0.125}),
    "logPoisson": (loss.log_poisson, "log_poisson_loss", abs(TARGETS) * 2, SCORES, {"full": False}),
    "sigmoidCrossEntropy": (
        loss.sigmoid_cross_entropy,
        "sigm_cross_entropy_loss",
        SOFT_LABELS,
        SCORES,
        {"label_smoothing": 0.25},
    ),
    "softmaxCrossEntropy": (
        loss.softmax_cross_entropy,
        "softmax_cross_entropy_loss",
        ONE_HOT,
        SCORES,
        {"label_smoothing": 0.25},
    ),
    "cosineDistance": (loss.cosine_distance, "cosine_distance_loss", TARGETS, SCORES, {"axis": 1}),
    "meanPairwiseSquaredError": (
        loss.mean_pairwise_squared_error,
        "mean_pairwssqerr_loss",
        TARGETS,
        SCORES,
        {},
    ),
}
PER_EXAMPLE = "softmaxCrossEntropy", "cosineDistance", "meanPairwiseSquaredError"


def add(name, label, mode, weights, *, pair=None, settings=None, sides="java ours", **options):
    function, _, *usual, defaults = LOSSES[name]
    settings = defaults | (settings or {})

    # The count jumps where a weight leaves 0, so such weights are not differentiated.
    is_fixed = mode == MODES[3] and weights is not None and not weights.all()
    fixed = weights if is_fixed else None

    def theirs(sd, labels, predictions, weights=None):
        weights = sd.constant(fixed) if is_fixed else weights
        return getattr(sd.loss(), name)(
            labels, predictions, weights, mode.upper(), *settings.values()
        )

    def ours(sd, labels, predictions, weights=fixed):
        if name in PER_EXAMPLE and weights is not None and weights.ndim == predictions.ndim:
            weights = weights.squeeze(settings.get("axis", -1))
        return function(labels, predictions, weights, reduction=mode, **settings)

    inputs = [*(pair or usual), *([] if weights is None or is_fixed else [weights])]
    options.setdefault("same", mode != "none" or name not in PER_EXAMPLE)
    calls = theirs if "java" in sides else None, ours if "ours" in sides else None
    CASES.append(
        Case(
            f"loss.{name}",
            f"{label}-{mode}",
            inputs,
            *calls,
            gradient_fault=NO_CHAIN_RULE,
            **options,
        )
    )


def add_gradient(name, label, mode, weights, *, pair=None, settings=None, **options):
    _, op, *usual, defaults = LOSSES[name]
    numbers = (defaults | (settings or {})).values()
    ints = [MODES.index(mode), *(int(x) for x in numbers if isinstance(x, int))]
    floats = [x for x in numbers if isinstance(x, float)]
    labels, predictions = pair or usual
    CASES.append(
        Case(
            f"op.{op}_grad",
            f"{label}-{mode}",
            [predictions, weights, labels],
            lambda sd, *a: native(sd, f"{op}_grad", a, ints=ints, floats=floats),
            differentiable=False,
            **options,
        )
    )


for name, (_, _, labels, predictions, _) in LOSSES.items():
    each = {"softmaxCrossEntropy": COLUMN[:, 0]}.get(name, COLUMN if name in PER_EXAMPLE else FULL)
    for mode in MODES:
        add(name, "each", mode, COLUMN if mode == "none" and name in PER_EXAMPLE else each)
        add_gradient(name, "each", mode, each)
    add(name, "unweighted", MODES[3], None, pair=[x.astype("f4") for x in (labels, predictions)])
    add(name, "one-example", MODES[3], None, pair=[labels[:1], predictions[:1]])
    add(name, "zero", MODES[2], each * 0, differentiable=False)
    for mode in MODES[2:]:
        add(name, "scalar", mode, SCALAR)
    add_gradient(name, "scalar", MODES[3], SCALAR)
    add(name, "empty", MODES[3], None, pair=[labels[:0], predictions[:0]], sides="ours")
    if name not in PER_EXAMPLE:
        add(name, "column", MODES[3], COLUMN)
        add(name, "row", MODES[2], FULL[:1])
        add(name, "vector", MODES[3], FULL[0], sides="ours")
        add_gradient(name, "column", MODES[2], COLUMN)


def pairwise(labels, predictions):
    errors = (predictions - labels).reshape(len(labels), 1, -1)
    count = errors.shape[2]
    return ((errors - errors.mT) ** 2).sum((1, 2), keepdims=True) / (count * (count - 1) / 2)


for mode in (MODES[0], MODES[3]):
    plain = {"label_smoothing": 0.0}
    add("softmaxCrossEntropy", "column", mode, COLUMN, settings=plain)
    add(
        "softmaxCrossEntropy",
        "cube",
        mode,
        FULL[:2, :3],
        pair=[SOFT_CUBE, CUBE],
        settings=plain,
        same=True,
    )
    add("softmaxCrossEntropy", "smoothed-cube", mode, None, pair=[SOFT_CUBE, CUBE], same=False)
    add("softmaxCrossEntropy", "vector", mode, None, pair=[ONE_HOT[0], SCORES[0]], settings=plain)
    add("cosineDistance", "first", mode, FULL[:1], settings={"axis": 0})
    add("cosineDistance", "negative", mode, None, pair=[SOFT_CUBE, CUBE], settings={"axis": -2})
    add(
        "meanPairwiseSquaredError",
        "cube",
        mode,
        None,
        pair=[SOFT_CUBE, CUBE],
        fault=PAIR_COUNT,
        expected=lambda *a, mode=mode: pairwise(*a) if mode == "none" else pairwise(*a).mean(),
    )
    add("logPoisson", "full", mode, FULL, settings={"full": True}, same=False)
    add("meanSquaredError", "scalars", mode, None, pair=[SCALAR, SCALAR * 3])
add(
    "logPoisson",
    "no-events",
    "none",
    None,
    pair=[TARGETS * 0, SCORES],
    settings={"full": True},
    fault=ZERO_TIMES_LOG,
    expected=lambda _, x: np.exp(x),
    differentiable=False,
)
add(
    "logLoss",
    "certain",
    "none",
    None,
    pair=[BINARY, BINARY],
    settings={"epsilon": 0.0},
    fault=ZERO_TIMES_LOG,
    expected=lambda y, _: y * 0,
    differentiable=False,
)
add_gradient("logPoisson", "full", MODES[1], FULL, settings={"full": True})
for name in ("softmaxCrossEntropy", "sigmoidCrossEntropy"):
    add(name, "large", MODES[0], None, pair=[ONE_HOT, SCORES * 512], differentiable=False)
add(
    "softmaxCrossEntropy",
    "masked",
    MODES[3],
    None,
    pair=[ONE_HOT, np.where(ONE_HOT[::-1] > ONE_HOT, -np.inf, SCORES)],
    settings=plain,
    sides="ours",
    differentiable=False,
)
add(
    "meanSquaredError",
    "missing-labels",
    MODES[3],
    FULL,
    pair=[np.where(FULL, TARGETS, np.nan), SCORES],
    sides="ours",
    differentiable=False,
)
add("meanSquaredError", "scalar-label", MODES[3], None, pair=[SCALAR, SCORES], sides="ours")
add(
    "softmaxCrossEntropy",
    "int-labels",
    MODES[3],
    None,
    pair=[ONE_HOT.astype("i4"), SCORES],
    settings=plain,
)

CLASSES = np.array([[2, 0, 3], [1, 1, 0]])
for label, inputs in {
    "matrix": [SCORES, CLASSES[0]],
    "cube": [CUBE.astype("f4"), CLASSES.astype("i4")],
    "one-example": [SCORES[:1], CLASSES[0, :1]],
}.items():
    CASES += [
        Case(
            "loss.sparseSoftmaxCrossEntropy",
            label,
            inputs,
            lambda sd, *a: sd.loss().sparseSoftmaxCrossEntropy(*a),
            lambda sd, *a: loss.sparse_softmax_cross_entropy(*a),
            gradient_fault=NO_CHAIN_RULE,
        ),
    ]
for axis in (0, -1):
    CASES += [
        Case(
            "op.softmax_cross_entropy_loss_with_logits",
            f"axis{axis}",
            [CUBE, SOFT_CUBE],
            lambda sd, *a, axis=axis: java.SoftmaxCrossEntropyWithLogitsLoss(
                sd, *a, axis
            ).outputVariable(),
            lambda sd, x, y, axis=axis: loss.softmax_cross_entropy(
                y, x, axis=axis, reduction="none"
            ),
            gradient_fault=NO_CHAIN_RULE,
        ),
        Case(
            "op.softmax_cross_entropy_loss_with_logits_grad",
            f"axis{axis}",
            [CUBE, SOFT_CUBE],
            lambda sd, *a, axis=axis: java.SoftmaxCrossEntropyWithLogitsLossBp(
                sd, *a, axis
            ).outputVariables(),
            differentiable=False,
            # Java adds 1e-6 to the denominator of the softmax.
            tolerance=1e-5,
        ),
    ]
for label, x in {"matrix": SCORES, "float32": CUBE.astype("f4"), "scalar": SCALAR}.items():
    CASES.append(
        Case(
            "loss.l2Loss",
            label,
            [x],
            lambda sd, x: sd.loss().l2Loss(x),
            lambda sd, x: loss.l2_loss(x),
            gradient_fault=NO_CHAIN_RULE,
        )
    )
for label, weights in {"scalar": SCALAR, "classes": abs(TARGETS[0])}.items():
    CASES.append(
        Case(
            "loss.weightedCrossEntropyWithLogits",
            label,
            [SOFT_LABELS, SCORES, weights],
            lambda sd, *a: native(sd, "weighted_cross_entropy_with_logits", a),
            lambda sd, *a: loss.weighted_cross_entropy_with_logits(*a),
        )
    )


SEQUENCES = [np.int32([[1, 1], [2, 0]]), uniform(2, 4, 3), np.int32([2, 1]), np.int32([4, 3])]
CASES += [
    Case(
        "op.sparse_softmax_cross_entropy_loss_with_logits_grad",
        "cube",
        [CUBE, CLASSES],
        lambda sd, *a: java.SparseSoftmaxCrossEntropyLossWithLogitsBp(sd, *a).outputVariable(),
        differentiable=False,
    ),
    Case(
        "loss.sparseSoftmaxCrossEntropy",
        "weighted",
        [SCORES, CLASSES[0], COLUMN[:, 0]],
        ours=lambda sd, *a: loss.sparse_softmax_cross_entropy(*a, reduction="mean_by_weight"),
    ),
    Case(
        "loss.sparseSoftmaxCrossEntropy",
        "large",
        [np.array([[0.0, -800], [3, 1]]), np.array([1, 0])],
        lambda sd, *a: sd.loss().sparseSoftmaxCrossEntropy(*a),
        lambda sd, *a: loss.sparse_softmax_cross_entropy(*a),
        fault=LOG_SOFTMAX_UNDERFLOW,
        expected=lambda x, labels: -special.log_softmax(x, 1)[[0, 1], labels],
    ),
    Case(
        "loss.logLoss",
        "default",
        [SOFT_LABELS, CHANCES],
        lambda sd, *a: sd.loss().logLoss(*a),
        gradient_fault=NO_CHAIN_RULE,
    ),
    Case(
        "loss.weightedCrossEntropyWithLogits",
        "class",
        [SOFT_LABELS[0], SCORES[0], CHANCES[0]],
        lambda sd, *a: java.WeightedCrossEntropyLoss(sd, *a).outputVariable(),
        fault=SHUFFLED_INPUTS,
        expected=lambda y, x, w: -w * y * special.log_expit(x) - (1 - y) * special.log_expit(-x),
    ),
    Case(
        "op.ctc_loss",
        "namespace",
        SEQUENCES,
        lambda sd, *a: sd.loss().ctcLoss(*a),
        lambda sd, *a: loss.ctc_loss(*a, batch_first=True, reduction="none"),
        fault=NO_OUTPUT_TYPES,
    ),
]
