"""Colours, resizing and boxes."""

from dataclasses import replace

import numpy as np

from nd4j.case import Case, Fault, native, uniform
from nd4j.jvm import java
from samediff import image

COLOURS = {
    "rgbToHsv": "rgb_to_hsv",
    "hsvToRgb": "hsv_to_rgb",
    "rgbToYiq": "rgb_to_yiq",
    "yiqToRgb": "yiq_to_rgb",
    "rgbToYuv": "rgb_to_yuv",
    "yuvToRgb": "yuv_to_rgb",
}
ADJUSTMENTS = {
    "adjustHue": ("adjust_hue", 0.3125, -0.75),
    "adjustSaturation": ("adjust_saturation", 0.5, 3.0),
    "adjustContrast": ("adjust_contrast", 1.5, -0.25),
}
METHODS = "Bilinear", "Nearest", "Bicubic", "Area", "Gaussian", "Lanczos3", "Lanczos5"
METHODS += ("Mitchellcubic",)
GREY = Fault(
    "RgbToGrayscale",
    "It cannot be used in a SameDiff graph.",
    "The class does not implement `calculateOutputDataTypes`.",
)
UNTRIED = {"op.rgb_to_grs": "Java cannot put it in a graph"}
# ND4J, like TensorFlow, looks cubic weights up in a table with steps of 1/1024.
TABULATED = 1e-3


def pixels(*shape, dtype="float64"):
    return uniform(*shape, low=0, high=1, dtype=dtype)


def constant(sd, values, dtype="int32"):
    return sd.constant(np.array(values, dtype))


def colours(method, name, label, x, *amount, **options):
    return Case(
        f"image.{method}",
        label,
        [x],
        lambda sd, x: getattr(sd.image(), method)(x, *amount),
        lambda sd, x: getattr(image, name)(x, *amount),
        **options,
    )


def along_first_axis(name, *amount):
    return Case(
        f"op.{name}",
        "axis",
        [pixels(3, 2, 2, dtype="float32")],
        lambda sd, x: native(sd, name, [x], ints=[0], floats=amount),
    )


CASES = []
# Grey, black, and pixels of which two channels tie.
SPECIAL = np.float32([[0.5, 0.5, 0.5], [0, 0, 0], [1, 1, 0], [0, 1, 1], [1, 0, 1]])
for method, name in COLOURS.items():
    # ND4J's coefficients for this one are rounded to about seven digits.
    rounding = 1e-7 if method == "rgbToYuv" else None
    CASES += [
        colours(method, name, "batch", pixels(2, 1, 2, 3), tolerance=rounding),
        colours(method, name, "pixel", pixels(3, dtype="float32")),
        colours(method, name, "special", SPECIAL, differentiable=False),
        along_first_axis(name),
    ]
for method, (name, *amounts) in ADJUSTMENTS.items():
    rounding = None if method == "adjustContrast" else 1e-6
    CASES += [
        # ND4J adjusts hue and saturation in float32.
        colours(method, name, "batch", pixels(2, 2, 2, 3), amounts[0], tolerance=rounding),
        colours(method, name, "image", pixels(2, 3, 3, dtype="float32"), amounts[1]),
        Case(
            f"image.{method}",
            "tensor",
            [pixels(2, 1, 2, 3, dtype="float32"), np.array(amounts[0], "float32")],
            lambda sd, *x, name=method: java[f"custom.A{name[1:]}"](sd, *x).outputVariable(),
            lambda sd, *x, name=name: getattr(image, name)(*x),
        ),
    ]
CASES += [along_first_axis("adjust_hue", 0.25), along_first_axis("adjust_saturation", 0.5)]
CASES += [
    Case(
        "image.RgbToGrayscale",
        x.dtype.name,
        [x],
        lambda sd, x: java["custom.RgbToGrayscale"](sd, x).outputVariable(),
        lambda sd, x: image.rgb_to_grayscale(x),
        fault=GREY,
    )
    for x in (pixels(2, 2, 3), pixels(1, 2, 2, 3, dtype="float32"))
]


