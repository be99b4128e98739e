"""Copies, cuts, joins and rewrites graphs."""

from samediff.editing.checkpoints import set_checkpoints
from samediff.editing.conversion import convert_dtypes, convert_kind
from samediff.editing.copying import copy_into, cut_into, join, snapshot
from samediff.editing.lora.attaching import add_lora
from samediff.editing.lora.merging import merge_lora
from samediff.editing.patterns import Match, Pattern, find_matches, replace_matches
from samediff.editing.quantisation.dequantising import dequantize
from samediff.editing.quantisation.quantising import QuantizationReport, quantize
from samediff.editing.replacing import replace

__all__ = [
    "Match",
    "Pattern",
    "QuantizationReport",
    "add_lora",
    "convert_dtypes",
    "convert_kind",
    "copy_into",
    "cut_into",
    "dequantize",
    "find_matches",
    "join",
    "merge_lora",
    "quantize",
    "replace",
    "replace_matches",
    "set_checkpoints",
    "snapshot",
]
