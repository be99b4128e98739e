"""Small Keras models that cover the layers, for `check_keras_layers.py`.

A case is a function of a Keras package, `keras` or `tf_keras`, that returns a model.
"""

CASES = {}
SEQUENCE, IMAGE, VOLUME = (5, 3), (7, 6, 4), (4, 5, 4, 2)


def case(function):
    CASES[function.__name__] = function
    return function


def single(name, shape, class_name, *args, **settings):
    def build(k):
        x = k.Input(shape)
        return k.Model(x, getattr(k.layers, class_name)(*args, **settings)(x))

    CASES[name] = build


def masked(name, make):
    """`make` acts on an embedded sequence with a mask. A GRU after it shows the mask."""

    def build(k):
        ids = k.Input((None,), dtype="int32")
        y = make(k.layers, k.layers.Embedding(4, 3, mask_zero=True)(ids), ids)
        y = list(y) if isinstance(y, list | tuple) else [y]
        return k.Model(ids, y + [k.layers.GRU(2)(x) for x in y if len(x.shape) == 3])

    CASES[f"masked_{name}"] = build


for each in [
    "celu",
    "elu",
    "exponential",
    "gelu",
    "glu",
    "hard_shrink",
    "hard_sigmoid",
    "hard_silu",
    "hard_tanh",
    "leaky_relu",
    "log_sigmoid",
    "log_softmax",
    "mish",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "soft_shrink",
    "softmax",
    "softplus",
    "softsign",
    "sparse_plus",
    "sparse_sigmoid",
    "sparsemax",
    "squareplus",
    "swish",
    "tanh",
    "tanh_shrink",
]:
    single(f"activation_{each}", (3,), "Dense", 6, activation=each)
single("relu", (8,), "ReLU", max_value=0.9, negative_slope=0.1, threshold=0.2)
single("leaky_relu", (8,), "LeakyReLU", 0.1)
single("prelu", IMAGE, "PReLU", shared_axes=[1, 2])
single("elu", (8,), "ELU", 0.5)
single("softmax_axes", IMAGE, "Softmax", axis=[1, 2])
single("dense_float64", (3,), "Dense", 2, dtype="float64")
single("einsum_dense", SEQUENCE, "EinsumDense", "abc,cde->abde", (5, 2, 4), bias_axes="d")
single("conv1d_causal", SEQUENCE, "Conv1D", 2, 3, padding="causal", dilation_rate=2)
single("conv2d_grouped", IMAGE, "Conv2D", 4, (3, 2), strides=2, padding="same", groups=2)
single("conv2d_open_size", (None, None, 2), "Conv2D", 3, 3, strides=2, padding="same")
single("conv3d", VOLUME, "Conv3D", 2, 2, use_bias=False)
single("conv1d_transpose", SEQUENCE, "Conv1DTranspose", 2, 2, strides=3)
single("conv2d_transpose_same", IMAGE, "Conv2DTranspose", 2, (3, 2), strides=(2, 3), padding="same")
single("conv2d_transpose_dilated", IMAGE, "Conv2DTranspose", 2, 3, dilation_rate=2)
single("conv3d_transpose", VOLUME, "Conv3DTranspose", 2, 3, strides=2)
for mode in "valid", "same":
    for extra in (0, 1), (1, 2):
        options = {"strides": (2, 3), "padding": mode, "output_padding": extra}
        single(
            f"conv2d_transpose_{mode}_{extra[0]}", IMAGE, "Conv2DTranspose", 2, (3, 4), **options
        )
single("depthwise1d", SEQUENCE, "DepthwiseConv1D", 2, depth_multiplier=2)
single("depthwise2d", IMAGE, "DepthwiseConv2D", 3, strides=2, padding="same", depth_multiplier=2)
single("separable1d", SEQUENCE, "SeparableConv1D", 2, 3, depth_multiplier=2, padding="same")
single("separable2d", IMAGE, "SeparableConv2D", 2, 2, dilation_rate=2)
single("locally_connected1d", SEQUENCE, "LocallyConnected1D", 2, 2, strides=2)
single("average_pooling_same", IMAGE, "AveragePooling2D", 3, 2, padding="same")
single("max_pooling_same", SEQUENCE, "MaxPooling1D", 2, padding="same")
single("global_pooling", VOLUME, "GlobalMaxPooling3D", keepdims=True)
single("global_pooling_first", SEQUENCE, "GlobalAveragePooling1D", data_format="channels_first")
single("adaptive_average_pooling", IMAGE, "AdaptiveAveragePooling2D", (3, 4))
single("adaptive_max_pooling", SEQUENCE, "AdaptiveMaxPooling1D", 3)
single("flatten_first", IMAGE, "Flatten", data_format="channels_first")
single("reshape", IMAGE, "Reshape", (-1, 8))
single("reshape_open", (None, 4), "Reshape", (-1, 2))
single("padding1d", SEQUENCE, "ZeroPadding1D", (1, 2))
single("padding3d", VOLUME, "ZeroPadding3D", (1, 0, 2))
single("cropping1d", SEQUENCE, "Cropping1D", (2, 0))
single("cropping2d_first", IMAGE, "Cropping2D", ((1, 2), (0, 1)), data_format="channels_first")
single("upsampling1d", SEQUENCE, "UpSampling1D", 3)
single("upsampling3d", VOLUME, "UpSampling3D", (1, 2, 3))
for each in "bilinear", "bicubic", "lanczos3":
    single(f"upsampling_{each}", IMAGE, "UpSampling2D", (2, 3), interpolation=each)
