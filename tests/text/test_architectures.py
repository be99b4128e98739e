"""Each architecture gives the logits that were recorded from transformers."""

import json

import numpy as np
import pytest
from text.decoder_cases import CASES, IDS, LENGTHS, PORTABLE, RECORD, RECORDED
from text.tiny_models import write_folder, write_gguf

from samediff.text import LanguageModel

EXPECTED = json.loads(RECORD.read_text())


def assert_recorded(path, name):
    graph = LanguageModel.load(path, backend="reference").graph
    for length, expected in zip(LENGTHS, EXPECTED[name], strict=True):
        logits = graph.output({"input_ids": IDS[None, :length]})["logits"]
        np.testing.assert_allclose(logits[0, -1, RECORDED], expected, atol=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_a_folder(tmp_path, name):
    model_type, settings = CASES[name]
    assert_recorded(write_folder(tmp_path, model_type, **settings), name)


@pytest.mark.parametrize("name", PORTABLE)
def test_a_gguf_file(tmp_path, name):
    model_type, settings = CASES[name]
    assert_recorded(write_gguf(tmp_path / "m.gguf", model_type, **settings), name)


@pytest.mark.parametrize("name", ["gemma3", "phi3-partial"])
def test_a_session(tmp_path, name):
    model_type, settings = CASES[name]
    folder = write_folder(tmp_path, model_type, **settings)
    session = LanguageModel.load(folder, backend="reference").session()
    for length, expected in zip(LENGTHS, EXPECTED[name], strict=True):
        session.extend(IDS[len(session) : length - 1])
        logits = session.extend(IDS[length - 1 : length])
        np.testing.assert_allclose(logits[RECORDED], expected, atol=1e-4)
