"""Reads the zips that Deeplearning4j's `ModelSerializer` writes. `reader` is the place to start."""

CONFIGURATION, COEFFICIENTS = "configuration.json", "coefficients.bin"
UPDATER_STATE, NORMALIZER = "updaterState.bin", "normalizer.bin"
# A normaliser of the first releases, as a serialised Java object.
PREPROCESSOR = "preprocessor.bin"
