"""Our searches and the penalty inside transformers' `generate`, for the models that cannot be imported."""

from .penalty import PenaltyProcessor
from .searching import search

__all__ = ["PenaltyProcessor", "search"]
