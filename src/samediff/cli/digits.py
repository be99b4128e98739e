"""The demo's data: 8 x 8 images of digits, from 0 to 1, and their labels."""

from __future__ import annotations

import numpy as np

from samediff.core.dtypes import Array

# A seven-segment display: its corners as (row, column), and the two that each segment joins.
_CORNERS = np.array([(row, column) for row in (0.7, 3.5, 6.3) for column in (2.0, 5.0)])
_SEGMENTS = np.array([(0, 1), (1, 3), (3, 5), (4, 5), (2, 4), (0, 2), (2, 3)])
_LIT = "1111110 0110000 1101101 1111001 0110011 1011011 1011111 1110000 1111111 1111011"


def handwritten() -> list[Array]:
    """Training images, test images, and the labels of each, from scikit-learn."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    pixels, labels = load_digits(return_X_y=True)
    images = (pixels / 16).astype(np.float32).reshape(-1, 8, 8, 1)
    return list(train_test_split(images, labels, test_size=0.25, stratify=labels, random_state=0))


def generated(training: int = 1350, test: int = 450) -> list[Array]:
    """Like `handwritten`, but of seven-segment digits that are shifted, slanted, bent and noisy."""
    random, count = np.random.default_rng(0), training + test
    labels = np.arange(count) % 10
    corners = _CORNERS + random.normal(0, 0.4, (count, 1, 2)) + random.normal(0, 0.3, (count, 6, 2))
    corners[..., 1] += random.normal(0, 0.12, (count, 1)) * (corners[..., 0] - 3.5)
    # The axes are now: image, row, column, segment, coordinate.
    start, end = (corners[:, None, None, ends] for ends in _SEGMENTS.T)
    pixel, along = np.indices((8, 8)).transpose(1, 2, 0)[:, :, None] - start, end - start
    nearest = np.clip(np.vecdot(pixel, along) / np.vecdot(along, along), 0, 1)[..., None] * along
    lit = np.array([list(digit) for digit in _LIT.split()])[labels, None, None] == "1"
    ink = (lit * (1.2 - np.linalg.norm(pixel - nearest, axis=-1))).max(axis=-1, initial=0)
    images = np.clip(ink + random.normal(0, 0.1, ink.shape), 0, 1).astype(np.float32)[..., None]
    return [*np.split(images, [training]), *np.split(labels, [training])]
