"""Scores of open-ended text that need only its words."""

from __future__ import annotations

from statistics import fmean

from .scores import Scores, Texts


def diversity(texts: Texts) -> Scores:
    """The product over n = 2, 3, 4 of distinct over all n-grams, each counted within a text and summed, x 100."""
    product, words = 100.0, [text.split() for text in texts]
    for n in (2, 3, 4):
        ngrams = [list(zip(*(own[start:] for start in range(n)), strict=False)) for own in words]
        if total := sum(map(len, ngrams)):
            product *= sum(len(set(own)) for own in ngrams) / total
    return Scores({"diversity": product}, "n:2-4|tok:space")


def length(texts: Texts) -> Scores:
    return Scores({"length": fmean(len(text.split()) for text in texts)}, "tok:space")
