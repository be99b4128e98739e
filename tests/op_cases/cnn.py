"""Convolution, pooling and blocks, against loops over windows, which take channels first."""

import itertools

import numpy as np

from op_cases.case import Case, uniform


def taps(image, kernel, stride, pads, dilation):
    """The output's size, and (output position, tap, input position) for taps inside the image."""
    image, kernel, pads = np.array(image), np.array(kernel), np.array(pads)
    counts = (image + pads.sum(1) - (kernel - 1) * dilation - 1) // stride + 1
    found = []
    for out, tap in itertools.product(np.ndindex(*counts), np.ndindex(*kernel)):
        at = np.multiply(out, stride) + np.multiply(tap, dilation) - pads[:, 0]
        if ((at >= 0) & (at < image)).all():
            found.append((out, tap, tuple(at)))
    return tuple(counts), found


def block_diagonal(w, groups):
    """Grouped weights (spatial..., in / groups, out) as dense ones."""
    inputs, outputs = w.shape[-2:]
    same = np.arange(inputs * groups)[:, None] // inputs == np.arange(outputs) * groups // outputs
    return np.concatenate([w] * groups, -2) * same


def conv(x, w, bias=0, *, stride=1, pads, dilation=1, groups=1):
    counts, found = taps(x.shape[2:], w.shape[:-2], stride, pads, dilation)
    y, dense = np.zeros((*counts, len(x), w.shape[-1])) + bias, block_diagonal(w, groups)
    for out, tap, at in found:
        y[out] += x[(..., *at)] @ dense[tap]
    return np.moveaxis(y, (-2, -1), (0, 1))


def deconv(x, w, bias=0, *, image, stride=1, pads, dilation=1, groups=1):
    counts, found = taps(image, w.shape[:-2], stride, pads, dilation)
    assert counts == x.shape[2:]
    y, dense = np.zeros((*image, len(x), w.shape[-2] * groups)) + bias, block_diagonal(w, groups)
    for out, tap, at in found:
        y[at] += x[(..., *out)] @ dense[tap].T
    return np.moveaxis(y, (-2, -1), (0, 1))


def depthwise(x, w, bias=0, **settings):
    return conv(x, w.reshape(*w.shape[:2], 1, -1), bias, groups=w.shape[2], **settings)


def columns(x, kernel, stride, pads, dilation=1, fill=0.0):
    """(batch, channels, kernel..., counts...)."""
    counts, found = taps(x.shape[2:], kernel, stride, pads, dilation)
    y = np.full((*x.shape[:2], *kernel, *counts), fill)
    for out, tap, at in found:
        y[(..., *tap, *out)] = x[(..., *at)]
    return y


def pool(reduction, x, kernel, stride, pads, dilation=1):
    axes = tuple(range(2, 2 + len(kernel)))
    return reduction(columns(x, kernel, stride, pads, dilation, np.nan), axes)


def first(x):
    return np.moveaxis(x, -1, 1)


def last(x):
    return np.moveaxis(x, 1, -1)


def col2im(parts, image):
    y = np.zeros((*parts.shape[:2], *image))
    for out, tap, at in taps(image, parts.shape[2:4], (1, 2), NONE, 1)[1]:
        y[(..., *at)] += parts[(..., *tap, *out)]
    return y


def patches(x, kernel):
    y = columns(first(x), kernel, (1, 2), [(0, 1), (1, 1)]).transpose(0, 4, 5, 2, 3, 1)
    return y.reshape(*y.shape[:3], 12)


def with_argmax(x, kernel):
    numbers = np.broadcast_to(np.arange(np.prod(x.shape[1:])).reshape(x.shape[1:]), x.shape)
    values, places = (columns(a, kernel, 2, NONE).reshape(len(x), 2, 4, 2, 2) for a in (x, numbers))
    picked = np.take_along_axis(places, values.argmax(2)[:, :, None], 2)
    return values.max(2), picked[:, :, 0].astype(np.int64)


def dilation2d(x, w):
    parts = columns(first(x), w.shape[:2], 1, [(0, 1), (1, 1)], fill=-np.inf)
    return last((parts + np.moveaxis(w, -1, 0)[..., None, None]).max((2, 3)))


def lrn(x, radius):
    near = abs(np.subtract.outer(*[np.arange(x.shape[1])] * 2)) <= radius
    return x / (2 + 0.3 * np.einsum("cd,ndw->ncw", near, x * x)) ** 0.75


def space_to_depth(x, block):
    return np.concatenate([x[..., i::block, j::block] for i, j in np.ndindex(block, block)], 1)


