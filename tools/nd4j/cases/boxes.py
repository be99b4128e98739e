"""Non-maximum suppression, and the ops that cut boxes out of images or draw them."""

from dataclasses import replace

import numpy as np

from nd4j.case import Case, Fault, native, uniform
from nd4j.cases.convolutions import with_strict_twin
from nd4j.cases.images import constant
from nd4j.jvm import java
from samediff import image

LENGTH = Fault(
    "nonMaxSuppression",
    "The result has a place for each box that was suppressed, which reads as box 0.",
    "Four boxes of which one is suppressed give [0, 3, 2, 0]; TensorFlow gives [0, 3, 2].",
)
OVERLAPS = Fault(
    "NonMaxSuppressionWithOverlaps",
    "The length of the result ignores the thresholds, so boxes are lost or box 0 is added.",
    "With a threshold above every overlap, it keeps three boxes of four.",
)
ZERO_GRADIENT = Fault(
    "cropAndResize",
    "The gradient is zero.",
    "Its `doDiff` gives zeros for each input, though the crop is linear in the image.",
)
NO_BLOCK = Fault(
    "randomCrop",
    "The result is a run of the flattened input, and no block of it.",
    "A crop of 2 x 3 x 3 from the numbers below 60 in the shape 4 x 5 x 3 gives 0 to 17.",
)

# The first and last boxes have an intersection over union of exactly 0.5.
BOXES = np.float32([[0, 0, 1, 1.5], [1, 1.625, 0, 0.125], [0, 3, 1, 4], [0, 0.5, 1, 2]])
SCORES = np.float32([0.875, 0.75, 0.25, 0.5])
MATRIX = np.float32([[8, 6, 2, 4], [1, 8, 7, 0], [2, 0, 8, 0], [7, 0, 5, 8]]) / 8


def first_version(label, count, overlap, score, kept=None):
    return Case(
        "image.nonMaxSuppression",
        label,
        [BOXES, SCORES],
        lambda sd, *x: sd.image().nonMaxSuppression(*x, count, overlap, score),
        lambda sd, *x: image.non_max_suppression(*x, count, overlap, score).astype("int32"),
        same=score not in SCORES,
        fault=kept and LENGTH,
        expected=kept and (lambda *_: np.int32(kept)),
    )


def third_version(label, count, overlap, score, dtype="float32", same=True):
    def theirs(sd, *x):
        settings = constant(sd, count), constant(sd, overlap, dtype), constant(sd, score, dtype)
        return java.NonMaxSuppressionV3(sd, *x, *settings).outputVariable()

    return Case(
        "op.non_max_suppression_v3",
        label,
        [BOXES.astype(dtype), SCORES.astype(dtype)],
        theirs,
        lambda sd, *x: image.non_max_suppression(*x, count, overlap, score).astype("int32"),
        same=same,
    )


def by_overlaps(label, count, overlap, kept=None):
    return Case(
        "op.non_max_suppression_overlaps",
        label,
        [MATRIX, SCORES],
        lambda sd, *x: java.NonMaxSuppressionWithOverlaps(
            sd, *x, count, overlap, 0.0
        ).outputVariable(),
        fault=kept and OVERLAPS,
        expected=kept and (lambda *_: np.int32(kept)),
    )


def crop(label, method, size, fill, dtype="float32"):
    boxes = np.array([[0.125, 0.3125, 0.8125, 0.9375], [0.9375, -0.25, 0.0625, 0.6875]], dtype)

    def theirs(sd, x):
        inputs = x, sd.constant(boxes), constant(sd, [1, 0]), constant(sd, size)
        if method == "bilinear":
            return sd.image().cropAndResize(*inputs, fill)
        return java["image.CropAndResize"](sd, *inputs, "NEAREST", fill).outputVariable()

    return Case(
        "image.cropAndResize",
        label,
        [uniform(2, 4, 5, 2, dtype=dtype)],
        theirs,
        lambda sd, x: image.crop_and_resize(
            x, boxes, np.array([1, 0]), size, method=method, extrapolation_value=fill
        ),
        gradient_fault=ZERO_GRADIENT,
    )


def drawing(label, boxes, colours):
    return Case(
        "image.DrawBoundingBoxes",
        label,
        [uniform(1, 5, 6, 3, dtype="float32"), np.float32([boxes]), np.float32(colours)],
        lambda sd, *x: native(sd, "draw_bounding_boxes", x),
        lambda sd, *x: image.draw_bounding_boxes(*x),
        differentiable=False,
    )


def _is_a_block(outputs, x):
    (block,) = outputs
    blocks = np.lib.stride_tricks.sliding_window_view(x, block.shape)
    assert (blocks == block).reshape(-1, block.size).all(1).any()


CASES = [
    first_version("limited", 2, 0.5, 0.0),
    first_version("none-suppressed", 4, 0.9375, 0.0),
    first_version("suppressed", 4, 0.5, 0.0, [0, 3, 2]),
    first_version("equal-score", 2, 0.5, 0.5),
    third_version("plain", 4, 0.625, 0.0),
    third_version("float64", 2, 0.25, 0.125, "float64"),
    third_version("equal-score", 4, 0.625, 0.5),
    third_version("equal-overlap", 4, 0.5, 0.0, same=False),
    third_version("zero-overlap", 4, 0.0, 0.0, same=False),
    third_version("none-kept", 4, 0.5, 1.0),
    by_overlaps("plain", 4, 0.5),
    by_overlaps("limited", 2, 0.5),
    by_overlaps("none-suppressed", 4, 0.9375, [0, 1, 3, 2]),
    *with_strict_twin(crop("bilinear", "bilinear", (3, 4), 0.0)),
    crop("filled", "bilinear", (1, 3), 2.5),
    crop("nearest", "nearest", (2, 3), -1.0),
    # Java takes only float32 images.
    replace(crop("float64", "bilinear", (3, 2), 0.0, "float64"), java=None),
    drawing("inside", [[0.1, 0.3, 0.8, 0.9], [0, 0, 1, 0.5]], [[7, 8, 9], [4, 5, 6]]),
    drawing("outside", [[-0.5, 0.3, 0.8, 1.5], [0.8, 0, 0.2, 1], [0, 0, 0.3, 0.3]], [[7, 8, 9]]),
    # Each row is constant, so that every block of all the rows is the same.
    Case(
        "image.randomCrop",
        "rows",
        [np.float32([1, 2, 3]).repeat(8).reshape(3, 4, 2)],
        lambda sd, x: sd.image().randomCrop(x, constant(sd, (3, 2, 2))),
        lambda sd, x: image.random_crop(x, (3, 2, 2)),
        fault=NO_BLOCK,
        expected=lambda x: x[:, :2],
        differentiable=False,
    ),
    *(
        Case(
            "image.randomCrop",
            f"rank-{len(shape)}",
            [uniform(*shape, dtype="float32")],
            ours=lambda sd, x, size=size: image.random_crop(x, size),
            holds=_is_a_block,
        )
        for shape, size in (((4, 5, 3), (2, 3, 3)), ((6,), (4,)))
    ),
]
