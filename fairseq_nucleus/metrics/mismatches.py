"""What would make a score mislead: text that is still in subwords, or is lower-cased or tokenized on one side."""

from __future__ import annotations

import re
from collections.abc import Iterator
from statistics import fmean

from .choice import Metrics
from .overlap import SACREBLEU_TITLES, lacks_spaces
from .scores import References, Texts, each_of

_TOKENIZED = re.compile(r" [.,]( |$)|&(apos|quot);|@-@")
_MOST, _FEW = 0.5, 0.1  # of the lines
_PIECE_MARK = "\u2581"
# Each kind's mark, and the share of the lines that must have it. SentencePiece marks every word, and the others only
# those that they split.
_SUBWORD_MARKS = {
    "sentencepiece": (re.compile(rf"(?:^| ){_PIECE_MARK}"), _MOST),
    "subword-nmt": (re.compile(r"(?<=[^\s@])@@(?: |$)"), _FEW),
    "wordpiece": (re.compile(r"(?<=\S) ##(?=\w)"), _FEW),
}


def subword_kind(texts: Texts) -> str | None:
    """The tokenizer whose pieces they still are, if any."""
    written = [text for text in texts if text]
    for kind, (mark, least) in _SUBWORD_MARKS.items():
        if sum(bool(mark.search(text)) for text in written) > least * len(written):
            return kind
    return None


def joined(text: str, kind: str) -> str:
    """As fairseq's --post-process joins subwords."""
    if kind == "sentencepiece":
        return text.replace(" ", "").replace(_PIECE_MARK, " ").strip()
    return _SUBWORD_MARKS[kind][0].sub("", text)


def mismatches(metrics: Metrics, outputs: Texts, references: References) -> Iterator[str]:
    """What makes these scores misleading, each as a sentence that names its remedy."""
    if subword_kind(outputs):
        yield "the outputs are still split into subwords: decode them with --post-process"
    if not metrics.among(*SACREBLEU_TITLES, "mauve"):  # ROUGE ignores punctuation.
        return
    firsts = [each_of(line)[0] for line in references]
    if metrics.among("chrf++") and lacks_spaces(references):
        yield "chrF++ takes whole phrases for words in a script without spaces: use --metrics chrf"
    flags = []
    if metrics.among("bleu") and not metrics.lowercase:
        flags.append("--lowercase")
    if metrics.among("chrf", "chrf++") and not metrics.chrf_lowercase:
        flags.append("--chrf-lowercase")
    for these, texts, those, others in (
        ("outputs", outputs, "references", firsts),
        ("references", firsts, "outputs", outputs),
    ):
        is_lower_cased = fmean(map(str.islower, texts)) > _MOST and _share_with_capitals(texts) < _FEW
        if flags and is_lower_cased and _share_with_capitals(others) > _MOST:
            yield f"the {these} are lower-cased and the {those} are not: add {' '.join(flags)}"
        if _share_tokenized(texts) > _MOST and _share_tokenized(others) < _FEW:
            yield f"the {these} look tokenized and the {those} do not: detokenize them (sacremoses detokenize)"


def _share_with_capitals(texts: Texts) -> float:
    return fmean(text != text.lower() for text in texts)


def _share_tokenized(texts: Texts) -> float:
    return fmean(bool(_TOKENIZED.search(text)) for text in texts)
