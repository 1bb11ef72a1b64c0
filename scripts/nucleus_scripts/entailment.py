"""How far a source supports a summary, by an entailment model. It is a scorer for `score`, `sweep` and `rerank`:

    PYTHONPATH=scripts fairseq-nucleus score -i summaries.txt --source articles.txt \\
        --metrics nucleus_scripts.entailment:supported
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from fairseq_nucleus.backports import zip
from fairseq_nucleus.metrics.writing_systems import sentences, words_of_letters

MODEL = "facebook/bart-large-mnli"
EVIDENCE_SENTENCES = 3


def supported(sources: Sequence[str], candidates: Sequence[str]) -> list[float]:
    """The percentage of each summary's sentences that are more likely than not to follow from its source."""
    shares = []
    for source, summary in zip(sources, candidates, strict=True):
        verdicts = [entailment(evidence(source, claim), claim) > 0.5 for claim in sentences(summary) if claim]
        shares.append(100 * fmean(verdicts or [False]))
    return shares


def evidence(source: str, claim: str) -> str:
    """The few sentences that cover most of the claim, in their order. Each adds the most that the others lack."""
    parts, wanted, chosen = sentences(source), _units(claim), []
    for _ in range(EVIDENCE_SENTENCES):
        gains = [len(wanted & _units(part)) for part in parts]
        if not any(gains):
            break
        chosen.append(gains.index(max(gains)))
        wanted -= _units(parts[chosen[-1]])
    return " ".join(parts[place] for place in sorted(chosen))


def _units(text: str) -> set[Any]:
    """Its words, and its pairs of neighbouring words."""
    words = words_of_letters(text.lower())
    return {*words, *zip(words, words[1:], strict=False)}


@lru_cache(None)
@torch.no_grad()
def entailment(premise: str, claim: str) -> float:
    tokenizer, model = _judge()
    logits = model(**tokenizer(premise, claim, truncation=True, return_tensors="pt")).logits[0]
    return float(logits.softmax(0)[model.config.label2id["entailment"]])


@lru_cache(None)
def _judge() -> tuple[Any, Any]:
    return AutoTokenizer.from_pretrained(MODEL), AutoModelForSequenceClassification.from_pretrained(MODEL).eval()
