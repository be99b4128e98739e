"""A network for each type of layer and of preprocessor."""

import numpy as np

from nd4j.networks.network import Built, Network, New
from nd4j.networks.parts import (
    FLOAT32,
    MASKED,
    TIME,
    convolution,
    dense,
    flat,
    image,
    lstm,
    one_hot,
    only,
    output,
    sequence,
    volume,
)

OUT, STEPS_OUT = output(), output("RnnOutputLayer")
CLASSES = {"loss": New("LossMCXENT"), "activation": "SOFTMAX"}
RANDOM = only("outputs", "training draws random numbers")
FEATURE_MASK = {"masks": [(TIME,)]}
MIX = convolution(kernel=(1, 1))
MIX_1D = convolution("Convolution1DLayer", 1)
MIX_3D = convolution("Convolution3D", (1, 1, 1), dataFormat="NCDHW")


def _with_zero_steps(x):
    x[1, :, -2:] = x[2, :, 0] = 0
    return x


def _autoencoder(distribution):
    sizes = {"encoderLayerSizes": (3, 2), "decoderLayerSizes": (2,), "nOut": 2}
    calls = {"pzxActivationFunction": "SOFTSIGN", "reconstructionDistribution": distribution}
    return flat(Built("VariationalAutoencoder", **sizes, **calls), OUT)


_MIXED = Built(
    "CompositeReconstructionDistribution",
    addDistribution=(3, New("LossFunctionWrapper", "TANH", New("LossMSE"))),
)
FEED_FORWARD = {
    "dense": flat(dense(), output(**CLASSES), labels=one_hot, label_masks=[(1,)]),
    "dense in float32": flat(dense(), OUT, **FLOAT32),
    "dense without bias": flat(dense(hasBias=False), output(hasBias=False)),
    "layer norm": flat(dense(hasLayerNorm=True), OUT),
    "loss layer": flat(dense(), output("LossLayer"), label_masks=[(1,)]),
    "mask of each output": flat(dense(), output(activation="TANH"), label_masks=[(2,)]),
    "activation first": flat(Built("ActivationLayer", activation="SOFTSIGN"), dense(), OUT),
    "batch norm": flat(dense(), Built("BatchNormalization", decay=0.8), OUT),
    "batch norm first": flat(Built("BatchNormalization", useLogStd=False, eps=0.01), OUT),
    "locked batch norm": flat(
        dense(), Built("BatchNormalization", lockGammaBeta=True, gamma=2.0, beta=0.5), OUT
    ),
    "elementwise": flat(Built("ElementWiseMultiplicationLayer", nIn=3, nOut=3), OUT),
    "prelu": flat(dense(), Built("PReLULayer", inputShape=3), OUT),
    "autoencoder": flat(Built("AutoEncoder", nOut=2), OUT),
    "gaussian autoencoder": _autoencoder(New("GaussianReconstructionDistribution")),
    "bernoulli autoencoder": _autoencoder(New("BernoulliReconstructionDistribution")),
    "composite autoencoder": _autoencoder(_MIXED),
    "centre loss": flat(
        dense(), output("CenterLossOutputLayer", **CLASSES, alpha=0.3, lambda_=0.2), labels=one_hot
    ),
    "one class": flat(
        dense(),
        Built("OCNNOutputLayer", hiddenLayerSize=2, nIn=3),
        **only("outputs", "we do not train it"),
    ),
    "frozen": flat(New("FrozenLayer", dense(dropOut=0.5)), dense(), OUT),
    "frozen after trained": flat(dense(), New("FrozenLayer", dense()), OUT),
    "frozen batch norm": flat(New("FrozenLayer", Built("BatchNormalization")), dense(), OUT),
    "frozen with backprop": flat(dense(), New("FrozenLayerWithBackprop", dense()), OUT),
    "embedding": Network(
        [Built("EmbeddingLayer", nIn=4, nOut=3, hasBias=True), output(nIn=3)], (1,), vocabulary=4
    ),
    "repeat": flat(dense(), Built("RepeatVector", repetitionFactor=2), lstm(), STEPS_OUT),
    "dropout layer": flat(dense(), Built("DropoutLayer", 0.8), OUT, **RANDOM),
    **{
        kind: flat(dense(dropOut=New(kind, 0.6)), OUT, **RANDOM)
        for kind in ("Dropout", "AlphaDropout", "GaussianDropout", "GaussianNoise")
    },
    "SpatialDropout": image(convolution(dropOut=New("SpatialDropout", 0.6)), **RANDOM),
    "DropConnect": flat(dense(weightNoise=New("DropConnect", 0.6)), OUT, **RANDOM),
    "WeightNoise": flat(
        dense(weightNoise=New("WeightNoise", New("NormalDistribution", 0.0, 0.1))), OUT, **RANDOM
    ),
}


