"""The expected kind of each attribute, since a file has no schemas.

Among the ops that we convert, an attribute name always has the same kind.
"""

from __future__ import annotations

from typing import Any

from samediff.core.errors import UnsupportedError

# By the field of `AttrValue` that holds each. A * marks a list.
_NAMES = {
    "type": """DstT R S Targmax Tsplits dtype element_dtype index_type out_idx out_type
        output_dtype output_idx_type output_type shape_type type""",
    "i": """N axis batch_dim batch_dims begin_mask block_size depth_radius ellipsis_mask end_mask
        groups k new_axis_mask num num_bits num_elements num_partitions num_split seed seed2
        seq_dim shrink_axis_mask""",
    "b": """Truncate adj_x adj_y adjoint adjoint_a adjoint_b align_corners antialias binary_output
        compute_uv compute_v dynamic_size exclusive fast full_matrices half_pixel_centers
        include_batch_in_index incompatible_shape_error init is_training keep_dims lower
        narrow_range pad_to_max_output_size resize_if_index_out_of_bounds reverse
        scale_after_normalization sorted transpose_a transpose_b use_peephole""",
    "s": "align bad_indices_policy data_format equation kernel_type message method mode padding",
    "f": """alpha beta bias cell_clip epsilon exponential_avg_factor extrapolation_value
        forget_bias iou_threshold max min tolerance variance_epsilon""",
    "func": "body cond else_branch f then_branch",
    "shape": "element_shape element_shape_except0 shape",
    "tensor": "value",
    "*f": "boundaries",
    "*func": "branches",
    "*i": "dilations explicit_paddings ksize ksizes rates squeeze_dims strides",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}


def check_kind(name: str, attribute: Any) -> None:
    wanted, found = _KINDS.get(name), [attribute.WhichOneof("value")]
    if found == ["list"]:
        found = [f"*{field.name}" for field, _ in attribute.list.ListFields()] or ["*"]
    if wanted and found not in ([wanted], ["*"] * wanted.startswith("*")):
        raise UnsupportedError(f"the attribute {name!r} is of the wrong kind")
