"""Convolutions, in each layout and padding mode."""

from dataclasses import dataclass, replace

import numpy as np

from nd4j.case import Case, native, uniform
from nd4j.jvm import java
from samediff import cnn


@dataclass(frozen=True)
class Window:
    """Settings for three axes, of which an op with fewer takes the last."""

    mode: str = "valid"
    last: bool = False
    kernel: tuple = (2, 3, 2)
    stride: tuple = (1, 1, 1)
    padding: tuple = (0, 0, 0)
    dilation: tuple = (1, 1, 1)

    def layout(self, axes):
        return f"N{axes}C" if self.last else f"NC{axes}"

    def images(self, axes, sizes=(3, 5, 6), batch=2, channels=2, dtype="float64"):
        sizes, batch = sizes[-len(axes) :], 1 if len(axes) == 3 else batch
        shape = (batch, *sizes, channels) if self.last else (batch, channels, *sizes)
        return uniform(*shape, dtype=dtype)

    def groups(self, axes):
        return [x[-len(axes) :] for x in (self.kernel, self.stride, self.padding, self.dilation)]

    def ints(self, axes, *more):
        mode = ("valid", "same", "causal").index(self.mode)
        return [*(x for group in self.groups(axes) for x in group), mode, *more]

    def config(self, name, axes, **more):
        fields = {
            letter + axis * (len(axes) > 1): size
            for letter, group in zip("kspd", self.groups(axes), strict=True)
            for axis, size in zip(axes, group, strict=True)
        }
        if name.startswith(("DeConv", "Pooling3D")):
            fields["isSameMode"] = self.mode == "same"
        else:
            fields["paddingMode"] = self.mode.upper()
        if "Conv" in name:
            fields["dataFormat"] = self.layout(axes)
        else:
            fields |= {"isNHWC": self.last} if axes == "HW" else {"isNCDHW": not self.last}
        builder = java[f"config.{name}Config"].builder()
        for field, value in (fields | more).items():
            builder = getattr(builder, field)(value)
        return builder.build()

    def settings(self, axes):
        _, stride, padding, dilation = self.groups(axes)
        padding = padding if self.mode == "valid" else self.mode
        return {"stride": stride, "padding": padding, "dilation": dilation}

    def keywords(self, axes):
        return self.settings(axes) | {"data_format": self.layout(axes)}


WINDOWS = {
    "plain": Window(),
    "padded-last": Window(last=True, stride=(1, 2, 3), padding=(1, 2, 1)),
    "dilated": Window(stride=(2, 1, 2), padding=(0, 1, 0), dilation=(2, 1, 3)),
    "same": Window("same", stride=(2, 2, 1)),
    "same-dilated-last": Window("same", True, stride=(1, 1, 2), dilation=(1, 2, 3)),
}
# ND4J centres windows that lie this far apart, where we start at the first element.
SPARSE = Window("same", kernel=(1, 1, 1), stride=(3, 5, 4))

# By our name: Java's, its configuration's, the spatial axes, and the channels of the weights and
# of the result.
OPS = {
    "conv1d": ("conv1d", "Conv1D", "W", (2, 3), 3),
    "conv2d": ("conv2d", "Conv2D", "HW", (2, 3), 3),
    "conv3d": ("conv3d", "Conv3D", "DHW", (2, 3), 3),
    "deconv2d": ("deconv2d", "DeConv2D", "HW", (3, 2), 3),
    "deconv3d": ("deconv3d", "DeConv3D", "DHW", (3, 2), 3),
    "depth_wise_conv2d": ("depthWiseConv2d", "Conv2D", "HW", (2, 3), 6),
    "separable_conv2d": ("separableConv2d", "Conv2D", "HW", (2, 2), 3),
}


def convolution(op, label, window, *, bias=True, dtype="float64", layout="YXIO", **options):
    method, config, axes, channels, outputs = OPS[op]
    sizes = (2, 3, 4) if op.startswith("deconv") else (3, 5, 6)
    weights = [uniform(*window.kernel[-len(axes) :], *channels, dtype=dtype)]
    weights += [uniform(1, 1, 4, 3, dtype=dtype)] * (op == "separable_conv2d")
    keywords, fields = window.keywords(axes), {}
    if layout != "YXIO":
        weights = [x.transpose(["YXIO".index(c) for c in layout]) for x in weights]
        keywords["weights_format"] = layout.replace("Y", "H").replace("X", "W")
        fields["weightsFormat"] = layout
    inputs = [window.images(axes, sizes, dtype=dtype), *weights]
    inputs += [uniform(outputs, dtype=dtype)] * bias
    return Case(
        f"cnn.{method}",
        label,
        inputs,
        lambda sd, *x: getattr(sd.cnn(), method)(*x, window.config(config, axes, **fields)),
        lambda sd, *x: getattr(cnn, op)(*x, **keywords),
        **options,
    )


