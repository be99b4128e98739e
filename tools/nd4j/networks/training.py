"""A network for each activation, loss, updater and other setting of training."""

import numpy as np

from nd4j.networks.network import Built, Network, New, configured, java_class
from nd4j.networks.parts import (
    FLOAT32,
    convolution,
    dense,
    flat,
    image,
    lstm,
    one_hot,
    only,
    output,
    sequence,
)

OUT = output()
_NAMES = (
    "CUBE ELU HARDSIGMOID HARDTANH IDENTITY LEAKYRELU RATIONALTANH RELU RELU6 SIGMOID "
    "SOFTMAX SOFTPLUS SOFTSIGN TANH RECTIFIEDTANH SELU SWISH THRESHOLDEDRELU GELU MISH"
)
_ACTIVATIONS = {name: name for name in _NAMES.split()} | {
    "ELU with alpha": New("ActivationELU", 0.5),
    "LEAKYRELU with alpha": New("ActivationLReLU", 0.3),
    "precise GELU": New("ActivationGELU", True),
    "bounded RELU": New("ActivationReLU", 1.5, None, 0.1),
    "RELU with a threshold": New("ActivationReLU", None, 0.5, 0.1),
}
ACTIVATIONS = {
    name: flat(dense(activation=each), OUT, inputs=lambda x: 6 * x)
    for name, each in _ACTIVATIONS.items()
} | {"RRELU": flat(dense(activation="RRELU"), OUT, **only("outputs", "it is random in training"))}


class _Mixture(New):
    def made(self):
        return configured(java_class(self.class_name).builder(), self.calls).build()


def _positive(random, shape):
    return random.integers(1, 16, shape) / 16


def _signs(random, shape):
    return 2 * one_hot(random, shape) - 1


def _lossy(loss, activation, labels=None, size=3, **options):
    last = output(loss=loss, size=size, activation=activation)
    return flat(last, labels=labels, label_masks=[(1,)], **options)


_WEIGHTS = np.array([[0.5, 1.0, 2.0]])
_WEIGHTED = {
    "MCXENT": ("SOFTMAX", one_hot),
    "NegativeLogLikelihood": ("SIGMOID", one_hot),
    "BinaryXENT": ("SIGMOID", one_hot),
    "SparseMCXENT": ("SOFTMAX", lambda random, shape: random.integers(3, size=(shape[0], 1))),
    **dict.fromkeys(["MSE", "L2", "MAE", "L1", "MAPE"], ("TANH", None)),
    "MSLE": ("SOFTPLUS", _positive),
}
_UNWEIGHTED = {
    "CosineProximity": ("TANH", None),
    "Hinge": ("IDENTITY", _signs),
    "SquaredHinge": ("IDENTITY", _signs),
    "KLD": ("SOFTMAX", _positive),
    "Poisson": ("SOFTPLUS", _positive),
    "Wasserstein": ("IDENTITY", _signs),
}
LOSSES = {
    **{name: _lossy(New(f"Loss{name}"), *x) for name, x in (_WEIGHTED | _UNWEIGHTED).items()},
    **{
        f"weighted {name}": _lossy(New(f"Loss{name}", _WEIGHTS), *x)
        for name, x in _WEIGHTED.items()
    },
    "FMeasure": _lossy(New("LossFMeasure", 2.0), "SIGMOID", lambda _, shape: np.eye(*shape), 1),
    "FMeasure of two classes": _lossy(New("LossFMeasure"), "SOFTMAX", one_hot, 2, **FLOAT32),
    "MultiLabel": _lossy(New("LossMultiLabel"), "TANH", one_hot, **FLOAT32),
    "MixtureDensity": _lossy(
        _Mixture("LossMixtureDensity", gaussians=2, labelWidth=2),
        "IDENTITY",
        lambda random, shape: _positive(random, (shape[0], 2)),
        8,
        **FLOAT32,
    ),
    "softmax of an earlier layer": flat(
        dense(activation="SOFTMAX"),
        output("LossLayer", New("LossMCXENT"), activation="IDENTITY"),
        labels=one_hot,
    ),
    "saturated classes": _lossy(New("LossMCXENT"), "SOFTMAX", one_hot),
    "saturated bits": _lossy(New("LossBinaryXENT"), "SIGMOID", one_hot),
}
LOSSES["saturated classes"].inputs = lambda x: 60 * x
LOSSES["saturated bits"].inputs = lambda x: 30 * x


def _trained(**settings):
    return flat(dense(), OUT, settings=settings)


