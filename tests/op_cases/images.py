"""Image ops, against colorsys, SciPy and loops over pixels."""

import colorsys

import numpy as np
from scipy import ndimage

from op_cases.case import Case, uniform
from op_cases.sampling import SEEDED, below

LUMA = [0.299, 0.587, 0.114]
YIQ = [LUMA, [0.59590059, -0.27455667, -0.32134392], [0.2115, -0.52273617, 0.31119955]]
YUV = [LUMA, [-0.14714119, -0.28886916, 0.43601035], [0.61497538, -0.51496512, -0.10001026]]
FROM_YIQ = [[1, 0.95598634, 0.6208248], [1, -0.27201283, -0.64720424], [1, -1.10674021, 1.70423049]]
FROM_YUV = [[1, 0, 1.13988303], [1, -0.394642334, -0.58062185], [1, 2.03206185, 0]]


def each_pixel(function, x):
    return np.reshape([function(*pixel) for pixel in x.reshape(-1, 3)], x.shape)


def adjusted(x, delta=0, factor=1):
    def adjust(*rgb):
        h, s, v = colorsys.rgb_to_hsv(*rgb)
        return colorsys.hsv_to_rgb((h + delta) % 1, np.clip(s * factor, 0, 1), v)

    return each_pixel(adjust, x)


def contrast(x, factor):
    mean = x.mean((-3, -2), keepdims=True)
    return (x - mean) * factor + mean


def bilinear(x, size):
    zoom = [1, *np.divide(size, x.shape[1:3]), 1]
    return ndimage.zoom(x, zoom, order=1, mode="nearest", grid_mode=True)


def crops(images, boxes, indices, size, order=1, outside=0.0):
    def grid(start, stop, count, length):
        return (np.linspace(start, stop, count) if count > 1 else (start + stop) / 2) * (length - 1)

    _, height, width, channels = images.shape
    result = []
    for (y1, x1, y2, x2), index in zip(boxes, indices, strict=True):
        axes = grid(y1, y2, size[0], height), grid(x1, x2, size[1], width), range(channels)
        points = np.meshgrid(*axes, indexing="ij")
        result.append(ndimage.map_coordinates(images[index], points, order=order, cval=outside))
    return np.stack(result)


def random_crop(x, shape):
    starts = below([old - new + 1 for old, new in zip(x.shape, shape, strict=True)])
    return x[np.ix_(*(start + np.arange(n) for start, n in zip(starts, shape, strict=True)))]


def outlined(images, boxes, colors):
    result = images.copy()
    for image, its_boxes in zip(result, boxes, strict=True):
        for number, box in enumerate(its_boxes):
            y1, x1, y2, x2 = (box * np.tile(np.subtract(image.shape[:2], 1), 2)).astype(int)
            for y, x in np.ndindex(image.shape[:2]):
                if y1 <= y <= y2 and x1 <= x <= x2 and (y in (y1, y2) or x in (x1, x2)):
                    image[y, x] = colors[number % len(colors), : image.shape[2]]
    return result


def mix(op, matrix):
    return Case(op, (PIXELS,), lambda x: x @ np.transpose(matrix))


PIXELS, IMAGES = uniform(2, 4, 3, low=0.05, high=0.95), uniform(2, 4, 5, 2)
CROPS = np.array([[0.1, 0.2, 0.8, 0.93], [0.9, -0.3, 0.2, 0.7], [0.4, 0.1, 1.3, 0.6]])
OUTLINES = np.array([[[0.1, 0.1, 0.7, 0.8], [0.4, -0.6, 1.4, 0.6]], [[0.9, 0.1, 0.2, 0.9]] * 2])


def softly_kept(boxes, scores):
    """Soft-NMS with sigma 0.5, of boxes whose low corner comes first."""
    scores, waiting, kept = scores.copy(), list(range(len(boxes))), []
    while waiting:
        kept.append(best := max(waiting, key=scores.__getitem__))
        waiting.remove(best)
        for box in waiting:
            pair = boxes[[best, box]]
            shared = (pair[:, 2:].min(0) - pair[:, :2].max(0)).clip(0).prod()
            union = (pair[:, 2:] - pair[:, :2]).prod(1).sum() - shared
            scores[box] *= np.exp(-((shared / union) ** 2))
    return np.array(kept, np.int64), scores[kept]


# The first box overlaps the second by 9/11, and the fourth by 1/3.
RIVALS = np.array([[0, 0, 1, 1], [0, 0.1, 1, 1.1], [3, 3, 2, 2], [0, 0.5, 1, 1.5]])

CASES = [
    mix("rgb_to_grs", [[0.2989, 0.587, 0.114]]),
    mix("rgb_to_yiq", YIQ),
    mix("yiq_to_rgb", FROM_YIQ),
    mix("rgb_to_yuv", YUV),
    mix("yuv_to_rgb", FROM_YUV),
    Case("rgb_to_hsv", (PIXELS,), lambda x: each_pixel(colorsys.rgb_to_hsv, x)),
    Case("hsv_to_rgb", (PIXELS,), lambda x: each_pixel(colorsys.hsv_to_rgb, x)),
    Case("adjust_hue", (PIXELS, np.array(-0.3)), adjusted),
    Case("adjust_saturation", (PIXELS, np.array(1.5)), lambda x, f: adjusted(x, factor=f)),
    Case("adjust_contrast_v2", (IMAGES, np.array(1.5)), contrast),
    Case("image_resize", (IMAGES, (6, 3)), bilinear),
    Case("crop_and_resize", (IMAGES, CROPS, np.array([1, 0, 1]), (2, 3)), crops),
    Case("random_crop", (uniform(4, 5, 2), (2, 3, 2)), random_crop, SEEDED),
    Case("draw_bounding_boxes", (IMAGES, OUTLINES, uniform(3, 4)), outlined),
    Case(
        "non_max_suppression",
        (RIVALS, np.array([0.8, 0.7, 0.9, 0.1])),
        lambda boxes, scores: np.array([2, 0, 3][: len(boxes)], np.int64),
        sized_by_data=True,
    ),
    Case(
        "non_max_suppression",
        (RIVALS, np.array([0.8, 0.7, 0.9, 0.1])),
        lambda boxes, scores: np.array([2, 0, 3, -1][: len(boxes)], np.int64),
        {"padded": True},
    ),
    Case(
        "soft_non_max_suppression",
        (
            np.array([[0, 0, 1, 1], [0.1, 0.05, 1.2, 1.1], [2, 2, 3, 3], [0.3, 0.5, 1.4, 1.5]]),
            np.array([0.8, 0.7, 0.5, 0.1]),
        ),
        softly_kept,
        sized_by_data=True,
    ),
]
