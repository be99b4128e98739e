"""Exports a graph, checks the file, and runs it in onnxruntime."""

import re
import warnings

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


def assert_exports(sd, outputs, folder, *feeds, tolerance=1e-5, **options):
    """One file gives, for each of the feeds, what the reference back end does."""
    run = exported(sd, outputs, folder, **options)
    back = samediff.load(folder / "m.onnx", backend="reference")
    for each in feeds:
        expected = list(sd.output(each, outputs, backend="reference").values())
        assert_same(run(each), expected, tolerance)
        again = back.output({name: each[name] for name in back.inputs})
        assert_same(again.values(), expected, tolerance)


def other_sizes(feeds):
    """Feeds in which one axis is cut to 1, or all the axes of one length to 1 or to 0."""
    for x, array in feeds.items():
        for axis in np.flatnonzero(np.array(array.shape) > 1):
            yield feeds | {x: array.take([0], axis)}
    for length in sorted({n for array in feeds.values() for n in array.shape}):
        for cut in (1, 0):
            yield {
                x: array[(..., *(slice(cut if n == length else None) for n in array.shape))]
                for x, array in feeds.items()
            }


def is_refused_image(error, feeds):
    """onnxruntime convolves and pools an empty batch, but no image without pixels or channels."""
    is_empty = any(0 in x.shape[1:] for x in feeds.values())
    return is_empty and re.search(r"while running (Conv|ConvTranspose|\w+Pool) node", str(error))


def assert_right_at_other_sizes(run, sd, feeds, outputs, tolerance):
    reference = sd.function(list(feeds), outputs, backend="reference")
    for each in (feeds, *other_sizes(feeds)):
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = reference(*each.values())
        except samediff.SameDiffError:
            assert each is not feeds
            continue
        try:
            assert_same(run(each), expected, tolerance)
        except Exception as error:
            if is_refused_image(error, each):
                continue
            error.add_note(f"at the shapes {[x.shape for x in each.values()]}")
            raise
