"""ND4J in a child JVM, whose classes and objects are used as if they were Python's.

    sd = java.SameDiff.create()
    y = sd.math().tanh(sd.constant(np.ones(3)))
    to_numpy(y.eval())

A string stands for an enum's constant, a list for an array or a `List`, a `Path` for a `File`, a
NumPy array for an `INDArray`, and a function for a lambda. A Java name that is a Python keyword
takes a trailing underscore. If native code kills the JVM, the next call starts another.
"""

import atexit
import functools
import hashlib
import json
import os
import select
import subprocess
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np

HERE = Path(__file__).parent
BUILD = Path(os.environ.get("ND4J_BUILD_DIR", HERE.parents[1] / "build" / "nd4j"))
SECONDS_PER_CALL = 120

_NAMES = {"float16": "HALF", "float32": "FLOAT", "float64": "DOUBLE", "int8": "BYTE"}
_NAMES |= {"int16": "SHORT", "int32": "INT", "int64": "LONG", "uint8": "UBYTE"}
_NAMES |= {x: x.upper() for x in ("bool", "uint16", "uint32", "uint64")}
DATA_TYPES = {np.dtype(ours): theirs for ours, theirs in _NAMES.items()}
DATA_TYPES |= {np.dtype(ml_dtypes.bfloat16): "BFLOAT16", np.dtype("T"): "UTF8"}
_DTYPES = {theirs: ours for ours, theirs in DATA_TYPES.items()}


class JavaError(Exception):
    """Java threw an exception, or the JVM died."""


def data_type(dtype):
    """The name of ND4J's `DataType` for a NumPy dtype."""
    return DATA_TYPES[np.dtype(dtype)]


@functools.cache
def class_path(build):
    """Fetches the jars and compiles the driver, unless that has been done."""
    pom, source = HERE / "pom.xml", HERE / "Driver.java"
    jars, classes = (BUILD / f"{build}-{_digest(x)}" for x in (pom, source))
    if not (jars / "complete").exists():
        goal = "dependency:copy-dependencies", f"-DoutputDirectory={jars}", f"-Dnd4j.build={build}"
        subprocess.run(["mvn", "--batch-mode", "--quiet", "--file", pom, *goal], check=True)
        (jars / "complete").touch()
    if not (classes / "Driver.class").exists():
        subprocess.run(["javac", "-cp", jars / "*", "-d", classes, source], check=True)
    return [classes, *sorted(jars.glob("*.jar"))]


def _digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()[:12]


