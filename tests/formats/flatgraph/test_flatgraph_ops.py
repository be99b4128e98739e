"""ND4J's ops as its files hold them, and the catalogue's written and read again."""

import numpy as np
import pytest
from flat_files import FlatFile
from op_cases import CASES, recurrent as plain
from op_cases.case import uniform
from op_cases.recurrent import BLOCK, GRU, LAYER, C, H, X as STEPS
from op_cases.running import assert_results, build
from scipy import special

import samediff
from samediff.formats.flatgraph.codec import decode
from samediff.formats.flatgraph.schema import OpType

X, Y, V = uniform(3, 4), uniform(3, 4), uniform(4)
CUBE, IMAGES, KERNEL = uniform(2, 3, 4), uniform(1, 4, 4, 2), uniform(2, 2, 2, 3)
UNIT, SQUARE = uniform(3, 4, low=0.1, high=0.9), uniform(3, 3)
ONE, ROWS = np.array(1.0), np.array([2, 0])
Q, K, W = uniform(2, 3, 4), uniform(2, 3, 5), uniform(2, 2, 3)
MASK = np.array([[1.0, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
WINDOW = [2, 2, 1, 1, 0, 0, 1, 1, 0]
PATCHES = np.lib.stride_tricks.sliding_window_view(IMAGES, (2, 2), (1, 2))
DEPTHWISE = np.einsum("nhwcij,ijcm->nhwcm", PATCHES, KERNEL).reshape(1, 3, 3, 6)
POINTS = uniform(1, 1, 6, 2)


def attended(q, k, v):
    scores = np.einsum("b...fk,b...fq->b...kq", k, q) / np.sqrt(k.shape[-2])
    hidden = (MASK == 0).reshape(2, *[1] * (k.ndim - 3), 5, 1)
    return v @ special.softmax(np.where(hidden, -np.inf, scores), -2)


def multi_head():
    q, k = (np.einsum("hpf,bft->bhpt", W, x) for x in (Q, K))
    return np.einsum("bjq,jo->boq", attended(q, k, k).reshape(2, 4, 4), X.T)


def standardised(x, axis):
    return (x - x.mean(axis, keepdims=True)) / x.std(axis, keepdims=True)


def block_steps():
    c, h, found = C, H, []
    for x in STEPS:
        found.append(plain.lstm_cell(x, c, h, *BLOCK))
        c, h = found[-1][1], found[-1][-1]
    return tuple(np.stack(each).swapaxes(0, 1) for each in zip(*found, strict=True))


def padded_patches(margins, size):
    padded = np.pad(IMAGES, [(0, 0), margins, margins, (0, 0)])
    return np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))


def legacy(**fields):
    return {"op_type": OpType.REDUCE_FLOAT, **fields}


BLOCK_WEIGHTS = [BLOCK[0], *np.split(BLOCK[2], 3), BLOCK[1]]
LSTM = plain.lstm_layer(STEPS, C, H, [5] * 3, *LAYER)
LSTM_INPUTS = [*LAYER[:3], H, C, LAYER[3]]
LSTM_FLAGS = [True, False, True, True, True, True, False, True]

# ND4J's name, the inputs, the node's other fields, and the result.
FILED = [
    ("rsub_scalar", [X], legacy(scalar=2.0), 2 - X),
    ("pow", [UNIT], legacy(scalar=1.5, floats=[1.5]), UNIT**1.5),
    ("greaterthan_scalar", [X], legacy(scalar=0.5), X > 0.5),
    ("fmod_scalar", [X], legacy(scalar=0.7), np.fmod(X, 0.7)),
    ("log_x", [UNIT], legacy(scalar=2.0), np.log2(UNIT)),
    ("remainder_scalar", [np.array([5.0, 7])], legacy(scalar=4.0), np.array([1.0, -1])),
    ("divide", [np.array([7, -7]), np.array(2)], {}, np.array([3, -3])),
    ("mod", [X, Y], {}, np.mod(X, Y)),
    ("round", [np.array([0.5, 1.4, -2.5])], legacy(), np.array([1.0, 1, -3])),
    ("gelu", [X], legacy(), X * special.expit(1.702 * X)),
    (
        "precise_gelu",
        [X],
        legacy(),
        X / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (X + (0.044715 * X) ** 3))),
    ),
    ("mish", [X], legacy(), X * np.tanh(np.logaddexp(X, 0))),
    (
        "seluderivative",
        [X],
        legacy(),
        1.0507009873554805 * np.where(X > 0, 1, 1.6732632423543772 * np.exp(X)),
    ),
    ("amax_pairwise", [X, Y], legacy(), np.where(abs(X) > abs(Y), X, Y)),
    ("select", [np.array([True, False, True]), X, Y], {}, np.stack([X[0], Y[1], X[2]])),
    ("Where", [X > 0], {}, np.argwhere(X > 0)),
    ("cas", [X], legacy(floats=[0.5, 9, 1e-5, 3]), np.where(X > 0.5, 9, X)),
    ("car", [X, Y], legacy(floats=[X[0, 0] + 0.001, 0, 0.002, 0]), np.where(X[0, 0] == X, Y, X)),
    ("match_condition", [X], legacy(floats=[0, 0, 2], dimensions=[1]), (X < 0).sum(1)),
    ("first_index", [np.array([1.0, -1, -2])], legacy(floats=[0, 0, 2]), np.array(1)),
    (
        "std",
        [X],
        legacy(dimensions=[1], fields={"keepDims": True, "biasCorrected": True}),
        X.std(1, ddof=1, keepdims=True),
    ),
    ("reduce_max", [X], legacy(dimensions=[2**31 - 1], fields={"isEmptyReduce": True}), X),
    (
        "reduce_sum",
        [X, np.array([0])],
        legacy(dimensions=[2**31 - 1], bools=[True, True]),
        X.sum(0, keepdims=True),
    ),
    ("reduce_logsumexp", [X], {"ints": [1], "floats": [1]}, special.logsumexp(X, 1, keepdims=True)),
    ("moments", [X], {"ints": [0]}, (X.mean(0), X.var(0))),
    ("moments", [X, np.array([1])], {"ints": [0]}, (X.mean(0), X.var(0))),
    ("tile", [X, np.array([1, 3])], {"ints": [2, 1]}, np.tile(X, (2, 1))),
    ("tile", [X, np.array([1, 3])], {"ints": [2]}, np.tile(X, (1, 3))),
    ("hasnan", [np.array([1, np.nan])], legacy(), np.array(True)),
    ("argmax", [X], {"ints": [0, 1]}, np.array(X.argmax())),
    ("ismax", [X], {"ints": [1]}, X.max(1, keepdims=True) == X),
    ("cumsum", [X], {"ints": [0, 0]}, X.cumsum().reshape(3, 4)),
    ("top_k", [V], {"ints": [2]}, (np.sort(V)[:1:-1], np.argsort(V)[:1:-1])),
    (
        "unique_with_counts",
        [np.array([3, 1, 3])],
        {},
        tuple(map(np.array, ([3, 1], [0, 1, 0], [2, 1]))),
    ),
    ("reshape", [X], {"ints": [-102, 2, -1]}, X.reshape((2, 6), order="F")),
    ("concat", [X, Y, np.array(1)], {"bools": [True]}, np.hstack([X, Y])),
    ("reverse", [X], {}, X),
    ("split", [np.array(2), CUBE], {"ints": [2]}, tuple(np.split(CUBE, 2, 2))),
    ("split_v", [X, np.array([1, -1])], {"ints": [1]}, (X[:, :1], X[:, 1:])),
    ("slice", [X], {"ints": [1, 0, 2, -1]}, X[1:]),
    ("stridedslice", [CUBE], {"ints": [0, 1, 2, 0, 0, 0, 1, 0, 0, 1, 2]}, CUBE[..., 1::2]),
    ("gather", [X], {"ints": [1, 3, 0]}, X[:, [3, 0]]),
    ("mirror_pad", [V, np.array([[1, 2]])], {"ints": [1]}, np.pad(V, (1, 2), "symmetric")),
    ("roll", [X], {"ints": [1, 1]}, np.roll(X, 1, 1)),
    ("repeat", [X], {"ints": [2, 0]}, X.repeat(2, 0)),
    ("meshgrid", [V, X[:, 0]], {}, tuple(np.meshgrid(V, X[:, 0]))),
    ("scatter_sub", [X, ROWS, Y[:2]], {}, X - np.stack([Y[1], 0 * V, Y[0]])),
    ("scatter_update", [X, Y[:2]], {"ints": [6, 1, 1, 2, 2, 0]}, np.stack([Y[1], X[1], Y[0]])),
    ("fill", [np.array([2])], {"floats": [1.5]}, np.full(2, 1.5)),
    ("range", [], {"floats": [1, 2, 0.25]}, np.arange(1, 2, 0.25)),
    ("lin_space", [ONE, 2 * ONE, np.array(5)], {}, np.linspace(1, 2, 5)),
    ("eye", [], {"ints": [-99, 2, 3, 4]}, np.tile(np.eye(2, 3), (4, 1, 1))),
    ("onehot", [ROWS], {"ints": [0, 3], "floats": [5, -1]}, np.eye(3)[:, ROWS] * 6 - 1),
    ("sequence_mask", [ROWS], {"ints": [1]}, np.array([[True, True], [False, False]])),
    ("mmul", [X, Y], {"ints": [0, 1, 1], "floats": [2, 0]}, 2 * (X @ Y.T).T),
    ("tensordot", [CUBE, X], {"ints": [2, 1, 2, 2, 0, 1]}, np.tensordot(CUBE, X)),
    ("matrix_diag", [X], {}, X[..., None] * np.eye(4)),
    ("matrix_diag_part", [CUBE], {}, CUBE.diagonal(0, 1, 2)),
    ("matrix_band_part", [X], {"ints": [0, -1]}, np.triu(X)),
    ("solve", [SQUARE, X], {"bools": [True]}, np.linalg.solve(SQUARE.T, X)),
    ("svd", [X], {"ints": [0, 0, 16]}, np.linalg.svd(X, compute_uv=False)),
    ("huber_loss", [X, ONE, Y], {"ints": [1], "floats": [0.5]}, special.huber(0.5, X - Y).sum()),
    ("log_poisson_loss", [X, ONE, UNIT], {"ints": [0]}, np.exp(X) - UNIT * X),
    (
        "cosine_distance_loss",
        [X, UNIT[:, :1], Y],
        {"ints": [0, 1]},
        (1 - (X * Y).sum(1, keepdims=True)) * UNIT[:, :1],
    ),
    (
        "softmax_cross_entropy_loss",
        [X, UNIT[:, :1], UNIT],
        {"ints": [0], "floats": [0]},
        -(UNIT * special.log_softmax(X, 1)).sum(1, keepdims=True) * UNIT[:, :1],
    ),
    (
        "weighted_cross_entropy_with_logits",
        [UNIT, X, V],
        {},
        UNIT * V * np.logaddexp(0, -X) + (1 - UNIT) * np.logaddexp(0, X),
    ),
    ("biasadd", [CUBE, X[None, :, 0]], {"bools": [True]}, CUBE + X[:, :1]),
    ("prelu", [CUBE, V], {"ints": [1]}, np.where(CUBE > 0, CUBE, CUBE * V)),
    (
        "batchnorm",
        [X, V, UNIT[0], Y[0]],
        {"ints": [0, 1, 1], "floats": [0.1]},
        (X - V) / np.sqrt(UNIT[0] + 0.1) + Y[0],
    ),
    (
        "layer_norm",
        [CUBE, X[:, 0], Y[:, 0]],
        {"ints": [1, 2]},
        standardised(CUBE, (1, 2)) * X[:, :1] + Y[:, :1],
    ),
    ("dot_product_attention", [Q, K, -K, MASK], {"ints": [1, 0]}, attended(Q, K, -K)),
    (
        "multi_head_dot_product_attention",
        [Q, K, K, W, W, W, X.T, MASK],
        {"ints": [1, 0]},
        multi_head(),
    ),
    (
        "conv2d",
        [IMAGES, KERNEL.transpose(3, 2, 0, 1)],
        {"ints": [*WINDOW, 1, 1]},
        np.einsum("nhwcij,ijco->nhwo", PATCHES, KERNEL),
    ),
    ("sconv2d", [IMAGES, KERNEL, POINTS], {"ints": [*WINDOW, 1]}, DEPTHWISE @ POINTS[0, 0]),
    (
        "sconv2d",
        [IMAGES, KERNEL, POINTS[0, 0, :, 0]],
        {"ints": [*WINDOW, 1]},
        DEPTHWISE + POINTS[0, 0, :, 0],
    ),
    (
        "deconv2d_tf",
        [np.array([1, 2, 2, 2]), KERNEL, X[:, 0].reshape(1, 1, 1, 3)],
        {"ints": [*WINDOW, 1]},
        (KERNEL @ X[:, 0])[None],
    ),
    (
        "conv1d",
        [V[None, None], np.ones((2, 1, 1))],
        {"ints": [2, 1, 0, 1, 0]},
        np.convolve(V, [1, 1])[None, None, 1:],
    ),
    ("avgpool2d", [IMAGES], {"ints": [*WINDOW, 0, 1]}, PATCHES.mean((4, 5))),
    (
        "im2col",
        [IMAGES.transpose(0, 3, 1, 2)],
        {"ints": WINDOW},
        PATCHES.transpose(0, 3, 4, 5, 1, 2),
    ),
    (
        "dilation2d",
        [IMAGES, KERNEL[..., 0]],
        {"ints": [0, *[1] * 8]},
        (PATCHES + KERNEL[..., 0].transpose(2, 0, 1)).max((4, 5)),
    ),
    ("upsampling2d", [IMAGES], {"ints": [2, 1]}, IMAGES.repeat(2, 1)),
    (
        "space_to_batch",
        [IMAGES, np.zeros((2, 2), int)],
        {"ints": [2]},
        np.concatenate([IMAGES[:, i::2, j::2] for i in (0, 1) for j in (0, 1)]),
    ),
    ("resize_nearest_neighbor", [IMAGES, np.array([2, 2])], {"bools": [True]}, IMAGES[:, ::3, ::3]),
    ("image_resize", [IMAGES, np.array([2, 2])], {"ints": [0]}, PATCHES[:, ::2, ::2].mean((4, 5))),
    ("adjust_contrast_v2", [IMAGES], {"floats": [0]}, IMAGES * 0 + IMAGES.mean((1, 2))),
    (
        "lstmLayer",
        [STEPS.transpose(1, 2, 0), *LSTM_INPUTS],
        {"ints": [2, 0, 2, 0, 0], "floats": [0], "bools": LSTM_FLAGS},
        (LSTM[0].transpose(1, 2, 0), LSTM[2]),
    ),
    (
        "lstmLayer",
        [STEPS, *LSTM_INPUTS],
        {"ints": [0, 0, 2, 6, 6], "floats": [0, 1, 1, 1, 1], "bools": LSTM_FLAGS},
        LSTM[::2],
    ),
    (
        "lstmBlockCell",
        [STEPS[0], C, H, *BLOCK_WEIGHTS],
        {"ints": [1], "floats": [0, 0]},
        tuple(plain.lstm_cell(STEPS[0], C, H, *BLOCK)),
    ),
    (
        "lstmBlock",
        [np.array(5), STEPS.swapaxes(0, 1), C, H, *BLOCK_WEIGHTS],
        {"ints": [1, 2], "floats": [0, 0]},
        block_steps(),
    ),
    (
        "gru",
        [STEPS, H, *GRU[:3]],
        {},
        plain.gru(STEPS, H, *GRU[:3], 0 * GRU[3], reset_after=True)[0],
    ),
    (
        "conv2d",
        [IMAGES, KERNEL],
        {"ints": [-1, -1, 3, 3, 0, 0, 1, 1, 1, 1]},
        np.einsum("nhwcij,ijco->nhwo", padded_patches((0, 1), 2)[:, ::3, ::3], KERNEL),
    ),
    (
        "im2col",
        [IMAGES.transpose(0, 3, 1, 2)],
        {"ints": [3, 3, 1, 1, 0, 0, 1, 1, 1]},
        padded_patches((0, 2), 3).transpose(0, 3, 4, 5, 1, 2),
    ),
    (
        "extract_image_patches",
        [IMAGES],
        {"ints": [3, 3, 2, 2, 1, 1, 1]},
        np.moveaxis(padded_patches((1, 1), 3)[:, ::2, ::2], 3, 5).reshape(1, 2, 2, 18),
    ),
    ("adjust_contrast", [CUBE[..., None]], {"floats": [2]}, 2 * CUBE[..., None] - CUBE.mean()),
    ("resize_area", [IMAGES], {"ints": [2, 2]}, PATCHES[:, ::2, ::2].mean((4, 5))),
    (
        "softmax_cross_entropy_loss",
        [CUBE, ONE, abs(CUBE)],
        {"ints": [0], "floats": [0.3]},
        -((0.7 * abs(CUBE) + 0.3 / 3) * special.log_softmax(CUBE, 2)).sum(2),
    ),
    (
        "mean_pairwssqerr_loss",
        [X, ONE, Y],
        {"ints": [0]},
        (((X - Y)[:, None] - (X - Y)[..., None]) ** 2).sum((1, 2))[:, None] / 6,
    ),
    ("argmax", [X], {"bools": [True]}, np.array(X.argmax())),
    ("truncatediv", [np.array([7.9, -7.9]), np.array(2.9)], {}, np.array([3.0, -3])),
    ("leakyreluderivative", [np.array([-1.0, 0, 1])], legacy(scalar=0.1), np.array([0.1, 1, 1])),
    ("cas", [X, Y], legacy(floats=[1, 0, 0, 12]), np.where(abs(X) >= 1, Y, X)),
    ("and", [X > 0, Y > 0], legacy(floats=[0]), (X > 0) & (Y > 0)),
    ("prelu", [CUBE, V], {"ints": [-1]}, np.where(CUBE > 0, CUBE, CUBE * V)),
    ("log_matrix_determinant", [np.array([[0.0, 2], [3, 0]])], {}, np.log(np.array(6.0))),
    ("lin_space", [ONE, 2 * ONE, np.array(3)], {"bools": [False]}, np.array([1.0, 3, 5])),
    ("lin_space", [], {"floats": [1, 2], "ints": [5], "bools": [True]}, np.linspace(1, 2, 5)),
    ("expand_dims", [V, np.array(0)], {"ints": [1]}, V[:, None]),
    ("squeeze", [V[None, :, None], np.array([0])], {"ints": [2]}, V[None]),
    ("split_v", [X, np.array([1, 3]), np.array(0)], {"ints": [1]}, (X[:, :1], X[:, 1:])),
    ("onehot", [ROWS, np.array(5)], {"ints": [-1, 3]}, np.eye(3)[ROWS]),
]


