"""What every metric takes and gives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Dict, Sequence, Union

Texts = Sequence[str]
References = Sequence[Union[str, Sequence[str]]]  # for each line, one or several

_LOWER_IS_BETTER = ("TER",)


class Scores(Dict[str, float]):
    """Figures by their titles, with the settings to quote beside them, and any `curves` along the text.

    `on_sample` gives the same figures for lines that are each counted so many times, as a bootstrap needs.
    """

    def __init__(
        self,
        scores: dict[str, float],
        signature: str,
        curves: dict[str, list[float]] | None = None,
        on_sample: Callable[[Any], dict[str, float]] | None = None,
    ) -> None:
        super().__init__(scores)
        self.signature, self.curves, self.on_sample = signature, curves or {}, on_sample
        self.intervals: dict[str, tuple[float, float]] = {}  # of 95%, where they were asked for
        self.scored: dict[str, list[float]] = {}  # each line's value from a user's scorer, which is costly to repeat

    @property
    def first(self) -> float:
        return next(iter(self.values()))

    @property
    def merit(self) -> float:
        """The first figure, with the sign that makes higher better."""
        return direction(next(iter(self))) * self.first

    def shown(self, title: str, decimals: int = 2) -> str:
        bounds = ", ".join(f"{bound:.{decimals}f}" for bound in self.intervals.get(title, ()))
        return f"{self[title]:.{decimals}f}" + (f" [{bounds}]" if bounds else "")


def direction(title: str) -> int:
    return -1 if title in _LOWER_IS_BETTER else 1


def each_of(references: str | Sequence[str]) -> Sequence[str]:
    return [references] if isinstance(references, str) else references


def ratios(columns: dict[str, Sequence[tuple[float, float]]], signature: str) -> Scores:
    """Each figure is the sum of its lines' numerators over that of their denominators, or 0 without any."""
    import numpy as np

    arrays = {title: np.array(column, float).reshape(-1, 2) for title, column in columns.items()}

    def on_sample(counts: Any) -> dict[str, float]:
        sums = {title: counts @ array for title, array in arrays.items()}
        return {title: float(top / bottom) if bottom else 0.0 for title, (top, bottom) in sums.items()}

    return Scores(on_sample(np.ones(len(next(iter(arrays.values()))))), signature, on_sample=on_sample)


def as_records(scores: Scores, p_values: dict[str, float] | None = None) -> list[dict[str, Any]]:
    """The JSON form of each figure."""
    return [
        {
            "name": title,
            "score": score,
            "signature": scores.signature,
            **({"interval": list(scores.intervals[title])} if title in scores.intervals else {}),
            **({"p_value": p_values[title]} if p_values and title in p_values else {}),
        }
        for title, score in scores.items()
    ]
