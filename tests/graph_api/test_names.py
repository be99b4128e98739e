"""Names with markup or control characters are shown as plain text."""

import zipfile
from xml.etree import ElementTree

import numpy as np
import pytest

import samediff
from samediff import SameDiff
from samediff.cli import main
from samediff.training import History
from samediff.training.evaluation import Evaluation
from samediff.training.history import Epoch

# Each name, and how it is shown.
NAMES = {
    **{x: x for x in ('say "it\'s"', "<script>&amp;</svg>", "[bold]x[/]:smile:", r"$\frac$ {a|b}")},
    **{x: x for x in ("=1+1,@A1", "../../up", "/root", "重み", "می\u200cشود", "%s {0}")},
    "\x1b]0;title\a\x9b2J": r"\x1b]0;title\x07\x9b2J",
    "two\nlines\r\u2028": r"two\nlines\r\u2028",
    "\u202eleft\0\uffff": r"\u202eleft\x00\uffff",
}
pytestmark = pytest.mark.parametrize("name", NAMES, ids=ascii)


def assert_shown(name, text):
    assert NAMES[name] in text
    assert text.replace("\n", "").replace("\u200c", "").isprintable()


def graph(name):
    """An input, its size and an output all have the name."""
    sd = SameDiff(backend="reference")
    (-sd.placeholder(f"{name}1", "float32", (name,))).rename(name)
    return sd


def test_drawings(name):
    picture = ElementTree.fromstring(graph(name)._repr_svg_())
    assert NAMES[name] in [x.text for x in picture.findall(".//{*}title")]
    assert not picture.findall(".//{*}script")


def test_summaries_and_errors(name):
    sd = graph(name)
    assert_shown(name, sd.summary())
    assert len(sd.summary().splitlines()) == 4
    with pytest.raises(samediff.FeedError) as caught:
        sd.output({})
    assert_shown(name, str(caught.value))


def test_commands(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    graph(name).save("m.samediff")
    np.save("x.npy", np.float32([1, 2]))
    for line in ("inspect m.samediff --all", "run m.samediff x.npy", "profile m.samediff x.npy"):
        assert main(line.split()) == 0
        assert_shown(name, capsys.readouterr().out)
    for target in ("y.csv", "y.npz"):
        assert main(["run", "m.samediff", "x.npy", "-o", target]) == 0
    assert (tmp_path / "y.csv").read_text() == "-1.0\n-2.0\n"
    with zipfile.ZipFile("y.npz") as archive:
        (member,) = archive.namelist()
    assert (tmp_path / member).resolve().is_relative_to(tmp_path)
    assert np.load("y.npz")[member].tolist() == [-1, -2]


@pytest.mark.filterwarnings("ignore:Glyph")
def test_training_reports(name, tmp_path):
    evaluation = Evaluation([name, "other"])
    evaluation.update([0, 1], [[0.9, 0.1], [0.2, 0.8]])
    assert_shown(name, str(evaluation))
    history = History(1, 0, [Epoch(1, {"loss": 1.0, name: 0.5}, 0.0)])
    assert_shown(name, str(history))
    if "$" in name or "\0" in name:
        history.plot(tmp_path / "plot.svg")
        assert ElementTree.parse(tmp_path / "plot.svg")