single("batch_norm_plain", SEQUENCE, "BatchNormalization", axis=1, center=False, scale=False)
single("batch_norm_image", IMAGE, "BatchNormalization", momentum=0.5)
single("batch_norm_volume", VOLUME, "BatchNormalization", momentum=0.5)
single("batch_norm_frozen", (3,), "BatchNormalization", trainable=False)
single("layer_norm_axes", IMAGE, "LayerNormalization", axis=[1, 3])
single("layer_norm_rms", SEQUENCE, "LayerNormalization", rms_scaling=True)
single("rms_norm", SEQUENCE, "RMSNormalization")
single("group_norm", IMAGE, "GroupNormalization", 2)
single("instance_norm", IMAGE, "GroupNormalization", -1, axis=1)
single("unit_norm", SEQUENCE, "UnitNormalization", axis=1)
for each in "GaussianNoise", "GaussianDropout", "AlphaDropout", "SpatialDropout1D", "Dropout":
    single(f"random_{each}", SEQUENCE, each, 0.3)
single("random_lstm", SEQUENCE, "LSTM", 2, dropout=0.2, recurrent_dropout=0.2)
single("random_gru", SEQUENCE, "GRU", 2, dropout=0.2, recurrent_dropout=0.2, reset_after=False)
single("random_rnn", SEQUENCE, "SimpleRNN", 2, dropout=0.2)
for kind in "SimpleRNN", "GRU", "LSTM":
    everything = {"return_sequences": True, "return_state": True, "go_backwards": True}
    single(f"{kind}_backwards", SEQUENCE, kind, 2, **everything)
    single(f"{kind}_softsign", (None, 3), kind, 2, activation="softsign", use_bias=False)
    masked(kind, lambda n, x, _, kind=kind, more=everything: getattr(n, kind)(2, **more)(x))
for kind in "GRU", "LSTM":
    single(f"{kind}_hard_sigmoid", SEQUENCE, kind, 2, recurrent_activation="hard_sigmoid")
single("GRU_reset_before", SEQUENCE, "GRU", 2, reset_after=False)
single("LSTM_time_major", (4, 3), "LSTM", 2, time_major=True, return_sequences=True)
single("conv_lstm1d", (3, 5, 2), "ConvLSTM1D", 2, 2, strides=2, return_state=True)
single("conv_lstm2d", (2, *IMAGE), "ConvLSTM2D", 2, 3, padding="same", go_backwards=True)
single("conv_lstm3d", (2, *VOLUME), "ConvLSTM3D", 1, 2, return_sequences=True)

for mode in "concat", "sum", "mul", "ave", None:
    masked(
        f"bidirectional_{mode}",
        lambda n, x, _, mode=mode: n.Bidirectional(n.LSTM(2, return_sequences=True), mode)(x),
    )
masked("bidirectional_last", lambda n, x, _: n.Bidirectional(n.GRU(2))(x))
masked("stack", lambda n, x, _: n.RNN([n.GRUCell(3), n.SimpleRNNCell(2)], return_sequences=True)(x))
masked("average", lambda n, x, _: n.GlobalAveragePooling1D()(n.Dense(2)(x)))
masked("convolution", lambda n, x, _: n.Conv1D(2, 1)(x))
masked("batch_norm", lambda n, x, _: n.BatchNormalization(momentum=0.5)(x))
masked("time_distributed", lambda n, x, _: n.TimeDistributed(n.Dense(2))(x))
masked("attention", lambda n, x, _: n.Attention(use_scale=True)([x, x], use_causal_mask=True))
masked("additive_attention", lambda n, x, _: n.AdditiveAttention()([x, x]))
masked("concat_attention", lambda n, x, _: n.Attention(True, score_mode="concat")([x, x]))
masked("multi_head", lambda n, x, _: n.MultiHeadAttention(2, 2)(x, x, use_causal_mask=True))
masked("scores", lambda n, x, _: n.MultiHeadAttention(2, 2)(x, x, return_attention_scores=True))
masked("grouped_query", lambda n, x, _: n.GroupQueryAttention(2, 4, 2)(x, x))
for kind in "Add", "Multiply", "Maximum", "Average", "Concatenate":
    for other in False, True:

        def merged(n, x, ids, kind=kind, other=other):
            reverse = n.Masking(1.0)(n.Reshape((-1, 1))(n.Activation("linear")(ids)))
            second = n.Dense(3)(reverse) if other else n.Embedding(4, 3)(ids)
            return getattr(n, kind)()([x, second])

        masked(f"{kind}_{'both' if other else 'one'}", merged)
