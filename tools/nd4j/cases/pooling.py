"""Pooling, morphological dilation and local response normalisation."""

from dataclasses import replace

import numpy as np

from nd4j.case import Case, Fault, native, uniform
from nd4j.cases.convolutions import SPARSE, WINDOWS, Window, with_strict_twin
from nd4j.jvm import java
from samediff import cnn


def _swapped(window):
    """Java gives its three-dimensional poolings the width's settings for the height."""
    names = "kernel", "stride", "padding", "dilation"
    return replace(window, **{x: tuple(getattr(window, x)[i] for i in (0, 2, 1)) for x in names})


def pool(kind, axes, label, window, dtype="float64", counts_padding=False, **options):
    method, rank = f"{kind}Pooling{len(axes)}d", len(axes)
    theirs = window if rank == 2 else _swapped(window)
    more = {"extra": 1.0, "divisor": "INCLUDE_PADDING"} if counts_padding else {}
    keywords = window.keywords(axes) | ({"count_include_pad": True} if counts_padding else {})
    return Case(
        f"cnn.{method}",
        label,
        [window.images(axes, dtype=dtype)],
        lambda sd, x: getattr(sd.cnn(), method)(x, theirs.config(f"Pooling{rank}D", axes, **more)),
        lambda sd, x: getattr(cnn, f"{kind}_pooling{rank}d")(x, window.kernel[-rank:], **keywords),
        **options,
    )


def written(op, label, x, kernel, **keywords):
    name = f"cnn.{op.replace('_p', 'P')}" if op.endswith(("2d", "3d")) else f"op.{op}"
    return Case(name, label, [x], ours=lambda sd, x: getattr(cnn, op)(x, kernel, **keywords))


CASES, X = [], uniform(2, 2, 5, 4)
for kind in ("max", "avg"):
    for axes in ("HW", "DHW"):
        CASES += [pool(kind, axes, label, window) for label, window in WINDOWS.items()]
        CASES += [
            pool(kind, axes, "float32", Window("same", True, stride=(2, 2, 2)), "float32"),
            pool(kind, axes, "sparse", SPARSE, same=False),
        ]
    op = f"{kind}_pooling2d"
    CASES += [
        written(op, "default-stride", X, 2),
        written(op, "ceil-mode", X, (2, 3), ceil_mode=True),
        written(op, "uneven-padding", X, 2, padding=((1, 0), (0, 1))),
        written(op, "only-padding", X, 2, padding=2),
        written(op, "ceil-mode-padded", X, 3, stride=2, padding=(0, 1), ceil_mode=True),
        written(op, "same-lower", X, 2, stride=(2, 1), padding="same_lower"),
        written(op, "dilated-padding", X, 2, padding=2, dilation=2),
        written(f"{kind}_pooling1d", "causal-last", X[0], 2, padding="causal", data_format="NWC"),
        written(op, "between-taps", X[:, :, :1], 2, padding=1, dilation=2),
        written(op, "integers", (X * 20).astype("int32"), 2),
        written(op, "empty-batch", X[:0], 2),
        written(f"{kind}_pooling1d", "same", X[0], 3, stride=2, padding="same"),
    ]
DIVISOR = Fault(
    "avgPooling2d",
    "The gradient is wrong if the padding counts towards the mean.",
    "The backward op is told so by `divisor`, which is lost when the graph is copied for it.",
)
for label in ("padded-last", "same", "same-dilated-last"):
    options = {"counts_padding": True, "gradient_fault": DIVISOR}
    CASES += with_strict_twin(pool("avg", "HW", f"{label}-counted", WINDOWS[label], **options))
CASES += [
    written("avg_pooling3d", "counting-padding", X[None], 2, padding=1, count_include_pad=True),
    # Zeros after a ReLU tie often, and both sides must give the gradient to the first.
    written("max_pooling2d", "ties", np.maximum(X, 1), 2),
]
for power, label in ((2, "same"), (3, "padded-last")):
    window = WINDOWS[label]
    CASES.append(
        Case(
            "op.pnormpool2d",
            label,
            [window.images("HW")],
            lambda sd, x, window=window, power=power: java["convolution.Pooling2D"](
                sd, [x], window.config("Pooling2D", "HW", type="PNORM", extra=float(power))
            ).outputVariable(),
        )
    )

ARGMAX = Fault(
    "maxPoolWithArgmax",
    "The indices count upwards from 0, wherever the maxima are.",
    "Its kernel fills them in a loop that reads no input.",
)


