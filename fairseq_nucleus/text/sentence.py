"""All the work on one sentence, in its order: decoding, mending, putting its tags back, and listing its words."""

from __future__ import annotations

from dataclasses import replace

from ..alignment.elements import dropped
from ..metrics.suspects import Input, faults, omission_fault, omissions
from .mending import mended
from .pipeline import Pipeline
from .records import Record
from .sources import SourceLine
from .work import Align, ListWords, Work


def work_on(pipeline: Pipeline, source: SourceLine, is_streamed: bool) -> Work[Record]:
    if pipeline.settings.by_default.apply:  # Aligning an output then need not encode its source again.
        source = source._replace(encodings={})
    record = yield from mended(pipeline, source, is_streamed)
    if source.markup is not None:
        original, tagged = source, (yield from _with_tags(source, record))
        if tagged is None:  # The model then reads a stand-in for each tag, as for any placeholder.
            source = pipeline.reworded(source, source.markup.written)
            tagged = yield from mended(pipeline, source, is_streamed)
        record = judged(original, tagged)
    if pipeline.settings.output.words:
        words, tokens = yield ListWords(source, record.text, record.nbest[0].token_ids)
        record = replace(record, words=words, tokens=tokens)
    return record


def judged(source: SourceLine, record: Record) -> Record:
    """With the warnings for its finished text. It keeps any omission, which only the model can tell."""
    markup = source.markup
    found = faults(source.input, markup.without_tags(record.text) if markup else record.text, record.trace)
    if markup and not any(fault["kind"] == "term" for fault in found):  # Stand-ins may have lost a tag.
        of_tags = faults(Input(markup.written, kept=markup.tags), record.text, {})
        found += [fault for fault in of_tags if fault["kind"] == "term"]
    return replace(record, warnings=[*found, *omissions(record.warnings)])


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
        omitted = omissions(record.warnings) or [omission_fault(markup.plain[lost.start : lost.stop])]
        record = replace(record, warnings=omitted)
    return replace(record, text=nbest[0].text, nbest=nbest)