def computed(op, inputs, fields, dtypes, folder):
    file = FlatFile()
    feeds = {file.placeholder(f"x{i}", x.dtype, x.shape): x for i, x in enumerate(inputs)}
    names = file.ops(op, list(feeds), dtypes, **fields)
    results = file.load(folder, backend="reference").output(feeds, names)
    return [results[name] for name in names]


@pytest.mark.parametrize(("op", "inputs", "fields", "expected"), FILED, ids=[x[0] for x in FILED])
def test_an_op_of_nd4j(op, inputs, fields, expected, tmp_path):
    dtypes = [x.dtype for x in (expected if isinstance(expected, tuple) else [expected])]
    assert_results(computed(op, inputs, fields, dtypes, tmp_path), expected, 1e-12)


# As above, with the cause: ND4J's result is not reproduced, or its parts or releases disagree.
UNSURE = [
    ("cas", [X], legacy(floats=[0, 9, 0, 16]), "condition 16"),
    ("or", [X, Y], legacy(floats=[1]), "float arguments"),
    ("lin_space", [], {"floats": [1, 2], "ints": [5]}, "some releases"),
]


@pytest.mark.parametrize(("op", "inputs", "fields", "cause"), UNSURE, ids=[x[0] for x in UNSURE])
def test_a_disputed_op_of_nd4j_is_refused(op, inputs, fields, cause, tmp_path):
    with pytest.raises(samediff.UnsupportedError, match=f"{op} .*{cause}"):
        computed(op, inputs, fields, ["float64"], tmp_path)


