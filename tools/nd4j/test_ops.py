"""Each case goes from Java to us, and from us to Java."""

import contextlib

import numpy as np
import pytest
from nd4j_pack import Recording, assert_agree, is_float

import samediff
from nd4j import graphs
from nd4j.cases import CASES
from nd4j.jvm import JavaError, java


def _expected(case, feeds):
    return {k: np.asarray(x) for k, x in graphs.named(case.expected(*feeds.values())).items()}


def _float_inputs(feeds):
    return [name for name, x in feeds.items() if is_float(x) and x.size]


@pytest.mark.parametrize("case", [x for x in CASES if x.java], ids=str)
def test_from_java(case, tmp_path, backend, ledger):
    feeds, file, theirs = graphs.feeds_of(case), tmp_path / "theirs.fb", None
    with contextlib.suppress(JavaError) if case.fault else contextlib.nullcontext():
        sd, names = graphs.build_in_java(case)
        sd.save(file, False)
        theirs = graphs.run_in_java(sd, feeds, names)
    if not file.exists() or not file.stat().st_size:
        ledger.found_wrong(case.op, case.fault)
        return
    outputs = _expected(case, feeds) if case.expected else theirs
    tolerance = graphs.tolerance_of(case, outputs)
    if case.fault:
        assert not (theirs and graphs.agrees(theirs, outputs, tolerance)), "Java is right"
        ledger.found_wrong(case.op, case.fault)
    else:
        assert_agree(theirs, outputs, tolerance)
    recording = Recording(str(case), file.read_bytes(), feeds, outputs, tolerance=tolerance)
    recording.replay(tmp_path, backend)
    if case.holds:
        for each in (outputs, samediff.load(file, backend=backend).output(feeds, names)):
            case.holds(list(each.values()), *case.inputs)
    if case.ours and case.same:
        assert_agree(graphs.build_here(case, backend)[0].output(feeds, names), outputs, tolerance)
    if weights := graphs.loss_weights(case, outputs):
        _check_gradients(case, sd, recording, weights, tmp_path, backend, ledger)
    ledger.agreed("from Java", case.op, recording, in_java=not case.fault)


def _check_gradients(case, sd, recording, weights, folder, backend, ledger):
    """Ours match Java's, or else finite differences. The recording gains Java's, if right."""
    feeds, tolerance, file = recording.feeds, recording.tolerance, folder / "loss.fb"
    if case.fault:
        # The fault may have killed the JVM.
        sd, _ = graphs.build_in_java(case)
    graphs.add_loss_in_java(sd, weights)
    sd.save(file, False)
    loaded = samediff.load(file, backend=backend)
    ours = loaded.calculate_gradients(feeds, _float_inputs(feeds), loss="loss")
    theirs = {}
    with contextlib.suppress(JavaError):
        theirs = {} if case.fault else graphs.gradients_in_java(sd, feeds, list(ours))
    is_right = graphs.agrees(ours, theirs, tolerance)
    if not is_right and not case.gradient_fault:
        assert_agree(ours, theirs, tolerance)
    if unconfirmed := {k: x for k, x in ours.items() if not is_right or k not in theirs}:
        unconfirmed = {k: x for k, x in unconfirmed.items() if x.itemsize > 2}
        forward = lambda moved: loaded.output(moved, list(weights))  # noqa: E731
        graphs.assert_matches_differences(forward, feeds, weights, unconfirmed)
    if not is_right:
        ledger.found_wrong(case.op, case.gradient_fault)
    elif theirs:
        recording.file, recording.gradients = file.read_bytes(), theirs
        _check_gradient_graph(case, sd, recording, folder, backend, ledger)


def _check_gradient_graph(case, sd, recording, folder, backend, ledger):
    """Java's backward pass is a graph too, made of `_bp` ops."""
    file = folder / "backward.fb"
    try:
        sd.getFunction("grad").save(file, False)
    except JavaError:
        return
    outputs = {sd.grad(name).name(): x for name, x in recording.gradients.items()}
    name, tolerance = f"{case}-backward", recording.tolerance
    backward = Recording(name, file.read_bytes(), recording.feeds, outputs, tolerance=tolerance)
    backward.replay(folder, backend)
    ledger.agreed("Java's gradient graphs", case.op, backward)


@pytest.mark.parametrize("case", [x for x in CASES if x.ours], ids=str)
def test_to_java(case, tmp_path, backend, ledger):
    """Java must give the right result for our file, even for an op that it gets wrong itself."""
    feeds, file = graphs.feeds_of(case), tmp_path / "ours.fb"
    sd, names = graphs.build_here(case, backend)
    outputs = sd.output(feeds, names)
    tolerance = graphs.tolerance_of(case, outputs)
    sd.save(file, outputs=names)
    theirs = graphs.run_in_java(java.SameDiff.load(file, False), feeds, names)
    assert_agree(theirs, outputs, tolerance)
    assert_agree(samediff.load(file, backend=backend).output(feeds, names), outputs, tolerance)
    if case.holds:
        case.holds(list(theirs.values()), *case.inputs)
    ledger.agreed("to Java", case.op)
    if weights := graphs.loss_weights(case, outputs):
        graphs.add_loss_here(sd, weights)
        sd.save(file, outputs=["loss"])
        try:
            loaded = java.SameDiff.load(file, False)
            theirs = graphs.gradients_in_java(loaded, feeds, _float_inputs(feeds))
        except JavaError:
            return
        ours = sd.calculate_gradients(feeds, _float_inputs(feeds), loss="loss")
        if case.gradient_fault and not graphs.agrees(ours, theirs, tolerance):
            forward = lambda moved: sd.output(moved, list(weights))  # noqa: E731
            graphs.assert_matches_differences(forward, feeds, weights, ours)
            ledger.found_wrong(case.op, case.gradient_fault)
        else:
            assert_agree(ours, theirs, tolerance)
            ledger.agreed("Java's gradients of our files", case.op)


@pytest.mark.parametrize("case", [x for x in CASES if x.ours and x.inputs], ids=str)
def test_to_java_with_open_sizes(case, tmp_path, backend, ledger):
    """Such a file computes its sizes. Some ops need fixed ones, and then say so."""
    feeds, file = graphs.feeds_of(case), tmp_path / "ours.fb"
    try:
        sd, names = graphs.build_here(case, backend, lambda x: [f"n{size}" for size in x.shape])
        sd.save(file, outputs=names)
    except samediff.SameDiffError as error:
        pytest.skip(str(error))
    outputs = sd.output(feeds, names)
    theirs = graphs.run_in_java(java.SameDiff.load(file, False), feeds, names)
    assert_agree(theirs, outputs, graphs.tolerance_of(case, outputs))
    ledger.agreed("to Java, with open sizes", case.op)
