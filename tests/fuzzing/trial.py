"""One case: write a damaged file, load it, run it, and say how that ended."""

import contextlib
import io
import logging
import math
import random
import shutil
import signal
import traceback
import warnings
from typing import NamedTuple

import numpy as np

import samediff
from fuzzing.damage import damaged
from fuzzing.edits import edited_elements
from samediff.cli.csv_tables import Dialect
from samediff.cli.feeds import FeedReader, Source
from samediff.graph.graph import toposort_nodes
from samediff.graph_api.subgraphs import Subgraph

# How often each format is drawn.
SHARES = {"samediff": 5, "fb": 5, "onnx": 7, "graphdef": 6, "savedmodel": 2, "csv": 2, "arrays": 1}
SHARES |= {"gguf": 2, "transformers": 1, "genai": 1}
SHARES |= {"h5": 1, "keras": 1, "dl4j": 2, "tflite": 2}
# "catch-all" is a SameDiffError too, but from the last line of defence, not from a check.
SOUND = ("result", "refused", "catch-all", "endless loop")
# In seconds of CPU time.
PATIENCE, LOOP_PATIENCE = 10, 0.15
_RUN = 8
_LARGEST_FEED = 100_000


class Outcome(NamedTuple):
    seed: int
    format: str
    backend: str
    kind: str
    detail: str = ""


class _Interrupt(KeyboardInterrupt):
    pass


class Trials(logging.Handler):
    """Runs cases in this process. A seed decides the sample, the damage and the back end."""

    def __init__(self, samples, folder, compiled_share, formats=None):
        super().__init__()
        self._shares = {key: SHARES[key] for key in formats or SHARES}
        self._samples = {key: [x for x in samples if x.format == key] for key in SHARES}
        self._folder, self._compiled_share = folder, compiled_share
        self._caught = []

    def emit(self, record):
        self._caught.append(record.exc_info[1])

    def plan(self, seed):
        """The case's outcome if the process dies, its sample and its donor.

        A few seeds in a row share these, which spares parsing and compiling.
        """
        rng = random.Random(f"sample {seed // _RUN}")
        (chosen,) = rng.choices(list(self._shares), list(self._shares.values()))
        backend = "cpu" if rng.random() < self._compiled_share else "reference"
        samples = self._samples[chosen]
        # The smaller of two, since in a large file most damage is of the same kind.
        drawn = rng.choices(range(len(samples)), k=2)
        position = min(drawn, key=lambda i: sum(map(len, samples[i].files.values())))
        # A neighbour often has the same op, with other attributes.
        distance = rng.choice((rng.randint(-3, 3), rng.randrange(len(samples))))
        donor = samples[(position + distance) % len(samples)]
        return Outcome(seed, chosen, backend, "crash"), samples[position], donor

    def write(self, seed):
        rng, (outcome, sample, donor) = random.Random(seed), self.plan(seed)
        shutil.rmtree(self._folder, ignore_errors=True)
        for name, content in damaged(sample, donor, rng).items():
            (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self._folder / name).write_bytes(content)
        return self._folder / next(iter(sample.files)), sample.feeds, rng, outcome

    def run(self, seed):
        path, feeds, rng, outcome = self.write(seed)
        self._caught.clear()
        self._is_looping, kind, detail = False, "result", ""
        try:
            with self._watched():
                if outcome.format in ("csv", "arrays"):
                    _read_feed(path, rng)
                else:
                    self._run_model(samediff.load(path, backend=outcome.backend), feeds, rng)
        except samediff.SameDiffError as error:
            kind, detail = "refused", str(error)[:200]
        except _Interrupt as error:
            kind, detail = "endless loop" if self._is_looping else "hang", _described(error)
        except Exception as error:
            kind, detail = "exception", _described(error)
        if self._caught and kind in SOUND:
            kind, detail = "catch-all", _described(self._caught[0])
        return outcome._replace(kind=kind, detail=detail)

    @contextlib.contextmanager
    def _watched(self):
        def interrupt(*_):
            raise _Interrupt

        logger = logging.getLogger("samediff")
        logger.addHandler(self)
        logger.setLevel(logging.DEBUG)
        signal.signal(signal.SIGPROF, interrupt)
        signal.setitimer(signal.ITIMER_PROF, PATIENCE)
        try:
            with (
                warnings.catch_warnings(action="ignore"),
                contextlib.redirect_stderr(io.StringIO()),
            ):
                yield
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            logger.removeHandler(self)
            logger.setLevel(logging.NOTSET)

    def _run_model(self, sd, known, rng):
        sd.summary()
        feeds = [_feed(sd[name], known.get(name)) for name in sd.inputs]
        # A shape or an axis that is fed stands for one that the model computes.
        settings = [i for i, x in enumerate(feeds) if x.dtype in ("int32", "int64") and x.size]
        if settings and rng.random() < 0.2:
            x = feeds[i := rng.choice(settings)]
            feeds[i] = np.frombuffer(edited_elements(x.tobytes(), rng), x.dtype).reshape(x.shape)
        function = sd.function(sd.inputs, sd.outputs)
        if _has_loop([sd[name].tensor for name in sd.outputs]):
            try:
                function.explain(*feeds)  # compiles, which has to end
            except _Interrupt as error:
                # Unless it is running a loop whose result decides a size.
                running = {x.name for x in traceback.extract_tb(error.__traceback__)}
                self._is_looping = bool(running & {"run_control", "launch"})
                raise
            self._is_looping = True
            signal.setitimer(signal.ITIMER_PROF, LOOP_PATIENCE)
        function(*feeds)
        if sd.labels and rng.random() < 0.3:
            batch = dict(zip(sd.inputs, feeds, strict=True))
            sd.train_step()(batch | {name: _feed(sd[name], None) for name in sd.labels})


def _has_loop(tensors):
    return any(
        node.definition.name == "while_loop"
        or any(_has_loop(x.results) for x in node.arguments.values() if isinstance(x, Subgraph))
        for node in toposort_nodes(tensors)
    )


def _feed(placeholder, known):
    """The sample's feed, repeated or cut to fit the placeholder as it is now."""
    known = np.ones((2, 2), int) if known is None else np.asarray(known)
    declared = known.shape if placeholder.shape is None else placeholder.shape
    old = (*known.shape, *[2] * len(declared))
    shape = [new if isinstance(new, int) else n for new, n in zip(declared, old, strict=False)]
    if math.prod(max(n, 1) for n in shape) > _LARGEST_FEED:
        shape = []  # to be refused
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        return np.resize(known, shape).astype(placeholder.dtype)
    return np.zeros(shape, placeholder.dtype)


def _read_feed(path, rng):
    sd = samediff.SameDiff(backend="reference")
    dtype = rng.choice((*["float32", "float16", "float64"] * 3, "int64", "uint8", "bool"))
    sd.placeholder("x", dtype, rng.choice((*[None, (None, None)] * 3, (None, 3), (None,))))
    dialect = Dialect(*(rng.choice([*[None] * 12, *x]) for x in (",;", ".,", (True, False))))
    source = Source(None, path, rng.choice((*[None] * 8, "1-2", "a,c")))
    sd.output(FeedReader(sd, dialect).read([source], ["x"]), ["x"])


def _described(error):
    """The innermost frames of the package, and the message."""
    frames = [x for x in traceback.extract_tb(error.__traceback__) if "/samediff/" in x.filename]
    where = (f"{x.filename.rpartition('/samediff/')[2]}:{x.lineno}" for x in frames[:-5:-1])
    return f"{' < '.join(where)}: {type(error).__name__}: {str(error)[:150]!r}"
