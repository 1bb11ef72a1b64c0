"""What every metric takes and gives."""

from __future__ import annotations

from collections.abc import Sequence

Texts = Sequence[str]


class Scores(dict[str, float]):
    """By title, with the settings to quote beside them, and any `curves` along the text."""

    def __init__(self, scores: dict[str, float], signature: str, curves: dict[str, list[float]] | None = None) -> None:
        super().__init__(scores)
        self.signature, self.curves = signature, curves or {}

    @property
    def first(self) -> float:
        return next(iter(self.values()))
