"""Networks that Deeplearning4j saved, with its results. `make record-nd4j` writes them."""

import json
import lzma
import warnings
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
from dl4j_files import zipped

import samediff

PACK = Path(__file__).parent / "samples" / "dl4j.json.xz"
# The training steps before the file is saved, and again after.
STEPS = 2


@dataclass
class Batch:
    inputs: list
    labels: list | None = None
    masks: list | None = None
    label_masks: list | None = None
    outputs: list | None = None
    score: float | None = None
    # Those of the sum over the examples.
    gradients: dict = field(default_factory=dict)

    def feeds(self, sd):
        feeds = dict(zip(sd.inputs, self.inputs, strict=True))
        feeds |= dict(zip(sd.labels, self.labels, strict=False))
        for names, masks in (sd.inputs, self.masks), (sd.labels, self.label_masks):
            feeds |= {f"{name}_mask": x for name, x in zip(names, masks or (), strict=False)}
        return feeds


@dataclass
class Recording:
    name: str
    # The members of the zip, by name.
    members: dict
    # One without masks, and then one with them if the network has any.
    batches: list
    # The weights after training on the last batch.
    trained: dict
    # The first batch, after the file's normaliser.
    normalized: Batch | None
    tolerance: float

    def load(self, backend="reference", **options):
        return samediff.load(zipped(self.members), backend=backend, **options)

    def replay(self, backend):
        with warnings.catch_warnings():
            # Java takes some inputs in two ranks, and the graph declares one.
            warnings.filterwarnings("ignore", "placeholder 'input' has shape .* rank")
            self.check(self.load(backend))

    def check(self, sd):
        for batch in self.batches:
            self._check_batch(sd, batch)
        if self.normalized:
            self._check_normalizer(sd)
        if self.trained:
            step = sd.train_step()
            for _ in range(STEPS):
                step(self.batches[-1].feeds(sd))
            for name, expected in self.trained.items():
                self.assert_close(sd[name].value.ravel(), expected.ravel(), f"trained {name}")

    def _check_batch(self, sd, batch):
        feeds, where = batch.feeds(sd), "masked " * (batch is not self.batches[0])
        outputs = sd.output(feeds)
        for name, expected in zip(sd.outputs, batch.outputs, strict=True):
            assert outputs[name].dtype == expected.dtype
            self.assert_close(outputs[name], expected, f"{where}output {name}")
        if batch.score is not None:
            (score,) = sd.output(feeds, sd.losses, training=True).values()
            self.assert_close(score, batch.score, f"{where}score")
        if batch.gradients:
            is_mean = b'"miniBatch" : false' not in self.members["configuration.json"]
            count = len(batch.labels[0]) if is_mean else 1
            names = [x for x in batch.gradients if sd[x].kind == "variable" and not is_statistic(x)]
            for name, found in sd.calculate_gradients(feeds, names, training=True).items():
                expected = batch.gradients[name].ravel() / count
                self.assert_close(found.ravel(), expected, f"{where}gradient of {name}")

    def _check_normalizer(self, sd):
        raw, expected = (x.inputs + x.labels for x in (self.batches[0], self.normalized))
        for name, x, y in zip(sd.inputs + sd.outputs, raw, expected, strict=True):
            if f"normalizer/{name}/shift" in sd:
                x = (x - sd[f"normalizer/{name}/shift"].value) / sd[
                    f"normalizer/{name}/scale"
                ].value
            self.assert_close(x, y, f"normalised {name}")

    def assert_close(self, found, expected, what):
        assert np.shape(found) == np.shape(expected), what
        assert np.isfinite(expected).all(), what
        bound = self.tolerance * np.abs(expected).max(initial=1)
        np.testing.assert_allclose(found, expected, rtol=0, atol=bound, err_msg=what)


def is_statistic(name):
    return name.endswith(("_mean", "_var", "_log10stdev", "_cL"))


def write_pack(recordings):
    content = json.dumps(list(map(asdict, recordings)), default=_encode)
    PACK.write_bytes(lzma.compress(content.encode(), preset=9))


def read_pack():
    recordings = {}
    for fields in json.loads(lzma.decompress(PACK.read_bytes()), object_hook=_decode):
        fields["batches"] = [Batch(**each) for each in fields["batches"]]
        fields["normalized"] = fields["normalized"] and Batch(**fields["normalized"])
        recordings[fields["name"]] = Recording(**fields)
    return recordings


def _encode(item):
    if isinstance(item, bytes):
        return {"$text": item.decode()} if item.startswith(b"{") else {"$bytes": item.hex()}
    # float32 is within every tolerance, and halves the pack.
    return {"$array": [item.dtype.name, item.shape, item.astype(np.float32).tobytes().hex()]}


def _decode(item):
    match item:
        case {"$text": text}:
            return text.encode()
        case {"$bytes": digits}:
            return bytes.fromhex(digits)
        case {"$array": [dtype, shape, digits]}:
            return np.frombuffer(bytes.fromhex(digits), np.float32).astype(dtype).reshape(shape)
    return item
