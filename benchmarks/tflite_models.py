"""Small TensorFlow functions and Keras models for `check_tflite.py` to convert."""

import functools
import operator

import keras
import numpy as np
import tensorflow as tf
from keras import layers

random = np.random.default_rng(0)


def weights(*shape):
    return tf.constant(random.normal(0, 0.3, shape), tf.float32)


def integers(x, count):
    """They come straight from x, since a step's difference before a cast could change them."""
    places = np.arange(x.shape.num_elements(), dtype="int32").reshape(x.shape)
    return (tf.cast(x, tf.int32) * 37 + places) % count


def branch(x):
    return tf.cond(tf.reduce_sum(x) > 0, lambda: tf.sin(x), lambda: x[::-1] * 2)


def loop(x):
    keep_going, step = lambda i, y: tf.reduce_mean(tf.abs(y)) < 3, lambda i, y: (i + 1, y * 1.37)
    return tf.while_loop(keep_going, step, (0, x))


def suppressed(x, sigma):
    boxes = tf.concat([x[0, :, 0, :2], x[0, :, 0, :2] + 2], 1)
    return tf.raw_ops.NonMaxSuppressionV5(
        boxes=boxes,
        scores=x[1, :, 0, 0],
        max_output_size=3,
        iou_threshold=0.3,
        score_threshold=-9.0,
        soft_nms_sigma=sigma,
        pad_to_max_output_size=True,
    )[2]


def updated(x):
    from tensorflow.compiler.tf2xla.python import xla

    return xla.dynamic_update_slice(x, x[:1, :2] * 2, integers(x[0, 0, 0], 9))


MATRIX, KERNEL, FLIPPED = weights(4, 300), weights(3, 3, 4, 32), weights(3, 3, 32, 4)
TABLE, VOLUME = weights(300, 8), weights(2, 2, 2, 1, 3)
_UNARY = """
    abs math.ceil cos exp floor negative round sigmoid sign sin square tanh zeros_like
    nn.elu nn.gelu nn.leaky_relu nn.log_softmax nn.relu nn.relu6 nn.softmax nn.softplus nn.silu
"""
_BINARY = """
    add equal greater greater_equal less less_equal maximum minimum multiply not_equal subtract
    math.squared_difference
"""
_REDUCTIONS = "sum mean max min prod"


def _found(name):
    return operator.attrgetter(name)(tf)


def _binary(name, x):
    return _found(name)(x, x[:1, ::-1])


def _reduced(name, x):
    reduce = _found(f"reduce_{name}")
    return reduce(x, [1, -1]), reduce(x, 2, keepdims=True)


