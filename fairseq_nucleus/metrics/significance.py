"""Paired bootstrap resampling (Koehn, 2004): two-sided p-values for systems against one baseline."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .overlap import rouge_of_each, sacrebleu_metric
from .scores import Texts

RESAMPLES = 1000
_SEED = 12345  # sacreBLEU's


def by_sacrebleu(name: str, baseline: Texts, systems: Sequence[Texts], references: Texts) -> list[dict[str, float]]:
    from sacrebleu.significance import PairedTest

    title, metric = sacrebleu_metric(name)
    named = [(str(place), texts) for place, texts in enumerate([baseline, *systems])]
    columns: Any = PairedTest(named, {title: metric}, [references], test_type="bs", n_samples=RESAMPLES)()[1]
    first, *others = next(results for column, results in columns.items() if column != "System")
    # sacreBLEU counts the resamples that differ by more than the systems do, so equal systems would get p = 0.001.
    return [{title: 1.0 if result.score == first.score else result.p_value} for result in others]


def by_rouge(variant: str, baseline: Texts, systems: Sequence[Texts], references: Texts) -> list[dict[str, float]]:
    first, *others = (rouge_of_each(texts, references, variant) for texts in [baseline, *systems])
    count = len(references)
    draws = np.random.default_rng(_SEED).multinomial(count, np.full(count, 1 / count), RESAMPLES) / count
    return [{title: _p_value(np.subtract(other[title], first[title]), draws) for title in first} for other in others]


def _p_value(differences: np.ndarray, draws: np.ndarray) -> float:
    """How often a resample's mean strays from the observed one by as much as that lies from zero."""
    observed = differences.mean()
    as_far = np.abs(draws @ differences - observed) >= abs(observed) - 1e-9
    return float(as_far.sum() + 1) / (len(draws) + 1)