def depth_to_space(x, block):
    y = np.zeros((len(x), x.shape[1] // block**2, x.shape[2] * block, x.shape[3] * block))
    for (i, j), part in zip(np.ndindex(block, block), np.split(x, block**2, 1), strict=True):
        y[..., i::block, j::block] = part
    return y


def space_to_batch(x, blocks, padding):
    x = np.pad(x, [(0, 0), *padding, (0, 0)])
    return np.concatenate([x[:, i :: blocks[0], j :: blocks[1]] for i, j in np.ndindex(blocks)])


def batch_to_space(x, block, crops):
    y = np.zeros((len(x) // block**2, x.shape[1] * block, x.shape[2] * block, x.shape[3]))
    for (i, j), part in zip(np.ndindex(block, block), np.split(x, block**2), strict=True):
        y[:, i::block, j::block] = part
    return y[:, 1:, :-1]


NONE = [(0, 0), (0, 0)]
LINE, IMAGE, VOLUME = uniform(1, 2, 7), uniform(1, 2, 4, 5), uniform(1, 2, 3, 2, 4)
PIXELS = uniform(1, 4, 5, 2)

CASES = [
    Case(
        "conv1d",
        (LINE, uniform(3, 2, 3), uniform(3)),
        lambda *args: conv(*args, pads=[(4, 0)], dilation=2),
        {"padding": "causal", "dilation": 2},
    ),
    Case(
        "conv2d",
        (uniform(3, 4, 4, 5), uniform(2, 3, 2, 4), uniform(4)),
        lambda *args: conv(*args, stride=(1, 2), pads=[(0, 1), (1, 1)], groups=2),
        {"stride": (1, 2), "padding": "same", "groups": 2},
    ),
    Case(
        "conv3dnew",
        (VOLUME, uniform(2, 1, 2, 2, 3), uniform(3)),
        lambda *args: conv(*args, pads=[(0, 0)] * 3),
    ),
    Case(
        "depthwise_conv2d",
        (PIXELS, uniform(2, 3, 2, 2), uniform(4)),
        lambda x, *args: last(depthwise(first(x), *args, pads=[(1, 1), (0, 2)])),
        {"padding": (1, (0, 2)), "data_format": "NHWC"},
    ),
    Case(
        "sconv2d",
        (uniform(2, 2, 4, 3), uniform(3, 2, 2, 1), uniform(1, 1, 2, 3)),
        lambda x, depth, point: conv(depthwise(x, depth, pads=NONE), point, pads=NONE),
    ),
    Case(
        "deconv1d",
        (LINE, uniform(3, 2, 2)),
        lambda *args: deconv(*args, image=(14,), stride=2, pads=[(0, 1)], groups=2),
        {"stride": 2, "padding": "same", "groups": 2},
    ),
    Case(
        "deconv2d",
        (uniform(1, 2, 2, 3), uniform(3, 2, 3, 2), uniform(3)),
        lambda *args: deconv(*args, image=(4, 5), stride=2, pads=[(1, 1), (1, 1)]),
        {"stride": 2, "padding": 1, "output_padding": 1},
    ),
    Case(
        "deconv3d",
        (VOLUME, uniform(2, 1, 2, 1, 2)),
        lambda *args: deconv(*args, image=(4, 2, 5), pads=[(0, 0)] * 3),
    ),
    Case("maxpool1d", (LINE, 2), lambda x, k: pool(np.nanmax, x, [k], k, [(0, 0)])),
    Case(
        "maxpool2d",
        (IMAGE, 3),
        lambda x, k: pool(np.nanmax, x, (k, k), 2, [(1, 1), (1, 1)]),
        {"stride": 2, "padding": 1},
    ),
    Case(
        "maxpool3dnew",
        (VOLUME, 2),
        lambda x, k: pool(np.nanmax, x, [k] * 3, k, [(0, 1), (0, 0), (0, 0)]),
        {"ceil_mode": True},
    ),
    Case("max_pool_with_argmax", (IMAGE, (2, 2)), with_argmax),
    Case(
        "avgpool1d",
        (LINE, 3),
        lambda x, k: pool(np.nansum, x, [k], k, [(1, 1)]) / k,
        {"padding": 1, "count_include_pad": True},
    ),
    Case(
        "avgpool2d",
        (PIXELS, (2, 3)),
        lambda x, k: last(pool(np.nanmean, first(x), k, 1, [(0, 1), (1, 1)])),
        {"stride": 1, "padding": "same", "data_format": "NHWC"},
    ),
    Case("avgpool3dnew", (VOLUME, 2), lambda x, k: pool(np.mean, x, [k] * 3, k, [(0, 0)] * 3)),
    Case("dilation2d", (PIXELS, uniform(2, 3, 2)), dilation2d, {"padding": "same"}),
    Case("lrn", (uniform(2, 4, 3), 1), lrn, {"bias": 2, "alpha": 0.3, "beta": 0.75}),
    Case("extract_image_patches", (PIXELS, (2, 3)), patches, {"stride": (1, 2), "padding": "same"}),
    Case("im2col", (IMAGE, (2, 2)), lambda x, k: columns(x, k, 1, NONE, 2), {"dilation": 2}),
    Case("col2im", (uniform(1, 2, 2, 3, 2, 2), (3, 6)), col2im, {"stride": (1, 2)}),
    Case("upsampling2d", (IMAGE, (2, 3)), lambda x, _: x.repeat(2, 2).repeat(3, 3)),
    Case(
        "upsampling3d",
        (VOLUME, (2, 1, 2)),
        lambda x, _: x.repeat(2, 1).repeat(2, 3),
        {"data_format": "NDHWC"},
    ),
    Case("space_to_depth", (uniform(1, 3, 4, 6), 2), space_to_depth),
    Case("depth_to_space", (uniform(1, 8, 2, 3), 2), depth_to_space),
    Case("space_to_batch", (uniform(2, 4, 5, 2), (2, 3), ((0, 0), (1, 0))), space_to_batch),
    Case("batch_to_space", (uniform(8, 2, 3, 2), 2, ((1, 0), (0, 1))), batch_to_space),
]