def written(op, label, shapes, dtype="float64", **keywords):
    """A call that Java's namespace cannot make."""
    inputs = [(uniform(*x) * (4 if "int" in dtype else 1)).astype(dtype) for x in shapes]
    name = f"cnn.{OPS[op][0]}" if op in OPS else f"op.{op}"
    return Case(name, label, inputs, ours=lambda sd, *x: getattr(cnn, op)(*x, **keywords))


def with_strict_twin(case):
    """A case whose gradient Java gets wrong, and a copy in which it must be right for our file."""
    return case, replace(case, label=f"{case.label}-written", java=None, gradient_fault=None)


def imported(name, label, inputs, ints, **options):
    return Case(
        f"op.{name}", label, inputs, lambda sd, *x: native(sd, name, x, ints=ints), **options
    )


CASES = []
for op in OPS:
    for i, (label, window) in enumerate(WINDOWS.items()):
        CASES.append(convolution(op, label, window, bias=i != 2))
    CASES += [
        convolution(op, "float32", Window("same", True), dtype="float32"),
        convolution(op, "sparse", SPARSE, same=False),
    ]
for op in ("conv2d", "separable_conv2d"):
    for layout in ("OIYX", "OYXI"):
        CASES.append(convolution(op, layout, WINDOWS["padded-last"], layout=layout))

X, W = (2, 4, 4, 5), (3, 2, 4, 2)
CASES += [
    convolution("conv1d", "causal", Window("causal", dilation=(2,))),
    convolution("conv1d", "causal-strided", Window("causal", True, (3,), (2,))),
    convolution("conv2d", "float16", Window(), dtype="float16"),
    written("conv2d", "groups", [X, (3, 2, 2, 6), (6,)], groups=2),
    written("conv2d", "group-per-channel", [X, (3, 2, 1, 8), (8,)], groups=4, padding="same"),
    written("conv2d", "uneven-padding", [X, W], padding=((1, 0), (0, 2))),
    written("conv2d", "same-lower", [X, W], padding="same_lower"),
    written("conv2d", "causal", [X, W], padding="causal", stride=(2, 1)),
    written("conv2d", "integers", [X, W], "int32"),
    written("conv2d", "empty-batch", [(0, 4, 4, 5), W]),
    written("conv2d", "one-example", [(1, 4, 4, 5), W, (1, 2)]),
    written("conv1d", "groups", [(2, 4, 5), (6, 2, 3)], groups=2, weights_format="OIW"),
    written("deconv1d", "strided", [(2, 4, 3), (3, 2, 4)], stride=2),
    written("deconv2d", "groups", [X, (3, 2, 3, 4)], groups=2),
    written("deconv2d", "output-padding", [X, (3, 2, 2, 4)], stride=2, output_padding=(1, 0)),
    written("deconv2d", "IOHW", [X, (4, 2, 3, 2)], weights_format="IOHW"),
]
# The importers give a layout of weights, and -1 for the size of the kernel.
for name, axes, shapes in [
    ("conv3dnew", "DHW", [(1, 2, 3, 4, 3), (3, 2, 2, 3, 2), (3, 2, 3, 2, 2)]),
    ("depthwise_conv2d", "HW", [(1, 2, 4, 3), (3, 2, 3, 2), (3, 3, 2, 2)]),
    ("deconv2d", "HW", [(1, 2, 4, 3), (2, 3, 3, 2), (2, 3, 2, 3)]),
    ("deconv3d", "DHW", [(1, 2, 2, 3, 2), (2, 3, 2, 3, 2), (2, 2, 3, 2, 3)]),
]:
    for layout in (1, 2):
        inputs, ints = [uniform(*shapes[0]), uniform(*shapes[layout])], Window().ints(axes, 0)
        CASES.append(
            imported(name, f"layout-{layout}", inputs, [*ints, layout], differentiable=False)
        )
CASES += [
    imported(
        "conv2d",
        "kernel-of-weights",
        [uniform(*X), uniform(*W)],
        [-1, -1, 1, 2, 0, 0, 1, 1, 1, 0, 0],
        differentiable=False,
    ),
    imported("sconv2d", "depthwise-only", [uniform(*X), uniform(*W)], Window().ints("HW", 0)),
]
for mode, shape in (("same", [2, 4, 6, 3]), ("valid", [2, 5, 6, 3])):
    ints = Window(mode, stride=(2, 2)).ints("HW", 1, 0)
    CASES.append(
        Case(
            "op.deconv2d_tf",
            mode,
            [uniform(3, 2, 3, 2), uniform(2, 2, 3, 2)],
            lambda sd, *x, ints=ints, shape=shape: native(
                sd, "deconv2d_tf", [sd.constant(np.array(shape, "int32")), *x], ints=ints
            ),
        )
    )
