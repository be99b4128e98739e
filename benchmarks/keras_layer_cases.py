"""The preprocessing and augmentation layers that `check_keras_ops.py` checks."""

import keras
import numpy as np
import tf_keras
from keras_op_cases import (
    FILL_MODES,
    IDS,
    IMAGES,
    METHODS,
    PIXELS,
    ROWS,
    TEXTS,
    VECTOR,
    WORDS,
    X,
    Y,
    case,
)


def adapted(layer, data):
    layer.adapt(data)
    return layer


def applied(make_layers, x, **options):
    return case(lambda y: [layer(y) for layer in make_layers()], x, **options)


def layer_cases(peer):
    """The cases that both versions have."""
    # Keras 3 cannot write a RandomBrightness into an .h5 file.
    suffixes = ("keras",) if peer is keras else ("keras", "h5")
    layers, modes = peer.layers, ("multi_hot", "count", "one_hot")

    def crops():
        sizes = (4, 5), (8, 12), (10, 6)
        return [kind(*size) for kind in (layers.CenterCrop, layers.RandomCrop) for size in sizes]

    def fixed_changes():
        """With equal bounds, these do the same in every step of training."""
        return [
            *(layers.RandomRotation((0.07, 0.07), mode, fill_value=9.0) for mode in FILL_MODES),
            layers.RandomZoom((0.3, 0.3), (-0.2, -0.2)),
            layers.RandomZoom((0.4, 0.4), interpolation="nearest"),
            layers.RandomTranslation((0.2, 0.2), (-0.3, -0.3)),
            layers.RandomBrightness((0.2, 0.2)),
            layers.RandomContrast(1e-7),
        ]

    def changes():
        return [*fixed_changes(), layers.RandomFlip(), layers.RandomContrast(0.3)]

    def lookups(kind, tokens, data):
        return [
            *(kind(vocabulary=tokens, output_mode=mode) for mode in ("int", *modes[:2])),
            kind(vocabulary=tokens, mask_token=data.flat[2]),
            kind(vocabulary=tokens, output_mode="tf_idf", idf_weights=[0.5, 2.0]),
            adapted(kind(), data[:1]),
            adapted(kind(output_mode="count", max_tokens=6, pad_to_max_tokens=True), data[:1]),
            adapted(kind(output_mode="tf_idf"), data),
        ]

    return {
        "scaling": applied(
            lambda: [
                *(layers.Rescaling(0.5, -1), layers.Rescaling([1.0, 2, 3, 4])),
                *(adapted(layers.Normalization(axis), Y) for axis in (-1, None, 1, (1, 2))),
                adapted(layers.Normalization(invert=True), Y),
                layers.Normalization(mean=VECTOR.tolist(), variance=[1.0, 2, 0, 4]),
                layers.Normalization(None, 2.0, 3.0),
                layers.Normalization(1, [1.0, 2, 3], [4.0, 5, 6]),
                peer.Sequential([adapted(layers.Normalization(), Y), layers.Dense(2)]),
            ],
            X,
        ),
        "pixels": applied(
            lambda: [layers.Rescaling(1 / 255), layers.Resizing(5, 7), *crops(), *changes()],
            PIXELS,
            suffixes=suffixes,
        ),
        "resizing": applied(
            lambda: [
                *(layers.Resizing(5, 17, method) for method in METHODS),
                *(layers.Resizing(*size, crop_to_aspect_ratio=True) for size in ((5, 5), (2, 9))),
                *crops(),
            ],
            IMAGES,
        ),
        "open_sizes": applied(
            lambda: [layers.Resizing(5, 5, crop_to_aspect_ratio=True), *crops()[:2], *changes()],
            IMAGES,
            suffixes=suffixes,
            open_axes=(1, 2),
        ),
        "augmentation": applied(lambda: [peer.Sequential(changes())], IMAGES, suffixes=suffixes),
        "training": applied(fixed_changes, IMAGES * 255, training=True, suffixes=suffixes),
        "categories": applied(lambda: [layers.CategoryEncoding(5, m) for m in modes[:2]], IDS),
        "one_category": applied(lambda: [layers.CategoryEncoding(5, m) for m in modes], IDS[:, :1]),
        "weighted_counts": case(
            lambda i, w: layers.CategoryEncoding(4, "count")(i, count_weights=w),
            *(IDS, X[..., 0]),
            has_gradient=False,
        ),
        "bins": applied(
            lambda: [
                *(layers.Discretization([-1, 0, 0.5], output_mode=m) for m in ("int", *modes[:2])),
                adapted(layers.Discretization(num_bins=4), Y),
            ],
            ROWS,
            has_gradient=False,
        ),
        "integer_lookup": applied(
            lambda: [
                *lookups(layers.IntegerLookup, [7, 3], np.array([[3, 12], [0, 7]])),
                layers.IntegerLookup(vocabulary=[7, 3], num_oov_indices=3),
                layers.IntegerLookup(vocabulary=[7, 3, 5], invert=True),
            ],
            np.array([[3, 12, 3], [0, 7, -5]]),
            suffixes=("keras",),
        ),
        "listed_integers": applied(lambda: [layers.IntegerLookup(vocabulary=[3, 1])], IDS),
        "string_lookup": applied(
            lambda: lookups(layers.StringLookup, ["dog", "cat"], WORDS), WORDS, suffixes=("keras",)
        ),
        "names": applied(lambda: [layers.StringLookup(vocabulary=["a", "b"], invert=True)], IDS),
        "text": applied(
            lambda: [
                adapted(layers.TextVectorization(**settings), TEXTS[:2])
                for settings in (
                    {},
                    {"output_sequence_length": 5, "max_tokens": 6},
                    {"split": "character", "standardize": "lower", "output_sequence_length": 30},
                    {"ngrams": 2, "output_mode": "multi_hot", "standardize": None},
                    {"ngrams": (1, 3), "output_mode": "tf_idf"},
                )
            ],
            TEXTS,
            suffixes=("keras",),
        ),
    }


def _newer_changes():
    names = """AugMix CutMix MixUp RandAugment RandomColorJitter RandomElasticTransform
        RandomErasing RandomGaussianBlur RandomGrayscale RandomInvert RandomPerspective RandomShear
        Solarization AutoContrast"""
    with_factor = "RandomColorDegeneration RandomHue RandomSaturation RandomSharpness"
    return [
        *(getattr(keras.layers, name)() for name in names.split()),
        *(getattr(keras.layers, name)(0.5) for name in with_factor.split()),
        keras.layers.RandomPosterization(4),
    ]


KERAS_LAYERS = layer_cases(keras) | {
    "newer": applied(_newer_changes, IMAGES * 255, suffixes=("keras",)),
    "aspect_ratio": applied(
        lambda: [
            keras.layers.Resizing(5, 5, pad_to_aspect_ratio=True, fill_value=3.0),
            keras.layers.Resizing(2, 9, pad_to_aspect_ratio=True, antialias=True),
            keras.layers.Resizing(5, 2, data_format="channels_first"),
            keras.layers.CenterCrop(5, 2, data_format="channels_first"),
        ],
        IMAGES,
    ),
    "pipeline": applied(
        lambda: [
            keras.layers.Pipeline(
                [keras.layers.RandomFlip(), adapted(keras.layers.Normalization(), IMAGES)]
            )
        ],
        IMAGES,
    ),
}
TF_LAYERS = layer_cases(tf_keras) | {
    "older": applied(
        lambda: [tf_keras.layers.RandomHeight(0.2), tf_keras.layers.RandomWidth(0.2)], IMAGES
    ),
}
