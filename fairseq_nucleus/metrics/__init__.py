"""Scores of detokenized text. Nothing here knows of decoding."""

from .choice import Metrics
from .overlap import ROUGE_VARIANTS, bleu, chrf, rouge
from .scores import Scores

__all__ = ["ROUGE_VARIANTS", "Metrics", "Scores", "bleu", "chrf", "rouge"]
