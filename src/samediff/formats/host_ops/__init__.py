"""Ops that only imported models use. They are outside the catalogue; most run in Python."""

from samediff.formats.host_ops import gradients, images, indices, seeds, text, trees

DEFINITIONS = tuple(
    op.definition
    for op in (
        gradients.custom_gradient,
        gradients.unread_gradient,
        images.decode_image,
        indices.nonnegative_indices,
        seeds.seed_series,
        text.count_ngrams,
        text.look_up,
        text.regex_full_match,
        text.string_concat,
        text.string_normalize,
        text.string_split,
        trees.tree_leaves,
    )
)
