"""Checks models that upstream saved against the values that come with them.

    python tools/check_samediff_models.py FOLDER

Every folder under FOLDER that has a model.fb is checked as it is, and again after being written
to a .fb file and read back. The README there gives the layout and the tolerances.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import samediff

TOLERANCES = {"outputs": 2e-5, "gradients": 5e-5, "trained": 5e-4}
# Its softmax is saturated, so the recorded gradients have an error of their own.
LOOSER = {("Cnn3dSynthetic", "gradients"): 2e-2}


def arrays(path):
    with np.load(path) as archive:
        return dict(archive)


def results(sd, folder):
    """For each file of expected values, what the graph gives. Training comes last."""
    for inputs in sorted(folder.glob("inputs*.npz")):
        feeds = arrays(inputs)
        for kind, compute in (("outputs", sd.output), ("gradients", sd.calculate_gradients)):
            expected = inputs.with_name(inputs.name.replace("inputs", kind))
            if expected.exists():
                yield expected, compute(feeds, list(arrays(expected)))
    if (folder / "trained.npz").exists():
        batches, step = arrays(folder / "batches.npz"), sd.train_step()
        for batch in zip(*batches.values(), strict=True):
            step(dict(zip(batches, batch, strict=True)))
        names = arrays(folder / "trained.npz")
        yield folder / "trained.npz", {name: sd[name].value for name in names}


def difference(got, want):
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return np.inf
    return np.abs(got.astype(float) - want.astype(float)).max(initial=0)


def check(label, sd, folder):
    passed, notes = True, []
    for file, found in results(sd, folder):
        kind = file.stem.split("_")[0]
        worst = np.max([difference(found[name], want) for name, want in arrays(file).items()])
        passed &= bool(worst <= LOOSER.get((folder.name, kind), TOLERANCES[kind]))
        notes.append(f"{file.stem} {worst:.0e}")
    print(f"{'ok' if passed else 'WRONG':6}{label}: {', '.join(notes) or 'opens'}")
    return passed


def check_folder(folder, copy):
    sd = samediff.load(folder / "model.fb")
    # A folder without inputs has a graph that cannot run, and so cannot be saved.
    if not (folder / "inputs.npz").exists():
        return check(folder.name, sd, folder)
    sd.save(copy)
    as_read = check(folder.name, sd, folder)
    return check(f"{folder.name}, written and read", samediff.load(copy), folder) and as_read


def main(root):
    # Two of the recorded cases break their declared shapes.
    warnings.filterwarnings("ignore", "placeholder .* has shape")
    folders, passed = sorted(path.parent for path in Path(root).rglob("model.fb")), 0
    with tempfile.TemporaryDirectory() as scratch:
        for folder in folders:
            try:
                passed += check_folder(folder, Path(scratch) / "model.fb")
            except samediff.SameDiffError as error:
                print(f"FAILED {folder.name}: {error}")
    print(f"{passed} of {len(folders)} models pass")
    return 0 if folders and passed == len(folders) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
