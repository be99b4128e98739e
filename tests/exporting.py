"""Exports a graph, checks the file, and runs it in onnxruntime."""

import numpy as np
import onnx
import onnxruntime

import samediff


def exported(sd, outputs, folder, **options):
    """A function from feeds to the results that onnxruntime computes."""
    path = folder / "m.onnx"
    sd.save(path, outputs=outputs, **options)
    onnx.checker.check_model(path, full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    needed = {x.name for x in session.get_inputs()}

    def run(feeds):
        arrays = {getattr(x, "name", x): np.asarray(array, order="C") for x, array in feeds.items()}
        return session.run([y.name for y in outputs], {name: arrays[name] for name in needed})

    return run


def assert_same(results, expected, tolerance):
    """Floats agree within a share of each result's largest finite element."""
    for got, want in zip(results, map(np.asarray, expected), strict=True):
        if want.dtype.kind == "f":
            scale = np.abs(want[np.isfinite(want)]).max(initial=1)
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale, strict=True)
        else:
            np.testing.assert_array_equal(got, want, strict=True)


def assert_exports(sd, outputs, folder, *feeds, tolerance=1e-5, loads=True, **options):
    """One file gives, for each of the feeds, what the reference back end does."""
    run = exported(sd, outputs, folder, **options)
    back = samediff.load(folder / "m.onnx", backend="reference") if loads else None
    for each in feeds:
        expected = list(sd.output(each, outputs, backend="reference").values())
        assert_same(run(each), expected, tolerance)
        if loads:
            again = back.output({name: each[name] for name in back.inputs})
            assert_same(again.values(), expected, tolerance)
