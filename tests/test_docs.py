"""The manual's samples run, and its lists are complete."""

import ast
import inspect
import re
import runpy
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
from formats.keras import keras_files
from text.tiny_models import write_gguf

import samediff
from samediff.formats.onnx.converters import CONVERTERS

ROOT = Path(__file__).parents[1]


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))]


def write_the_readmes_files():
    random = np.random.default_rng(0)
    np.save("rows.npy", random.normal(size=(64, 4)))
    np.save("classes.npy", random.integers(0, 3, 64))
    sd = samediff.SameDiff()
    x = sd.placeholder("x", "float32", ("batch", 4))
    sd.save("model.onnx", outputs=[x @ sd.var("w", random.normal(size=(4, 3)), "float32")])


def write_keras_files():
    def write(name, *layers):
        keras_files.write(Path(name), keras_files.functional({"x": (4,)}, *layers))

    layer, tensor, weights = keras_files.layer, keras_files.tensor, [np.ones((4, 2)), np.ones(2)]
    dense = layer("Dense", "dense", tensor("x"), units=2, weights=list(map(np.float32, weights)))
    write("model.keras", dense, layer("Softmax", "scores", tensor("dense")))
    scale = layer("Scale", "scale", tensor("x"), weights=[2])
    write("custom.keras", scale, layer("Lambda", "halve", tensor("scale")))


@pytest.mark.parametrize("page", [page for page in PAGES if "```python" in read(page)])
@pytest.mark.sampled(0, page="docs/distributed.md")  # it starts Ray
def test_samples_run(page, tmp_path, monkeypatch, request):
    if page == "docs/gpu.md":
        request.getfixturevalue("gpu")
    monkeypatch.chdir(tmp_path)
    if page == "README.md":
        write_the_readmes_files()
    if page == "docs/keras.md":
        write_keras_files()
    if "language-model" in page:
        write_gguf("model.gguf")
    if page == "docs/tuning-language-models.md":
        monkeypatch.setenv("SAMEDIFF_BACKEND", "reference")  # saves three compilations
    # A sample's converter is registered for this test alone.
    with mock.patch.dict(CONVERTERS):
        exec("\n".join(re.findall(r"```python\n(.*?)```", read(page), re.DOTALL)), {})


def test_the_index_links_every_page():
    names = {Path(page).name for page in PAGES[1:]} - {"index.md"}
    assert sorted(name for name in names if f"({name})" not in read("docs/index.md")) == []


def test_the_readmes_links_resolve():
    """The site's build checks the links of the other pages."""
    for path, anchor in re.findall(r"\]\(([^:#)]+)#?([^:)]*)\)", read("README.md")):
        assert (ROOT / path).exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", read(path).lower())
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings]


@pytest.mark.parametrize("page", PAGES)
def test_the_paths_that_a_page_names_exist(page):
    paths = re.findall(r"[` ]((?:tests|tools|benchmarks|examples|src)/[\w./-]*[\w/])", read(page))
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_api_reference_lists_every_public_name(tmp_path):
    api = runpy.run_path(str(ROOT / "tools/api_reference.py"))
    listed = re.findall(r"(?m)^::: (.*)", "".join(text for _, text in api["pages"]().values()))
    public = [path for path, item in api["exports"]().items() if not inspect.ismodule(item)]
    api["write_stubs"](tmp_path)
    stubbed = [
        ".".join([*stub.parent.relative_to(tmp_path).parts, definition.name])
        for stub in tmp_path.rglob("*.py")
        for definition in ast.parse(stub.read_text(encoding="utf-8")).body
    ]
    assert sorted(listed) == sorted(stubbed) == sorted(public)


def test_the_onnx_page_lists_what_is_not_read():
    missing = [
        schema.name
        for schema in onnx.defs.get_all_schemas()
        if not (schema.domain or schema.name in CONVERTERS)
        and not (schema.has_function or schema.has_context_dependent_function)
    ]
    page = read("docs/onnx.md")
    assert "Every operator of the default domain is read" in page
    assert missing == []
    table = re.search(r"(?s)these are read:.*?\|---\|\n(.*?)\n\n", page)[1]
    microsoft = sorted(re.findall(r"[A-Z]\w+", table))
    assert [f"com.microsoft.{name}" for name in microsoft] == sorted(
        name for name in CONVERTERS if name.startswith("com.microsoft.")
    )


def test_the_spirals_example_learns(capsys):
    runpy.run_path(str(ROOT / "examples/spirals_and_zeta.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert float(re.search(r"accuracy on new points: ([\d.]+)%", printed)[1]) > 98
    assert "-0.937548254315844" in printed  # OEIS A073002
