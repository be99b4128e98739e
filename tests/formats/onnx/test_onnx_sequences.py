"""Loops and branches over sequences and over tensors that change shape, against Python's lists."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import samediff
from samediff import onnx_backend
from samediff.formats.native import operations
from samediff.graph_api import control_ops

HEADER = '<ir_version: 10, opset_import: ["": 21]>'
CONSTANTS = "<int64 zero = {0}, int64 one = {1}, int64[1] front = {0}, int64[1] ones = {1}>"
X = np.arange(1.0, 25).reshape(2, 6, 2)


@pytest.fixture
def load(tmp_path):
    def save_and_load(signature, body):
        model = onnx.parser.parse_model(f"{HEADER} g {signature} {CONSTANTS} {{ {body} }}")
        onnx.save(model, tmp_path / "model.onnx")
        return samediff.load(tmp_path / "model.onnx", backend="reference")

    return save_and_load


def check(sd, expected, *calls):
    """y is linear in the first input, x, so `expected` gives the gradient of its squares too."""
    function = sd.function(sd.inputs, ["y", sd.grad(sd["y"] ** 2 / 2, "x")])
    for x, *rest in calls:
        y, slope = function(x, *rest)
        np.testing.assert_array_equal(y, want := expected(x, *rest), strict=True)
        units = np.eye(x.size).reshape(x.size, *x.shape)
        assert slope.ravel().tolist() == [(expected(e, *rest) * want).sum() for e in units]
    return function


def split(x, lengths, axis=1):
    return np.split(x, np.cumsum(lengths)[:-1], axis)


def test_edits_at_computed_positions(load):
    sd = load(
        "(double[2, n, 2] x, int64[k] lengths, int64 i, int64 j) => (double[2, ?, 2] y)",
        """parts = SplitToSequence<axis = 1>(x, lengths)
        part = SequenceAt(parts, j)  negated = Neg(part)
        more = SequenceInsert(parts, negated, i)  fewer = SequenceErase(more, j)
        y = ConcatFromSequence<axis = -2>(fewer)""",
    )

    def expected(x, lengths, i, j):
        parts = split(x, lengths)
        parts.insert(i, -parts[j])
        del parts[j]
        return np.concatenate(parts, 1)

    calls = [([1, 3, 2], 0, 1), ([2, 0, 4], 3, -3), ([4, 2], -1, 0), ([1, 1, 1, 3], 2, 3)]
    function = check(sd, expected, *((X, *each) for each in calls))
    for wrong, message in [(([1, 5], 3, 0), "outside the sequence"), (([1, 4], 0, 0), "add up")]:
        with pytest.raises(samediff.ExecutionError, match=message):
            function(X, *wrong)
    with pytest.raises(samediff.OutOfRangeError):
        function(X, [1, 5], 0, 2)


def test_a_map_over_parts_of_a_computed_length(load):
    sd = load(
        "(double[2, n, 2] x, int64 step) => (double[?, 2, 2] y)",
        """parts = SplitToSequence<axis = 1>(x, step)
        sums = SequenceMap(parts) <body = b (double[2, ?, 2] part) => (double[2, 2] total) {
            total = ReduceSum<keepdims = 0>(part, ones) }>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(sums)""",
    )

    def expected(x, step):
        return np.stack([x[:, i : i + step].sum(1) for i in range(0, x.shape[1], step)])

    check(sd, expected, (X, 4), (X, 2), (X[:, :5], 9))


def test_parts_of_different_shapes_do_not_stack(load):
    sd = load(
        "(double[n] x, int64[k] lengths) => (double[?, ?] y)",
        "s = SplitToSequence(x, lengths)  y = ConcatFromSequence<axis = 1, new_axis = 1>(s)",
    )
    function = sd.function(sd.inputs, "y")
    assert function([1, 2, 3, 4], [2, 2])[0].tolist() == [[1, 3], [2, 4]]
    with pytest.raises(samediff.ExecutionError, match="differ in shape"):
        function([1, 2, 3, 4], [1, 3])


def test_a_branch_in_a_loop_reads_and_extends_a_sequence(load):
    sd = load(
        "(double[n] x, int64 count) => (double[?] y)",
        """none = SequenceEmpty<dtype = 11>()
        parts = Loop(count, "", none) <body = b (int64 i, bool c, seq(double[?]) s)
            => (bool c, seq(double[?]) t) {
            length = SequenceLength(s)  is_first = Equal(length, zero)
            t = If(is_first) <
                then_branch = p () => (seq(double[?]) u) { u = SequenceConstruct(x, x) },
                else_branch = q () => (seq(double[?]) u) {
                    last = SequenceAt(s, i)  rest = Shape(last)  tail = Slice(last, ones, rest)
                    u = SequenceInsert(s, tail) }> }>
        y = ConcatFromSequence<axis = 0>(parts)""",
    )

    def expected(x, count):
        return np.concatenate([x, *(x[i:] for i in range(count))])

    check(sd, expected, (X[0, :, 0], 3), (X[0, :3, 0], 1), (X[0, :2, 0], 5))


def test_the_back_end_returns_a_sequence_of_open_length():
    text = "g (float[n] x, int64[k] cuts) => (seq(float[?]) y) { y = SplitToSequence(x, cuts) }"
    (parts,) = onnx_backend.prepare(onnx.parser.parse_model(HEADER + text)).run([[1, 2], [2, 0]])
    assert [x.tolist() for x in parts] == [[1, 2], []]


UNTIL_LONG = (
    "(double[1] x) => (double[?] y, double[?] rows)",
    """y, rows = Loop("", "", x) <body = b (int64 i, bool c, double[1] a)
        => (bool on, double[?] z, double row) <int64 most = {8}> {
        z = Concat<axis = 0>(a, a)  n = Size(z)  on = Less(n, most)
        row = RandomUniformLike<dtype = 11>(n) }>""",
)


def test_a_loop_that_stops_by_a_growing_size_runs_once(load):
    sd = load(*UNTIL_LONG)
    results = sd.output({"x": [3]})
    assert (results["y"].tolist(), len(set(results["rows"]))) == ([3] * 8, 3)


def test_a_loop_that_changes_a_rank_is_unrolled_or_refused(load):
    body = """y = Loop({}, "", x) <body = b (int64 i, bool c, double[] a) => (bool c, double[] z) {{
        z = Unsqueeze(a, front) }}>"""
    signature = "(double[2] x, int64 n) => (double[] y)"
    assert load(signature, body.format("one")).output({"x": [1, 2]})["y"].tolist() == [[1, 2]]
    with pytest.raises(samediff.UnsupportedError, match=r"changes its rank.* trip count"):
        load(signature, body.format("n"))


def test_the_old_name_of_a_loop_with_rows_still_opens(load, monkeypatch):
    op = control_ops.while_loop_with_rows
    with monkeypatch.context() as patch:
        patch.setattr(op, "definition", replace(op.definition, name="unrolled_loop"))
        patch.setattr(operations, "_STRUCTURAL", (op.definition,))
        content = load(*UNTIL_LONG).to_bytes()
    assert b"unrolled_loop" in content
    sd = samediff.SameDiff.from_bytes(content, backend="reference")
    assert sd.output({"x": [3]})["y"].tolist() == [3] * 8


BAGS = {
    "TorchScript": """n = Size(offsets)  count = Sub(n, one)
        y = Loop(count, "") <body = b (int64 i, bool c) => (bool c, double[2] mean) {
            at = Unsqueeze(i, front)  next = Add(at, ones)
            lo = Gather(offsets, at)  hi = Gather(offsets, next)
            bag = Slice(x, lo, hi, front)  mean = ReduceMean<keepdims = 0>(bag, front) }>""",
    "dynamo": """n = Size(offsets)  count = Sub(n, one)  go = Less(zero, count)
        none = SequenceEmpty<dtype = 11>()
        last, means = Loop("", go, zero, none) <body = b (int64 _, bool c, int64 i, seq(double[]) s)
            => (bool on, int64 j, seq(double[]) t) {
            at = Unsqueeze(i, front)  next = Add(at, ones)  after = Add(next, ones)
            lo = Slice(offsets, at, next)  hi = Slice(offsets, next, after)  same = Equal(lo, hi)
            mean = If(same) <
                then_branch = p () => (double[] u) <double[1, 2] z = {0, 0}> { u = Identity(z) },
                else_branch = q () => (double[] u) {
                    bag = Slice(x, lo, hi)  u = ReduceMean(bag, front) }>
            t = SequenceInsert(s, mean)  j = Add(i, one)  on = Less(j, count) }>
        y = ConcatFromSequence<axis = 0>(means)""",
}


@pytest.mark.parametrize("exporter", BAGS)
def test_embedding_bags_as_pytorch_exports_them(load, exporter):
    sd = load("(double[n, 2] x, int64[k] offsets) => (double[?, 2] y)", BAGS[exporter])

    def expected(x, offsets):
        return np.stack([bag.sum(0) / max(len(bag), 1) for bag in np.split(x, offsets[1:-1])])

    check(sd, expected, (X[0], [0, 2, 6]), (X[1, :3], [0, 1, 1, 3]))


def test_repeat_interleave_as_pytorch_exports_it(load):
    sd = load(
        "(double[n] x, int64[n] repeats) => (double[?] y)",
        """n = Shape(x)  lengths = ConstantOfShape<value = int64[1] {1}>(n)
        items = SplitToSequence(x, lengths)  counts = SplitToSequence(repeats, lengths)
        none = SequenceEmpty<dtype = 11>()
        parts = Loop(n, "", none) <body = b (int64[1] i, bool c, seq(double[?]) s)
            => (bool c, seq(double[?]) t) {
            item = SequenceAt(items, i)  count = SequenceAt(counts, i)
            part = Expand(item, count)  t = SequenceInsert(s, part) }>
        y = ConcatFromSequence<axis = 0>(parts)""",
    )
    check(sd, np.repeat, (X[0, :3, 0], [2, 1, 3]), (X[1, :4, 0], [1, 0, 2, 2]))
