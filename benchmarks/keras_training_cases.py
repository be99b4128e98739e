"""Small compiled models for `check_keras_training.py`. `peer` is Keras 3 or tf-keras."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

ROWS, STEPS, CLASSES = 6, 4, 3


class Case(NamedTuple):
    model: Any
    # Makes the inputs, the labels and the sample weights of a batch, each a list.
    batch: Any


def one_hot(random, shape):
    return np.eye(CLASSES, dtype="float32")[random.integers(CLASSES, size=shape)]


LABELS = {
    "real": lambda random, shape: random.normal(size=(*shape, CLASSES)).astype("float32"),
    "positive": lambda random, shape: random.random((*shape, CLASSES), "float32") + 0.1,
    "one-hot": one_hot,
    "classes": lambda random, shape: random.integers(CLASSES, size=shape),
    "column": lambda random, shape: random.integers(CLASSES, size=(*shape, 1)),
    "text": lambda random, shape: random.integers(1, CLASSES, size=(ROWS, 2)) * [1, 0],
}


def dense(
    peer, optimizer="sgd", loss="mse", activation=None, labels="real", weighted=False, **hidden
):
    layers = [peer.layers.Dense(5, "tanh", **hidden), peer.layers.Dense(CLASSES, activation)]
    model = peer.Sequential([peer.Input((4,)), *layers])
    model.compile(optimizer, loss, run_eagerly=True)

    def batch(random):
        weights = [random.random(ROWS, "float32") * (np.arange(ROWS) > 0)] * weighted
        return [random.normal(size=(ROWS, 4))], [LABELS[labels](random, (ROWS,))], weights

    return Case(model, batch)


def sequences(peer, loss, activation, labels, weighted=False, masked=True, recurrent=True):
    ids = peer.Input((STEPS,), dtype="int32")
    x = peer.layers.Embedding(9, 4, mask_zero=masked, embeddings_regularizer="l2")(ids)
    inner = peer.layers.GRU(3, return_sequences=True, recurrent_regularizer="l1")
    x = peer.layers.Bidirectional(inner)(x) if recurrent else x
    model = peer.Model(ids, peer.layers.Dense(CLASSES, activation)(x))
    model.compile(peer.optimizers.Adam(0.01, epsilon=1e-3), loss, run_eagerly=True)

    def batch(random):
        is_present = np.arange(STEPS) < random.integers(1, STEPS + 1, size=(ROWS, 1))
        tokens = (random.integers(1, 9, size=(ROWS, STEPS)) * is_present).astype("int32")
        weights = [random.random((ROWS, STEPS), "float32")] * weighted
        return [tokens], [LABELS[labels](random, (ROWS, STEPS))], weights

    return Case(model, batch)


def heads(peer, by_name):
    """Two outputs, a nested model that is called twice, attention and a frozen layer."""
    x = peer.Input((STEPS, 4))
    shared = peer.Sequential(
        [peer.Input((STEPS, 4)), peer.layers.BatchNormalization(), peer.layers.Dense(4, "tanh")]
    )
    h = shared(peer.layers.Dense(4, trainable=False, kernel_regularizer="l2")(shared(x)))
    h = peer.layers.MultiHeadAttention(2, 2, kernel_regularizer="l2")(h, h)
    h = peer.layers.DepthwiseConv1D(2, depthwise_regularizer="l2", depthwise_constraint="non_neg")(
        h
    )
    h = peer.layers.ActivityRegularization(l1=0.01, l2=0.02)(peer.layers.Flatten()(h))
    outputs = [
        peer.layers.Dense(1, "sigmoid", name="z")(h),
        peer.layers.Dense(CLASSES, name="a")(h),
    ]
    model, losses, factors = (
        peer.Model(x, outputs),
        ["binary_crossentropy", peer.losses.Huber()],
        [2, 0.5],
    )
    if by_name:
        losses, factors = (dict(zip("za", each, strict=True)) for each in (losses, factors))
    optimizer = peer.optimizers.Adam(0.01, epsilon=1e-3)
    model.compile(optimizer, losses, loss_weights=factors, run_eagerly=True)

    def batch(random):
        labels = [random.integers(2, size=ROWS).astype("float32"), LABELS["real"](random, (ROWS,))]
        return [random.normal(size=(ROWS, STEPS, 4))], labels, []

    return Case(model, batch)


SMOOTH, LOGITS = {"label_smoothing": 0.2}, {"from_logits": True}
# A function's name or a class and its arguments, the last activation, and the kind of labels.
LOSSES = [
    *((x, None, "real") for x in ("mse", "mae", "mape", "huber", "log_cosh")),
    *((x, None, "real") for x in ("cosine_similarity", "hinge")),
    *((x, "softplus", "positive") for x in ("msle", "poisson", "kld")),
    *((x, None, "one-hot") for x in ("hinge", "squared_hinge", "categorical_hinge")),
    *(
        (f"{kind}_crossentropy", activation, labels)
        for activation in ("softmax", "sigmoid", "hard_sigmoid")
        for kind, labels in [
            ("binary", "one-hot"),
            ("categorical", "one-hot"),
            ("sparse_categorical", "column" if activation == "softmax" else "classes"),
        ]
    ),
    *((("MeanSquaredError", {"reduction": x}), None, "real") for x in ("sum", "none")),
    (("MeanAbsoluteError", {"reduction": "mean_with_sample_weight"}), None, "real"),
    (("Huber", {"delta": 0.3}), None, "real"),
    (("BinaryCrossentropy", SMOOTH | LOGITS), None, "one-hot"),
    (("CategoricalCrossentropy", SMOOTH | LOGITS), None, "one-hot"),
    (("CategoricalCrossentropy", LOGITS), "softmax", "one-hot"),
    (("SparseCategoricalCrossentropy", LOGITS | {"ignore_class": 1}), None, "classes"),
    (("SparseCategoricalCrossentropy", SMOOTH), "softmax", "classes"),
    (("BinaryFocalCrossentropy", SMOOTH | LOGITS), None, "one-hot"),
    (("BinaryFocalCrossentropy", {"apply_class_balancing": True}), "sigmoid", "one-hot"),
    (("CategoricalFocalCrossentropy", SMOOTH | {"alpha": [0.2, 0.3, 0.5]}), "softmax", "one-hot"),
    (("SparseCategoricalFocalCrossentropy", LOGITS | {"ignore_class": 1}), None, "classes"),
    (("CategoricalGeneralizedCrossEntropy", {"q": 0.7}), "softmax", "classes"),
    (("Dice", {"axis": [1]}), "sigmoid", "one-hot"),
    (("Tversky", {"alpha": 0.3}), "sigmoid", "one-hot"),
    (("Circle", {"gamma": 2.0}), "softsign", "classes"),
]
# A large epsilon shows where it is added.
EPSILON = {"epsilon": 0.01}
OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.8}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "clipvalue": 0.05}),
    ("SGD", {"clipnorm": 0.1, "weight_decay": 0.1}),
    ("SGD", {"global_clipnorm": 0.1}),
    ("SGD", {"decay": 0.3}),
    ("RMSprop", EPSILON),
    ("RMSprop", EPSILON | {"centered": True}),
    ("RMSprop", EPSILON | {"centered": True, "momentum": 0.5}),
    ("Adam", {}),
    ("Adam", EPSILON | {"amsgrad": True, "beta_2": 0.5}),
    ("Adam", EPSILON | {"gradient_accumulation_steps": 2, "clipnorm": 0.1}),
    ("AdamW", {"weight_decay": 0.5}),
    *((name, EPSILON) for name in ("Adamax", "Nadam", "Adagrad", "Adadelta")),
    ("Lion", {"weight_decay": 0.5}),
    ("Lamb", {"weight_decay": 0.5}),
    ("Adafactor", {"weight_decay": 0.5, "clip_threshold": 0.8}),
    ("Ftrl", {}),
    ("Ftrl", {f"{x}_regularization_strength": 0.05 for x in ("l1", "l2", "l2_shrinkage")}),
    ("Ftrl", {"beta": 0.2, "learning_rate_power": -0.7, "weight_decay": 0.5}),
]
SCHEDULES = [
    ("ExponentialDecay", (0.1, 2, 0.5)),
    ("ExponentialDecay", (0.1, 2, 0.5, True)),
    ("InverseTimeDecay", (0.1, 2, 0.5)),
    ("InverseTimeDecay", (0.1, 2, 0.5, True)),
    ("PiecewiseConstantDecay", ([1, 4], [0.1, 0.05, 0.01])),
    ("PolynomialDecay", (0.1, 4, 0.01, 2.0)),
    ("PolynomialDecay", (0.1, 2, 0.01, 0.5, True)),
    ("CosineDecay", (0.1, 4, 0.1)),
    ("CosineDecay", (0.01, 3, 0.1, "warm", 0.1, 2)),
    ("CosineDecayRestarts", (0.1, 2, 2.0, 0.5, 0.1)),
    ("CosineDecayRestarts", (0.1, 2, 1.0)),
]


def _made(module, name, *args, **kwargs):
    """An object of Keras, or None if this Keras lacks the class or one of the arguments."""
    try:
        made = getattr(module, name)(*args, **kwargs)
    except (AttributeError, TypeError, ValueError):
        return None
    return made if kwargs.keys() <= made.get_config().keys() else None


def cases(peer):
    """Each case's name, and a function that builds it."""
    for loss, activation, labels in LOSSES:
        made = loss if isinstance(loss, str) else _made(peer.losses, loss[0], **loss[1])
        if made is not None:
            weighted = "Tversky" not in loss
            build = partial(dense, peer, "sgd", made, activation, labels, weighted)
            yield f"loss {loss} after {activation}", build
    for module in filter(
        None, [peer.optimizers, peer.__name__ == "tf_keras" and peer.optimizers.legacy]
    ):
        for name, arguments in OPTIMIZERS:
            if made := _made(module, name, 0.05, **arguments):
                yield (
                    f"{module.__name__.split('.')[-1]} {name} {arguments}",
                    partial(dense, peer, made),
                )
    for name, arguments in SCHEDULES:
        made = peer.optimizers.SGD(_made(peer.optimizers.schedules, name, *arguments))
        yield f"schedule {name}{arguments}", partial(dense, peer, made)
    for name in "adam", "adamw", "rmsprop", "adagrad", "adadelta", "nadam":
        yield f"optimiser by the name {name}", partial(dense, peer, name)
    schedule = peer.optimizers.schedules.ExponentialDecay(0.1, 2, 0.5)
    if made := _made(peer.optimizers, "SGD", schedule, gradient_accumulation_steps=2):
        yield "schedule with accumulation", partial(dense, peer, made)
    scaled = peer.mixed_precision.LossScaleOptimizer(peer.optimizers.Adam(0.05))
    yield "loss scaling", partial(dense, peer, scaled)

    for key, setting in [
        ("kernel_regularizer", peer.regularizers.L1L2(0.02, 0.05)),
        ("kernel_regularizer", peer.regularizers.OrthogonalRegularizer(0.5, "columns")),
        ("bias_regularizer", peer.regularizers.L1(0.02)),
        ("activity_regularizer", peer.regularizers.L2(0.05)),
        ("kernel_constraint", peer.constraints.MaxNorm(0.8)),
        ("kernel_constraint", peer.constraints.MinMaxNorm(0.9, 1.0, 0.5, [0, 1])),
        ("kernel_constraint", peer.constraints.UnitNorm(1)),
        ("bias_constraint", peer.constraints.NonNeg()),
    ]:
        yield f"layer {key} {type(setting).__name__}", partial(dense, peer, **{key: setting})

    ignoring = peer.losses.SparseCategoricalCrossentropy(ignore_class=1)
    yield "masked GRU", partial(sequences, peer, "categorical_crossentropy", "softmax", "one-hot")
    # In Keras 3.16, a mask does not get past a recurrent layer.
    masked = partial(sequences, peer, recurrent=False)
    yield "masked mean", partial(masked, "categorical_crossentropy", "softmax", "one-hot")
    yield "masked and weighted", partial(masked, ignoring, "softmax", "classes", weighted=True)
    yield "masked sum", partial(masked, peer.losses.Huber(reduction="sum"), None, "real")
    if hasattr(peer.losses, "CTC"):
        yield "loss CTC", partial(sequences, peer, "ctc", None, "text", masked=False)
    yield "outputs in a list", partial(heads, peer, by_name=False)
    yield "outputs by name", partial(heads, peer, by_name=True)
