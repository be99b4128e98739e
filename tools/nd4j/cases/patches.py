"""Ops that copy windows of images, repeat pixels, or move blocks of them."""

import numpy as np

from nd4j.case import Case, Fault, native, uniform
from nd4j.cases.convolutions import Window, with_strict_twin
from nd4j.jvm import java
from samediff import cnn, image

UPSAMPLING_SCALE = Fault(
    "upsampling2d",
    "The overload with one scale throws when it runs.",
    "It gives the kernel one integer, where two are required.",
)
UPSAMPLING_LAYOUT = Fault(
    "upsampling3d",
    "It takes the channels to be first, whatever the flag says.",
    "Java repeats the depth's scale in the place where the kernel reads the layout.",
)
UPSAMPLING_GRADIENT = Fault(
    "upsampling2d",
    "The gradient is wrong with the channels last.",
    "Java gives the height's scale in the place where the backward kernel reads the layout.",
)


def _repeated(scales, start):
    def expected(x):
        for axis, scale in enumerate(scales, start):
            x = x.repeat(scale, axis)
        return x

    return expected


def columns(label, window, dtype="float64", **options):
    return Case(
        "cnn.im2Col",
        label,
        [window.images("HW", (4, 5), dtype=dtype)],
        lambda sd, x: sd.cnn().im2Col(x, window.config("Conv2D", "HW")),
        lambda sd, x: cnn.im2col(x, window.kernel[-2:], **window.settings("HW")),
        **options,
    )


def added_up(label, counts, dtype="float64", **settings):
    """Java takes the size of the image from the fields for that of the kernel."""
    window = Window(kernel=(5, 4), **settings)
    return Case(
        "cnn.col2Im",
        label,
        [uniform(1, 2, 3, 2, *counts, dtype=dtype)],
        lambda sd, x: sd.cnn().col2Im(x, window.config("Conv2D", "HW")),
        lambda sd, x: cnn.col2im(x, (5, 4), **window.settings("HW")),
    )


def patches(label, kernel, stride, rate, is_same, dtype="float64", **options):
    x = (uniform(1, 5, 6, 2) * 64).astype(dtype)
    keywords = {"stride": stride, "dilation": rate, "padding": "same" if is_same else "valid"}
    return [
        Case(
            "cnn.extractImagePatches",
            label,
            [x],
            lambda sd, x: sd.cnn().extractImagePatches(x, *kernel, *stride, *rate, is_same),
            lambda sd, x: cnn.extract_image_patches(x, kernel, **keywords),
            **options,
        ),
        Case(
            "image.extractImagePatches",
            label,
            [x],
            lambda sd, x: sd.image().extractImagePatches(x, kernel, stride, rate, is_same),
            lambda sd, x: image.extract_image_patches(x, kernel, **keywords),
            **options,
        ),
    ]


def depth(method, ours, layout, shape, size, dtype):
    return Case(
        f"cnn.{method}",
        f"{layout}-{dtype}",
        [(uniform(*shape) * 64).astype(dtype)],
        lambda sd, x: getattr(sd.cnn(), method)(x, size, layout),
        lambda sd, x: ours(x, size, data_format=layout),
    )


def batch(method, ours, label, shape, margins, dtype="float64"):
    """Java's method uses its second list of margins for both axes."""
    return Case(
        f"cnn.{method}",
        label,
        [(uniform(*shape) * 64).astype(dtype)],
        lambda sd, x: getattr(sd.cnn(), method)(x, [2, 2], margins, margins),
        lambda sd, x: ours(x, 2, (margins, margins)),
    )


def imported(name, ours, shape, blocks, margins):
    """`blocks` is a number for the op on images, and a list for that on any rank."""

    def theirs(sd, x):
        amounts = sd.constant(np.int32(margins))
        if isinstance(blocks, int):
            return native(sd, name, [x, amounts], ints=[blocks])
        return native(sd, name, [x, sd.constant(np.int32(blocks)), amounts])

    label = f"rank-{len(shape)}"
    return Case(
        f"op.{name}", label, [uniform(*shape)], theirs, lambda sd, x: ours(x, blocks, margins)
    )


def upsampling(label, x, scales, is_first, **options):
    rank = len(scales)
    layout = Window(last=not is_first).layout("DHW"[-rank:])
    arguments = (*scales, is_first) if rank == 2 else (is_first, *scales)
    return Case(
        f"cnn.upsampling{rank}d",
        label,
        [x],
        lambda sd, x: getattr(sd.cnn(), f"upsampling{rank}d")(x, *arguments),
        lambda sd, x: getattr(cnn, f"upsampling{rank}d")(x, scales, data_format=layout),
        **options,
    )


