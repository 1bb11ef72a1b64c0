"""Signs that a score will not mean what its reader takes it for."""

from __future__ import annotations

import re
from collections.abc import Iterator
from statistics import fmean

from .choice import Metrics
from .scores import References, Texts, each_of
from .writing_systems import unspaced_share

_TOKENIZED = re.compile(r" [.,]( |$)|&(apos|quot);|@-@")
_MOST, _FEW = 0.5, 0.1  # of the lines


def mismatches(metrics: Metrics, outputs: Texts, references: References) -> Iterator[str]:
    if split := sum("\u2581" in text or "@@ " in text for text in outputs):
        yield f"{split:,} outputs still hold subword marks: was fairseq-generate given --post-process?"
    if not metrics.of_references:
        return
    firsts = [each_of(own)[0] for own in references]
    if unspaced_share(firsts) > _MOST:
        if "bleu" in metrics.names and metrics.tokenize in (None, "13a", "intl", "none"):
            yield (
                "the references are in a script without spaces, so this BLEU counts whole phrases as words: "
                "add --tokenize zh, ja-mecab or char, or give --target-lang"
            )
        for name in metrics.among("ter", "chrf++"):
            yield f"the references are in a script without spaces, so {name} counts whole phrases as words"
    is_cased = {"bleu": not metrics.lowercase, **dict.fromkeys(("chrf", "chrf++"), not metrics.chrf_lowercase)}
    with_capitals = [fmean(text != text.lower() for text in texts) for texts in (outputs, firsts)]
    if any(is_cased.get(name) for name in metrics.names) and min(with_capitals) < _FEW and max(with_capitals) > _MOST:
        lower, other = _order(with_capitals[0] < _FEW)
        yield f"the {lower} are lower-cased and the {other} are not: add --lowercase and --chrf-lowercase"
    tokenized = [fmean(bool(_TOKENIZED.search(text)) for text in texts) for texts in (outputs, firsts)]
    if min(tokenized) < _FEW and max(tokenized) > _MOST:
        these, other = _order(tokenized[0] > _MOST)
        yield f"the {these} look tokenized and the {other} do not: score detokenized text against raw references"


def _order(outputs_first: bool) -> tuple[str, str]:
    return ("outputs", "references") if outputs_first else ("references", "outputs")
