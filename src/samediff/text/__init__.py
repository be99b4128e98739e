"""Language models: generating text and fine-tuning, from GGUF files and model folders."""

from samediff.text.model import LanguageModel
from samediff.text.session import Session

__all__ = ["LanguageModel", "Session"]
