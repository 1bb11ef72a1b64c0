"""Scores of detokenized text against raw references. Nothing here knows of decoding."""

from .overlap import bleu, rouge

__all__ = ["bleu", "rouge"]
