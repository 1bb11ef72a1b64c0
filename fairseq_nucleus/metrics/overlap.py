"""BLEU and ROUGE. The libraries are imported on use, since every fairseq command loads this module."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean

from ..errors import InputError, NucleusError


def bleu(hypotheses: Sequence[str], references: Sequence[str]) -> dict[str, float]:
    """sacreBLEU's defaults: case-sensitive, 13a."""
    from sacrebleu.metrics import BLEU

    _check_counts(hypotheses, references)
    return {"BLEU": BLEU().corpus_score(hypotheses, [references]).score}


def rouge(hypotheses: Sequence[str], references: Sequence[str], stem: bool = True) -> dict[str, float]:
    """Mean F1 x 100 of ROUGE-1, ROUGE-2 and ROUGE-L."""
    try:
        from rouge_score.rouge_scorer import RougeScorer
    except ImportError:
        raise NucleusError("ROUGE needs a library that is missing: pip install rouge-score") from None

    _check_counts(hypotheses, references)
    scorer = RougeScorer([f"rouge{kind}" for kind in "12L"], use_stemmer=stem)
    scores = [scorer.score(*pair) for pair in zip(references, hypotheses, strict=True)]
    return {f"ROUGE-{kind}": 100 * fmean(score[f"rouge{kind}"].fmeasure for score in scores) for kind in "12L"}


def _check_counts(hypotheses: Sequence[str], references: Sequence[str]) -> None:
    if len(hypotheses) != len(references) or not references:
        raise InputError(f"cannot score {len(hypotheses):,} hypotheses against {len(references):,} references")