def _embedded(shape, layout="NCW"):
    calls = {"nIn": 4, "nOut": 3, "inputLength": TIME, "outputDataFormat": layout}
    last = output("RnnOutputLayer", nIn=3, dataFormat=layout)
    return Network([Built("EmbeddingSequenceLayer", **calls), last], shape, vocabulary=4, **MASKED)


def _attention(kind, **calls):
    heads = {"nHeads": 2, "nOut": 4, "projectInput": True}
    plain = {"nHeads": 1, "nIn": 3, "nOut": 3, "projectInput": False}
    return {
        f"{kind} {name}": sequence(Built(kind, **each, **calls), STEPS_OUT, **FEATURE_MASK)
        for name, each in (("with heads", heads), ("unprojected", plain))
    }


_RECURRENT = "LSTM", "GravesLSTM", "GravesBidirectionalLSTM", "SimpleRnn"
# The network's defaults do not reach a layer within two wrappers.
_WITHOUT_DEFAULTS = {
    "weightInit": "XAVIER",
    "activation": "TANH",
    "updater": New("config.Adam", 0.02),
}
_POOLS = "MAX", "AVG", "SUM", "PNORM"
SEQUENCES = {
    **{kind: sequence(lstm(kind), STEPS_OUT, **MASKED) for kind in _RECURRENT},
    **{
        f"{kind} NWC": sequence(lstm(kind, dataFormat="NWC"), STEPS_OUT, layout="NWC", **MASKED)
        for kind in _RECURRENT
    },
    "hard gates": sequence(
        lstm(gateActivationFunction="HARDSIGMOID", activation="SOFTSIGN"),
        output("RnnOutputLayer", **CLASSES),
        labels=one_hot,
        **FEATURE_MASK,
    ),
    **{
        f"bidirectional {mode}": sequence(New("Bidirectional", mode, lstm()), STEPS_OUT, **MASKED)
        for mode in ("ADD", "MUL", "AVERAGE", "CONCAT")
    },
    "bidirectional NWC": sequence(
        New("Bidirectional", lstm("SimpleRnn", dataFormat="NWC")), STEPS_OUT, layout="NWC", **MASKED
    ),
    "last step": sequence(New("LastTimeStep", lstm()), OUT, **FEATURE_MASK),
    "last step after padding": sequence(
        New("LastTimeStep", lstm()), OUT, **FEATURE_MASK, has_gap=False
    ),
    "last step NWC": sequence(
        New("LastTimeStep", lstm(dataFormat="NWC")), OUT, layout="NWC", **FEATURE_MASK
    ),
    "last of both ways": sequence(
        New("LastTimeStep", New("Bidirectional", lstm())), OUT, **FEATURE_MASK
    ),
    "both ways of last": sequence(
        New("Bidirectional", New("LastTimeStep", lstm(**_WITHOUT_DEFAULTS))),
        OUT,
        **FEATURE_MASK,
        **only("outputs", "Java fails to differentiate it"),
    ),
    "mask zero": sequence(New("MaskZeroLayer", lstm(), 0.0), STEPS_OUT, inputs=_with_zero_steps),
    "last of mask zero": sequence(
        New("LastTimeStep", New("MaskZeroLayer", lstm(), 0.0)), OUT, inputs=_with_zero_steps
    ),
    "mask layer": sequence(New("util.MaskLayer"), STEPS_OUT, **FEATURE_MASK),
    "time distributed": sequence(lstm(), New("TimeDistributed", dense()), STEPS_OUT),
    "dense between steps": sequence(dense(), lstm(), dense(), STEPS_OUT, **MASKED),
    "loss of each step": sequence(
        lstm(), output("RnnLossLayer", **CLASSES), labels=one_hot, **FEATURE_MASK
    ),
    "embedded sequence": _embedded((TIME,)),
    "embedded sequence of rank 3": _embedded((1, TIME)),
    "embedded sequence NWC": _embedded((TIME,), "NWC"),
    **{
        f"pooled steps {kind}": sequence(
            lstm(), Built("GlobalPoolingLayer", kind, pnorm=3), OUT, **FEATURE_MASK
        )
        for kind in _POOLS
    },
    **{
        f"convolution 1D {mode}": sequence(
            convolution("Convolution1DLayer", 2, stride=2, convolutionMode=mode),
            Built("GlobalPoolingLayer", "AVG"),
            OUT,
            **FEATURE_MASK,
            **FLOAT32,
        )
        for mode in ("Truncate", "Same", "Causal")
    },
    "padded convolution 1D": sequence(
        convolution("Convolution1DLayer", 3, padding=1, dilation=2), STEPS_OUT
    ),
    "convolution 1D NWC": sequence(
        convolution("Convolution1DLayer", 2, rnnDataFormat="NWC"),
        STEPS_OUT,
        layout="NWC",
        **only("outputs", "Java fails to differentiate it"),
    ),
    **{
        f"pooling 1D {kind}": sequence(
            MIX_1D,
            Built("Subsampling1DLayer", kind, kernelSize=2, stride=2, pnorm=2),
            Built("GlobalPoolingLayer", "AVG"),
            OUT,
            **FEATURE_MASK,
            **FLOAT32,
        )
        for kind in ("MAX", "AVG", "PNORM")
    },
    "resizing 1D": sequence(
        MIX_1D,
        New("ZeroPadding1DLayer", 1, 2),
        Built("Upsampling1D", 2),
        New("Cropping1D", 3, 1),
        STEPS_OUT,
    ),
    "locally connected 1D": sequence(
        Built("LocallyConnected1D", nOut=2, kernelSize=2, stride=2, convolutionMode="Same"),
        STEPS_OUT,
    ),
    **_attention("SelfAttentionLayer"),
    **_attention("RecurrentAttentionLayer"),
}

