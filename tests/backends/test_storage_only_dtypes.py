"""Strings and the narrow types, against ml_dtypes and NumPy."""

import ml_dtypes
import numpy as np
import pytest
from op_cases import CASES
from op_cases.running import map_inputs

import samediff
from samediff import SameDiff
from samediff.core.dtypes import LOW_BIT_FLOATS, LOW_BIT_INTEGERS

FLOATS, INTEGERS = (sorted(x.name for x in each) for each in (LOW_BIT_FLOATS, LOW_BIT_INTEGERS))
WORDS = np.array([["a", "", "end\0"], ["é" * 40, "b", "a"]], "T")


def every_value(dtype):
    limits = ml_dtypes.finfo(dtype) if dtype in FLOATS else ml_dtypes.iinfo(np.dtype(dtype))
    return np.arange(2**limits.bits).astype("uint8").view(dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_narrow_floats_convert_as_in_ml_dtypes(dtype, backend):
    narrow = every_value(dtype)
    exact = narrow.astype("float32")
    wide = samediff.cast_to(narrow, "float32", backend=backend)
    np.testing.assert_array_equal(wide, exact, strict=True)
    assert (np.signbit(wide) == np.signbit(exact))[exact == 0].all()

    steps = np.unique(exact[np.isfinite(exact)]).astype(float)
    steps = np.array([*steps, 2 * steps[-1] - steps[-2]])
    ties = ((steps[1:] + steps[:-1]) / 2).astype("float32")
    near = [np.nextafter(ties, np.float32(end)) for end in (-np.inf, np.inf)]
    x = np.concatenate([exact, ties, -ties, *near, np.float32([3e38, -np.inf, np.inf, np.nan, 0])])
    if dtype == "float8_e8m0fnu":  # ml_dtypes rounds float32's subnormals up, and not to nearest
        x = x[~((x > 2.0**-127) & (x < 1.5 * 2.0**-127))]
    with np.errstate(all="ignore"):
        want = x.astype(dtype).astype("float32")
    got = samediff.cast_to(x, dtype, backend=backend)
    assert got.dtype == dtype
    np.testing.assert_array_equal(got.astype("float32"), want)
    assert (np.signbit(got.astype("float32")) == np.signbit(want))[x == 0].all()


def test_a_float64_is_rounded_once():
    got = samediff.cast_to(np.array([1.0625, 1.0625 + 1e-12, 1e300]), "float8_e4m3fn")
    np.testing.assert_array_equal(got.astype(float), [1, 1.125, np.nan])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_narrow_integers_wrap_from_integers_and_saturate_from_floats(dtype, backend):
    whole, values = np.arange(-20, 20), every_value(dtype).astype(int)
    assert (
        samediff.cast_to(every_value(dtype), "int64", backend=backend).tolist() == values.tolist()
    )
    assert (
        samediff.cast_to(whole, dtype, backend=backend).tobytes() == whole.astype(dtype).tobytes()
    )
    clipped = np.trunc(whole * 0.75).clip(values.min(), values.max())
    assert samediff.cast_to(whole * 0.75, dtype, backend=backend).tolist() == clipped.tolist()


def test_strings_are_cast_to_and_from_numbers(backend):
    def cast(x, dtype):
        return samediff.cast_to(x, dtype, backend=backend).tolist()

    texts = ["0.1", "-2", "0.00001", "INF", "-INF"]
    numbers = np.float32([0.1, -2, 1e-5, np.inf, -np.inf])
    assert cast(numbers, "string") == texts
    assert cast(texts, "float32") == numbers.tolist()
    assert cast(["9007199254740993", "100.5", "1e2"], "int64") == [2**53 + 1, 100, 100]
    for text, dtype in [("one", "float32"), ("1_0", "int8"), ("300", "int8"), ("NaN", "int32")]:
        with pytest.raises(samediff.ExecutionError, match=f"cannot read '{text}'"):
            cast([text], dtype)


@pytest.mark.parametrize(
    "array", [WORDS, np.float32([[1, 0, -2], [3, 0.5, 1]]).astype("float4_e2m1fn")], ids=["T", "f4"]
)
def test_they_are_moved_about_and_saved(array, backend, tmp_path):
    sd = SameDiff()
    x = sd.placeholder("x", array.dtype, (None, 3))
    table = sd.constant("table", np.tile(array[::-1], (40, 1)))
    joined = samediff.concat([x, table[:1], array[:1]], axis=0)
    outputs = {
        "joined": (joined.T, np.concatenate([array, array[::-1]]).T),
        "picked": (samediff.gather(table, [79, 0], axis=0), array),
        "chosen": (
            samediff.where([True, False, True], x, x[::-1]),
            np.where([1, 0, 1], array, array[::-1]),
        ),
        "padded": (samediff.nn.pad(x[0], (0, 1)), np.append(array[0], np.zeros(1, array.dtype))),
        "branch": (sd.cond(samediff.size(x) > 1, lambda: x[1], lambda: table[1]), array[1]),
        "scanned": (sd.scan(lambda last, row: (row, last), table[0], x)[1], array[::-1]),
    }
    for name, (variable, _) in outputs.items():
        variable.rename(name)
    sd.save(tmp_path / "m.samediff")
    loaded = samediff.load(tmp_path / "m.samediff", backend=backend)
    for name, got in loaded.output({"x": array}, list(outputs)).items():
        assert (got.dtype, got.tolist()) == (array.dtype, outputs[name][1].tolist()), name


def test_strings_are_compared_by_kernels_and_follow_assignment():
    sd = SameDiff()
    x, known = (
        sd.placeholder("x", "string", ("n", 1)),
        sd.constant("known", list(map(str, range(99)))),
    )
    function = sd.function([x], [(x == known).sum(axis=1), x == "new"])
    counts, is_new = function([["7"], [b"new"], ["07"]])
    assert (counts.tolist(), is_new.ravel().tolist()) == ([1, 0, 0], [False, True, False])
    assert "host steps: none" in function.explain()
    known.value = ["new"] * 99
    assert function(np.array([["7"], ["new"]], object))[0].tolist() == [0, 99]


def test_feeds_are_not_changed_in_kind_or_value():
    sd = SameDiff()
    for name in ("string", "float32", "int4", "float8_e5m2"):
        sd.placeholder(name, name)
    bad = [("string", [1]), ("string", ["a", 1]), ("string", [b"\xff"]), ("float32", ["1"])]
    for name, feed in [*bad, ("int4", [8]), ("float8_e5m2", [1.1])]:
        with pytest.raises(samediff.DTypeError, match=name):
            sd[name].eval({name: feed})
    assert sd["float8_e5m2"].eval({"float8_e5m2": every_value("int2")}).tolist() == [0, 1, -2, -1]


@pytest.mark.parametrize("dtype", ["float8_e5m2", "int4", "T"])
def test_every_op_moves_them_or_refuses_them(dtype):
    for case in CASES:
        carried = map_inputs(case.args, lambda x: whole(x).astype(dtype) if x.dtype == float else x)
        plain = map_inputs(case.args, lambda x: whole(x) if x.dtype == float else x)
        if repr(carried) == repr(plain):
            continue
        try:
            got = samediff.execute(case.op, *carried, **case.kwargs, backend="reference")
        except samediff.DTypeError:
            continue
        want = samediff.execute(case.op, *plain, **case.kwargs, backend="reference")
        for a, b in zip(*(x if isinstance(x, tuple) else (x,) for x in (got, want)), strict=True):
            a = np.where(a == "", "0", a) if a.dtype.kind == "T" else a
            assert a.astype(float).tolist() == b.tolist(), case


def whole(x):
    return np.asarray(np.nan_to_num(x).round().clip(-7, 7) + 0.0)
