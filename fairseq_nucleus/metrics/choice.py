"""The metrics that a user asked for. The parsers import this, so numpy and torch load only on use."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from ..errors import SettingsError
from ..settings.flags import add_flags
from ..settings.group import Settings
from ..settings.option import Option, need
from . import overlap, words
from .overlap import RougeVariant
from .scores import Scores, Texts

if TYPE_CHECKING:
    from .reading import Continuations

OVERLAP = ("bleu", "chrf", "rouge")
OF_WORDS = ("diversity", "length")
OF_THE_MODEL = ("greedy-ratio", "sr")
OF_PROMPTS = (*OF_THE_MODEL, "coherence")
NAMES = (*OVERLAP, *OF_WORDS, *OF_PROMPTS, "mauve")
MAUVE_MODEL = "openai-community/gpt2-large"  # the library's own default
_OPTIONS = {"rouge_variant": "rouge", "scorer": "coherence", "mauve_model": "mauve"}


@dataclass(frozen=True)
class Metrics(Settings):
    title = "metrics"

    names: Sequence[str]
    rouge_variant: Annotated[RougeVariant, Option("how ROUGE matches words")] = "stemmed"
    scorer: Annotated[
        str, Option("for coherence: a causal model of transformers', or the one that wrote", metavar="MODEL")
    ] = ""
    mauve_model: Annotated[str, Option("gives MAUVE its features", metavar="MODEL")] = MAUVE_MODEL

    @staticmethod
    def add_flags(parser: Any, default: str) -> None:
        text = f"of {', '.join(NAMES)} (default: {default})"
        parser.add_argument("--metrics", nargs="+", choices=NAMES, metavar="NAME", help=text)
        add_flags(parser, Metrics.sections())

    @classmethod
    def from_flags(cls, args: Any, continues: bool = False) -> Metrics:
        names = list(dict.fromkeys(args.metrics or ((*OF_WORDS, *OF_THE_MODEL) if continues else OVERLAP[:2])))
        asked = {option: value for option in _OPTIONS if (value := getattr(args, option, None)) is not None}
        for option, value in asked.items():
            if _OPTIONS[option] not in names:
                need(f"--metrics {_OPTIONS[option]}", {option: value})
        if "coherence" in names and not args.scorer:
            raise SettingsError("--metrics coherence needs --scorer: the paper's is facebook/opt-2.7b")
        return cls(names, **asked)

    def among(self, *names: str) -> list[str]:
        return [name for name in self.names if name in names]

    @property
    def of_references(self) -> list[str]:
        return self.among(*OVERLAP, "mauve")

    @property
    def of_models(self) -> list[str]:
        return self.among(*OF_PROMPTS, "mauve")

    def check_available(self, writer: str) -> None:
        """So that a missing library or model shows before hours of decoding."""
        from . import distribution, reading

        Metrics(self.among(*OVERLAP), self.rouge_variant).each(["a"], ["a"])
        if "mauve" in self.names:
            distribution.library()
            reading.from_pretrained("AutoConfig", self.mauve_model)
        if self.scorer not in ("", writer):
            reading.from_pretrained("AutoConfig", self.scorer)

    def each(self, hypotheses: Texts, references: Texts, context: Continuations | None = None) -> list[Scores]:
        return [self._one(name, hypotheses, references, context) for name in self.names]

    def _one(self, name: str, hypotheses: Texts, references: Texts, context: Any) -> Scores:
        if name == "rouge":
            return overlap.rouge(hypotheses, references, self.rouge_variant)
        if name in OVERLAP:
            return getattr(overlap, name)(hypotheses, references)
        if name in OF_WORDS:
            return getattr(words, name)(hypotheses)
        from . import distribution, likelihood, reading

        if name == "mauve":
            return distribution.mauve(hypotheses, references, reading.hugging_face_model(self.mauve_model, context.cpu))
        if name == "coherence":
            return likelihood.coherence(context.by(self.scorer), self.scorer)
        measure = likelihood.self_reinforcement if name == "sr" else likelihood.greedy_ratio
        return measure(context.by_model, context.model.name)

    def score(self, hypotheses: Texts, references: Texts, context: Continuations | None = None) -> Scores:
        """All of them together. The first is the one to rank by."""
        parts = self.each(hypotheses, references, context)
        signature = "; ".join(f"{name} {part.signature}" for name, part in zip(self.names, parts, strict=True))
        curves = {title: curve for part in parts for title, curve in part.curves.items()}
        return Scores({title: score for part in parts for title, score in part.items()}, signature, curves)

    def p_values(self, baseline: Texts, systems: Sequence[Texts], references: Texts) -> list[dict[str, float]]:
        """For each system, by title, of the metrics that have a test."""
        from . import significance

        parts = [
            significance.by_rouge(self.rouge_variant, baseline, systems, references)
            if name == "rouge"
            else significance.by_sacrebleu(name, baseline, systems, references)
            for name in self.among(*OVERLAP)
        ]
        return [{title: p for part in parts for title, p in part[place].items()} for place in range(len(systems))]
