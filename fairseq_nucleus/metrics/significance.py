"""Bootstrap resampling (Koehn, 2004): intervals, and two-sided p-values for systems against one baseline."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .overlap import streams
from .scores import References, Scores, Texts

RESAMPLES = 1000
_SEED = 12345  # sacreBLEU's


def resampled(scores: Scores, lines: int) -> dict[str, np.ndarray]:
    """Each figure on the same samples as sacreBLEU draws, so any two systems' are paired."""
    if scores.on_sample is None:
        return {}
    draws = np.random.default_rng(_SEED).choice(lines, (RESAMPLES, lines))
    each = [scores.on_sample(np.bincount(draw, minlength=lines)) for draw in draws]
    return {title: np.array([figures[title] for figures in each]) for title in each[0]}


def interval(values: np.ndarray) -> tuple[float, float]:
    """The middle 95%."""
    ordered, tail = np.sort(values), len(values) // 40
    return float(ordered[tail]), float(ordered[-tail - 1])


def by_sacrebleu(
    title: str, metric: Any, baseline: Texts, systems: Sequence[Texts], references: References
) -> list[dict[str, float]]:
    from sacrebleu.significance import PairedTest

    named = [(str(place), texts) for place, texts in enumerate([baseline, *systems])]
    columns: Any = PairedTest(named, {title: metric}, streams(references), test_type="bs", n_samples=RESAMPLES)()[1]
    first, *others = next(results for column, results in columns.items() if column != "System")
    # sacreBLEU counts the resamples that differ by more than the systems do, so equal systems would get p = 0.001.
    return [{title: 1.0 if result.score == first.score else result.p_value} for result in others]


def by_resampling(baseline: Scores, systems: Sequence[Scores], lines: int) -> list[dict[str, float]]:
    """How often a resample's difference strays from the observed one by as much as that lies from zero."""
    first, found = resampled(baseline, lines), []
    for scores in systems:
        p_values = {}
        for title, values in resampled(scores, lines).items():
            observed = scores[title] - baseline[title]
            as_far = np.abs(values - first[title] - observed) >= abs(observed) - 1e-9
            p_values[title] = float(as_far.sum() + 1) / (RESAMPLES + 1)
        found.append(p_values)
    return found