_WINDOWS = {
    "padded": {"stride": (2, 1), "padding": (1, 0), "dilation": (1, 2)},
    "same": {"stride": (1, 2), "convolutionMode": "Same"},
}
_CONVOLUTIONS = {
    "ConvolutionLayer": {},
    "Deconvolution2D": {"nOut": 3},
    "DepthwiseConvolution2D": {"depthMultiplier": 2, "nOut": 4},
    "SeparableConvolution2D": {"depthMultiplier": 2},
}


def _images(layout):
    mix, laid = convolution(kernel=(1, 1), dataFormat=layout), {"dataFormat": layout}
    window = _WINDOWS["padded" if layout == "NCHW" else "same"] | laid
    layers = {
        **{kind: [convolution(kind, (2, 3), **window, **x)] for kind, x in _CONVOLUTIONS.items()},
        **{
            f"pooling {kind}": [
                mix,
                Built("SubsamplingLayer", kind, kernelSize=(2, 3), pnorm=2, **window),
            ]
            for kind in ("MAX", "AVG", "PNORM")
        },
        "flattened": [convolution(stride=(2, 2), **laid), OUT],
        "batch norm": [mix, Built("BatchNormalization", **laid)],
        "response norm": [
            convolution(kernel=(3, 3), nOut=4, **laid),
            Built("LocalResponseNormalization", n=3, k=1.5, alpha=0.3, beta=0.6, **laid),
        ],
        "resizing": [
            mix,
            Built("ZeroPaddingLayer", 1, 0, 0, 2, **laid),
            Built("Upsampling2D", size=([1, 2],), **laid),
            Built("Cropping2D", 0, 2, 7, 5, **laid),
        ],
        "space to depth": [mix, Built("SpaceToDepthLayer", 2, **laid)],
        "space to batch": [mix, Built("SpaceToBatchLayer", [2, 3], **laid)],
        "global pooling": [mix, Built("GlobalPoolingLayer", "AVG"), OUT],
        "locally connected": [
            Built("LocallyConnected2D", nOut=2, kernelSize=(2, 2), stride=(2, 2), **laid)
        ],
        "classes of pixels": [mix, output("CnnLossLayer", **CLASSES, format=layout)],
    }
    found = {f"{name} {layout}": image(*each, layout=layout) for name, each in layers.items()}
    found[f"classes of pixels {layout}"].labels = (
        one_hot
        if layout == "NCHW"
        else lambda random, shape: np.eye(2)[random.integers(2, size=shape[:3])]
    )
    return found


def _boxes(random, shape):
    """In some cells, the corners of a box about that cell, and its class."""
    examples, _, height, width = shape
    centres = np.stack(np.meshgrid(np.arange(width), np.arange(height)))
    centres = centres + random.integers(1, 8, (examples, 2, height, width)) / 8
    halves = random.integers(2, 8, centres.shape) / 8
    classes = one_hot(random, (examples, 2, height, width))
    labels = np.concatenate([centres - halves, centres + halves, classes], 1)
    return labels * random.integers(2, size=(examples, 1, height, width))


