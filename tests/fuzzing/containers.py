"""Damages what lies within an HDF5 file or a zip archive, and leaves the container intact."""

import io
import zipfile

import h5py
import numpy as np

from fuzzing.edits import edited_bytes, edited_elements, edited_json


def _other_array(array, rng):
    match rng.randrange(5):
        case 0:
            return array.astype(rng.choice(("f2", "f8", ">f4", "i8", "u1", "?", "S4", "c8")))
        case 1:
            return array.T
        case 2:
            return np.resize(array, [rng.choice((0, 1, 2, 3, n)) for n in array.shape])
        case 3:
            return array.ravel() if array.ndim != 1 else array[None]
    return np.frombuffer(edited_elements(array.tobytes(), rng), array.dtype)


def hdf5(content, donor, rng):
    """Damages the JSON in an attribute, a list of names, a dataset, or the bytes."""
    if rng.random() < 0.25:
        return edited_bytes(content, rng)
    with (
        h5py.File(result := io.BytesIO(content), "r+") as file,
        h5py.File(io.BytesIO(donor)) as other,
    ):
        objects = {}
        file.visititems(objects.__setitem__)
        texts = [x for x in ("model_config", "training_config") if x in file.attrs]
        datasets = [name for name, x in objects.items() if getattr(x, "size", 0)]
        lists = [x for x in objects.values() if len(x.attrs.get("weight_names", ()))]
        draw = rng.random()
        if texts and draw < 0.75:
            key = rng.choice(texts)
            file.attrs[key] = edited_json(
                file.attrs[key], other.attrs.get(key, file.attrs[key]), rng
            )
        elif texts and draw < 0.8:
            file.attrs["keras_version"] = rng.choice(("1.2.2", "2.0.8", "2.15.0", "3.5.0", "", 3))
        elif lists and draw < 0.85:
            names = list((group := rng.choice(lists)).attrs["weight_names"])
            group.attrs["weight_names"] = rng.choice((names[::-1], names[1:], names * 2, 7))
        elif datasets:
            array = file[name := rng.choice(datasets)][...]
            del file[name]
            if rng.random() < 0.8:
                file[name] = _other_array(array, rng)
    return result.getvalue()


def _members(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def archive(content, donor, rng):
    """Damages one member, which is most often the configuration."""
    members, others = _members(content), _members(donor)
    weights = [12 if name.startswith("config") else 4 if "." in name else 1 for name in members]
    (name,) = rng.choices(list(members), weights)
    own, other, draw = members[name], others.get(name, members[name]), rng.random()
    if draw < 0.03:
        del members[name]
    elif draw < 0.08:
        members[name] = other
    elif name.endswith(".h5"):
        members[name] = hdf5(own, other, rng)
    elif name.endswith(".json") and draw < 0.95:
        members[name] = edited_json(own, other, rng)
    else:
        # The header of an array is at its start.
        end = rng.choice((120, len(own)))
        members[name] = edited_bytes(own[:end], rng) + own[end:]
    with zipfile.ZipFile(result := io.BytesIO(), "w") as written:
        for name, member in members.items():
            written.writestr(zipfile.ZipInfo(name), member)
    return result.getvalue()
