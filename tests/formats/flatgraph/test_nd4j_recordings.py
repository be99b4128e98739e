"""Files that ND4J 1.0.0-M2.1 saved give the results that it computed, or the right ones."""

import functools
from typing import get_args

import pytest
from nd4j_pack import PACK, read_pack

from samediff.formats.dataflow import Role
from samediff.formats.flatgraph.operations import READERS
from samediff.formats.flatgraph.tensor_arrays import ACTIONS

PARTS = 16
pack = functools.cache(read_pack)


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.sampled(2)
def test_recordings(part, tmp_path):
    recordings = pack()["recordings"][part::PARTS]
    assert len(recordings) > 100
    for recording in recordings:
        try:
            recording.replay(tmp_path, "reference")
        except Exception as error:
            error.add_note(f"in the recording {recording.name}")
            raise


def test_every_op_of_java_is_read_or_refused_by_name():
    assert len(pack()["ops"]) > 600
    assert set(pack()["ops"]) - {*READERS, *ACTIONS, *get_args(Role), "Assert"} == set()


def test_the_pack_stays_small():
    assert PACK.stat().st_size < 3_000_000