# Each takes a float32 tensor of the shape OP_SHAPE.
OP_SHAPE = 2, 6, 6, 4
OPS = {
    **{name: _found(name) for name in _UNARY.split()},
    **{name: functools.partial(_binary, name) for name in _BINARY.split()},
    **{f"reduce_{name}": functools.partial(_reduced, name) for name in _REDUCTIONS.split()},
    "add_n": lambda x: tf.add_n([x, x * x, x[::-1]]),
    "all, any": lambda x: (tf.reduce_all(x > -1, 1), tf.reduce_any(x > 1, 2)),
    "argmax, argmin": lambda x: (tf.argmax(x, 1), tf.argmin(x, -1, tf.int32)),
    "atan2": lambda x: tf.atan2(x, x[::-1]),
    "avg_pool": lambda x: (tf.nn.avg_pool(x, 2, 2, "VALID"), tf.nn.avg_pool(x, 3, 2, "SAME")),
    "batch_matmul": lambda x: (tf.matmul(x, x, adjoint_a=True), tf.matmul(x, x, adjoint_b=True)),
    "bits": lambda x: tf.bitwise.right_shift(tf.bitwise.bitwise_xor(integers(x, 99), 21), 2),
    "bitcast": lambda x: tf.bitcast(integers(x, 99), tf.uint8),
    "broadcast_to": lambda x: tf.broadcast_to(x[:, :1], [3, 2, 5, 6, 4]),
    "bucketize": lambda x: tf.raw_ops.Bucketize(input=x, boundaries=[-1.0, 0.0, 0.5]),
    "cast": lambda x: (tf.cast(x * 3, tf.int64), tf.cast(x > 0, tf.float32)),
    "clip": lambda x: (tf.clip_by_value(x, -1, 1), tf.clip_by_value(x, 0, 1)),
    "concat": lambda x: tf.concat([x, x[:, :2] * 3], 1),
    "cond": branch,
    "conv2d": lambda x: tf.nn.conv2d(x, KERNEL, [2, 1], "SAME"),
    "conv2d, dilated": lambda x: tf.nn.relu(tf.nn.conv2d(x, KERNEL, 1, "VALID", dilations=[1, 2])),
    "conv2d, grouped": lambda x: tf.nn.conv2d(
        x, tf.tile(KERNEL[:, :, :2], [1, 1, 1, 2]), 1, "SAME"
    ),
    "conv2d_transpose": lambda x: (
        tf.nn.conv2d_transpose(x, FLIPPED, [2, 11, 12, 32], 2),
        tf.nn.conv2d_transpose(x, FLIPPED, [2, 13, 14, 32], 2, "VALID"),
    ),
    "conv3d": lambda x: tf.nn.conv3d(x[..., None], VOLUME, [1, 1, 2, 1, 1], "SAME"),
    "conv3d_transpose": lambda x: tf.nn.conv3d_transpose(
        x[..., None], tf.transpose(VOLUME, [0, 1, 2, 4, 3]), [2, 12, 12, 8, 3], 2
    ),
    "cumsum": lambda x: tf.cumsum(x, 1, exclusive=True, reverse=True),
    "depthwise": lambda x: tf.nn.depthwise_conv2d(x, KERNEL, [1, 2, 2, 1], "SAME"),
    "depth and space": lambda x: (tf.nn.depth_to_space(x, 2), tf.nn.space_to_depth(x, 3)),
    "diagonals": lambda x: (tf.linalg.diag(x), tf.linalg.set_diag(x, x[:, :, 0])),
    "divide": lambda x: (x / (x * x + 1), x // 0.3, x % 0.7, integers(x, 99) // -4),
    "dynamic_update_slice": updated,
    "embedding": lambda x: tf.gather(TABLE, integers(x, 300)),
    "expand, squeeze": lambda x: tf.squeeze(tf.expand_dims(x[:, :1], -1), 1),
    "fake_quant": lambda x: tf.quantization.fake_quant_with_min_max_args(x, -1, 2),
    "fill, range": lambda x: tf.fill([integers(x, 3)[0, 0, 0, 0] + 1], 2) + tf.range(4)[:, None],
    "gather": lambda x: (
        tf.gather(x, [3, 0], axis=2),
        tf.gather(x, integers(x[:, 0], 6), axis=1, batch_dims=1),
    ),
    "gather_nd": lambda x: tf.gather_nd(x, [[1, 2], [0, 5]]),
    "hard_swish": lambda x: x * tf.nn.relu6(x + 3) * (1 / 6),
    "l2_normalize": lambda x: tf.nn.l2_normalize(x, -1),
    "logic": lambda x: ((x > 0) & (x < 1)) | ~(x > -1),
    "lrn": lambda x: tf.nn.local_response_normalization(x, 1, 2.0, 0.3, 0.75),
    "matmul": lambda x: tf.nn.tanh(x @ MATRIX + 1),
    "max_pool": lambda x: tf.nn.max_pool(x, [3, 2], [2, 1], "SAME"),
    "non_max_suppression": lambda x: (suppressed(x, 0.0), suppressed(x, 0.5)),
    "one_hot": lambda x: tf.one_hot(integers(x, 5), 5, 2.0, -1.0, 1),
    "pad": lambda x: [
        tf.pad(x, [[0, 0], [1, 2], [2, 0], [0, 1]], *how)
        for how in (["CONSTANT"], ["CONSTANT", 0.5], ["REFLECT"], ["SYMMETRIC"])
    ],
    "powers": lambda x: [
        f(x * x + 0.5) for f in (tf.sqrt, tf.math.rsqrt, tf.math.log, lambda y: y**1.7)
    ],
    "resize": lambda x: [
        f(images=x, size=[9, 4], **how)
        for f in (tf.raw_ops.ResizeBilinear, tf.raw_ops.ResizeNearestNeighbor)
        for how in ({}, {"align_corners": True}, {"half_pixel_centers": True})
    ],
    "reverse": lambda x: (tf.reverse(x, [1]), tf.reverse_sequence(x, [2, 5], 1, 0)),
    "rfft2d": lambda x: [
        f(tf.signal.rfft2d(x, [8, 4])) for f in (tf.abs, tf.math.real, tf.math.imag)
    ],
    "scatter_nd": lambda x: tf.scatter_nd([[3], [1]], x, [4, 6, 6, 4]),
    "segments": lambda x: [
        tf.math.segment_sum(x[0], [0, 0, 1, 1, 1, 2]),
        *(
            _found(f"math.unsorted_segment_{f}")(x[0], [2, 0, 1, 0, 1, 2], 3)
            for f in ("sum", "max", "min", "prod")
        ),
    ],
    "select": lambda x: tf.where(x[:1] > 0, x, x * 2),
    "slices": lambda x: (
        x[1, ::-2, None, 1:-1],
        x[..., 2],
        tf.slice(x, [0, 1, 2, 0], [1, -1, 2, 3]),
    ),
    "space and batch": lambda x: tf.batch_to_space(
        tf.abs(tf.space_to_batch(x, [2, 2], [[1, 1], [0, 2]])), [2, 2], [[0, 1], [1, 0]]
    ),
    "sparse_to_dense": lambda x: tf.raw_ops.SparseToDense(
        sparse_indices=[[0, 1], [2, 2]],
        output_shape=[3, 4],
        sparse_values=x[:, 0, 0, 0],
        default_value=1.0,
    ),
    "split": lambda x: [*tf.split(x, 3, 1), *tf.split(x, [1, -1, 2], 2)],
    "stack": lambda x: tf.stack(tf.unstack(x, axis=3)[::-1], 1),
    "tile, transpose": lambda x: tf.transpose(tf.tile(x, [1, 2, 1, 3]), [3, 1, 0, 2]),
    "top_k": lambda x: tuple(tf.math.top_k(x, 2)),
    "unique": lambda x: tuple(tf.unique(tf.reshape(integers(x, 9), [-1]))),
    "where": lambda x: tf.where(x > 1),
    "while": loop,
}


def inverted_residual(x):
    x = layers.Conv2D(16, 3, 2, "same", activation="relu6")(x)
    y = layers.ReLU(6)(layers.BatchNormalization()(layers.Conv2D(128, 1)(x)))
    y = layers.DepthwiseConv2D(3, padding="same", activation="hard_swish")(y)
    y = y * layers.Conv2D(128, 1, activation="sigmoid")(
        layers.GlobalAveragePooling2D(keepdims=True)(y)
    )
    return layers.Dense(10, "softmax")(layers.Flatten()(x + layers.Conv2D(16, 1)(y)))


def segmenter(x):
    x = layers.PReLU(alpha_initializer="uniform", shared_axes=[1, 2])(
        layers.Conv2D(24, 3, padding="same")(x)
    )
    y = layers.SeparableConv2D(32, 3, padding="same", dilation_rate=2)(layers.MaxPooling2D()(x))
    y = layers.Concatenate()([layers.Conv2DTranspose(16, 3, 2, "same", activation="relu")(y), x])
    return layers.UpSampling2D(interpolation="bilinear")(y)


def transformer(x, is_causal=True):
    x = layers.LayerNormalization()(
        x + layers.MultiHeadAttention(2, 16)(x, x, use_causal_mask=is_causal)
    )
    return layers.GlobalAveragePooling1D()(layers.Dense(64, "gelu")(x))


# Each has a function of a Keras tensor, and its input's shape, in which None is open.
MODELS = {
    "inverted residual": (inverted_residual, (None, 12, 12, 3)),
    "segmenter": (segmenter, (None, 8, 8, 3)),
    "segmenter of any size": (segmenter, (1, None, None, 3)),
    "transformer": (transformer, (None, 5, 32)),
    "transformer of any length": (lambda x: transformer(x, is_causal=False), (None, None, 32)),
    "conv1d": (
        lambda x: layers.AveragePooling1D(2)(layers.Conv1D(32, 3, padding="causal")(x)),
        (1, 8, 16),
    ),
    "lstm": (lambda x: layers.LSTM(32, return_sequences=True)(x), (2, 5, 32)),
    "gru": (lambda x: layers.Bidirectional(layers.GRU(32))(x), (2, 5, 32)),
    "simple rnn": (lambda x: layers.SimpleRNN(40, go_backwards=True)(x), (1, 5, 32)),
}


def keras_model(name):
    build, shape = MODELS[name]
    keras.utils.set_random_seed(0)
    x = keras.Input(batch_shape=shape)
    return keras.Model(x, build(x))


def fused_lstm():
    """Only Keras 2 has its LSTM converted to one operator."""
    import tf_keras

    tf_keras.utils.set_random_seed(0)
    x = tf_keras.Input(batch_shape=(2, 5, 32))
    y = tf_keras.layers.Bidirectional(tf_keras.layers.LSTM(32, return_sequences=True))(x)
    # Without this bias, the int8 cell's scale is 2**-16. LiteRT is then further from the float
    # model than we are: 256 steps against 102.
    return tf_keras.Model(x, tf_keras.layers.LSTM(32, bias_initializer="ones")(y))