FOLLOW_THE_MODE = {"dropout", "fused_batch_norm", "in_train_phase"}


def round_trip(case, shape_of, path):
    sd, feeds, results = build(case, shape_of)
    sd.save(path, outputs=results if case.op in FOLLOW_THE_MODE else None)
    feeds = {x.name: array for x, array in feeds.items()}
    return sd, samediff.load(path, backend="reference"), feeds, [x.name for x in results]


# ND4J has no such op, or one that gives other signs or takes fewer arguments than these rows.
REFUSED = {
    *("igamma", "igammac", "try_cholesky", "try_inv", "try_solve"),
    *("complex", "fft", "ifft", "rfft", "irfft", "fftn", "ifftn", "rfftn", "irfftn"),
    *("transform_pairs", "eig", "eigvals"),
    *("bessel_i", "bessel_j", "bessel_k", "bessel_y", "erfcx", "erfinv", "ndtri", "tgamma"),
    *("pinv", "slogdet", "lu", "qr", "svd", "eigh", "eigvalsh", "unique", "barnes_symmetrized"),
    *("non_max_suppression", "soft_non_max_suppression", "scatter_update_along", "dropout"),
}


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_row_of_the_op_suite_is_the_same_or_refused(case, tmp_path):
    try:
        _, again, feeds, names = round_trip(case, lambda x: x.shape, tmp_path / "m.fb")
    except samediff.UnsupportedError as error:
        cause = error.cause
    else:
        results = again.output(feeds, names)
        assert_results([results[name] for name in names], case.expected(*case.args), 1e-11)
        return
    assert f"\n  {case.op} (" in cause
    assert case.op in REFUSED or case.op.startswith(("distribution_", "random_"))
    assert not list(tmp_path.iterdir())


