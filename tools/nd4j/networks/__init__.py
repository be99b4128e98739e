"""Deeplearning4j networks that Java builds, trains and saves, to compare with ours."""

from nd4j.networks import layers, training, vertices
from nd4j.networks.parts import limited

_TABLES = {
    "dense": layers.FEED_FORWARD,
    "sequences": layers.SEQUENCES,
    "images": layers.IMAGES,
    "volumes": layers.VOLUMES,
    "vertices": vertices.VERTICES,
    "activations": training.ACTIVATIONS,
    "losses": training.LOSSES,
    "updates": training.UPDATES,
    "normalizers": training.NORMALIZERS,
}
NETWORKS = {f"{group}/{name}": x for group, table in _TABLES.items() for name, x in table.items()}

# Where 1.0.0-M2.1 is wrong. docs/deeplearning4j.md lists these faults.
_DIFFERENCES = "outputs score differences"
limited(
    NETWORKS,
    r".*(locally connected|AttentionLayer|attention vertex|capsules).*",
    _DIFFERENCES,
    "Java doubles the gradients of its SameDiff layers",
)
limited(
    NETWORKS,
    r"sequences/(GravesBidirectional.*|mask zero)",
    _DIFFERENCES,
    "Java lets an LSTM's gradient pass through a masked step, which resets the state",
)
limited(
    NETWORKS,
    r"sequences/last (step|step NWC|of both ways|of mask zero)",
    _DIFFERENCES,
    "the same; and Java picks the last step in float32, whose differences are coarser",
    step=5e-3,
    tolerance=2e-5,
)
limited(
    NETWORKS,
    r"images/response norm NCHW|activations/(ELU with alpha|precise GELU)",
    _DIFFERENCES,
    "Java's gradient is not that of its function",
)
limited(
    NETWORKS,
    r"images/(?!flattened|global|space to batch|Depthwise|locally).* NHWC",
    "outputs gradients steps",
    "Java's CnnLossLayer ignores the format in its score",
)
limited(
    NETWORKS,
    r"images/(response norm|locally connected) NHWC",
    "outputs",
    "Java's gradient and score are both wrong",
)
