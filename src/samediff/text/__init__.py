"""Language models: generating text and fine-tuning, from GGUF files and model folders."""

from samediff.text.model import LanguageModel
from samediff.text.session import Session
from samediff.text.tokenizer import Tokenizer

__all__ = ["LanguageModel", "Session", "Tokenizer"]
