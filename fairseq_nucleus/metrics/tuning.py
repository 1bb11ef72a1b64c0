"""Fits the weights of a reranker to a metric, and measures their gain on lines that they were not fitted to."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .scores import Scores, direction
from .significance import by_resampling, interval, resampled

FOLDS = 5
# The metric of the best candidates is a staircase, whose highest step is mostly luck. So each line's candidates count
# by a softmax of their totals. It is made sharper in turn, in units of the totals' spread within a line.
_SHARPNESS = (10, 20)
_FIRST_STEP, _LAST_STEP = 1.0, 0.02
_LEAST_VARIANCE = 1e-6  # A direction with less is a score that is constant, or that other scores add up to.


class HeldOut(NamedTuple):
    """The metric of the lists' first candidates, and of those chosen by weights that the other folds gave."""

    first: float
    reranked: float
    interval: tuple[float, float]  # of the difference, at 95%
    p_value: float


class Tuner:
    """For N candidates in all, one line's after another's.

    Args:
        values: [N, K] each candidate's scores.
        sizes: how many candidates each line has.
        metric: of all N as one corpus. Its `on_sample` then gives the metric of any choice among them.
    """

    def __init__(self, values: np.ndarray, sizes: np.ndarray, metric: Scores) -> None:
        assert metric.on_sample is not None
        self._on_sample, self.title = metric.on_sample, next(iter(metric))
        self._lines, self._firsts = np.arange(len(sizes)).repeat(sizes), sizes.cumsum() - sizes
        means = np.add.reduceat(values, self._firsts) / sizes[:, None]
        self._values = values - means[self._lines]  # Only the differences within a line matter.

    def fit(self, lines: np.ndarray | None = None) -> np.ndarray:
        """[K] the weights for these `lines`, which are a mask, or else for all. The largest is 1 or -1."""
        counted = np.ones(len(self._lines), bool) if lines is None else lines[self._lines]
        axes = _whitening(self._values[counted])
        if not axes.size:
            return np.zeros(self._values.shape[1])
        values = self._values @ axes
        moves = np.concatenate([np.eye(axes.shape[1]), -np.eye(axes.shape[1])])
        # The search starts from the weights that come nearest to the lists' own order, or from an axis that is better.
        ranks = np.arange(len(values)) - self._firsts[self._lines]
        starts = [_unit(one) for one in (-ranks[counted] @ values[counted], *moves) if one.any()]
        point = max(starts, key=lambda one: self._smoothed(_SHARPNESS[0] * values @ one, counted))
        for sharpness in _SHARPNESS:
            step, best = _FIRST_STEP, self._smoothed(sharpness * values @ point, counted)
            while step >= _LAST_STEP:
                near = [_unit(one) for one in point + step * moves if one.any()]
                merits = [self._smoothed(sharpness * values @ one, counted) for one in near]
                if max(merits) > best + 1e-9:
                    point, best = near[int(np.argmax(merits))], max(merits)
                else:
                    step /= 2
        weights = axes @ point
        return weights / np.abs(weights).max()

    def held_out(self) -> HeldOut:
        """Each fold is a run of lines, so that a document seldom lies on both sides."""
        count = len(self._firsts)
        folds, chosen = np.arange(count) * FOLDS // count, self._firsts.copy()
        for fold in range(FOLDS):
            order = np.lexsort((-self._values @ self.fit(folds != fold), self._lines))
            chosen[folds == fold] = order[self._firsts][folds == fold]
        before, after = self._of_choice(self._firsts), self._of_choice(chosen)
        differences = resampled(after, count)[self.title] - resampled(before, count)[self.title]
        p_value = by_resampling(before, [after], count)[0][self.title]
        return HeldOut(before.first, after.first, interval(differences), p_value)

    def _smoothed(self, totals: np.ndarray, counted: np.ndarray) -> float:
        masses = np.exp(totals - np.maximum.reduceat(totals, self._firsts)[self._lines])
        shares = masses / np.add.reduceat(masses, self._firsts)[self._lines]
        return direction(self.title) * self._on_sample(shares * counted)[self.title]

    def _of_choice(self, chosen: np.ndarray) -> Scores:
        """The metric of one candidate for each line."""

        def on_sample(counts: np.ndarray) -> dict[str, float]:
            return self._on_sample(np.bincount(chosen, counts, len(self._lines)))

        return Scores(on_sample(np.ones(len(chosen))), "", on_sample=on_sample)


def _whitening(values: np.ndarray) -> np.ndarray:
    """[K, D] mixtures of the scores that are uncorrelated and have a spread of 1, so that each can be tuned alone."""
    spreads = values.std(0)
    scales = np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 1e-9)
    variances, axes = np.linalg.eigh((values * scales).T @ (values * scales) / len(values))
    kept = variances > _LEAST_VARIANCE
    return scales[:, None] * axes[:, kept] / np.sqrt(variances[kept])


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)