SOME = {"ctc_loss", "gru", "sru", "reshape", "conv2d", "deconv2d", "maxpool2d", "get_item", "pad"}
SOME |= {"layer_norm", "einsum", "reduce_logsumexp", "lstmLayer", "sort", "take_along_axis"}


@pytest.mark.parametrize("case", [x for x in CASES if x.op in SOME], ids=str)
def test_dynamic_sizes_and_gradients_are_kept(case, tmp_path):
    *graphs, feeds, names = round_trip(case, lambda x: (None,) * x.ndim, tmp_path / "m.fb")
    floats = [name for name, x in feeds.items() if x.dtype == float]
    want, got = (
        sd.calculate_gradients(feeds, floats, loss=np.sin(sd[names[0]]), backend="reference")
        for sd in graphs
    )
    assert_results([got[x] for x in floats], tuple(want[x] for x in floats), 1e-10)


@pytest.mark.parametrize(
    ("op", "x", "arguments", "setting"),
    [
        ("reshape", np.zeros((0, 6)), [(0, -1, 2)], {"skip_zeros": True}),
        (
            "crop_and_resize",
            np.arange(36.0).reshape(1, 6, 6, 1),
            [np.float32([[0.1, 0.1, 0.9, 0.9]]), np.array([0]), (5, 5)],
            {"exact": False},
        ),
        (
            "fake_quant_with_min_max_vars_per_channel",
            (np.arange(255, dtype="f4") + 0.5) * np.float32(0.7 / 255),
            [np.array(0, "f4"), np.array(0.7, "f4")],
            {"divide": True},
        ),
    ],
    ids=["skip_zeros", "exact", "divide"],
)
def test_a_setting_that_nd4j_lacks_is_kept(op, x, arguments, setting, tmp_path):
    sd = samediff.SameDiff(backend="reference")
    samediff.get_op(op)(sd.placeholder("x", x.dtype, x.shape), *arguments, **setting, name="y")
    # Its straight-through gradient cannot be written with this setting.
    sd.save(tmp_path / "m.fb", outputs="y" if "divide" in setting else None)
    again = samediff.load(tmp_path / "m.fb", backend="reference")
    got, want = (each.output({"x": x}, "y")["y"] for each in (again, sd))
    np.testing.assert_array_equal(got, want, strict=True)


