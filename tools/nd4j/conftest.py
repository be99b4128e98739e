import pytest

from nd4j.jvm import java
from nd4j.ledger import Ledger

LEDGER = Ledger()


def pytest_addoption(parser):
    parser.addoption("--backend", default="reference", help="our back end for single ops")
    parser.addoption("--record", action="store_true", help="write the pack and the manual's lists")


@pytest.fixture
def backend(request):
    return request.config.getoption("backend")


@pytest.fixture
def ledger():
    return LEDGER


@pytest.fixture(autouse=True)
def forgotten_objects():
    yield
    java.forget_objects()


def pytest_collection_modifyitems(items):
    """The checks of coverage read what all the others recorded."""
    items.sort(key=lambda item: item.path.name == "test_surface.py")


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("against ND4J")
    for line in LEDGER.summary():
        terminalreporter.line(line)