def _sgd(rate=0.1):
    return New("config.Sgd", rate)


_UPDATERS = "Sgd NoOp Nesterovs Adam AMSGrad AdaMax Nadam AdaGrad RmsProp AdaDelta"
_SCHEDULES = {
    "Exponential": ("ITERATION", 0.2, 0.5),
    "Inverse": ("ITERATION", 0.2, 0.5, 2.0),
    "Poly": ("ITERATION", 0.2, 2.0, 10),
    "Sigmoid": ("ITERATION", 0.2, 0.5, 2),
    "Step": ("EPOCH", 0.2, 0.5, 1.0),
    "Cycle": ("ITERATION", 0.2, 10),
}
_NORMALIZATIONS = (
    "RenormalizeL2PerLayer RenormalizeL2PerParamType ClipElementWiseAbsoluteValue ClipL2PerLayer "
    "ClipL2PerParamType"
)
_CONSTRAINTS = {
    "MaxNorm": (0.5, 0),
    "MinMaxNorm": (0.8, 0.9, [1]),
    "NonNegative": (),
    "UnitNorm": (0,),
}
UPDATES = {
    **{name: _trained(updater=New(f"config.{name}")) for name in _UPDATERS.split()},
    **{
        f"{name}Schedule": _trained(updater=_sgd(New(f"{name}Schedule", *arguments)))
        for name, arguments in _SCHEDULES.items()
    },
    "scheduled momentum": _trained(
        updater=New("Nesterovs", 0.1, New("ExponentialSchedule", "ITERATION", 0.9, 0.8))
    ),
    "penalties": _trained(l1=0.02, l2=0.1, l2Bias=0.3),
    "weight decay": _trained(weightDecay=0.5, weightDecayBias=(0.01, False), l1Bias=0.05),
    "bias updater": _trained(biasUpdater=New("config.RmsProp", 0.01)),
    "updater of each layer": flat(
        dense(updater=New("config.AdaDelta")), dense(), dense(updater=New("config.Adam", 0.1)), OUT
    ),
    "sum over the batch": _trained(miniBatch=False, updater=_sgd()),
    "maximised": _trained(minimize=False),
    **{
        name: flat(
            dense(),
            Built("BatchNormalization"),
            OUT,
            settings={
                "gradientNormalization": name,
                "gradientNormalizationThreshold": 0.02,
                "updater": _sgd(),
                "l2": 0.1,
            },
        )
        for name in _NORMALIZATIONS.split()
    },
    **{
        name: _trained(constrainWeights=New(f"{name}Constraint", *arguments))
        for name, arguments in _CONSTRAINTS.items()
    },
    "penalised convolution": image(
        convolution(), settings={"l2": 0.1, "biasUpdater": New("config.Nadam", 0.1)}
    ),
    "separable with state": image(
        convolution("SeparableConvolution2D"), convolution("DepthwiseConvolution2D")
    ),
    "penalised in both directions": sequence(
        New("Bidirectional", lstm()),
        output("RnnOutputLayer"),
        settings={"l2": 0.1, "l1Bias": 0.1, "biasUpdater": New("config.Nadam", 0.1)},
    ),
    "short truncated sequences": sequence(
        lstm(), output("RnnOutputLayer"), list_settings={"backpropType": "TruncatedBPTT"}
    ),
}


def _two_inputs(normalizer):
    layers = {"v": (New("MergeVertex"), "x", "y"), "out": (output(nIn=5), "v")}
    return Network(layers, [(3,), (2,)], normalizer=normalizer)


NORMALIZERS = {
    "standardized": flat(OUT, normalizer=New("NormalizerStandardize", fitLabel=True)),
    "standardized steps": sequence(
        output("RnnOutputLayer"), normalizer=New("NormalizerStandardize")
    ),
    "scaled": flat(OUT, normalizer=New("NormalizerMinMaxScaler", -1.0, 2.0, fitLabel=True)),
    "scaled pixels": image(convolution(), normalizer=New("ImagePreProcessingScaler", -1.0, 1.0)),
    "standardized inputs": _two_inputs(New("MultiNormalizerStandardize", fitLabel=True)),
    "scaled inputs": _two_inputs(New("MultiNormalizerMinMaxScaler", 1.0, 3.0)),
    "hybrid": _two_inputs(
        New(
            "MultiNormalizerHybrid",
            standardizeAllInputs=(),
            minMaxScaleInput=(1, -1.0, 1.0),
            minMaxScaleOutput=(0, 0.0, 2.0),
        )
    ),
}