def written(path, function, *arrays):
    """The nodes that a function of these arrays is written as, and its result when read again."""
    sd = samediff.SameDiff()
    feeds = {f"x{i}": x for i, x in enumerate(arrays)}
    function(*(sd.placeholder(name, x.dtype, x.shape) for name, x in feeds.items())).rename("y")
    sd.save(path)
    nodes = {x.op_name: x for x in decode(path.read_bytes()).nodes}
    return nodes, samediff.load(path, backend="reference").output(feeds, "y")["y"]


# Uses for which ND4J's op gives something else: its name, the use, its inputs and the result.
AVOIDED = [
    (
        "confusion_matrix",
        lambda x: samediff.get_op("confusion_matrix")(x, x, None, 2),
        [np.array([1, 1, 0])],
        np.diag([1, 2]),
    ),
    (
        "extract_image_patches",
        lambda x: samediff.get_op("extract_image_patches")(x, 3, stride=2, padding="same"),
        [IMAGES],
        np.moveaxis(padded_patches((0, 1), 3)[:, ::2, ::2], 3, 5).reshape(1, 2, 2, 18),
    ),
    (
        "softmax_cross_entropy_loss",
        lambda *x: samediff.get_op("softmax_cross_entropy_loss")(*x, reduction="none"),
        [UNIT, X],
        -(UNIT * special.log_softmax(X, 1)).sum(1),
    ),
    (
        "floordiv",
        lambda x, y: x // y,
        [np.array([-7, 7, -6, 2**40 + 1]), np.array([2, -2, 3, 1])],
        np.array([-4, -4, -2, 2**40 + 1]),
    ),
    (
        "truncatediv",
        samediff.get_op("truncatediv"),
        [np.array([-7, 2**40]), np.array(2)],
        np.array([-3, 2**39]),
    ),
]


