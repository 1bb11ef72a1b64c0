"""Hugging Face checkpoints to fairseq model folders. transformers is not needed."""

from .convert import import_model

__all__ = ["import_model"]
