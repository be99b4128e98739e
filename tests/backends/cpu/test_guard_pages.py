"""Guard pages catch out-of-bounds accesses, and the kernels of common layers make none."""

import faulthandler
import resource
import signal

import numpy as np
import pytest
from guard_pages import SIDES, guard_pages
from processes import forked, status_in_fork

import samediff
from samediff import SameDiff, cnn, math, nn
from samediff.backends.cpu.kernels.elements import Point

ELEMENTS = {"feed": 5 * 7, "constant": 7 * 21, "temporary": 5 * 21, "result": 5 * 3}


@pytest.mark.parametrize(
    ("buffer", "side", "shift"),
    [
        ("feed", "after", 0),
        ("feed", "after", 1),
        ("constant", "before", -1),
        ("temporary", "after", 1),
        ("result", "before", -1),
    ],
)
@forked
def test_an_access_one_element_out_of_bounds_crashes(buffer, side, shift, monkeypatch):
    def shifted_address(point, access, extra_offset=0):
        is_chosen = access.buffer.count == ELEMENTS[buffer]
        return address(point, access, point.code.int(extra_offset) + shift * is_chosen)

    address = Point.address
    monkeypatch.setattr(Point, "address", shifted_address)
    monkeypatch.setenv("SAMEDIFF_CACHE_DIR", "")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.disable()
    sd = SameDiff(backend="cpu")
    x, z = sd.placeholder("x", "float32", (5, 7)), sd.placeholder("z", "float32", (21, 3))
    y = x @ sd.constant("w", np.ones((7, 21), "float32")) @ z
    with guard_pages(side):
        status = status_in_fork(lambda: y.eval({x: np.ones((5, 7)), z: np.ones((21, 3))}))
    assert status in ((-signal.SIGSEGV, -signal.SIGBUS) if shift else (0,))


MODELS = {
    "convolution": (lambda x, w: cnn.conv2d(x, w, stride=2), [(2, 3, 9, 11), (5, 3, 3, 2)]),
    "pooling": (lambda x: cnn.max_pooling2d(x, 3, stride=2, padding="same"), [(2, 3, 9, 11)]),
    "attention": (nn.dot_product_attention, [(3, 131, 5), (3, 37, 5), (3, 37, 7)]),
    "lookup": (lambda x: samediff.gather(x, [[6, 0], [6, -7]], 1), [(3, 7, 19)]),
}


@pytest.mark.parametrize("name", MODELS)
def test_layers_and_their_gradients_stay_within_bounds(name):
    (layer, shapes), sd, numbers = MODELS[name], SameDiff(), np.random.default_rng(0)
    inputs = [sd.placeholder(f"x{i}", "float32", shape) for i, shape in enumerate(shapes)]
    feeds = [numbers.normal(size=shape) for shape in shapes]
    y = math.tanh(layer(*inputs))
    outputs = [y, *sd.grad(y, inputs)]
    function = sd.function(inputs, outputs, backend="cpu")
    expected = sd.function(inputs, outputs, backend="reference")(*feeds)
    for side in SIDES:
        with guard_pages(side):
            for got, want in zip(function(*feeds), expected, strict=True):
                np.testing.assert_allclose(got, want, atol=2e-5)