@pytest.mark.parametrize(("op", "use", "inputs", "expected"), AVOIDED, ids=[x[0] for x in AVOIDED])
def test_an_op_that_differs_nd4j_is_not_written(op, use, inputs, expected, tmp_path):
    nodes, result = written(tmp_path / "m.fb", use, *inputs)
    assert op not in nodes
    assert_results([result], expected, 1e-12)


def test_suppression_is_written_as_the_version_that_drops_boxes(tmp_path):
    boxes, scores = np.array([[0.0, 0, 1, 1], [0, 0, 1, 0.9], [2, 2, 3, 3]]), np.array([3.0, 2, 1])
    suppress = samediff.get_op("non_max_suppression")
    nodes, kept = written(tmp_path / "m.fb", lambda *x: suppress(*x, 3, 0.5, 0.25), boxes, scores)
    node = nodes["non_max_suppression_v3"]
    # ND4J drops an overlap of exactly its threshold, so that is the next float.
    assert (node.ints, node.floats, kept.tolist()) == ([3], [0.5 + 2**-53, 0.25], [0, 2])


@pytest.mark.parametrize("is_fed", [False, True])
@pytest.mark.parametrize(("threshold", "kept"), [(0.5, [0, 2]), (0.51, [0, 1, 2])])
def test_nd4j_suppresses_an_overlap_equal_to_the_threshold(threshold, kept, is_fed, tmp_path):
    file = FlatFile()
    boxes = file.stored("boxes", [[0.0, 0, 1, 1], [0, 0, 1, 0.5], [2, 2, 3, 3]])
    limit = file.placeholder("t", "float64", ()) if is_fed else file.stored("t", threshold)
    inputs = [boxes, file.stored("scores", [3.0, 2, 1]), file.stored("count", 3), limit]
    file.op("non_max_suppression_v3", inputs, "int32", name="y")
    assert file.load(tmp_path)["y"].eval({"t": threshold} if is_fed else {}).tolist() == kept


