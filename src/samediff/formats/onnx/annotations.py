"""Training information that our exporter stores in doc strings, as ONNX has no field for it.

Other runtimes ignore these, and compute the nodes as for inference.
"""

from __future__ import annotations

# On an initializer.
PARAMETER = "samediff: a parameter"
NOT_A_PARAMETER = "samediff: not a parameter"
# On Identity.
STOP_GRADIENT = "samediff: stops gradients"
# On Dropout and BatchNormalization.
FOLLOWS_MODE = "samediff: follows the training mode"
# On a BatchNormalization whose running variance has no Bessel's correction, as in Keras 3.
FOLLOWS_MODE_BIASED = f"{FOLLOWS_MODE}, with a biased variance"
