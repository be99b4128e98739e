"""Files that ND4J saved, with the results that they must give. `make record-nd4j` writes them."""

import json
import lzma
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import samediff

PACK = Path(__file__).parent / "samples" / "nd4j.json.xz"


@dataclass
class Recording:
    name: str
    file: bytes
    feeds: dict
    outputs: dict
    # Those of the variable "loss", by the name of an input.
    gradients: dict = field(default_factory=dict)
    # None, where only the types and shapes are fixed, as for random ops.
    tolerance: float | None = 0.0
    # Epochs of training that come before the outputs. Each has `feeds` for both of its batches.
    epochs: int = 0

    def replay(self, folder, backend):
        (folder / "java.fb").write_bytes(self.file)
        sd = samediff.load(folder / "java.fb", backend=backend)
        if self.epochs:
            train(sd, self.feeds, self.epochs)
        assert_agree(sd.output(self.feeds, list(self.outputs)), self.outputs, self.tolerance)
        if self.gradients:
            found = sd.calculate_gradients(self.feeds, list(self.gradients), loss="loss")
            assert_agree(found, self.gradients, self.tolerance)


def train(sd, feeds, epochs):
    sd.fit([feeds, feeds], epochs=epochs, verbose=False)


def assert_agree(results, expected, tolerance):
    """Dicts of arrays. Floats agree within a share of the largest finite element, or of 1."""
    for name, want in expected.items():
        got = results[name]
        # ND4J has an empty array without a shape.
        is_shapeless = got.size == want.size == 0 and (0,) in (got.shape, want.shape)
        same_type = got.dtype == want.dtype and (is_shapeless or got.shape == want.shape)
        assert same_type, f"{name}: {got.dtype}{got.shape} against {want.dtype}{want.shape}"
        if tolerance is None or is_shapeless:
            continue
        if not is_float(want):
            np.testing.assert_array_equal(got, want, err_msg=name)
            continue
        got, want = got.astype(float), want.astype(float)
        scale = np.abs(want[np.isfinite(want)]).max(initial=1)
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale, err_msg=name)


def is_float(array):
    return "float" in array.dtype.name


def write_pack(contents):
    PACK.write_bytes(lzma.compress(json.dumps(contents, default=_encode).encode(), preset=9))


def read_pack():
    return json.loads(lzma.decompress(PACK.read_bytes()), object_hook=_decode)


def _encode(item):
    if isinstance(item, Recording):
        return {"$recording": vars(item)}
    if isinstance(item, bytes):
        return {"$bytes": item.hex()}
    if item.dtype.kind == "T":
        return {"$text": item.tolist()}
    return {"$array": [item.dtype.name, item.shape, item.tobytes().hex()]}


def _decode(item):
    match item:
        case {"$recording": fields}:
            return Recording(**fields)
        case {"$bytes": digits}:
            return bytes.fromhex(digits)
        case {"$text": texts}:
            return np.array(texts, "T")
        case {"$array": [dtype, shape, digits]}:
            return np.frombuffer(bytes.fromhex(digits), dtype).reshape(shape)
    return item
