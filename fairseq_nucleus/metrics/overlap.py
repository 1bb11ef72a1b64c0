"""BLEU, chrF and ROUGE. The libraries are imported on use, since every fairseq command loads this module."""

from __future__ import annotations

import re
from collections.abc import Sequence
from importlib.metadata import version
from statistics import fmean
from types import SimpleNamespace
from typing import Any

from ..errors import InputError, NucleusError

ROUGE_VARIANTS = ("stemmed", "unstemmed", "compare-mt")


class Scores(dict[str, float]):
    """By title, with the settings to quote beside them."""

    def __init__(self, scores: dict[str, float], signature: str) -> None:
        super().__init__(scores)
        self.signature = signature


def bleu(hypotheses: Sequence[str], references: Sequence[str]) -> Scores:
    """sacreBLEU's defaults: case-sensitive, 13a."""
    from sacrebleu.metrics import BLEU

    return _by_sacrebleu("BLEU", BLEU(), hypotheses, references)


def chrf(hypotheses: Sequence[str], references: Sequence[str]) -> Scores:
    from sacrebleu.metrics import CHRF

    return _by_sacrebleu("chrF", CHRF(), hypotheses, references)


def _by_sacrebleu(title: str, metric: Any, hypotheses: Sequence[str], references: Sequence[str]) -> Scores:
    _check_counts(hypotheses, references)
    return Scores({title: metric.corpus_score(hypotheses, [references]).score}, str(metric.get_signature()))


def rouge(hypotheses: Sequence[str], references: Sequence[str], variant: str = "stemmed") -> Scores:
    """Mean F1 x 100 of ROUGE-1, ROUGE-2 and ROUGE-L. compare-mt's command line is unstemmed and case-sensitive."""
    try:
        from rouge_score.rouge_scorer import RougeScorer
    except ImportError:
        raise NucleusError("ROUGE needs a library that is missing: pip install rouge-score") from None

    _check_counts(hypotheses, references)
    if variant not in ROUGE_VARIANTS:
        raise InputError(f"the ROUGE variant must be one of {', '.join(ROUGE_VARIANTS)}, got {variant!r}")
    cased = SimpleNamespace(tokenize=re.compile("[A-Za-z0-9]+").findall) if variant == "compare-mt" else None
    scorer = RougeScorer([f"rouge{kind}" for kind in "12L"], use_stemmer=variant == "stemmed", tokenizer=cased)
    scores = [scorer.score(*pair) for pair in zip(references, hypotheses, strict=True)]
    means = {f"ROUGE-{kind}": 100 * fmean(score[f"rouge{kind}"].fmeasure for score in scores) for kind in "12L"}
    return Scores(means, f"measure:f1|variant:{variant}|rouge-score:{version('rouge-score')}")


def _check_counts(hypotheses: Sequence[str], references: Sequence[str]) -> None:
    if len(hypotheses) != len(references) or not references:
        raise InputError(f"cannot score {len(hypotheses):,} hypotheses against {len(references):,} references")
