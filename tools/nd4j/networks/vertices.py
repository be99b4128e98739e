"""A graph for each type of vertex."""

from nd4j.networks.network import Built, Network, New
from nd4j.networks.parts import FLOAT32, TIME, convolution, dense, lstm, output

OUT, STEPS_OUT = output(), output("RnnOutputLayer")
_FLAT = {"input_type": ("feedForward", 3)}
_STEPS = {"input_type": ("recurrent", 3, TIME)}


def _unary(vertex):
    layers = {"a": (dense(), "x"), "v": (vertex, "a"), "out": (OUT, "v")}
    return Network(layers, (3,), **_FLAT)


def _binary(vertex):
    layers = {"b": (dense(), "y"), "a": (dense(), "x"), "v": (vertex, "a", "b"), "out": (OUT, "v")}
    return Network(layers, [(3,), (3,)], **_FLAT)


def _of_steps(vertex, last=STEPS_OUT, count=1):
    names = list("ab"[:count])
    layers = {name: (lstm(), source) for name, source in zip(names, "xy", strict=False)}
    layers |= {"v": (vertex, *(names * 2)[: 3 if "Attention" in vertex.class_name else count])}
    return Network(
        layers | {"out": (last, "v")}, [(3, TIME)] * count, masks=[(TIME,)] * count, **_STEPS
    )


def _of_images(vertex, count=1, layout="NCHW", **options):
    layers = {name: (convolution(dataFormat=layout), "x") for name in "ab"[:count]}
    layers |= {"v": (vertex, *layers), "out": (OUT, "v")}
    shape = (2, 3, 4) if layout == "NCHW" else (3, 4, 2)
    return Network(layers, shape, input_type=("convolutional", 3, 4, 2, layout), **options)


_SIZES = {"nInQueries": 2, "nInKeys": 2, "nInValues": 2}
VERTICES = {
    **{
        f"elementwise {op}": _binary(New("ElementWiseVertex", op))
        for op in ("Add", "Subtract", "Product", "Average", "Max")
    },
    "merge": _binary(New("MergeVertex")),
    "merged steps": _of_steps(New("MergeVertex"), count=2),
    "merged images": _of_images(New("MergeVertex"), 2),
    "merged images NHWC": _of_images(New("MergeVertex"), 2, "NHWC"),
    "distance": _binary(New("L2Vertex")),
    "unit length": _unary(New("L2NormalizeVertex")),
    "images of unit length": _of_images(New("L2NormalizeVertex"), **FLOAT32),
    "scale": _unary(New("ScaleVertex", 1.5)),
    "shift": _unary(New("ShiftVertex", -0.25)),
    "subset": _unary(New("SubsetVertex", 1, 2)),
    "pool helper": Network(
        {
            "a": (convolution(nIn=2), "x"),
            "v": (New("PoolHelperVertex"), "a"),
            "out": (output("CnnLossLayer"), "v"),
        },
        (2, 4, 4),
    ),
    **{
        f"reshape {order}": Network(
            {
                "a": (dense(6, nIn=3), "x"),
                "v": (New("ReshapeVertex", order, [-1, 2, 3], None), "a"),
                "out": (output("RnnOutputLayer", nIn=2, dataFormat="NCW"), "v"),
            },
            (3,),
        )
        for order in "cf"
    },
    "preprocessor vertex": Network(
        {
            "v": (New("PreprocessorVertex", New("CnnToFeedForwardPreProcessor", 2, 1, 2)), "x"),
            "out": (output(nIn=4), "v"),
        },
        (2, 2, 1),
    ),
    "shared by stacking": Network(
        {
            "both": (New("StackVertex"), "x", "y"),
            "shared": (lstm(), "both"),
            "a": (New("UnstackVertex", 0, 2), "shared"),
            "b": (New("UnstackVertex", 1, 2), "shared"),
            "v": (New("ElementWiseVertex", "Product"), "a", "b"),
            "pool": (Built("GlobalPoolingLayer", "AVG"), "v"),
            "out": (OUT, "pool"),
        },
        [(3, TIME)] * 2,
        masks=[(TIME,)] * 2,
        **_STEPS,
    ),
    "last step vertex": _of_steps(New("LastTimeStepVertex", "x"), OUT),
    "reversed": _of_steps(New("ReverseTimeSeriesVertex")),
    "reversed within the mask": _of_steps(New("ReverseTimeSeriesVertex", "x")),
    "encoder and decoder": Network(
        {
            "encoder": (lstm(), "x"),
            "last": (New("LastTimeStepVertex", "x"), "encoder"),
            "copies": (New("DuplicateToTimeSeriesVertex", "y"), "last"),
            "merged": (New("MergeVertex"), "y", "copies"),
            "decoder": (lstm(), "merged"),
            "out": (STEPS_OUT, "decoder"),
        },
        [(3, TIME), (3, 4)],
        masks=[(TIME,), (4,)],
        label_masks=[(4,)],
        input_type=("recurrent", 3),
    ),
    "attention vertex": _of_steps(
        Built("AttentionVertex", nHeads=2, nOut=4, projectInput=True, **_SIZES), count=2
    ),
    "frozen vertex": Network(
        {"v": (New("FrozenVertex", New("ScaleVertex", 2.0)), "x"), "out": (output(nIn=3), "v")},
        (3,),
    ),
    "two outputs": Network(
        {
            "loss": (output(size=1), "labels"),
            "out": (OUT, "labels"),
            "labels": (dense(), "x"),
        },
        (3,),
        outputs=("out", "loss"),
        label_masks=[(1,), (1,)],
        **_FLAT,
    ),
}
