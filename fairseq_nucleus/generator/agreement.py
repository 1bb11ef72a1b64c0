"""A sentence's samples, in the order of a search that ranks them once they have finished."""

from __future__ import annotations

from typing import Any

from ..backports import zip
from .passes import Hypothesis


def by_agreement(
    search: Any, samples: list[Hypothesis], texts: list[str], nbest: int
) -> tuple[list[Hypothesis], list[float]]:
    """The best distinct texts. Of equals, the one that comes first in `samples`, which the model scores higher."""
    distinct: dict[str, tuple[Hypothesis, float]] = {}
    for text, sample, agreement in zip(texts, samples, search.agreement(texts), strict=True):
        distinct.setdefault(text, (sample, agreement))
    best = sorted(distinct.values(), key=lambda ranked: -ranked[1])[:nbest]
    return [sample for sample, _ in best], [agreement for _, agreement in best]
