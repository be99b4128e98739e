"""Files that earlier releases saved still mean the same. samples/README.md tells what they hold."""

import hashlib
import inspect
from pathlib import Path

import dl4j_pack
import numpy as np
import pytest

import samediff
from samediff.formats.native.operations import builtin_definitions, defaults_of
from samediff.training import Adam, ExponentialSchedule

SAMPLES = Path(__file__).parents[2] / "samples"
VERSION_1 = SAMPLES / "version-1.samediff"
FEEDS = {"x": [[1.0, 2.0], [3.0, -1.0]]}


@pytest.mark.parametrize(
    ("name", "digest"),
    [
        ("1", "d5f483c88d224737"),
        ("1-fourier", "a8e9aaf62c2bd25f"),
        ("2", "9ad45eba31ea2d5a"),
        ("2-groups", "c27ee30d6a79c900"),
        ("2-masks", "40ab4494299be15a"),
    ],
)
def test_a_sample_has_not_been_written_again(name, digest):
    content = (SAMPLES / f"version-{name}.samediff").read_bytes()
    assert hashlib.sha256(content).hexdigest()[:16] == digest


def test_version_1_computes(backend):
    sd = samediff.load(VERSION_1, backend=backend)
    expected = {
        "w": [0.5, 1.5],
        "loss": 3.5,
        "branch": 10,
        "power": 125,
        "slope": [[75, 75], [75, 75]],
        "last": [4, 1],
        "before": [[0, 0], [1, 2]],
        "curvature": [[3, 0], [0, 9]],
        "jacobian": [[1, 0], [0, 3]],
        "tangent": [1, 0],
        "per_example": FEEDS["x"],
        "half": FEEDS["x"],
        "expanded": [[13, 26], [19, 17]],
        # What the saving process drew next.
        "draw": [0.2610436005100515, 0.4738251485594077],
    }
    for name, result in sd.output(FEEDS, list(expected)).items():
        np.testing.assert_allclose(result.astype(float), expected[name], rtol=1e-14, err_msg=name)
    assert (sd["half"].dtype, sd["half"].shape) == ("bfloat16", ("batch", 2))
    samediff.op("sample_callback", result_type=lambda x, by: (x.dtype, x.shape))(
        lambda x, by=0: x * by
    )
    assert sd["called"].eval(FEEDS).tolist() == [[2, 4], [6, -2]]


def test_version_1_resumes_training():
    sd = samediff.load(VERSION_1)
    assert (sd.iteration, sd.losses) == (1, ["loss"])
    assert sd.training_config.updater == Adam(ExponentialSchedule(0.5, 0.5), epsilon=0.0)
    assert [x.name for x in sd._graph.step_updates] == [
        "norm/running_mean",
        "norm/running_variance",
    ]
    assert sd.train_step()(FEEDS) == pytest.approx(3.5)
    # Adam's second update, after gradients of (1, 2) and (4, 1).
    first, second = np.array([1, 2]), np.array([4, 1])
    m = (0.09 * first + 0.1 * second) / (1 - 0.9**2)
    v = (0.000999 * first**2 + 0.001 * second**2) / (1 - 0.999**2)
    np.testing.assert_allclose(sd["w"].value, [0.5, 1.5] - 0.25 * m / np.sqrt(v), rtol=1e-12)


@pytest.mark.parametrize("version", [1, 2])
def test_every_op_of_a_version_takes_the_arguments_that_it_took(version):
    definitions = builtin_definitions()
    for line in (SAMPLES / f"version-{version}-ops.txt").read_text().splitlines():
        name, *saved = line.split()
        parameters = set(inspect.signature(definitions[name].function).parameters)
        assert parameters >= set(saved), f"{name} has lost a parameter"
        added = parameters.difference(saved)
        assert added <= set(defaults_of(definitions[name])), f"{name} needs a default"


def test_the_transforms_of_version_1_still_take_and_give_pairs():
    x = np.arange(16.0).reshape(2, 4, 2) ** 2 / 8
    z = x @ [1, 1j]
    spectra = {
        "fft": np.fft.fft(z),
        "rfft": np.fft.rfft(x, axis=1),
        "fftn": np.fft.fftn(z),
        "ifftn": np.fft.ifft(z, 5),
        "rfftn": np.fft.rfftn(x, axes=(0, 1)),
        "total": np.fft.fft(z).sum(0),
        "ifft": np.fft.ifft(z, 3, 0, "ortho"),
    }
    expected = {name: np.stack([y.real, y.imag], -1) for name, y in spectra.items()}
    expected |= {"irfft": np.fft.irfft(z), "irfftn": x, "slope": 8 * x}
    sd = samediff.load(SAMPLES / "version-1-fourier.samediff", backend="reference")
    for graph in (sd, samediff.SameDiff.from_bytes(sd.to_bytes())):
        results = graph.output({"x": x, "axis": 1}, list(expected), backend="reference")
        for name, result in results.items():
            dtype, tolerance = ("float16", 1e-3) if name == "ifft" else ("float64", 1e-12)
            assert result.dtype == dtype
            np.testing.assert_allclose(result, expected[name], tolerance, 1e-12, err_msg=name)


def test_version_2_computes():
    sd, z = samediff.load(SAMPLES / "version-2.samediff"), np.complex64([0, 2 - 1j])
    results = sd.output({"z": z}, ["spectrum", "turned", "slope"])
    np.testing.assert_allclose(results["spectrum"], np.fft.fft(z * [1 + 2j, -3j] + 1 - 1j))
    assert results["turned"].tobytes() == np.complex64([complex(np.inf, -0.0), 2 + 4j]).tobytes()
    np.testing.assert_allclose(results["slope"], [2 + 4j, -6j])


@pytest.mark.parametrize(
    ("name", "network"),
    [("groups", "updates/ClipL2PerLayer"), ("masks", "sequences/last step after padding")],
)
def test_version_2_goes_on_training_as_deeplearning4j_does(name, network):
    sd = samediff.load(SAMPLES / f"version-2-{name}.samediff", backend="reference")
    dl4j_pack.read_pack()[network].check(sd)
