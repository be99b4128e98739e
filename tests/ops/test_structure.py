"""Variants and errors of the ops that make, rearrange, index and contract tensors."""

import numpy as np
import pytest

import samediff
from samediff import SameDiff, math

X = np.arange(24.0).reshape(2, 3, 4)
M = X[1]
AT = np.array([[2, 0], [-1, 1]])


def assert_same(got, want):
    np.testing.assert_allclose(got, np.asarray(want), rtol=1e-13, strict=True)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ba", [(2, 3)]),
        ("ii", [(3, 3)]),
        ("iji->ji", [(2, 3, 2)]),
        ("iii->i", [(3, 3, 3)]),
        ("i,j", [(2,), (3,)]),
        (",i->", [(), (3,)]),
        ("...ij, ...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("a...B,B->...a", [(2, 3, 4, 5), (5,)]),
        ("ij,jk->ik", [(2, 1), (3, 4)]),
        ("ij,kl,jk,li", [(2, 3), (4, 5), (3, 4), (5, 2)]),
        ("ij,jk", [(2, 0), (0, 3)]),
    ],
)
def test_einsum_follows_numpy(equation, shapes):
    arrays = [np.random.default_rng(0).uniform(1, 2, shape) for shape in shapes]
    sd = SameDiff()
    inputs = [sd.placeholder(f"x{i}", x.dtype, [None] * x.ndim) for i, x in enumerate(arrays)]
    (got,) = sd.function(inputs, [samediff.einsum(equation, *inputs)])(*arrays)
    assert_same(got, np.einsum(equation, *arrays))


def test_einsum_keeps_named_sizes():
    q = SameDiff().placeholder("q", "float32", ("batch", "time", 8))
    assert samediff.einsum("bqd,bkd->bqk", q, q).shape == ("batch", "time", "time")


VARIANTS = [
    (lambda: samediff.tensor_mmul(X, M), np.tensordot(X, M)),
    (lambda: samediff.tensor_mmul(M, M, (0, 0)), M.T @ M),
    (lambda: samediff.dot(*np.full((2, 3), 100, np.int8)), 30000),
    (lambda: samediff.tile(X, 2), np.tile(X, 2)),
    (lambda: samediff.roll(X, 29), np.roll(X, 29)),
    (lambda: samediff.roll(X, -1, (0, 2, 2)), np.roll(X, -1, (0, 2, 2))),
    (lambda: samediff.gather_nd(X, AT[..., None], batch_dims=1), X[[[0], [1]], AT]),
    (lambda: samediff.gather_nd(M, np.zeros((2, 0), int)), [M, M]),
    (lambda: samediff.take_along_axis(M, AT[0], None), M.ravel()[AT[0]]),
    (lambda: samediff.one_hot([1, 2], 2), np.float32([[0, 1], [0, 0]])),
    (lambda: samediff.one_hot(1, 2, dtype=bool), [False, True]),
    (lambda: math.eye(2, dtype=int, batch_shape=[1]), [[[1, 0], [0, 1]]]),
    (lambda: math.diag_part(math.diag(M)), M),
    (lambda: math.set_diag(M.T, 0), M.T * (1 - np.eye(4, 3))),
    (lambda: math.cross(M, M[::-1], 0), np.cross(M, M[::-1], axis=0)),
    (lambda: math.meshgrid([M[0], M[:, 0]], indexing="ij")[1], [M[:, 0]] * 4),
    (lambda: samediff.unstack(M)[2], M[2]),
    (lambda: samediff.range(2.5), [0.0, 1.0, 2.0]),
    (lambda: samediff.range(1, 0, -0.3), np.arange(1, 0, -0.3)),
    (lambda: samediff.range(1.0, 0), np.zeros(0)),
    (lambda: samediff.linspace(2, 5, 1), [2.0]),
    (lambda: samediff.linspace(0, 1, 4, endpoint=False), [0, 0.25, 0.5, 0.75]),
    (lambda: samediff.linspace(-3, 0, 3, int), [-3, -2, 0]),
    (lambda: samediff.sequence_mask([1, 5], 2, int), [[1, 0], [1, 1]]),
    (lambda: samediff.sequence_mask(np.zeros(0, int)), np.zeros((0, 0), bool)),
    (lambda: samediff.reverse_sequence(M[:, :1], [2], 0, 1), M[[1, 0, 2], :1]),
]


