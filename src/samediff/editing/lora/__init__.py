"""Low-rank adapters (Hu et al., 2021): a frozen weight W acts as W + alpha / rank * A @ B."""

from samediff.editing.lora.attaching import add_lora
from samediff.editing.lora.merging import merge_lora

__all__ = ["add_lora", "merge_lora"]
