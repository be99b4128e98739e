"""The converters of the layers that prepare a model's inputs, and of those that augment them."""

from samediff.formats.keras.converters.preprocessing import (  # noqa: F401
    augmentation,
    categories,
    images,
    scaling,
    vocabularies,
)
