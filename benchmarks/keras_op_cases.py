"""The ops that `check_keras_ops.py` checks. A case gives a result for each of several ops."""

from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from keras import ops


@dataclass
class Case:
    function: Callable
    inputs: tuple
    has_gradient: bool = True
    training: bool = False
    # Axes whose sizes the model leaves open, besides the batch's.
    open_axes: tuple = ()
    suffixes: tuple = ("keras", "h5")


def case(function, *inputs, **options):
    return Case(function, inputs, **options)


def each(module, names, *inputs, arguments=None, **options):
    """The functions with these names, on the same inputs."""
    functions = [getattr(module, name) for name in names.split()]
    return case(lambda *xs: [f(*xs, **arguments or {}) for f in functions], *inputs, **options)


_rng = np.random.default_rng(0)


def normal(*shape):
    return _rng.normal(size=shape).astype("float32")


X, Y, ROWS = normal(2, 3, 4), normal(2, 3, 4), normal(5, 4)
UNIT = _rng.uniform(0.1, 0.9, (2, 3, 4)).astype("float32")
IDS = _rng.integers(0, 4, (2, 3)).astype("int32")
INTEGERS = _rng.integers(1, 9, (2, 3, 4)).astype("int32")
SQUARE = normal(2, 4, 4) / 4
SQUARE = SQUARE @ SQUARE.swapaxes(1, 2) + np.eye(4, dtype="float32")
IMAGES = _rng.uniform(0, 1, (2, 8, 12, 3)).astype("float32")
PIXELS = (IMAGES * 255).astype("uint8")
KERNEL, MATRIX, VECTOR = normal(3, 3, 3, 2), normal(4, 5), normal(4)
TEXTS = np.array([["The cat, the Éclair!"], ["a dog  and\tthe cat's hat"], [""]], object)
WORDS = np.array([["cat", "owl"], ["", "dog"]], object)
METHODS = "bilinear", "nearest", "bicubic", "lanczos3", "lanczos5", "area"
FILL_MODES = "constant", "nearest", "reflect", "wrap"
TRANSFORM = np.float32([[1.7, 0.3, -15.2, -0.4, 2.2, 1.3, 0.01, 0], [1, 0, 2.3, 0, 1, -1.1, 0, 0]])

