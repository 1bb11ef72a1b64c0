"""A sentence that the model drops a part of, copies or loops on is translated clause by clause."""

from __future__ import annotations

from collections.abc import Callable
from statistics import fmean

from ..backports import zip
from ..metrics.suspects import faults, omissions
from ..metrics.writing_systems import compiled, gap_after, words_of_letters
from .pipeline import Pipeline
from .placeholders import masked
from .records import Record
from .sources import SourceLine
from .work import Align, Choose, Rescore, Work

_LEAST_WORDS = 3  # of a part
_MOST_LOSS = 0.1  # in nats a token
# Where a clause ends, from the surest place to the least. A quotation mark stays with the words that it touches.
_ENDS = (
    r"""(?:(?:[!?;:]|(?<=\p{Ll}{4})\.)["'\u201d\u2019\u00bb)]*+|\s[-\u2013\u2014]{1,2}|,["\u201d])\s++|[\u3002\uff1b]""",
    r",\s++|\uff0c",
)
_FINAL_MARKS = ".,;:\u3002\uff0c"


def in_parts(
    pipeline: Pipeline, source: SourceLine, record: Record, translate: Callable[[SourceLine], Work[Record]]
) -> Work[Record | None]:
    """The `record` is the faulty one."""
    text, trace, omits = source.input.text, record.trace or {}, bool(omissions(record.warnings))
    alignment = (yield Align(source, record.text, record.nbest[0].token_ids)) if omits else None
    cut = _cut_near(text, (alignment and alignment.omission()) or (len(text) // 2, len(text) // 2))
    if cut is None or source.constraints.beginning:
        return None
    parts, outputs = (text[:cut].rstrip(), text[cut:]), []
    for part in parts:
        line = pipeline.reworded(source, part)
        found = yield from translate(line)
        is_copy = words_of_letters(found.text) == words_of_letters(part)  # A short one would hide in the whole.
        if is_copy or faults(line.input._replace(unknown=()), found.text, found.trace):
            return None
        outputs.append(found.text)
    joined = _joined(*parts, *outputs)
    tokens = pipeline.tokens_of_output(source, joined)
    if len(tokens) > trace["limit"] or _copied_pairs(text, joined) - _copied_pairs(text, record.text):
        return None
    old, new = yield Rescore(source, [pipeline.tokens_of_output(source, record.text), tokens])
    # Parts that do not fit together are unlikely as a whole. A loop or a copy is too likely to compare with.
    if omits and fmean(new) < fmean(old) - _MOST_LOSS:
        return None
    entry = pipeline.entry_of(joined, tokens, new)
    trace = {**trace, "length": len(tokens) - 1, "model_score": entry.model_score, "exact": None}
    whole = Record(text=joined, score=entry.score, nbest=[entry], trace=trace)
    return whole if pipeline.chooser is None else (yield Choose(source, whole))


def _copied_pairs(source: str, output: str) -> set[tuple[str, str]]:
    """The neighbouring words that both have, other than names and numbers."""
    each = (words_of_letters(masked(text)) for text in (source, output))
    theirs, ours = (
        {pair for pair in zip(words, words[1:], strict=False) if all(map(str.islower, pair))} for words in each
    )
    return theirs & ours


def _cut_near(text: str, omitted: tuple[int, int]) -> int | None:
    """The end of a clause that is nearest to either edge of the `omitted` span, apart from the text's own ends."""
    plain = masked(text, "W")
    edges = [edge for edge in omitted if any(map(str.isalnum, text[:edge])) and any(map(str.isalnum, text[edge:]))]
    cuts = [
        (min(abs(found.end() - edge) for edge in edges or omitted) + 10 * rank, found.end())
        for rank, pattern in enumerate(_ENDS)
        for found in compiled(pattern).finditer(plain)
    ]
    for _, cut in sorted(cuts):
        if min(len(words_of_letters(part)) for part in (text[:cut], text[cut:])) >= _LEAST_WORDS:
            return cut
    return None


def _joined(first_source: str, second_source: str, first: str, second: str) -> str:
    """A model makes a whole sentence of each part, with a full stop and a capital that the source does not have."""
    if first_source[-1] in _FINAL_MARKS and not first.endswith(first_source[-1]) and first_source[-1].isascii():
        first = first.rstrip(_FINAL_MARKS + " ") + first_source[-1]
    word = words_of_letters(second)[:1]
    if second_source[0].islower() and word and word[0] not in second_source and word[0][1:] == word[0][1:].lower():
        second = second[0].lower() + second[1:]
    return first + gap_after(first) + second
