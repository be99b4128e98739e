import os
import random
import signal
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from guard_pages import guard_pages

import samediff


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache of object code."""
    os.environ["SAMEDIFF_CACHE_DIR"] = str(tmp_path_factory.mktemp("object-code"))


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
    monkeypatch.setattr("samediff.core.random_state.os", entropy)
    samediff.random.seed(None)


@pytest.fixture(autouse=True)
def guarded_on_request():
    """SAMEDIFF_TEST_GUARD=after, or before, puts inaccessible pages beside all buffers."""
    side = os.environ.get("SAMEDIFF_TEST_GUARD")
    with guard_pages(side) if side else nullcontext():
        yield


@pytest.fixture(params=["cpu", "reference"])
def backend(request):
    return request.param
