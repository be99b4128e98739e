"""The converters of functions that a model calls between its layers, such as `x + y`.

Keras 3 records a call of `keras.ops` as an object of the function's class. Keras 2 records a call
of TensorFlow as a TFOpLambda layer, or before TensorFlow 2.4 as a TensorFlowOpLayer.
"""

from samediff.formats.keras.converters.ops import arrays, tf_nodes  # noqa: F401