IMAGES = {
    **_images("NCHW"),
    **_images("NHWC"),
    "convolution without bias": image(convolution(hasBias=False, convolutionMode="Strict")),
    "mean without padding": image(
        MIX,
        Built(
            "SubsamplingLayer",
            "AVG",
            padding=(1, 1),
            kernelSize=(2, 2),
            avgPoolIncludePadInDivisor=False,
        ),
    ),
    "pooling that keeps axes": image(
        MIX, Built("GlobalPoolingLayer", "MAX", collapseDimensions=False), MIX
    ),
    "prelu of images": image(MIX, Built("PReLULayer", inputShape=(2, 4, 6), sharedAxes=2)),
    "softmax of images": image(convolution(activation="SOFTMAX")),
    "masked pixels": image(MIX, label_masks=[(1, 4, 6)]),
    "masked sentence": Network(
        [
            convolution(kernel=(2, 3), stride=(1, 3), convolutionMode="Same"),
            Built("GlobalPoolingLayer", "MAX"),
            OUT,
        ],
        (1, TIME, 3),
        input_type=("convolutional", TIME, 3, 1),
        masks=[(1, TIME, 1)],
    ),
    "flat image": Network([MIX, OUT], (12,), input_type=("convolutionalFlat", 2, 3, 2)),
    "image for a flat input": Network(
        [MIX, OUT], (2, 2, 3), input_type=("convolutionalFlat", 2, 3, 2)
    ),
    "video": Network(
        [convolution(nIn=1), lstm(nIn=4), output("RnnOutputLayer", nIn=2)],
        (6, TIME),
        preprocessors={
            0: New("RnnToCnnPreProcessor", 2, 3, 1),
            1: New("CnnToRnnPreProcessor", 1, 2, 2),
        },
        **MASKED,
    ),
    "composed preprocessors": Network(
        [dense(nIn=6), output(nIn=3)],
        (6,),
        preprocessors={
            0: New(
                "ComposableInputPreProcessor",
                New("FeedForwardToCnnPreProcessor", 2, 3, 1),
                New("CnnToFeedForwardPreProcessor", 2, 3, 1),
            )
        },
    ),
    "preprocessors for Keras": Network(
        [dense(6, nIn=3), New("IdentityLayer", "same"), output(nIn=6)],
        (3,),
        preprocessors={
            2: New(
                "ComposableInputPreProcessor",
                New("ReshapePreprocessor", [6], [2, 3], False),
                New("PermutePreprocessor", 2, 1),
                New("KerasFlattenRnnPreprocessor", 3, 2),
            )
        },
        **only("outputs", "Java doubles the gradients of its SameDiff layers"),
    ),
    "capsules": image(
        Built("PrimaryCapsules", 2, 2, kernelSize=(3, 3), stride=(2, 2), useLeakyReLU=0.25),
        Built("CapsuleLayer", 2, 3, 3, hasBias=True),
        Built("CapsuleStrengthLayer"),
        output("LossLayer"),
    ),
    "yolo": image(
        convolution(kernel=(3, 4), nOut=14),
        Built("Yolo2OutputLayer", boundingBoxPriors=np.array([[1.0, 1.5], [0.5, 0.75]])),
        labels=_boxes,
    ),
}


def _volumes(layout):
    mix, laid = convolution("Convolution3D", (1, 1, 1), dataFormat=layout), {"dataFormat": layout}
    mode = {"convolutionMode": "Truncate" if layout == "NCDHW" else "Same", "stride": (2, 1, 2)}
    pooling = {"kernelSize": (2, 2, 3), **mode, **laid}
    layers = {
        "convolution": [convolution("Convolution3D", (2, 1, 3), **mode, **laid)],
        "deconvolution": [convolution("Deconvolution3D", (2, 1, 3), nOut=1, **mode, **laid)],
        "maximum": [mix, Built("Subsampling3DLayer", poolingType="MAX", **pooling)],
        "mean": [mix, Built("Subsampling3DLayer", poolingType="AVG", **pooling)],
        "upsampling": [mix, Built("Upsampling3D", size=([1, 2, 1],), **laid)],
    }
    return {f"{name} {layout}": volume(*each, layout=layout) for name, each in layers.items()}


VOLUMES = {
    **_volumes("NCDHW"),
    **_volumes("NDHWC"),
    "resizing 3D": volume(
        MIX_3D, Built("ZeroPadding3DLayer", 1, 0, 0, 1, 2, 0), New("Cropping3D", 0, 2, 1, 0, 1, 2)
    ),
    "global pooling 3D": volume(MIX_3D, Built("GlobalPoolingLayer", "SUM"), OUT),
    "flat volume": Network(
        [convolution("Convolution3D", (1, 2, 1), nIn=2, dataFormat="NCDHW"), output(nIn=6)],
        (12,),
        preprocessors={
            0: New("FeedForwardToCnn3DPreProcessor", 1, 2, 3, 2, True),
            1: New("Cnn3DToFeedForwardPreProcessor", 1, 1, 3, 2, True),
        },
    ),
}
