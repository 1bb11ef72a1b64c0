"""Hugging Face checkpoints to fairseq model folders. transformers is not needed."""

from .cache import locate_model
from .convert import import_model

__all__ = ["import_model", "locate_model"]