X, VOLUME = uniform(2, 2, 3, 2), uniform(1, 2, 2, 3, 2)
CASES = [
    columns("plain", Window()),
    columns("padded", Window(stride=(2, 1), padding=(1, 2), dilation=(1, 2)), "float32"),
    columns("same", Window("same", stride=(1, 2)), same=False),
    columns("same-padded", Window("same", kernel=(3, 3), padding=(1, 1))),
    added_up("plain", (3, 3)),
    added_up("padded", (3, 2), "float32", stride=(2, 1), padding=(1, 0), dilation=(1, 2)),
    *patches("plain", (3, 2), (1, 1), (1, 1), False),
    *patches("strided", (2, 3), (2, 1), (1, 2), False, "int32"),
    *patches("same", (3, 2), (1, 1), (1, 1), True, "float32"),
    *patches("same-dilated", (3, 2), (2, 3), (2, 1), True, same=False),
    batch("spaceToBatch", cnn.space_to_batch, "plain", (2, 4, 2, 3), [0, 0], "int32"),
    batch("spaceToBatch", cnn.space_to_batch, "padded", (1, 3, 5, 2), [1, 2]),
    batch("batchToSpace", cnn.batch_to_space, "plain", (8, 2, 1, 3), [0, 0], "float32"),
    batch("batchToSpace", cnn.batch_to_space, "cropped", (4, 3, 4, 2), [1, 2]),
    imported("space_to_batch", cnn.space_to_batch, (1, 2, 5, 2), 3, [[1, 0], [0, 1]]),
    imported("batch_to_space", cnn.batch_to_space, (4, 2, 3, 2), 2, [[1, 0], [0, 2]]),
    imported("space_to_batch_nd", cnn.space_to_batch, (2, 3, 4, 2), [2, 3], [[1, 0], [0, 2]]),
    imported("space_to_batch_nd", cnn.space_to_batch, (2, 5, 2), [3], [[0, 1]]),
    imported("batch_to_space_nd", cnn.batch_to_space, (6, 2, 2, 2), [2, 3], [[1, 0], [0, 2]]),
    imported("batch_to_space_nd", cnn.batch_to_space, (6, 2, 2), [3], [[0, 1]]),
    upsampling("first", X, (2, 3), True),
    upsampling("float32", X.astype("float32"), (1, 2), True),
    *with_strict_twin(upsampling("last", X, (2, 3), False, gradient_fault=UPSAMPLING_GRADIENT)),
    upsampling("first", VOLUME, (2, 1, 3), True),
    upsampling(
        "last", VOLUME, (2, 1, 3), False, fault=UPSAMPLING_LAYOUT, expected=_repeated((2, 1, 3), 1)
    ),
    Case(
        "cnn.upsampling2d",
        "one-scale",
        [X],
        lambda sd, x: sd.cnn().upsampling2d(x, 2),
        lambda sd, x: cnn.upsampling2d(x, 2),
        fault=UPSAMPLING_SCALE,
        expected=_repeated((2, 2), 2),
    ),
    Case(
        "cnn.upsampling2d", "integers", [np.int32(X * 64)], ours=lambda sd, x: cnn.upsampling2d(x)
    ),
    Case(
        "op.upsampling2d_bp",
        "last",
        [X, uniform(2, 4, 9, 2)],
        lambda sd, *x: java.Upsampling2dDerivative(sd, *x, False, 2, 3).outputVariable(),
        fault=UPSAMPLING_GRADIENT,
        expected=lambda x, grad: grad.reshape(2, 2, 2, 3, 3, 2).sum((2, 4)),
        differentiable=False,
    ),
    Case(
        "cnn.spaceToDepth",
        "CRD",
        [uniform(1, 2, 4, 2)],
        ours=lambda sd, x: cnn.space_to_depth(x, 2, mode="CRD"),
    ),
]
for dtype in ("float64", "int32"):
    CASES += [
        depth("spaceToDepth", cnn.space_to_depth, "NCHW", (2, 3, 2, 4), 2, dtype),
        depth("spaceToDepth", cnn.space_to_depth, "NHWC", (1, 3, 6, 2), 3, dtype),
        depth("depthToSpace", cnn.depth_to_space, "NCHW", (2, 8, 1, 3), 2, dtype),
        depth("depthToSpace", cnn.depth_to_space, "NHWC", (1, 2, 1, 18), 3, dtype),
    ]
