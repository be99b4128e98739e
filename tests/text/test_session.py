"""The KV cache. Expected logits come from NumPy, which reads each whole sequence at once."""

import itertools

import gguf
import numpy as np
import pytest
from guard_pages import SIDES, guard_pages
from numpy.testing import assert_allclose, assert_array_equal
from text.numpy_llama import llama_logits
from text.tiny_models import config_of, weights_of, write_gguf

from samediff import ArgumentError, DTypeError, OutOfRangeError
from samediff.text import LanguageModel
from samediff.text.decoding import DecodingStep

CONFIG = config_of(max_position_embeddings=700)
IDS = np.random.default_rng(0).integers(0, CONFIG["vocab_size"], 700)


def load(folder, tensor_type, **options):
    path = write_gguf(folder / "model.gguf", "llama", tensor_type, max_position_embeddings=700)
    return LanguageModel.load(path, **options)


def expected_logits(tensor_type):
    kind = gguf.GGMLQuantizationType[tensor_type]
    weights = {
        name: gguf.dequantize(gguf.quantize(x, kind), kind) if x.ndim == 2 else x
        for name, x in weights_of(CONFIG).items()
    }
    return llama_logits(CONFIG, weights, IDS)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return load(tmp_path_factory.mktemp("session"), "F32")


@pytest.mark.parametrize(("tensor_type", "tolerance"), [("F32", 2e-5), ("Q4_0", 5e-4)])
def test_pieces_of_any_length_share_one_compile(tmp_path, tensor_type, tolerance):
    model, expected = load(tmp_path, tensor_type), expected_logits(tensor_type)
    for side in SIDES:
        with guard_pages(side):
            session = model.session()
            # The cache grows twice, and the longest piece takes two chunks.
            for start, end in itertools.pairwise([0, 1, 2, 5, 12, 257, 258, 600, 699, 700]):
                logits = session.extend(IDS[start:end])
                assert logits.dtype == np.float32
                assert_allclose(logits, expected[end - 1], 0, tolerance * abs(expected).max())
    function = DecodingStep.of(model.graph._graph, model._decoder.config).function
    assert function.compilations == 1
    assert "copy" not in function.explain()


def test_the_reference_back_end_decodes_too(tmp_path):
    session = load(tmp_path, "Q8_0", backend="reference").session()
    session.extend(IDS[:9])
    assert_allclose(session.extend(IDS[9:10]), expected_logits("Q8_0")[9], atol=1e-4)


def test_sessions_are_independent_and_can_go_back(model):
    first, second = model.session(), model.session()
    first.extend(IDS[:20])
    logits = first.extend(IDS[20:21])
    kept = logits.copy()
    second.extend(IDS[100:130])
    first.extend([7, 8, 9])
    first.truncate(20)
    assert first.tokens == IDS[:20].tolist()
    assert_array_equal(logits, kept)
    assert_array_equal(first.extend(IDS[20:21]), kept)


@pytest.mark.parametrize(
    ("ids", "error", "words"),
    [
        ([], ArgumentError, "one or more"),
        ([[1]], ArgumentError, "shape"),
        ([1.5], DTypeError, "token_ids"),
        ([-1], OutOfRangeError, "-1 is not"),
        ([1, CONFIG["vocab_size"]], OutOfRangeError, "is not among"),
        (IDS[4:], OutOfRangeError, "701 tokens .* context length, which is 700"),
    ],
)
def test_a_refusal_leaves_the_session_as_it_was(model, ids, error, words):
    session = model.session()
    session.extend(IDS[:5])
    with pytest.raises(error, match=words):
        session.extend(ids)
    assert_allclose(session.extend(IDS[5:6]), expected_logits("F32")[5], atol=1e-4)
