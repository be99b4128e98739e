"""Installs the package as users do, and runs it outside the checkout with no C compiler.

The wheels are built from the working tree, and the install from git takes the last commit.
"""

import email
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import venv
import zipfile
from pathlib import Path

import numpy as np

import samediff

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

import dl4j_files  # noqa: E402
import tensorflow_files  # noqa: E402
import tflite_files  # noqa: E402
from formats.keras import keras_files  # noqa: E402

ROWS = np.float32([[1, 2, 3], [-1, 0, 0.5]])
WEIGHTS = np.float32([[0.5, -1], [0.25, 0], [-0.5, 0.125]])
MODELS = ["m.samediff", "m.fb", "m.onnx", "m.pb", "saved_model", "m.tflite", "m.zip"]
# These need the extra `keras`.
KERAS_MODELS = ["m.keras", "m.h5"]

RUN_MODELS = """
import json, sys, numpy, samediff
assert samediff.__file__.startswith(sys.prefix), samediff.__file__
models, rows = map(samediff.load, sys.argv[1:]), numpy.load("rows.npy")
print(json.dumps([sd.output({sd.inputs[0]: rows})[sd.outputs[0]].tolist() for sd in models]))
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    require(done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}")
    return done


def require(condition, complaint):
    if not condition:
        sys.exit(f"check-package: {complaint}")


def copy_source(folder):
    """What git does not ignore, since setuptools would pack what is left in an old build/."""
    listed = run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT).stdout
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


def build(source, folder, *options):
    """With no option, this makes the sdist, and the wheel from that."""
    run(sys.executable, "-m", "build", "--outdir", folder, *options, source)
    (wheel,) = folder.glob("*.whl")
    return wheel


def check_contents(wheel, source):
    require(wheel.name.endswith("-py3-none-any.whl"), f"{wheel.name} is not pure Python")
    info = f"samediff-{samediff.__version__}.dist-info/"
    modules = list((source / "src").glob("samediff/**/*.py"))
    notes = "METADATA RECORD WHEEL entry_points.txt top_level.txt licenses/LICENSE"
    wanted = {path.relative_to(source / "src").as_posix() for path in modules}
    wanted |= {"samediff/py.typed", *(info + name for name in notes.split())}
    with zipfile.ZipFile(wheel) as archive:
        found = set(archive.namelist())
        metadata = email.message_from_bytes(archive.read(info + "METADATA"))
    require(found == wanted, f"the wheel lacks {wanted - found}, and has stray {found - wanted}")
    require(metadata["License-Expression"] == "Apache-2.0", "the licence is not declared")
    require(metadata["Description-Content-Type"] == "text/markdown", "the README is missing")
    for need in metadata.get_all("Requires-Dist"):
        require(">=" in need or need.startswith("samediff["), f"{need} has no lower bound")
    for path in modules:
        for extra in re.findall(r"samediff\[(\w+)\]", path.read_text(encoding="utf-8")):
            require(extra in metadata.get_all("Provides-Extra"), f"{path} names no extra: {extra}")


def write_models(folder):
    """tanh(x @ w), in each format."""
    np.save(folder / "rows.npy", ROWS)
    sd = samediff.SameDiff()
    sd.math.tanh(sd.placeholder("x", "float32", (None, 3)) @ sd.var("w", WEIGHTS), name="y")
    for name in "m.samediff", "m.fb", "m.onnx":
        sd.save(folder / name)

    def graph(weights):
        model = tensorflow_files.Model()
        x = model.input("x", (None, 3), ROWS.dtype)
        model("Tanh", model("MatMul", x, weights(model)), name="y")
        return model

    (folder / "m.pb").write_bytes(graph(lambda m: WEIGHTS).proto.SerializeToString())
    (folder / "saved_model").mkdir()
    tensorflow_files.write_tensorflow_2(
        folder / "saved_model",
        graph(lambda m: m("ReadVariableOp", m("VarHandleOp", name="w"))),
        {"serving_default": ({"x": "x"}, {"y": "y:0"})},
        {"w": WEIGHTS},
    )

    lite = tflite_files.LiteFile()
    operands = [lite.input(ROWS), lite.constant(np.ascontiguousarray(WEIGHTS.T)), None]
    product = lite.add("FULLY_CONNECTED", operands, lite.tensor((2, 2)))
    lite.returns(lite.add("TANH", [product], lite.tensor((2, 2))))
    (folder / "m.tflite").write_bytes(lite.content())

    output = dl4j_files.output(3, 2, activationFn=dl4j_files.TANH, hasBias=False)
    (folder / "m.zip").write_bytes(dl4j_files.sequence([output], WEIGHTS.T.reshape(1, -1)))

    settings = {"units": 2, "use_bias": False, "activation": "tanh", "weights": [WEIGHTS]}
    dense = keras_files.layer("Dense", "y", keras_files.tensor("x"), **settings)
    for name in KERAS_MODELS:
        keras_files.write(folder / name, keras_files.functional({"x": (3,)}, dense))


class User:
    """A new environment. Its PATH holds only its own programs and git."""

    def __init__(self, folder):
        venv.create(folder / "venv", with_pip=True, symlinks=True)
        programs = folder / "venv" / "bin"
        (programs / "git").symlink_to(shutil.which("git"))
        self.folder = folder
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("PYTHON", "SAMEDIFF_")) and name not in ("CC", "CXX")
        } | {"PATH": str(programs), "SAMEDIFF_CACHE_DIR": ""}

    def run(self, *command):
        return run(*command, cwd=self.folder, env=self.environment)

    def install(self, what):
        self.run("pip", "uninstall", "--yes", "samediff")
        self.run("pip", "install", "--no-compile", what)

    def check_models(self, names):
        found = json.loads(self.run("python", "-c", RUN_MODELS, *names).stdout)
        for name, result in zip(names, found, strict=True):
            require(np.allclose(result, np.tanh(ROWS @ WEIGHTS)), f"{name} gave {result}")

    def check_keras(self):
        """The base install names the extra, which is then all that is needed."""
        command = "samediff", "inspect", KERAS_MODELS[0]
        done = subprocess.run(
            command, capture_output=True, text=True, cwd=self.folder, env=self.environment
        )
        require("samediff[keras]" in done.stderr, f"without h5py, the error is {done.stderr}")
        self.run("pip", "install", "samediff[keras]")
        self.check_models(KERAS_MODELS)

    def check_demo(self):
        """Gives the command that the demo suggests."""
        done = self.run("samediff", "demo", "--json")
        require(json.loads(done.stdout)["test_accuracy"] > 0.95, f"the demo gave {done.stdout}")
        hint = re.search(r"pip install .*", done.stderr)
        require(hint, f"the demo does not say what to install: {done.stderr}")
        return shlex.split(hint[0])

    def check_hint(self, command):
        """The package is not on PyPI, so pip must find the extra in the installed one."""
        report = json.loads(self.run(*command, "--dry-run", "--quiet", "--report", "-").stdout)
        added = {each["metadata"]["name"].lower() for each in report["install"]}
        is_right = {"matplotlib", "scikit-learn"} <= added and "samediff" not in added
        require(is_right, f"{shlex.join(command)} would install {added}")


def main(folder):
    started = time.perf_counter()
    source = copy_source(folder / "source")
    from_sdist = build(source, folder / "from-sdist")
    direct = build(source, folder / "direct", "--wheel")
    for wheel in direct, from_sdist:
        check_contents(wheel, source)
    (folder / "user").mkdir()
    write_models(folder / "user")
    user = User(folder / "user")
    ways = {"a wheel": direct, "the sdist's wheel": from_sdist, "git": f"git+{ROOT.as_uri()}"}
    for way, what in ways.items():
        user.install(what)
        user.check_models(MODELS)
        hint = user.check_demo()
        print(f"from {way}: the demo and {len(MODELS)} formats run", flush=True)
    user.check_keras()
    user.check_hint(hint)
    print(f"{shlex.join(hint)} adds the extra; {time.perf_counter() - started:.0f} s in all")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
