"""Ops that only model files use. They are outside the catalogue, and run as named host steps."""

from samediff.formats.host_ops import images, text

DEFINITIONS = tuple(
    op.definition
    for op in (
        images.decode_image,
        text.count_ngrams,
        text.look_up,
        text.regex_full_match,
        text.string_concat,
        text.string_normalize,
        text.string_split,
    )
)