masked("along_time", lambda n, x, ids: n.Concatenate(1)([x, n.Embedding(4, 3)(ids)]))


@case
def merges(k):
    n, a, b, c = k.layers, k.Input(SEQUENCE), k.Input(SEQUENCE), k.Input((3,))
    results = [n.Subtract()([a, b]), n.Minimum()([a, b]), n.Add()([a, c]), n.Dot(1)([a, b])]
    return k.Model([a, b, c], [*results, n.Dot(-1, normalize=True)([c, c]), n.Dot((2, 1))([a, c])])


@case
def attention_over_images(k):
    x, y = k.Input((3, 2, 4)), k.Input((2, 2, 3))
    whole = k.layers.MultiHeadAttention(2, 2, 3, output_shape=(2, 3), use_bias=False)
    rows = k.layers.MultiHeadAttention(2, 2, attention_axes=(1,))
    return k.Model([x, y], [*whole(x, y, return_attention_scores=True), rows(x, y)])


@case
def attention_with_a_given_mask(k):
    x, y, mask = k.Input((4, 3)), k.Input((5, 2)), k.Input((4, 5), dtype="bool")
    return k.Model([x, y, mask], k.layers.MultiHeadAttention(2, 2)(x, y, y, attention_mask=mask))


@case
def gated_attention_in_a_window(k):
    x = k.Input(SEQUENCE)
    return k.Model(x, k.layers.MultiHeadAttention(2, 2, use_gate=True, sliding_window=2)(x, x))


@case
def encoder_and_decoder(k):
    source, target = k.Input((None, 3)), k.Input((None, 2))
    _, *states = k.layers.Bidirectional(k.layers.LSTM(2, return_state=True))(source)
    decoder = k.layers.Bidirectional(k.layers.LSTM(2, return_sequences=True))
    last = k.layers.LSTM(2)(target, initial_state=states[:2])
    return k.Model([source, target], [decoder(target, initial_state=states), last])


@case
def own_backward_layer(k):
    backward = k.layers.GRU(3, go_backwards=True, activation="relu")
    both = k.layers.Bidirectional(k.layers.LSTM(2), backward_layer=backward)
    return k.Sequential([k.Input(SEQUENCE), both])


@case
def stateful(k):
    return k.Sequential([k.Input((None, 3), batch_size=3), k.layers.LSTM(2, stateful=True)])


@case
def layers_as_activations(k):
    n = k.layers
    # Keras 3 does not save the weights of an activation.
    last = n.PReLU() if k.__name__ == "tf_keras" else n.ReLU(0.5)
    first, second = n.Dense(4, n.LeakyReLU(0.1)), n.Dense(2, last)
    return k.Sequential([k.Input((3,)), first, second])


@case
def spectral_norm(k):
    return k.Sequential([k.Input((3,)), k.layers.SpectralNormalization(k.layers.Dense(2))])


@case
def built_by_its_first_call(k):
    model = k.Sequential([k.layers.Dense(3, "relu"), k.layers.Dense(2)])
    model.build((None, 4))
    return model


@case
def model_over_time(k):
    n = k.layers
    frame = k.Sequential([k.Input(IMAGE), n.Conv2D(2, 3), n.LayerNormalization(), n.Flatten()])
    return k.Sequential([k.Input((None, *IMAGE)), n.TimeDistributed(frame), n.GRU(2)])


@case
def nested_and_frozen(k):
    n, x, y = k.layers, k.Input((4,), name="x"), k.Input((4,), name="y")
    frozen = n.Dense(4, trainable=False)
    tower = k.Sequential([k.Input((4,)), n.BatchNormalization(), frozen, n.Dense(4)], name="tower")
    a, b = k.Input((4,)), k.Input((4,))
    base = k.Model([a, b], [n.Dense(2)(n.BatchNormalization()(a)), n.Dense(3)(b)], name="base")
    base.trainable = False
    first, second = base([tower(x), tower(tower(y))])
    return k.Model({"y": y, "x": x}, {"second": second, "first": first})


@case
def shared_with_a_nested_model(k):
    x, shared = k.Input((4,)), k.layers.Dense(4)
    inner = k.Sequential([k.Input((4,)), shared, k.layers.Dense(4), k.layers.Dense(4)])
    return k.Model(x, inner(shared(shared(x))))


@case
def mode_fixed_by_the_call(k):
    x = k.Input((4,))
    base = k.Sequential([k.Input((4,)), k.layers.Dense(3), k.layers.BatchNormalization()])
    always = k.layers.BatchNormalization(momentum=1.0)
    return k.Model(x, always(base(x, training=False), training=True))