def _maxima_and_places(x):
    """Over windows of 2 x 2 that do not overlap, in NCHW."""
    places = np.broadcast_to(np.arange(x[0].size).reshape(x.shape[1:]), x.shape)
    taps, places = (
        np.stack([a[..., i:4:2, j::2] for i in (0, 1) for j in (0, 1)]) for a in (x, places)
    )
    return taps.max(0), np.take_along_axis(places, taps.argmax(0)[None], 0)[0].astype("int32")


CASES += [
    Case(
        "cnn.maxPoolWithArgmax",
        "plain",
        [X],
        lambda sd, x: sd.cnn().maxPoolWithArgmax(
            x, Window(kernel=(2, 2), stride=(2, 2)).config("Pooling2D", "HW")
        ),
        lambda sd, x: cnn.max_pool_with_argmax(x, 2),
        same=False,
        fault=ARGMAX,
        expected=_maxima_and_places,
    )
]


def dilation(label, stride, rate, same, dtype="float64"):
    keywords = {"stride": stride, "dilation": rate, "padding": "same" if same else "valid"}
    return Case(
        "cnn.dilation2D",
        label,
        [uniform(2, 5, 6, 2, dtype=dtype), uniform(3, 2, 2, dtype=dtype) / 3],
        lambda sd, x, w: java["custom.Dilation2D"](
            sd, x, w, [1, *stride, 1], [1, *rate, 1], same
        ).outputVariable(),
        lambda sd, x, w: cnn.dilation2d(x, w, **keywords),
    )


DILATION = Fault(
    "dilation2D",
    "The namespace's method throws for any strides; only the op's class can be used.",
    "The method demands 2 strides, and the constructor that it calls demands 4.",
)
LRN = Fault(
    "localResponseNormalization",
    "The gradient is wrong.",
    "It disagrees with finite differences of the forward result.",
)


def _normalisation_config(depth):
    builder = java.LocalResponseNormalizationConfig.builder()
    return builder.depth(depth).bias(1.5).alpha(0.25).beta(0.75).build()


def _normalisation_gradient(x, grad):
    near = abs(np.subtract.outer(*[np.arange(x.shape[-1])] * 2)) <= 1
    base = 1.5 + 0.25 * x**2 @ near
    return grad * base**-0.75 - 2 * 0.25 * 0.75 * x * ((grad * x * base**-1.75) @ near)


def normalisation(label, shape, depth, dtype="float64"):
    return Case(
        "cnn.localResponseNormalization",
        label,
        [uniform(*shape, dtype=dtype)],
        lambda sd, x: sd.cnn().localResponseNormalization(x, _normalisation_config(depth)),
        lambda sd, x: cnn.local_response_normalization(
            x, depth, bias=1.5, alpha=0.25, beta=0.75, axis=-1
        ),
        gradient_fault=LRN,
    )


CASES += [
    dilation("plain", (1, 1), (1, 1), False),
    dilation("strided", (2, 3), (1, 2), False, "float32"),
    dilation("same", (1, 2), (2, 1), True),
    dilation("sparse", (5, 6), (1, 1), True),
    Case(
        "cnn.dilation2D",
        "namespace",
        [uniform(1, 3, 3, 1), uniform(2, 2, 1)],
        lambda sd, x, w: sd.cnn().dilation2D(x, w, [1, 1], [1, 1], False),
        fault=DILATION,
    ),
    Case(
        "op.dilation2d",
        "imported",
        [uniform(1, 5, 4, 2), uniform(2, 2, 2)],
        lambda sd, *x: native(
            sd,
            "dilation2d",
            [*x, *map(sd.constant, np.int32([[1, 2, 1, 1], [1, 1, 2, 1]]))],
            ints=[1],
        ),
    ),
    Case(
        "op.lrn_bp",
        "plain",
        [uniform(1, 1, 2, 4), uniform(1, 1, 2, 4)],
        lambda sd, x, grad: java.LocalResponseNormalizationDerivative(
            sd, [x, grad], False, _normalisation_config(1)
        ).outputVariable(),
        fault=LRN,
        expected=_normalisation_gradient,
        differentiable=False,
    ),
    *with_strict_twin(normalisation("near", (2, 1, 2, 5), 1)),
    normalisation("far", (1, 2, 2, 3), 4),
    normalisation("float32", (1, 2, 2, 6), 2, "float32"),
    *(
        Case(
            "cnn.localResponseNormalization",
            label,
            [x],
            ours=lambda sd, x, axis=axis: cnn.local_response_normalization(x, 1, axis=axis),
        )
        for label, x, axis in (("channels-first", X, 1), ("matrix", X[0, 0], -1))
    ),
]
