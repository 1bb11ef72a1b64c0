"""Scores from a language model's readings (Zhu, Hao and Wang, EMNLP 2023). Empty continuations are left out."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np

from .scores import Scores, ratios

if TYPE_CHECKING:  # a report needs no torch
    from .reading import Reading

NGRAM_SIZES = (1, 2, 3, 4)
TOP_SIZES = (2, 4, 6, 8, 10)


def _mean(values: Iterable[float]) -> float:
    return fmean(list(values) or [0])


def greedy_ratio(readings: Sequence[Reading], model: str) -> Scores:
    """The share of all tokens that were the model's first choice, x 100."""
    firsts = [(100 * (r.lprobs >= r.top[:, 0]).sum(), len(r.tokens)) for r in readings]
    return ratios({"greedy ratio": firsts}, f"model:{model}")


def coherence(readings: Sequence[Reading], model: str) -> Scores:
    """Each text's mean log-probability given its prompt, averaged over the texts."""
    return ratios({"coherence": [(r.lprobs.mean(), 1) if r.tokens else (0, 0) for r in readings]}, f"scorer:{model}")


def self_reinforcement(readings: Sequence[Reading], model: str) -> Scores:
    """SR-n and SR-top-k of each text x 100, averaged. The curves are the mean top-k mass at each step."""
    columns: dict[str, Any] = {}
    curves = {}
    for n in NGRAM_SIZES:
        columns[f"SR-{n}"] = [(100 * _reinforced(r, n), 1) if len(r.tokens) >= n else (0, 0) for r in readings]
    for k in TOP_SIZES:
        masses = [np.exp(reading.top[:, :k].astype(float)).sum(1) for reading in readings]
        columns[f"SR-top-{k}"] = [(100 * _rising(mass), 1) if len(mass) > 1 else (0, 0) for mass in masses]
        steps = range(max(map(len, masses)))
        curves[f"top-{k} mass"] = [round(_mean(mass[t] for mass in masses if t < len(mass)), 5) for t in steps]
    scores = ratios(columns, f"model:{model}")
    scores.curves = curves
    return scores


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
