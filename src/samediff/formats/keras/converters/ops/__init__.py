"""The converters of functions that a model calls between its layers, such as `x + y`.

Keras 3 records a call of `keras.ops` as an object of the function's class. Keras 2 records a call
of TensorFlow as a TFOpLambda layer; the modules for those start with `tf_`.
"""

from samediff.formats.keras.converters.ops import (  # noqa: F401
    arrays,
    entropies,
    images,
    matrices,
    networks,
    tf_arrays,
    tf_math,
    tf_networks,
)
