"""Keras's preprocessing and augmentation layers, against NumPy and SciPy."""

import numpy as np
import pytest
from scipy import ndimage

import samediff
from formats.keras.keras_files import functional, layer, tensor, write

IMAGES = np.random.default_rng(0).uniform(0, 255, (8, 4, 6, 3)).astype("float32")


def on_x(class_name, name, **config):
    return layer(class_name, name, tensor("x"), **config)


def load(folder, shape, *layers, dtype="float32", **options):
    model = functional({"x": shape}, *layers, outputs=[x["name"] for x in layers], dtype=dtype)
    return samediff.load(write(folder / "m.keras", model, **options), backend="reference")


def halved(images):
    batch, height, width, channels = images.shape
    return images.reshape(batch, height // 2, 2, width // 2, 2, channels).mean((2, 4))


def test_scaling_uses_given_and_adapted_statistics(tmp_path):
    mean, variance = np.float32([1, 2, 3]), np.float32([4, 0, 9])
    sd = load(
        tmp_path,
        (3, 2),
        on_x("Rescaling", "rescaled", scale=[2, 3], offset=-1),
        on_x("Normalization", "adapted", axis=[1], weights=[mean, variance, np.array(5)]),
        on_x("Normalization", "inverse", axis=[], mean=2.0, variance=9.0, invert=True),
        dtype="uint8",
    )
    x = np.arange(12, dtype="uint8").reshape(2, 3, 2)
    found = sd.output({"x": x})
    np.testing.assert_allclose(found["rescaled"], x * [2.0, 3] - 1)
    np.testing.assert_allclose(found["adapted"], (x - mean[:, None]) / [[2], [1e-7], [3]], 1e-6)
    np.testing.assert_allclose(found["inverse"], 2 + 3.0 * x)
    assert sd["adapted/mean"].kind == "constant"


@pytest.mark.parametrize("shape", [(4, 6, 3), (None, None, 3)])
def test_images_are_resized_and_cropped(shape, tmp_path):
    found = load(
        tmp_path,
        shape,
        on_x("Resizing", "plain", height=2, width=3),
        on_x("Resizing", "cropped", height=2, width=2, crop_to_aspect_ratio=True),
        on_x("Resizing", "padded", height=3, width=3, pad_to_aspect_ratio=True, fill_value=7),
        on_x("CenterCrop", "centre", height=1, width=3),
        on_x("CenterCrop", "enlarged", height=8, width=8),
    ).output({"x": IMAGES})
    square = IMAGES[:, :, 1:5]
    expected = {
        "plain": halved(IMAGES),
        "cropped": halved(square),
        "padded": halved(np.pad(IMAGES, [(0, 0), (1, 1), (0, 0), (0, 0)], constant_values=7)),
        "centre": IMAGES[:, 1:2, 1:4],
        "enlarged": ndimage.zoom(square, (1, 2, 2, 1), order=1, mode="nearest", grid_mode=True),
    }
    for name, images in expected.items():
        np.testing.assert_allclose(found[name], images, 1e-5, err_msg=name)


def test_augmentation_acts_only_in_training(tmp_path):
    sd = load(
        tmp_path,
        (4, 4, 3),
        on_x("RandomRotation", "turned", factor=[0.25, 0.25]),
        on_x("RandomTranslation", "moved", height_factor=[0.6, 0.6], width_factor=[0, 0]),
        on_x("RandomZoom", "zoomed", height_factor=[0.5, 0.5], fill_mode="constant", fill_value=9),
        on_x("RandomBrightness", "bright", factor=[0.2, 0.2], value_range=[0, 255]),
        on_x("RandomContrast", "contrast", factor=[0, 0.5], value_range=[-999, 999]),
        on_x("RandomFlip", "flipped", mode="horizontal"),
    )
    x = np.tile(IMAGES[:, :, :4], (8, 1, 1, 1))
    for images in sd.output({"x": x}).values():
        np.testing.assert_array_equal(images, x)

    found, mean = sd.output({"x": x}, training=True), x.mean((1, 2), keepdims=True)
    zoom = {"offset": [0, -0.75, -0.75, 0], "order": 1, "mode": "grid-constant", "cval": 9}
    expected = {
        "turned": np.rot90(x, 1, (1, 2)),
        "moved": ndimage.shift(x, (0, 2.4, 0, 0), order=1, mode="reflect"),
        "zoomed": ndimage.affine_transform(x, np.diag([1, 1.5, 1.5, 1]), **zoom),
        "bright": np.minimum(x + 51, 255),
    }
    for name, images in expected.items():
        np.testing.assert_allclose(found[name], images, atol=1e-3, err_msg=name)
    factors = found["contrast"].std((1, 2), keepdims=True) / x.std((1, 2), keepdims=True)
    np.testing.assert_allclose(found["contrast"], mean + factors * (x - mean), atol=1e-3)
    assert 0.999 < factors.min() < 1.25 < factors.max() < 1.501
    is_flipped = (found["flipped"] != x).any((1, 2, 3), keepdims=True)
    np.testing.assert_array_equal(found["flipped"], np.where(is_flipped, x[:, :, ::-1], x))
    assert 0 < is_flipped.mean() < 1


def test_a_random_crop_is_a_resized_centre_in_inference(tmp_path):
    sd = load(tmp_path, (4, 6, 3), on_x("RandomCrop", "y", height=2, width=2), version="3.5.0")
    np.testing.assert_allclose(sd.output({"x": IMAGES})["y"], halved(IMAGES[:, :, 1:5]), 1e-5)
    boxes = {(i, j): IMAGES[:, i : i + 2, j : j + 2] for i in range(3) for j in range(5)}
    crops = [sd.output({"x": IMAGES}, training=True)["y"] for _ in range(12)]
    corners = [key for y in crops for key, box in boxes.items() if np.array_equal(y, box)]
    assert len(corners) == len(crops)
    assert len(set(corners)) > 1


def test_other_augmentation_runs_but_does_not_train(tmp_path):
    model = functional({"x": (4, 6, 3)}, on_x("RandomErasing", "y", factor=1.0))
    model["compile_config"] = {"loss": "mse", "optimizer": "sgd"}
    sd = samediff.load(write(tmp_path / "m.keras", model), backend="reference")
    np.testing.assert_array_equal(sd.output({"x": IMAGES})["y"], IMAGES)
    with pytest.raises(samediff.SameDiffError, match="'y' augments images"):
        sd.fit({"x": IMAGES, **dict.fromkeys(sd.labels, IMAGES)})


def test_integers_are_binned_looked_up_and_encoded(tmp_path):
    x = np.array([[3, 0, 3], [1, 2, 4]])
    lookup = {"oov_token": -1, "num_oov_indices": 2, "mask_token": 0}
    found = load(
        tmp_path,
        (3,),
        on_x("CategoryEncoding", "counts", num_tokens=5, output_mode="count"),
        on_x("Discretization", "bins", bin_boundaries=[1, 2.5], output_mode="one_hot"),
        on_x("IntegerLookup", "adapted", vocabulary=None, **lookup),
        on_x("IntegerLookup", "present", vocabulary=[3, 2], output_mode="multi_hot", **lookup),
        on_x("IntegerLookup", "inverse", vocabulary=[30], invert=True, **lookup),
        dtype="int64",
        members={"assets/layers/integer_lookup/vocabulary.txt": "0\n-1\n-1\n3\n2"},
    ).output({"x": x})
    np.testing.assert_array_equal(found["counts"], [np.bincount(row, minlength=5) for row in x])
    np.testing.assert_array_equal(found["bins"], np.eye(3)[np.digitize(x, [1, 2.5])])
    np.testing.assert_array_equal(found["adapted"], [[3, 0, 3], [2, 4, 1]])
    np.testing.assert_array_equal(found["present"], [[0, 0, 1, 0], [1, 1, 0, 1]])
    np.testing.assert_array_equal(found["inverse"], [[30, 0, 30], [-1, -1, -1]])


def test_texts_are_split_and_looked_up(tmp_path):
    words = {"standardize": "lower_and_strip_punctuation", "split": "whitespace"}
    pairs = {"ngrams": 2, "output_mode": "tf_idf", "idf_weights": [1.0, 3.0]}
    found = load(
        tmp_path,
        (1,),
        on_x("TextVectorization", "ids", output_sequence_length=4, **words),
        on_x("TextVectorization", "weighted", vocabulary=["the", "the cat"], **words, **pairs),
        on_x("StringLookup", "whole", vocabulary=["Dog"], oov_token="[UNK]", num_oov_indices=1),
        dtype="string",
        members={"assets/layers/text_vectorization/vocabulary.txt": "\n[UNK]\nthe\ndog\ncat"},
    ).output({"x": [["The cat,  the owl's dog"], ["Dog"]]})
    np.testing.assert_array_equal(found["ids"], [[2, 4, 2, 1], [3, 0, 0, 0]])
    np.testing.assert_array_equal(found["weighted"], [[6 * 2, 2, 3], [2, 0, 0]])
    np.testing.assert_array_equal(found["whole"], [[0], [1]])
