"""What a graph means is the same after it has been saved and loaded."""

import enum
import pickle
import struct

import numpy as np
import pytest
from op_cases import CASES
from op_cases.running import assert_results, build

import samediff
from samediff import SameDiff
from samediff.graph.graph import Number, toposort_nodes
from samediff.graph_api.subgraphs import Subgraph


def reloaded(sd, **options):
    return SameDiff.from_bytes(sd.to_bytes(**options), backend="reference")


def spelled(item):
    """An argument as text that tells 1 from 1.0 and True, and one NaN from another."""
    if isinstance(item, Subgraph):
        return structure_of(item.results)
    if isinstance(item, Number):
        return "number", spelled(item.value)
    if isinstance(item, tuple):
        return list(map(spelled, item))
    if isinstance(item, type):
        return repr(np.dtype(item))
    return struct.pack("d", item) if isinstance(item, float) else repr(item)


def structure_of(tensors):
    return [(x.name, x.kind, str(x.type)) for x in tensors], [
        (
            node.definition,
            {key: spelled(item) for key, item in node.arguments.items()},
            [x.name for x in (*node.inputs, *node.outputs)],
            node.stream,
            node.underivable,
        )
        for node in toposort_nodes(tensors)
    ]


def structure(sd):
    return structure_of([x.tensor for x in sd.variables()]), sd.outputs, sd.losses


def assert_same_results(sd, twin, feeds):
    want, got = (each.output(feeds, backend="reference") for each in (sd, twin))
    assert list(got) == list(want)
    for name in want:
        np.testing.assert_array_equal(got[name], want[name], strict=True)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_op(case):
    sd, feeds, outputs = build(case, lambda x: (None,) * x.ndim)
    twin = reloaded(sd)
    assert structure(twin) == structure(sd)
    named = {x.name: array for x, array in feeds.items()}
    results = twin.output(named, [x.name for x in outputs])
    assert_results(list(results.values()), case.expected(*case.args))


def test_control_flow_derivatives_and_draws():
    sd = SameDiff()
    x = sd.placeholder("x", "float64", ("steps", 2))
    w = sd.var("w", [0.5, -0.25])

    def step(carry, row):
        noisy = row + sd.random.normal(shape=(2,), dtype="float64")
        kept = samediff.cond(row.sum() > 0, lambda: carry * w, lambda: sd.grad(w**3, w))
        return kept + noisy, carry

    last, _ = samediff.scan(step, np.ones(2), x, reverse=True)
    grown = samediff.while_loop(lambda v: v < 50, lambda v: v * 2 + 1, (last**2).sum())
    sd.grad(grown.mark_as_loss(), [w, x])
    sd.hessian((w**3).sum(), w)
    sd.jacobian(w * w, w)
    sd.jvp([w * w], [w], [np.ones(2)])
    sd.per_example_gradients(x @ w, [w])
    feeds = {"x": [[1.0, 2.0], [-3.0, 1.0], [0.5, 0.5]]}
    sd.output(feeds, backend="reference")
    twin = reloaded(sd)
    assert structure(twin) == structure(sd)
    assert twin.to_bytes() == sd.to_bytes()
    for each in (sd, twin):
        each.random.normal(shape=(3,), name="added later")
    assert_same_results(sd, twin, feeds)


def test_edits_and_named_sizes():
    sd = SameDiff()
    x, y = (sd.placeholder(name, "float32", ("batch", 2)) for name in "xy")
    old = sd.math.exp(x, name="old")
    (old + y).rename("sum")
    sd.replace(old, sd.math.tanh(x))
    twin = reloaded(sd)
    assert structure(twin) == structure(sd)
    assert (twin.outputs, twin["sum"].shape) == (["sum"], ("batch", 2))
    with pytest.raises(samediff.ShapeError, match="batch"):
        twin.output({"x": np.ones((1, 2)), "y": np.ones((3, 2))})


def test_a_part_holds_only_what_it_needs():
    sd = SameDiff()
    hidden = (sd.placeholder("x", "float32", (2,)) * sd.var("w", [2.0, 3.0])).rename("hidden")
    hidden - sd.placeholder("labels", "float32", (2,))
    part = reloaded(sd, outputs="hidden")
    assert (list(part), part.outputs) == (["x", "w", "hidden"], ["hidden"])
    assert part.output({"x": [1, 1]})["hidden"].tolist() == [2, 3]


def test_pickling_keeps_the_back_end():
    sd = SameDiff(backend="reference")
    (sd.var("w", [2.0]) * 3).rename("y")
    twin = pickle.loads(pickle.dumps(sd))
    assert (twin._graph.backend, twin["y"].eval().tolist()) == ("reference", [6])


def test_training_state():
    sd = SameDiff()
    w, mean = sd.var("w", [1.0, 2.0]), sd.constant("mean", [0.0, 0.0])
    graph = sd._graph
    graph.step_updates[mean.tensor] = (mean + w).rename("new").tensor
    graph.training_config = {"map": {"int": 2**70}, "rate": 1.0, "names": ["w", None, True]}
    graph.training_progress = {"iteration": 3, "best": -np.inf}
    graph.updater_state[w.tensor] = {"m": np.array([0.5, 0.25], "bfloat16"), "t": np.array(7)}
    twin = reloaded(sd)._graph
    assert repr(twin.training_config) == repr(graph.training_config)
    assert twin.training_progress == {"iteration": 3, "best": -np.inf}
    assert twin.step_updates == {twin.tensors["mean"]: twin.tensors["new"]}
    assert repr(twin.updater_state[twin.tensors["w"]]) == repr(graph.updater_state[w.tensor])


