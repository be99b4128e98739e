"""Networks that Deeplearning4j saved run, differentiate and train here as they do there."""

import pytest
from dl4j_pack import read_pack, write_pack

from nd4j.networks import NETWORKS
from nd4j.networks.network import record
from samediff.formats.dl4j import converters  # noqa: F401
from samediff.formats.dl4j.layer import CONVERTERS

RECORDINGS = {}
UNTRIED = {
    "LearnedSelfAttentionLayer": "1.0.0-M2.1 cannot run it",
}


@pytest.mark.parametrize("name", NETWORKS)
def test_network(name, backend, ledger, tmp_path):
    recording = record(name, NETWORKS[name], tmp_path / "network.zip")
    recording.replay(backend)
    RECORDINGS[name] = recording
    ledger.agreed("Deeplearning4j's networks", name)


def test_every_class_that_is_read_was_in_a_file_from_java():
    texts = "".join(x.members["configuration.json"].decode() for x in RECORDINGS.values())
    assert {name for name in CONVERTERS if f'.{name}"' not in texts} == set(UNTRIED)


def test_the_pack_of_networks_is_current(request):
    if request.config.getoption("record"):
        assert RECORDINGS.keys() == NETWORKS.keys(), "a run with failures is not recorded"
        write_pack(RECORDINGS.values())
    assert read_pack().keys() == NETWORKS.keys(), "run `make record-nd4j`"
