"""The custom operator that ends the SSD models of TensorFlow's Object Detection API."""

from __future__ import annotations

from samediff.core import limits
from samediff.core.dtypes import FLOAT32
from samediff.core.errors import FormatError
from samediff.formats.operands import iota, length_of
from samediff.formats.tflite.node import LiteNode, converts
from samediff.graph_api.registry import execute
from samediff.graph_api.variable import Variable
from samediff.ops import logic, ordering, shapes
from samediff.ops.images.boxes import non_max_suppression
from samediff.ops.padding import pad


def _corners(node: LiteNode) -> Variable:
    """The boxes as (top, left, bottom, right), from their offsets to the anchors."""
    scales = node.constant([node.take(f"{letter}_scale") for letter in "yxhw"], FLOAT32)
    offsets, anchors = node.input(0).reshape([-1, length_of(node.input(0), -1)]), node.input(2)
    offsets = offsets[:, :4] / scales
    centres = offsets[:, :2] * anchors[:, 2:] + anchors[:, :2]
    halves = 0.5 * execute("exp", offsets[:, 2:]) * anchors[:, 2:]
    corners: Variable = shapes.concat([centres - halves, centres + halves], 1)
    return corners


def _survivors(node: LiteNode, boxes: Variable, scores: Variable, count: int) -> Variable:
    """`count` indices by falling score, of which those beyond the last survivor are -1."""
    # A score that equals the threshold is kept.
    eligible = logic.where(scores >= node.take("nms_score_threshold"), scores, -float("inf"))
    kept = non_max_suppression(boxes, eligible, count, node.take("nms_iou_threshold"), padded=True)
    return pad(kept, [[0, count]], "constant", -1)[:count]


@converts("TFLite_Detection_PostProcess")
def _post_process(node: LiteNode) -> tuple[Variable, ...]:
    """One image's boxes, classes and scores, padded with zeros, and their count."""
    node.ignore("_output_quantized", "_output_types", "_support_output_type_float_in_quantized_op")
    most, classes = node.take("max_detections"), node.take("num_classes")
    per_class, per_box = (
        node.take("detections_per_class", 100),
        node.take("max_classes_per_detection"),
    )
    if min(most, classes, per_class, per_box) < 1:
        raise FormatError("its counts must be positive")
    boxes = _corners(node)
    # A first column for the background is dropped.
    scores = node.input(1).reshape([length_of(boxes, 0), -1])[:, -classes:]
    if node.take("use_regular_nms", False):
        limits.check_parts(classes)
        columns = shapes.unstack(scores, 1, classes)
        kept = shapes.concat([_survivors(node, boxes, x, per_class) for x in columns])
        labels = iota(node, classes * per_class) // per_class
        ranked = logic.where(kept >= 0, scores[kept, labels], -float("inf"))
        order = ordering.argsort(ranked, descending=True)[:most]
        kept, labels = kept[order], labels[order]
        count = (kept >= 0).sum()
    else:
        each = min(per_box, classes)
        best, labels = ordering.top_k(scores, each)
        kept = _survivors(node, boxes, best[:, 0], most)
        count, labels = (kept >= 0).sum(), labels[kept].flatten()
        kept = kept[iota(node, most * each) // each]
    rows = shapes.concat(
        [boxes[kept], labels.astype(FLOAT32)[:, None], scores[kept, labels][:, None]], 1
    )
    rows = pad(logic.where(kept[:, None] >= 0, rows, 0), [[0, most * per_box], [0, 0]])
    rows = rows[None, : most * per_box]
    return rows[..., :4], rows[..., 4], rows[..., 5], count.astype(FLOAT32)[None]