class Jvm:
    """`jvm.Name` and `jvm["package.Name"]` are the class whose full name ends so."""

    def __init__(self, build="linux-x86_64", threads=1, options=()):
        self._build, self._threads, self._options = build, threads, options
        self._process, self._callbacks = None, []
        # An object lasts only as long as this count stays the same.
        self.stops = 0
        atexit.register(self.stop)

    @functools.cached_property
    def class_names(self):
        """Every class of ND4J's API."""
        (jar,) = (x for x in class_path(self._build) if x.name.startswith("nd4j-api"))
        with zipfile.ZipFile(jar) as archive:
            paths = [x for x in archive.namelist() if x.endswith(".class")]
        return [x.removesuffix(".class").replace("/", ".") for x in paths]

    def __getitem__(self, name):
        if name == "Driver" or name.startswith(("java.", "org.")):
            return JavaClass(self, name)
        found = [x for x in self.class_names if f".{x}".endswith(f".{name}")]
        if len(found) != 1:
            raise LookupError(f"{name} names the classes {found}")
        return JavaClass(self, found[0])

    def __getattr__(self, name):
        if not name[0].isupper():
            raise AttributeError(name)
        return self.__dict__.setdefault(name, self[name])

    def array(self, array):
        """A copy as an `INDArray`."""
        array = np.asarray(array)
        if array.dtype.kind in "TU":
            texts = array.ravel().tolist()
            return self.Nd4j.create(texts).reshape(list(array.shape))
        return self.Driver.array(data_type(array.dtype), list(array.shape), array.tobytes().hex())

    def forget_objects(self):
        self._callbacks.clear()
        if self._process is not None:
            self.Driver.forgetObjects()

    def _start(self):
        path = os.pathsep.join(map(str, class_path(self._build)))
        reader, writer = os.pipe()
        crashes = "-XX:-CreateCoredumpOnCrash", "-XX:+SuppressFatalErrorMessage"
        command = ["java", *self._options, *crashes, "-cp", path, "Driver", f"/dev/fd/{writer}"]
        settings = {"OMP_NUM_THREADS": str(self._threads), "ND4J_IGNORE_AVX": "true"}
        with open(BUILD / "jvm.log", "ab") as log:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[writer],
                env=os.environ | settings,
            )
        os.close(writer)
        self._replies = os.fdopen(reader, "rb")

    def stop(self):
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
            self._replies.close()
            self._process, self.stops = None, self.stops + 1

    def call(self, target, name, args):
        """Calls a method, and meanwhile serves the Python functions that Java calls back."""
        reply = self._exchange(
            {"target": self._encode(target), "name": name, "args": self._encode(args)}
        )
        while "callback" in reply:
            try:
                returned = self._callbacks[reply["callback"]](*self._decode(reply["args"]))
            except BaseException:
                self.stop()
                raise
            reply = self._exchange({"returned": self._encode(returned)})
        if "error" not in reply:
            return self._decode(reply["result"])
        # A call that matches no method is the caller's mistake, and no evidence about ND4J.
        is_misspelt = reply["error"].startswith("java.lang.NoSuchMethodException")
        raise (TypeError if is_misspelt else JavaError)(_abridged(reply["error"]))

    def _exchange(self, request):
        if self._process is None:
            self._start()
        try:
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()
            is_ready = select.select([self._replies], [], [], SECONDS_PER_CALL)[0]
            return json.loads(self._replies.readline() if is_ready else b"")
        except (BrokenPipeError, json.JSONDecodeError):
            self.stop()
            raise JavaError(f"the JVM died or hung; see {BUILD / 'jvm.log'}") from None

    def _encode(self, value):
        match value:
            case JavaObject():
                return {"object": value._id}
            case np.ndarray():
                return self._encode(self.array(value))
            case np.generic():
                return self._encode(value.item())
            case float():
                return {"float": json.dumps(value)}
            case Path():
                return {"file": str(value)}
            case list() | tuple():
                return list(map(self._encode, value))
            case dict():
                return {"map": {key: self._encode(x) for key, x in value.items()}}
            case _ if callable(value):
                self._callbacks.append(value)
                return {"callback": len(self._callbacks) - 1}
        return value

    def _decode(self, value):
        match value:
            case list():
                return list(map(self._decode, value))
            case {"object": number}:
                return JavaObject(self, number)
            case {"float": text}:
                return float(text)
            case {"map": entries}:
                return {key: self._decode(x) for key, x in entries.items()}
        return value


def _abridged(trace):
    """A stack trace with the first few frames of each cause."""
    causes = [x.split("\n\tat ") for x in trace.split("\nCaused by: ")]
    return "\nCaused by: ".join("\n\tat ".join([x[0][:1500], *x[1:6]]) for x in causes)


class _Target:
    def __init__(self, jvm, identity):
        self._jvm, self._id = jvm, identity

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        target = self._id if isinstance(self, JavaClass) else self
        return lambda *args: self._jvm.call(target, name.rstrip("_"), args)


class JavaObject(_Target):
    """Its attributes are its methods."""


class JavaClass(_Target):
    """Its attributes are its static methods, and calling it makes an instance."""

    def __call__(self, *args):
        return self._jvm.call(self._id, "new", args)


def to_numpy(array):
    """A copy of an `INDArray`. ND4J's empty array of rank 0 becomes an empty vector."""
    dtype, shape = _DTYPES[array.dataType()], array.shape()
    if array.isEmpty():
        return np.zeros(shape if 0 in shape else 0, dtype)
    if dtype.kind == "T":
        return np.array([array.getString(i) for i in range(array.length())], dtype).reshape(shape)
    return np.frombuffer(bytes.fromhex(array._jvm.Driver.hex(array)), dtype).reshape(shape).copy()


# These options halve the time to start, at the cost of peak speed.
java = Jvm(
    options=[
        "-Xmx2g",
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-Dorg.bytedeco.javacpp.maxPhysicalBytes=8g",
    ]
)
