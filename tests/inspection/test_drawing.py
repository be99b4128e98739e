"""Graphs draw themselves as SVG."""

import itertools
from xml.etree import ElementTree

import numpy as np
import pytest

from samediff import SameDiff, SameDiffError, nn
from samediff.inspection.layout import crossings, lay_out


def texts(svg):
    return [x.text for x in ElementTree.fromstring(svg).findall(".//{*}text")]


def network(layers):
    sd = SameDiff()
    x = sd.placeholder("x", "float32", ("batch", 4))
    for number in range(layers):
        with sd.name_scope(f"layer{number}"):
            x = x + nn.relu(x @ sd.var("w", np.eye(4, dtype="float32")))
    return sd


def test_names_types_and_weights_are_shown_without_overlap(tmp_path):
    sd = network(3)
    sd.grad(sd["layer2/add"], ["layer0/w", "x"])
    svg = sd.draw(tmp_path / "graph.svg")
    assert svg == (tmp_path / "graph.svg").read_text(encoding="utf-8") == sd._repr_svg_()
    shown = set(texts(svg))
    assert {*sd, "float32[4, 4]", "relu \u2192 float32[batch, 4]"} - shown <= {"x-grad"}
    _, *rectangles = ElementTree.fromstring(svg).findall(".//{*}rect")
    places = [[float(x.get(key)) for key in ("x", "y", "width", "height")] for x in rectangles]
    for a, b in itertools.combinations(places, 2):
        assert any(a[i] + a[i + 2] <= b[i] or b[i] + b[i + 2] <= a[i] for i in (0, 1))
    assert "layer1/w" not in texts(sd.draw(outputs="layer0/add"))


@pytest.mark.parametrize(
    "name", ["a\"b'c", "<script>&amp;</text>]]>", "\u91cd\u307f \u0648\u0632\u0646"]
)
def test_a_name_stays_text(name):
    sd = SameDiff()
    (sd.placeholder(name, "float32") * sd.var(name + "w", 1.0)).rename("odd\0\n\ud800")
    assert {name, name + "w", r"odd\x00\n\ud800"} <= set(texts(sd.draw().encode()))


def test_a_large_graph_collapses_by_scope():
    shown = texts(network(50).draw())
    assert "layer49/" in shown
    assert "layer49/relu" not in shown
    assert "Name scopes are collapsed at depth 1." in shown


def test_a_long_chain_is_cut_or_drawn_whole():
    sd = SameDiff()
    x = sd.placeholder("x", "float32", ())
    for _ in range(1500):
        x = -x
    assert "1,382 ops and inputs in the middle are not shown." in texts(sd.draw())
    assert set(sd) <= set(texts(sd.draw(max_boxes=2000)))


def test_a_shuffled_tree_has_no_crossings_and_a_cycle_points_up():
    number = np.random.default_rng(0).permutation(31)
    tree = [(number[(child - 1) // 2], number[child]) for child in range(1, 31)]
    assert crossings(lay_out([(5, 5)] * 31, tree).layers) == 0
    assert crossings(lay_out([(5, 5)] * 4, [(0, 2), (0, 3), (1, 2), (1, 3)]).layers) == 1
    cycle = lay_out([(5, 5)] * 3, [(0, 1), (1, 2), (2, 0)])
    assert [points_up for _, points_up in cycle.routes] == [False, False, True]


def test_an_empty_graph_and_bad_arguments(tmp_path):
    assert texts(SameDiff().draw()) == ["The graph is empty."]
    with pytest.raises(SameDiffError, match=r"end in \.svg"):
        network(1).draw(tmp_path / "graph.png")
    with pytest.raises(SameDiffError, match="max_boxes"):
        network(1).draw(max_boxes=0)
