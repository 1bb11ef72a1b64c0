"""Scores from a language model's readings (Zhu, Hao and Wang, EMNLP 2023). Empty continuations are left out."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from .scores import Scores

if TYPE_CHECKING:  # a report needs no torch
    from .reading import Reading

NGRAM_SIZES = (1, 2, 3, 4)
TOP_SIZES = (2, 4, 6, 8, 10)


def _mean(values: Iterable[float]) -> float:
    return fmean(list(values) or [0])


def greedy_ratio(readings: Sequence[Reading], model: str) -> Scores:
    """The share of all tokens that were the model's first choice, x 100."""
    firsts = (bool(first) for reading in readings for first in reading.lprobs >= reading.top[:, 0])
    return Scores({"greedy ratio": 100 * _mean(firsts)}, f"model:{model}")


def coherence(readings: Sequence[Reading], model: str) -> Scores:
    """Each text's mean log-probability given its prompt, averaged over the texts."""
    return Scores({"coherence": _mean(r.lprobs.mean() for r in readings if r.tokens)}, f"scorer:{model}")


def self_reinforcement(readings: Sequence[Reading], model: str) -> Scores:
    """SR-n and SR-top-k of each text x 100, averaged. The curves are the mean top-k mass at each step."""
    scores, curves = {}, {}
    for n in NGRAM_SIZES:
        scores[f"SR-{n}"] = 100 * _mean(_reinforced(reading, n) for reading in readings if len(reading.tokens) >= n)
    for k in TOP_SIZES:
        masses = [np.exp(reading.top[:, :k].astype(float)).sum(1) for reading in readings]
        scores[f"SR-top-{k}"] = 100 * _mean(_rising(mass) for mass in masses if len(mass) > 1)
        steps = range(max(map(len, masses)))
        curves[f"top-{k} mass"] = [round(_mean(mass[t] for mass in masses if t < len(mass)), 5) for t in steps]
    return Scores(scores, f"model:{model}", curves)


def _reinforced(reading: Reading, n: int) -> float:
    """The share of n-grams that repeat one, with a higher summed probability than at its last occurrence."""
    probabilities, count = np.exp(reading.lprobs.astype(float)), len(reading.tokens) - n + 1
    last: dict[tuple[int, ...], float] = {}
    higher = 0
    for start in range(count):
        ngram, summed = tuple(reading.tokens[start : start + n]), probabilities[start : start + n].sum()
        higher += summed > last.get(ngram, np.inf)
        last[ngram] = summed
    return higher / count


def _rising(mass: np.ndarray) -> float:
    """The share of the steps after the first at which the running mean rises."""
    running = mass.cumsum() / np.arange(1, len(mass) + 1)
    return float((np.diff(running) > 1e-12).mean())
