"""The metrics that a user asked for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import SettingsError
from . import overlap, significance
from .overlap import ROUGE_VARIANTS, Scores
from .significance import Texts

NAMES = ("bleu", "chrf", "rouge")


@dataclass(frozen=True)
class Metrics:
    names: Sequence[str]
    rouge_variant: str = ROUGE_VARIANTS[0]

    @staticmethod
    def add_flags(parser: Any) -> None:
        parser.add_argument("--metrics", nargs="+", choices=NAMES, default=NAMES[:2], help="default: bleu chrf")
        parser.add_argument("--rouge-variant", choices=ROUGE_VARIANTS, help=f"default: {ROUGE_VARIANTS[0]}")

    @classmethod
    def from_flags(cls, args: Any) -> Metrics:
        if args.rouge_variant and "rouge" not in args.metrics:
            raise SettingsError(f"--rouge-variant {args.rouge_variant} needs --metrics rouge")
        return cls(list(dict.fromkeys(args.metrics)), args.rouge_variant or ROUGE_VARIANTS[0])

    def each(self, hypotheses: Texts, references: Texts) -> list[Scores]:
        return [
            overlap.rouge(hypotheses, references, self.rouge_variant)
            if name == "rouge"
            else getattr(overlap, name)(hypotheses, references)
            for name in self.names
        ]

    def score(self, hypotheses: Texts, references: Texts) -> Scores:
        """All of them together. The first is the one to rank by."""
        parts = self.each(hypotheses, references)
        signature = "; ".join(f"{name} {part.signature}" for name, part in zip(self.names, parts, strict=True))
        return Scores({title: score for part in parts for title, score in part.items()}, signature)

    def p_values(self, baseline: Texts, systems: Sequence[Texts], references: Texts) -> list[dict[str, float]]:
        """For each system, by title."""
        parts = [
            significance.by_rouge(self.rouge_variant, baseline, systems, references)
            if name == "rouge"
            else significance.by_sacrebleu(name, baseline, systems, references)
            for name in self.names
        ]
        return [{title: p for part in system for title, p in part.items()} for system in zip(*parts, strict=True)]
