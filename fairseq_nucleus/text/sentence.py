"""All the work on one sentence, in its order: decoding, mending, putting its tags back, and listing its words."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from ..alignment.elements import dropped
from ..metrics.suspects import omission_fault
from .mending import mended
from .pipeline import Pipeline
from .records import Record
from .sources import SourceLine
from .terms import with_terms
from .work import Align, ListWords, Work


def work_on(pipeline: Pipeline, source: SourceLine, is_streamed: bool) -> Work[Record]:
    if pipeline.settings.by_default.apply:  # Aligning an output then need not encode its source again.
        source = source._replace(encodings={})
    translated = partial(with_terms, pipeline)
    record = yield from mended(pipeline, source, translated, is_streamed)
    if source.markup is not None:
        tagged = yield from _with_tags(source, record)
        if tagged is None:  # The model then reads a stand-in for each tag, as for any placeholder.
            source = pipeline.reworded(source, source.markup.written)
            tagged = yield from mended(pipeline, source, translated, is_streamed)
        record = tagged
    if pipeline.settings.output.words:
        words, tokens = yield ListWords(source, record.text, record.nbest[0].token_ids)
        record = replace(record, words=words, tokens=tokens)
    return record


def _with_tags(source: SourceLine, record: Record) -> Work[Record | None]:
    """None if the tags find no places. An element of the best output whose content is dropped counts as omitted."""
    markup, nbest, alignments = source.markup, [], []
    assert markup is not None
    for entry in record.nbest:
        alignments.append((yield Align(source, entry.text, entry.token_ids)) if markup.needs_alignment else None)
        if (text := markup.put_back(entry.text, alignments[-1])) is None:
            return None
        nbest.append(replace(entry, text=text))
    if alignments[0] and (lost := next(dropped(markup.elements, alignments[0]), None)):
        record = replace(record, warnings=record.warnings or [omission_fault(markup.plain[lost.start : lost.stop])])
    return replace(record, text=nbest[0].text, nbest=nbest)
