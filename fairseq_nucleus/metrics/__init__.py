"""Scores of detokenized text against raw references. Nothing here knows of decoding."""

from .overlap import ROUGE_VARIANTS, Scores, bleu, chrf, rouge

__all__ = ["ROUGE_VARIANTS", "Scores", "bleu", "chrf", "rouge"]