KERAS_OPS = {
    "unary": each(
        ops,
        """abs absolute arccos arcsin arcsinh arctan arctanh cbrt ceil conj copy cos cosh deg2rad
        erf erfc erfinv exp exp2 expm1 fabs floor imag isfinite isinf isnan isneginf isposinf isreal
        lgamma log log10 log1p log2 logical_not nan_to_num negative rad2deg real reciprocal round
        rsqrt sign signbit sin sinc sinh sqrt square stop_gradient tan tanh trunc ones_like
        zeros_like ravel flip fliplr flipud transpose tril triu diff sort argsort""",
        UNIT,
    ),
    "binary": each(
        ops,
        """add arctan2 copysign divide divide_no_nan equal floor_divide fmax fmin fmod greater
        greater_equal heaviside hypot isclose allclose less less_equal logaddexp logaddexp2
        logical_and logical_or logical_xor maximum minimum mod multiply not_equal power subtract
        true_divide append outer vdot inner cdist""",
        UNIT,
        Y,
    ),
    "integers": case(
        lambda i, x: [
            *(i + 1, i / 2, i * 0.5, i // 2, i % 3, i**2, i + x, i > 2.5, -i, ops.sqrt(i)),
            *(ops.floor(i), ops.mean(i), ops.sum(i > 3), ops.cumsum(i, 1), ops.prod(i, -1)),
            *(ops.bitwise_and(i, 3), ops.bitwise_or(i, i), ops.bitwise_xor(i, 5), ops.std(i)),
            *(ops.bitwise_not(i), ops.left_shift(i, 2), ops.right_shift(i, 1), ops.clip(i, 2, 5)),
            *((i > 2) & (x > 0), ~(x > 0), (x > 0) * x, ops.where(i > 3, 1.0, 0.0), ops.round(i)),
            *(ops.where(x > 0, 1, 0), ops.cast(i, "uint8") + i),
        ],
        INTEGERS,
        X,
    ),
    "constants": case(
        lambda x: [
            *(
                2 - x,
                2 / x,
                2**x,
                x * VECTOR,
                x + VECTOR.astype("float64"),
            ),
            *(x @ MATRIX, ops.dot(x, MATRIX), x * ops.convert_to_tensor(VECTOR), x * np.float32(2)),
            *(ops.maximum(x, 0), ops.clip(x, -0.5, 1), ops.where(x > 0, x, 0.0)),
            *(ops.einsum("abc,cd->adb", x, MATRIX), ops.tensordot(x, MATRIX, 1)),
            *(ops.full_like(x, 2), ops.ones_like(x, "int32"), ops.cast(x, "float16") * 2.5),
            *(ops.cast(x * 3, "int64"), ops.saturate_cast(x * 200, "uint8"), ops.round(x, 1)),
            *(ops.digitize(x, np.array([-1.0, 0.5])), ops.select([x > 1, x < 0], [x, -x], 3.0)),
        ],
        X,
    ),
    **{
        f"reductions_{axis}": each(
            ops,
            """all amax amin any argmax argmin logsumexp max mean median min nanmax nanmean nanmin
            nanprod nanstd nansum nanvar prod ptp std sum var""",
            X,
            arguments={"axis": axis, "keepdims": axis == 1},
        )
        for axis in (None, 1)
    },
    "statistics": case(
        lambda x: [
            *(ops.sum(x, (1, 2)), ops.max(x, 1, initial=0.5), ops.count_nonzero(x, 1)),
            *(ops.cumsum(x), ops.cumprod(x, 2), ops.quantile(x, 0.3, 2), ops.average(x, 1)),
            *(ops.average(x, 2, abs(VECTOR)), ops.moments(x, [1, 2]), ops.top_k(x, 2)),
            *(ops.norm(x, axis=-1), ops.norm(x, 1, 1, True), ops.norm(x, "fro", (1, 2))),
            *(ops.trace(x, 1, 1, 2), ops.diagonal(x, 0, 1, 2), ops.trapezoid(x)),
        ],
        X,
    ),
    "movement": case(
        lambda x, y: [
            *(ops.reshape(x, (-1, 12)), ops.transpose(x, (0, 2, 1)), ops.swapaxes(x, 1, 2)),
            *(ops.moveaxis(x, 1, -1), ops.expand_dims(x, 1), ops.squeeze(x[:, :1], 1)),
            *(ops.concatenate([x, y], -1), ops.stack([x, y], 1), ops.hstack([x, y])),
            *(ops.vstack([x, y]), ops.dstack([x, y]), ops.split(x, 2, -1), ops.split(x, [1], 1)),
            *(ops.unstack(x, axis=1), ops.tile(x, (1, 2, 1)), ops.repeat(x, 2, 1), ops.flip(x, 1)),
            *(ops.roll(x, 1, 2), ops.rot90(x, 1, (1, 2)), ops.array_split(x, 3, 2)),
            *(ops.pad(x, ((0, 0), (1, 2), (0, 1)), mode) for mode in ("constant", "reflect")),
            ops.pad(x, ((0, 0), (1, 1), (1, 1)), constant_values=2.0),
            *(ops.broadcast_to(x[0, :1], (3, 4)), ops.slice(x, (0, 1, 1), (-1, 2, 2))),
            ops.slice_update(x, (0, 1, 2), y[:, :2, :2]),
            ops.extract_sequences(x, 2, 1),
        ],
        X,
        Y,
    ),
    "indexing": case(
        lambda x, i: [
            *(x[:, 0], x[..., -1], x[:, None, 1:, ::2], x[:, ::-1], x[0], ops.take(x, i, 2)),
            *(
                ops.take(MATRIX, i, 0),
                ops.take(x, [2, 0], 1),
                ops.take_along_axis(x, i[..., None], 2),
            ),
            *(ops.one_hot(i, 4), ops.one_hot(i, 3, 1, "int32"), ops.multi_hot(i, 5)),
            *(ops.in_top_k(i[:, 0], x[:, 0], 2), ops.segment_sum(x, i[:, 0], 4)),
            *(ops.scatter(i[:, :1], x, (4, 3, 4)), ops.scatter_update(x, [[0, 1]], x[:1, 0])),
        ],
        X,
        IDS,
    ),
    "activations": each(
        ops,
        """celu elu gelu glu hard_shrink hard_sigmoid hard_silu hard_tanh leaky_relu log_sigmoid
        log_softmax relu relu6 selu sigmoid silu soft_shrink softmax softplus softsign sparse_plus
        sparse_sigmoid sparsemax squareplus tanh_shrink normalize rms_normalization
        layer_normalization""",
        X * 2,
    ),
    "activation_settings": case(
        lambda x: [
            *(ops.celu(x, 2.0), ops.elu(x, 0.5), ops.gelu(x, False), ops.leaky_relu(x, 0.1)),
            *(ops.softmax(x, 1), ops.softmax(x, (1, 2)), ops.log_softmax(x, (1, 2))),
            *(ops.threshold(x, 0.2, -1.0), ops.squareplus(x, 2), ops.sparsemax(x, 1)),
            *(keras.activations.relu(x, 0.1, 1.0, 0.2),),
            *(keras.activations.gelu(x), ops.normalize(x, 1, 1)),
            ops.layer_normalization(x, VECTOR[:3], VECTOR[1:], 1, 1e-3),
            ops.rms_normalization(x, VECTOR),
            ops.batch_normalization(x, VECTOR, abs(VECTOR), -1, VECTOR, -VECTOR),
        ],
        X,
    ),
    "attention": case(
        lambda q, k: [
            ops.dot_product_attention(q, k, k * 2),
            ops.dot_product_attention(q, k, k, scale=0.3, is_causal=True),
            ops.dot_product_attention(q, k, k, mask=ops.expand_dims(q[..., 0, :3] > 0, 1)),
        ],
        normal(2, 3, 4, 5),
        normal(2, 3, 2, 5),
    ),
    "windows": case(
        lambda x: [
            *(
                ops.max_pool(x, 2),
                ops.average_pool(x, 3, 2, "same"),
                ops.conv(x, KERNEL, 2, "same"),
            ),
            *(ops.depthwise_conv(x, KERNEL), ops.separable_conv(x, KERNEL, normal(1, 1, 6, 2))),
            ops.depth_to_space(ops.space_to_depth(x, 4), 2),
            ops.space_to_depth(ops.transpose(x, (0, 3, 1, 2)), 2, "channels_first"),
        ],
        IMAGES,
    ),
    "linalg": case(
        lambda a, b: [
            *(ops.det(a), ops.inv(a), ops.logdet(a), ops.slogdet(a), ops.linalg.cholesky(a)),
            *(ops.solve(a, b), ops.solve(a, b[..., 0]), ops.solve_triangular(a, b, True)),
            *(ops.eigh(a)[0], ops.svd(a, compute_uv=False), ops.linalg.matrix_power(a, 2)),
        ],
        SQUARE,
        normal(2, 4, 2),
        has_gradient=False,
    ),
    "fourier": case(
        lambda x: [
            *(ops.fft((x, x * x)), ops.fft2((x, -x)), ops.ifft2((x, -x)), ops.rfft(x, 32)),
            *(ops.irfft((x, -x)), ops.stft(x, 6, 2, 8), ops.stft(x, 5, 3, 8, "hamming", False)),
        ],
        normal(2, 3, 20),
    ),
    "resize": case(
        lambda x: [
            *(ops.image.resize(x, size, m) for m in METHODS for size in ((5, 7), (13, 17))),
            *(ops.image.resize(x, (3, 5), m, antialias=True) for m in METHODS),
            ops.image.resize(x, (5, 5), crop_to_aspect_ratio=True),
            ops.image.resize(x, (5, 5), pad_to_aspect_ratio=True, fill_value=2.0),
            ops.image.resize(x, (5, 5), data_format="channels_first"),
        ],
        IMAGES,
    ),
    "resize_pixels": case(lambda x: ops.image.resize(x, (4, 4), "nearest"), PIXELS),
    "images": case(
        lambda x: [
            *(ops.image.rgb_to_grayscale(x), ops.image.rgb_to_hsv(x), ops.image.hsv_to_rgb(x)),
            *(ops.image.extract_patches(x, 3), ops.image.extract_patches(x, (2, 3), 2, 1, "same")),
            ops.image.pad_images(x, 1, 2, target_height=12, target_width=15),
            ops.image.crop_images(x, 1, 2, target_height=4, target_width=5),
            *(
                ops.image.affine_transform(x, TRANSFORM, method, mode, 0.5)
                for method in METHODS[:2]
                for mode in FILL_MODES
            ),
        ],
        IMAGES,
        has_gradient=False,
    ),
}

TF_FUNCTIONS = {
    "unary": each(
        tf.math,
        """abs acos asin asinh atan atanh ceil cos cosh digamma erf erfc erfinv exp expm1 floor
        is_finite is_inf is_nan l2_normalize lgamma log log1p log_sigmoid negative reciprocal
        reciprocal_no_nan rint round rsqrt sigmoid sign sin sinh softplus sqrt square tan tanh
        cumsum cumprod argmax argmin count_nonzero""",
        UNIT,
    ),
    "binary": each(
        tf.math,
        """add atan2 divide divide_no_nan equal floordiv floormod greater greater_equal less
        less_equal maximum minimum multiply multiply_no_nan not_equal pow squared_difference
        subtract truediv xdivy xlog1py xlogy""",
        UNIT,
        abs(Y),
    ),
    "operators": case(
        lambda x, i: [
            *(x + 1, 2 - x, x * VECTOR, VECTOR * x, 2 / x, x // 0.3, x % 2, x**2, -x, abs(x)),
            *(x @ MATRIX, x > 0, tf.equal(i, 2), (x > 0) & (i > 2), (x > 0) | (i > 2), ~(x > 0)),
            *((x > 0) ^ (i > 2), i / 2, i // 2, i * 3, tf.reduce_mean(i, 1), x / 255),
            *(tf.cast(i, tf.float32), tf.cast(x, "int64") + 1, tf.cast(x, tf.float64) * 0.1),
            *(tf.saturate_cast(x * 200, tf.uint8), tf.clip_by_value(x, -1, 0.5), tf.add_n([x, x])),
            *(tf.where(x > 0, x, 0.0), tf.where(x > 0, 1, 0), tf.clip_by_norm(x, 1.0, [1])),
        ],
        X,
        INTEGERS,
    ),
    **{
        f"reductions_{axis}": each(
            tf.math,
            """reduce_euclidean_norm reduce_logsumexp reduce_max reduce_mean reduce_min reduce_prod
            reduce_std reduce_sum reduce_variance""",
            X,
            arguments={"axis": axis, "keepdims": axis == 1},
        )
        for axis in (None, 1, (1, 2))
    },
    "products": case(
        lambda x, y: [
            *(tf.matmul(x, y, transpose_b=True), tf.norm(x)),
            *(tf.tensordot(x, MATRIX, 1), tf.linalg.matvec(x, y[:, 0]), tf.norm(x, 1, -1)),
            *(tf.norm(x, axis=1, keepdims=True), tf.linalg.normalize(x, axis=1)),
            *(tf.linalg.matrix_transpose(x), tf.linalg.band_part(x, -1, 0), tf.linalg.trace(x)),
            *(tf.linalg.diag_part(x), tf.reduce_any(x > 0, 1), tf.reduce_all(x > 0)),
            *(tf.nn.l2_normalize(x, -1), tf.cumsum(x, 1, True, True), tf.argmax(x, -1, tf.int32)),
        ],
        X,
        Y,
    ),
    "movement": case(
        lambda x, y: [
            *(tf.reshape(x, (-1, 12)), tf.transpose(x, [0, 2, 1]), tf.expand_dims(x, -1)),
            *(tf.squeeze(x[:, :1], 1), tf.concat([x, y], -1), tf.stack([x, y], 1), tf.identity(x)),
            *(tf.split(x, 2, -1), tf.split(x, [1, -1], 1), tf.unstack(x, axis=1), tf.zeros_like(x)),
            *(tf.tile(x, [1, 2, 1]), tf.repeat(x, 2, 1), tf.reverse(x, [1]), tf.roll(x, 1, 2)),
            *(tf.pad(x, [[0, 0], [1, 2], [0, 1]], m) for m in ("CONSTANT", "REFLECT", "symmetric")),
            *(tf.slice(x, [0, 1, 1], [-1, 2, 2]), tf.strided_slice(x, [0, 1], [2, 3], [1, 1])),
            *(tf.sort(x, 1, "DESCENDING"), tf.argsort(x), tf.math.top_k(x, 2), tf.ones_like(x)),
            *(tf.stop_gradient(x) * y, tf.convert_to_tensor(x), tf.ensure_shape(x, [None, 3, 4])),
        ],
        X,
        Y,
    ),
    "indexing": case(
        lambda x, i: [
            *(x[:, 0], x[:, :, -1], x[:, tf.newaxis, 1:, ::2], x[:, ::-1], x[0], x[1:]),
            *(tf.gather(x, i, axis=2), tf.gather(x, [2, 0], axis=1), tf.gather(MATRIX, i)),
            *(tf.gather(x, i, axis=2, batch_dims=1), tf.gather_nd(x, i[:, :1] % 3, batch_dims=1)),
            *(tf.one_hot(i, 4), tf.one_hot(i, 3, 5, -1, 1), tf.sequence_mask(i, 4)),
            *(tf.boolean_mask(x, i > 0), tf.nn.embedding_lookup(MATRIX, i)),
        ],
        X,
        IDS,
    ),
    "shapes": case(
        lambda x: [
            tf.reshape(x, [tf.shape(x)[0], tf.shape(x)[1] * 2, 2]),
            tf.reshape(x, tf.concat([tf.shape(x)[:1], [-1]], 0)),
            tf.broadcast_to(x[:, :1], tf.shape(x)),
            tf.tile(VECTOR[None], [tf.shape(x)[0], 1]),
            *(x[:, : tf.shape(x)[1] - 1], tf.range(tf.shape(x)[1]), tf.size(x), tf.rank(x)),
            *(tf.zeros([tf.shape(x)[0], 2]), tf.ones(tf.shape(x)), tf.fill(tf.shape(x), 2.0)),
            *(tf.eye(tf.shape(x)[1]), x / tf.cast(tf.shape(x)[1], tf.float32)),
            x + tf.random.normal(tf.shape(x), 1.0, 0.0),
            tf.random.uniform([tf.shape(x)[0], 3], 2.0, 3.0) // 1,
        ],
        X,
        open_axes=(1,),
    ),
    "activations": each(
        tf.nn, "elu gelu leaky_relu log_softmax relu relu6 selu silu softmax softsign", X * 3
    ),
    "windows": case(
        lambda x: [
            *(tf.nn.max_pool(x, 2, 2, "VALID"), tf.nn.avg_pool2d(x, [1, 3, 3, 1], [2, 2], "SAME")),
            *(tf.nn.conv2d(x, KERNEL, 2, "SAME"), tf.nn.bias_add(x, VECTOR[:3])),
            *(tf.nn.depth_to_space(tf.nn.space_to_depth(x, 4), 2), tf.nn.moments(x, [1, 2])),
            *(tf.nn.softmax(x, 1), tf.nn.gelu(x, True), tf.nn.leaky_relu(x - 0.5, 0.1)),
            tf.nn.batch_normalization(x, VECTOR[:3], abs(VECTOR[:3]), None, VECTOR[1:], 1e-3),
            tf.image.extract_patches(x, [1, 2, 2, 1], [1, 2, 2, 1], [1, 1, 1, 1], "VALID"),
            *(tf.image.flip_left_right(x), tf.image.flip_up_down(x), tf.image.rgb_to_grayscale(x)),
            *(tf.image.grayscale_to_rgb(x[:, :, :, :1]), tf.image.rgb_to_yuv(x)),
            *(tf.image.rot90(x), tf.image.transpose(x), tf.image.per_image_standardization(x)),
            *(
                tf.image.adjust_brightness(x, 0.1),
                tf.image.adjust_contrast(x, 2.0),
                tf.nn.l2_loss(x),
            ),
            tf.image.convert_image_dtype(tf.cast(x * 255, "uint8"), "float32"),
        ],
        IMAGES,
    ),
    "resize": case(
        lambda x: [
            *(tf.image.resize(x, (5, 17), m) for m in (*METHODS, "gaussian", "mitchellcubic")),
            tf.image.resize(x, (3, 5), antialias=True),
            tf.image.resize(x, tf.shape(x)[1:3] * 2),
            tf.image.resize(x, [tf.shape(x)[1] // 2, 5]),
            tf.compat.v1.image.resize(x, (5, 7), align_corners=True),
            tf.compat.v1.image.resize_bilinear(x, (5, 7)),
        ],
        IMAGES,
        open_axes=(1, 2),
    ),
    "backend": case(
        lambda x: [
            *(tf_keras.backend.sum(x, 1), tf_keras.backend.mean(x), tf_keras.backend.sqrt(x * x)),
            *(tf_keras.backend.clip(x, 0, 1), tf_keras.backend.batch_flatten(x)),
            *(tf_keras.backend.l2_normalize(x, -1), tf_keras.backend.std(x, 1)),
        ],
        X,
    ),
    "applications": case(
        lambda x: [
            tf_keras.applications.resnet50.preprocess_input(x),
            tf_keras.applications.densenet.preprocess_input(x),
            tf_keras.applications.mobilenet_v2.preprocess_input(x),
        ],
        IMAGES * 255,
        suffixes=("h5",),
    ),
    "masks": case(
        lambda i: [
            tf_keras.layers.GlobalAveragePooling1D()(
                f(tf_keras.layers.Embedding(4, 2, mask_zero=True)(i))
            )
            for f in (
                lambda x: x * 2,
                lambda x: x + x,
                tf.identity,
                lambda x: tf.cast(x, "float32"),
            )
        ],
        np.int32([[1, 2, 0], [3, 0, 0]]),
    ),
}
KERAS_OPS["applications"] = case(
    lambda x: [
        keras.applications.resnet50.preprocess_input(x),
        keras.applications.densenet.preprocess_input(x),
        keras.applications.mobilenet_v2.preprocess_input(x),
    ],
    IMAGES * 255,
)


def entropies(backend, layers):
    def function(y, x):
        return [
            *(backend.binary_crossentropy(y, z) for z in (y * y, layers.Activation("sigmoid")(x))),
            backend.binary_crossentropy(y, x, from_logits=True),
            backend.categorical_crossentropy(y, y * y),
            backend.categorical_crossentropy(y, x, from_logits=True),
        ]

    # TensorFlow's gradient by the logits holds only for targets that sum to 1.
    return case(function, UNIT / UNIT.sum(-1, keepdims=True), X * 5)


KERAS_OPS["entropies"] = entropies(ops, keras.layers)
TF_FUNCTIONS["entropies"] = entropies(tf_keras.backend, tf_keras.layers)