def declare_probe(seen):
    def result_type(x, setting=None):
        seen.append(setting)
        return x.dtype, x.shape

    return samediff.op("saved_probe", result_type=result_type)(lambda x, setting=None: x)


def test_arguments_are_exact():
    odd_nan = struct.unpack(">d", bytes.fromhex("fff8000000000123"))[0]
    setting = (1, 1.0, True, -0.0, np.nan, odd_nan, np.inf, -np.inf, 5e-324, 0.1, 2**53 + 1)
    setting += (-(10**400), None, ((), ("1", ("\ud83d\ude00\0",))), np.dtype("bfloat16"))
    seen, sd = [], SameDiff()
    declare_probe(seen)(sd.placeholder("x", "float32", ()), setting)
    seen.clear()
    reloaded(sd)
    assert spelled(seen[0]) == spelled(setting)


@pytest.mark.parametrize("setting", [{"a": 1}, len, b"x", enum.IntEnum("Mode", "A").A, object])
def test_an_argument_that_would_change_is_refused(setting, tmp_path):
    sd = SameDiff()
    declare_probe([])(sd.placeholder("x", "float32", ()), setting, name="y")
    with pytest.raises(samediff.UnsupportedError, match="cannot save 'y': a file cannot hold"):
        sd.save(tmp_path / "m.samediff")
    assert not list(tmp_path.iterdir())


def test_an_omitted_argument_keeps_the_default_that_it_had(monkeypatch):
    sd = SameDiff()
    sd.nn.softmax(sd.constant("x", np.zeros((2, 4))), name="y")
    data = sd.to_bytes()
    function = samediff.get_op("softmax").definition.function
    assert function.__defaults__ == (-1,)
    monkeypatch.setattr(function, "__defaults__", (0,))
    assert SameDiff.from_bytes(data, backend="reference")["y"].eval()[0, 0] == 0.25


def forget(name, monkeypatch):
    """As in a process that has not declared the op."""
    monkeypatch.delitem(samediff.graph_api.registry._BY_SOURCE["samediff"], name)


def test_a_composed_op_needs_no_code(monkeypatch):
    @samediff.op("saved_inner")
    def inner(x):
        return samediff.nn.dropout(x, 0.5, training=True) + np.arange(8, dtype="float32")

    @samediff.op("saved_outer")
    def outer(x, scale, *, power=2):
        return inner(x) ** power * scale / x.shape[0], np.float32(7)

    sd = SameDiff()
    x = sd.placeholder("x", "float32", ("batch", 8))
    sd.grad(outer(scale=0.1, x=x, power=3, name="y")[0], x)
    samediff.cond(x.sum() > 0, lambda: inner(x), lambda: x)
    data, feeds = sd.to_bytes(), {"x": np.ones((3, 8))}
    forget("saved_inner", monkeypatch)
    forget("saved_outer", monkeypatch)
    twin = SameDiff.from_bytes(data)
    assert twin.to_bytes() == data
    assert_same_results(sd, twin, feeds)
    with pytest.raises(samediff.DTypeError, match=r"saved expanded for .* float32\[batch, 8\]"):
        twin.convert_dtypes("float64")


def test_a_composed_op_in_an_edited_branch_is_not_expanded_for_its_old_type():
    tiny = samediff.op("saved_tiny")(lambda x: x * float(np.finfo(x.dtype).eps))
    sd = SameDiff()
    x = sd.placeholder("x", "float32", ())
    samediff.cond(x > 0, lambda: tiny(x), lambda: x, name="y")
    sd.convert_dtypes("float64")
    assert reloaded(sd)["y"].eval({"x": 1.0}) == 2.0**-52


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({"result_type": lambda x, by=0: (x.dtype, x.shape)}, ("n",)),
        ({"gradient": lambda grad, out, x, by: grad}, ("n",)),
        ({}, None),
    ],
    ids=["callback", "own gradient", "open rank"],
)
def test_other_ops_must_be_registered_again(options, shape, monkeypatch):
    triple = samediff.op("saved_triple", **options)(lambda x, by=3: x * by)
    sd = SameDiff()
    x = sd.placeholder("x", "float64", shape)
    samediff.cond(x.sum() > 0, lambda: triple(x), lambda: x) + triple(x, name="y")
    (-x).rename("plain")
    data = sd.to_bytes()
    forget("saved_triple", monkeypatch)
    twin, feeds = SameDiff.from_bytes(data, backend="reference"), {"x": [2.0]}
    assert (twin["y"].shape, twin["plain"].eval(feeds).tolist()) == (shape, [-2])
    assert twin.to_bytes() == data
    with pytest.raises(samediff.UnknownNameError, match=r"'saved_triple' .* register it again"):
        twin.output(feeds)
    samediff.op("saved_triple", **options)(lambda x, by=100: x * by)
    assert twin["add"].eval(feeds).tolist() == [12]
