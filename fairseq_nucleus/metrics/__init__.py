"""Scores of detokenized text against raw references. Nothing here knows of decoding."""

from .choice import Metrics
from .overlap import ROUGE_VARIANTS, Scores, bleu, chrf, rouge

__all__ = ["ROUGE_VARIANTS", "Metrics", "Scores", "bleu", "chrf", "rouge"]