def resize(method, label, x, size, antialias=False, **options):
    return Case(
        "image.imageResize",
        f"{method}-{label}",
        [x],
        lambda sd, x: sd.image().imageResize(
            x, constant(sd, size), False, antialias, f"Resize{method}"
        ),
        lambda sd, x: image.image_resize(x, size, method=method.lower(), antialias=antialias),
        **options,
    )


def older_resize(name, method, coordinates, x, size, **options):
    flags = [coordinates == "align_corners", coordinates == "half_pixel"][: 1 + (method != "area")]
    return Case(
        f"op.{name}",
        f"{coordinates}-{x.dtype}-{size[0]}",
        [x],
        lambda sd, x: native(sd, name, [x, constant(sd, size)], bools=flags),
        lambda sd, x: image.image_resize(x, size, method=method, coordinates=coordinates),
        **options,
    )


IMAGE = pixels(1, 4, 5, 2, dtype="float32")
for method in METHODS:
    tolerance = TABULATED if method == "Bicubic" else None
    CASES += [
        resize(method, "up", IMAGE, (7, 6), tolerance=tolerance),
        resize(method, "down", IMAGE, (3, 2), tolerance=tolerance),
        resize(method, "antialias", IMAGE, (3, 2), True),
    ]
for coordinates in ("asymmetric", "align_corners", "half_pixel"):
    CASES += [
        older_resize("resize_bilinear", "bilinear", coordinates, IMAGE, (7, 3)),
        older_resize("resize_nearest_neighbor", "nearest", coordinates, IMAGE, (7, 3)),
        older_resize("resize_bicubic", "bicubic", coordinates, IMAGE, (7, 6), tolerance=TABULATED),
    ]
ASPECT = Fault(
    "imageResize",
    "With `preserveAspectRatio`, the result need not fit within the size that is given.",
    "An image of 4 x 5 and a size of 8 x 5 give 8 x 10; the Javadoc and TensorFlow give 4 x 5.",
)
CASES += [
    older_resize("resize_area", "area", "asymmetric", IMAGE, (3, 7)),
    older_resize("resize_area", "area", "align_corners", IMAGE, (3, 7)),
    older_resize("resize_bilinear", "bilinear", "half_pixel", np.int32(IMAGE * 256), (2, 3)),
    older_resize("resize_nearest_neighbor", "nearest", "half_pixel", np.int32(IMAGE * 256), (2, 3)),
    # Java interpolates only float32, and takes no integers.
    replace(resize("Bilinear", "float64", IMAGE.astype("float64"), (3, 7)), java=None),
    replace(resize("Nearest", "integers", np.int32(IMAGE * 256), (3, 7)), java=None),
    Case(
        "image.imageResize",
        "aspect-ratio",
        [IMAGE],
        lambda sd, x: sd.image().imageResize(x, constant(sd, (8, 5)), True, False, "ResizeNearest"),
        lambda sd, x: image.image_resize(x, (8, 5), method="nearest", preserve_aspect_ratio=True),
        fault=ASPECT,
        expected=lambda x: x,
    ),
    Case(
        "op.image_resize",
        "own-cubic",
        [IMAGE],
        lambda sd, x: java["image.ImageResize"](
            sd, x, constant(sd, (8, 10)), -0.75, False, False
        ).outputVariable(),
    ),
    Case(
        "op.resize_bilinear",
        "namespace",
        [IMAGE.astype("float64")],
        lambda sd, x: sd.image().resizeBiLinear(x, 2, 10, False, True),
    ),
    Case(
        "op.resize_bicubic",
        "namespace",
        [IMAGE],
        lambda sd, x: sd.image().resizeBiCubic(x, constant(sd, (8, 10)), False, True),
    ),
    Case(
        "op.pad",
        "image-namespace",
        [IMAGE],
        lambda sd, x: sd.image().pad(
            x, constant(sd, [[0, 0], [1, 0], [0, 2], [0, 0]]), "CONSTANT", 1.5
        ),
    ),
]
