"""BLEU, chrF and ROUGE. The libraries are imported on use, since every fairseq command loads this module."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from importlib.metadata import version
from statistics import fmean
from types import SimpleNamespace
from typing import Any, Literal, get_args

from ..errors import InputError
from ..extras import import_extra
from .scores import Scores

RougeVariant = Literal["stemmed", "unstemmed", "compare-mt"]
ROUGE_VARIANTS = get_args(RougeVariant)
_CACHED_PAIRS = 200_000  # a sweep's cells agree on most sentences


def sacrebleu_metric(name: str) -> tuple[str, Any]:
    """Its title, and the metric with sacreBLEU's defaults: case-sensitive, and 13a for BLEU."""
    from sacrebleu.metrics import BLEU, CHRF

    return ("BLEU", BLEU()) if name == "bleu" else ("chrF", CHRF())


def bleu(hypotheses: Sequence[str], references: Sequence[str]) -> Scores:
    return _by_sacrebleu(*sacrebleu_metric("bleu"), hypotheses, references)


def chrf(hypotheses: Sequence[str], references: Sequence[str]) -> Scores:
    return _by_sacrebleu(*sacrebleu_metric("chrf"), hypotheses, references)


def _by_sacrebleu(title: str, metric: Any, hypotheses: Sequence[str], references: Sequence[str]) -> Scores:
    _check_counts(hypotheses, references)
    return Scores({title: metric.corpus_score(hypotheses, [references]).score}, str(metric.get_signature()))


def rouge(hypotheses: Sequence[str], references: Sequence[str], variant: str = "stemmed") -> Scores:
    """Mean F1 x 100 of ROUGE-1, ROUGE-2 and ROUGE-L. compare-mt's command line is unstemmed and case-sensitive."""
    means = {title: fmean(each) for title, each in rouge_of_each(hypotheses, references, variant).items()}
    return Scores(means, f"measure:f1|variant:{variant}|rouge-score:{version('rouge-score')}")


def rouge_of_each(hypotheses: Sequence[str], references: Sequence[str], variant: str) -> dict[str, list[float]]:
    _check_counts(hypotheses, references)
    scores = list(map(_rouge_scorer(variant), references, hypotheses))
    return {f"ROUGE-{kind}": [100 * score[f"rouge{kind}"].fmeasure for score in scores] for kind in "12L"}


@cache
def _rouge_scorer(variant: str) -> Callable[[str, str], Any]:
    if variant not in ROUGE_VARIANTS:
        raise InputError(f"the ROUGE variant must be one of {', '.join(ROUGE_VARIANTS)}, got {variant!r}")
    cased = SimpleNamespace(tokenize=re.compile("[A-Za-z0-9]+").findall) if variant == "compare-mt" else None
    scorer = import_extra("rouge_score.rouge_scorer", "ROUGE", "rouge-score").RougeScorer(
        [f"rouge{kind}" for kind in "12L"], use_stemmer=variant == "stemmed", tokenizer=cased
    )
    return lru_cache(_CACHED_PAIRS)(scorer.score)


def _check_counts(hypotheses: Sequence[str], references: Sequence[str]) -> None:
    if len(hypotheses) != len(references) or not references:
        raise InputError(f"cannot score {len(hypotheses):,} hypotheses against {len(references):,} references")
