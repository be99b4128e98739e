import gc
import os
import random
import signal
import zlib
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from guard_pages import guard_pages
from simulated_gpu import PTXAS, assemble, simulated_gpu

import samediff


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache of object code."""
    os.environ["SAMEDIFF_CACHE_DIR"] = str(tmp_path_factory.mktemp("object-code"))


@pytest.fixture(autouse=True, scope="session")
def verified_ir():
    os.environ["SAMEDIFF_VERIFY_IR"] = "1"


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_raises():
    """A shell starts a background job with Ctrl-C ignored, and Python leaves it so."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def default_threads():
    yield
    samediff.set_num_threads(None)


@pytest.fixture(autouse=True)
def repeatable_entropy(monkeypatch):
    """Graphs without a seed still differ from one another, but not from one run to the next."""
    entropy = SimpleNamespace(urandom=random.Random(0).randbytes)
    monkeypatch.setattr("samediff.graph.random_state.os", entropy)
    samediff.random.seed(None)


@pytest.fixture(autouse=True)
def guarded_on_request():
    """SAMEDIFF_TEST_GUARD=after, or before, puts inaccessible pages beside all buffers."""
    side = os.environ.get("SAMEDIFF_TEST_GUARD")
    with guard_pages(side) if side else nullcontext():
        yield


def pytest_addoption(parser):
    parser.addoption(
        "--cuda", choices=["real", "simulated"], help="make cuda the default, on this kind of GPU"
    )
    parser.addoption(
        "--part",
        choices=["sample", "rest"],
        help="run only this part of the tests marked `sampled`",
    )


def pytest_collection_modifyitems(config, items):
    """The sample is all other tests, and a fixed one in n of each `sampled(n)` test's cases.

    `sampled(n, backend="cpu")` thins out only the cases with that parameter.
    """

    def is_in_sample(item):
        marker = item.get_closest_marker("sampled")
        if marker is None or any(item.callspec.params[k] != x for k, x in marker.kwargs.items()):
            return True
        return marker.args[0] > 0 and zlib.crc32(item.name.encode()) % marker.args[0] == 0

    if part := config.getoption("part"):
        config.hook.pytest_deselected(
            items=[x for x in items if is_in_sample(x) != (part == "sample")]
        )
        items[:] = [x for x in items if is_in_sample(x) == (part == "sample")]


def pytest_generate_tests(metafunc):
    is_chosen = any("backend" in x.args[0] for x in metafunc.definition.iter_markers("parametrize"))
    if "backend" in metafunc.fixturenames and not is_chosen:
        on_gpu = metafunc.config.getoption("cuda")
        metafunc.parametrize("backend", ["cuda"] if on_gpu else ["cpu", "reference"])


@pytest.fixture(scope="module")
def gpu(request):
    """The simulated device, or None on a real GPU. A module's kernels are then assembled."""
    if request.config.getoption("cuda") == "real":
        yield None
        return
    with simulated_gpu() as device:
        yield device
    if PTXAS and device.ptx:
        assemble(device.ptx.values(), "sm_90")


@pytest.fixture(autouse=True, scope="module")
def cuda_by_default(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("cuda"):
            request.getfixturevalue("gpu")
            patch.setenv("SAMEDIFF_BACKEND", "cuda")
        yield


def pytest_collection_finish():
    """The collected tests live to the end, and compiling makes many objects that form no cycle."""
    gc.freeze()
    gc.set_threshold(20_000)