@pytest.mark.parametrize(("call", "expected"), VARIANTS)
def test_variants(call, expected):
    assert_same(call(), expected)


@pytest.mark.parametrize(
    ("masks", "key"),
    [
        ({"begin_mask": 1, "end_mask": 6}, np.s_[:2, -1::-1, 1::2]),
        ({"shrink_axis_mask": 3}, np.s_[1, -1, 1:3:2]),
        ({"ellipsis_mask": 1, "new_axis_mask": 3}, np.s_[..., None, 1:3:2]),
        ({"axes": (2, 0, 1), "end_mask": 1}, np.s_[-1:0:-1, 1:3:2, 1:]),
    ],
)
def test_strided_slice_masks(masks, key):
    sd = SameDiff()
    begin = sd.placeholder("begin", "int64", (3,))
    sliced = samediff.strided_slice(X, begin, (2, 0, 3), (1, -1, 2), **masks)
    assert_same(sliced.eval({"begin": [1, -1, 1]}), X[key])


@pytest.mark.parametrize(
    "index",
    [lambda x: x[x > 20], lambda x: x[:, x[0, :, 0] > 1, 1], lambda x: x[..., x[1] < 14]],
)
def test_a_bool_variable_is_a_mask(index):
    sd = SameDiff()
    x = sd.placeholder("x", "float64", ("n", 3, 4))
    function = sd.function([x], [index(x), *sd.grad(index(x), [x])])
    for array in (X, -1 - X):
        picked, grad = function(array)
        assert_same(picked, index(array))
        assert_same(grad, np.isin(array, index(array)).astype(float))


def test_a_range_of_floats_in_a_graph():
    sd = SameDiff()
    assert samediff.range(sd.constant("one", np.float32(1)), step=0.25).shape == (4,)
    values = samediff.range(0, 1, sd.placeholder("step", "float32", ()))
    assert_same(values.eval({"step": 0.5}), np.float32([0, 0.5]))
    assert_same(values.eval({"step": 0.375}), np.float32([0, 0.375, 0.75]))
    assert sd.grad(values, ["step"])[0].eval({"step": 0.375}) == 0 + 1 + 2
    with pytest.raises(samediff.ExecutionError, match="step that is not 0"):
        values.eval({"step": 0})


MISTAKES = [
    (lambda: samediff.einsum("ij,jk", M, M), "'j' has sizes 4 and 3"),
    (lambda: samediff.einsum("ii", M), "'i' has sizes 3 and 4"),
    (lambda: samediff.einsum("ij,jk", M), "for 2 operands, but got 1"),
    (lambda: samediff.einsum("i", M), "rank 2"),
    (lambda: samediff.einsum("i.j", M), "must be letters"),
    (lambda: samediff.einsum("ij->k", M), "in no operand"),
    (lambda: samediff.einsum("...j->j", M), "needs an ellipsis"),
    (lambda: samediff.tensor_mmul(M, M, 1), r"\(4,\) and \(3,\)"),
    (lambda: samediff.gather_nd(M, [[0, 4]]), "index 4 is out of range"),
    (lambda: samediff.gather_nd(M, [0, 0, 0]), "do not fit"),
    (lambda: samediff.gather_nd(M, [0], batch_dims=0.5), "batch_dims must be made of integers"),
    (lambda: samediff.take_along_axis(M, [[-5]]), "index -5 is out of range"),
    (lambda: samediff.roll(M, (1, 2, 3), (0, 1)), "one shift or 2"),
    (lambda: samediff.tile(M, -1), "negative"),
    (lambda: samediff.slice(M, (2, 0), (2, 1)), "does not fit an axis of size 3"),
    (lambda: samediff.strided_slice(M, [3], [4], shrink_axis_mask=1), "index 3 is out of range"),
    (lambda: samediff.reverse_sequence(M, [0, 5, 1]), "length 5"),
    (lambda: samediff.range(np.inf), "finite bounds"),
    (lambda: samediff.unstack(SameDiff().placeholder("x", "int8", ("n",))), "num must give"),
    (lambda: math.cross(M, M), "size 3, got 4"),
    (lambda: math.diag_part(X), "halves"),
]


@pytest.mark.parametrize(("call", "message"), MISTAKES)
def test_mistakes_are_named(call, message):
    with pytest.raises(samediff.SameDiffError, match=message):
        call()