def test_a_position_among_all_elements_keeps_its_axes(tmp_path):
    _, result = written(tmp_path / "m.fb", lambda x: x.argmax(keepdims=True), X)
    assert_results([result], X.argmax(keepdims=True), 0)


def test_a_uniform_draw_is_written_with_its_type(tmp_path):
    def draw(shape):
        return samediff.get_op("distribution_uniform")(1, 2, shape, dtype="float64")

    nodes, result = written(tmp_path / "m.fb", draw, np.array([2, 3]))
    assert (nodes["randomuniform"].ints, nodes["randomuniform"].floats) == ([6, 0], [0, 1])
    assert_results([np.floor(result)], np.ones((2, 3)), 0)


@pytest.mark.parametrize("length", [1, 2, 7])
def test_a_quotient_of_dynamic_sizes_rounds_down(length, tmp_path):
    sd = samediff.SameDiff()
    x = sd.placeholder("x", "float64", (None,))
    count = (samediff.get_op("size_at")(x, 0) - 4) // 2 + 3
    samediff.get_op("tile")(x, [count], name="y")
    sd.save(tmp_path / "m.fb")
    again, ones = samediff.load(tmp_path / "m.fb", backend="reference"), np.ones(length)
    assert_results([again["y"].eval({"x": ones})], np.tile(ones, (length - 4) // 2 + 3), 0)
