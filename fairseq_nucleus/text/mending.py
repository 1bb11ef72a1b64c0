"""An output with a fault is decoded again, by the means that fits. The new text stays only if it is better."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ..metrics.suspects import UNKNOWN, faults, mistyped_number, omission_fault, omissions
from ..metrics.writing_systems import size
from ..settings.decode import DecodeSettings
from .in_parts import in_parts
from .pipeline import Pipeline
from .records import Record, Retry
from .second_tries import Remedy, remedy_for
from .sources import SourceLine
from .terms import with_terms
from .unknown_tokens import with_another_word, with_letters, with_source_words
from .work import Align, Choose, Decode, FailedTry, Work

# A translation has about this many letters for each of an English text's. Other languages count as `_USUAL_LENGTH`.
_LENGTHS, _USUAL_LENGTH = {"en": 1.0, "fr": 1.14, "de": 1.2}, 1.07
_MENDED_IN_PARTS = ("loop", "omitted", "short", "copied")
_LEAST_SHORTFALL = 6  # letters. Aligning every output would take a quarter as long as decoding it.


class Means(NamedTuple):
    name: str
    fault: str  # the kind that it mends
    work: Work[Record | None]


def _translated(pipeline: Pipeline, source: SourceLine, remedy: Remedy | None = None, least: int = 0) -> Work[Record]:
    record = yield from with_terms(pipeline, Decode(source, remedy, least))
    return record if pipeline.chooser is None else (yield Choose(source, record))


def mended(pipeline: Pipeline, source: SourceLine, is_streamed: bool) -> Work[Record]:
    """The first output, or a better one. If the run `checks_outputs`, its warnings have all of its faults."""
    first = best = yield from _checked(pipeline, source, (yield from _translated(pipeline, source)))
    tried: set[str] = set()
    retry = None
    while left := [one for one in _means(pipeline, source, best, is_streamed) if one.name not in tried]:
        name, fault, work = left[0]
        tried.add(name)
        other = None
        with suppress(FailedTry):
            other = yield from work
        if other is None:
            retry = retry or Retry(False, 1.0, None, fault, name)
            continue
        other = yield from _checked(pipeline, source, other, always=fault == "omitted")
        penalty = pipeline.penalty_under(source, Remedy.PENALTY if name == "penalty" else None)
        if _is_better(pipeline, source, other, best, fault):
            best, retry = other, Retry(True, penalty, first.text, fault, name)
        elif best is first:
            retry = Retry(False, penalty, other.text, fault, name)
    return replace(best, retry=retry)


def _is_better(pipeline: Pipeline, source: SourceLine, new: Record, old: Record, fault: str) -> bool:
    """The fault must be gone, and no other have come. Only an empty output gives way to any text that is no loop."""
    if pipeline.bans and pipeline.bans.first_in(new.text):
        return False
    kinds = _kinds(source, new)
    return kinds.isdisjoint(("empty", "loop")) if fault == "empty" else kinds <= _kinds(source, old) - {fault}


def _kinds(source: SourceLine, record: Record) -> set[str]:
    """Here "unknown" means an <unk> in the output, which can be mended whatever the source has."""
    kinds = {fault["kind"] for fault in record.warnings}
    return kinds if UNKNOWN in record.text and UNKNOWN not in source.input.text else kinds - {"unknown"}


def _means(pipeline: Pipeline, source: SourceLine, record: Record, is_streamed: bool) -> list[Means]:
    """In the order in which to try them. A stream has given text away, so it gets only those that add to that."""
    settings, found = pipeline.settings_for(source.task), []
    may_repeat = pipeline.conventions.continues and not pipeline.conventions.translates
    remedy = remedy_for(record, source.input, settings, may_repeat, is_streamed)
    if remedy is not None:
        found.append(Means(*remedy.value, _second_try(pipeline, source, record, remedy)))
    if not (settings.by_default.mends and record.text.strip()):
        return found
    kinds = _kinds(source, record)
    if not is_streamed and source.input.is_translated:
        of_parts = [kind for kind in _MENDED_IN_PARTS if kind in kinds]
        if of_parts and settings.may_split and (settings.by_default.retries or "loop" not in kinds):
            found.append(
                Means("parts", of_parts[0], in_parts(pipeline, source, record, partial(_translated, pipeline)))
            )
        if "number" in kinds:
            found.append(Means("number", "number", _with_number(pipeline, source, record)))
    if "unknown" in kinds:
        if not is_streamed:
            found.append(Means("source", "unknown", with_source_words(pipeline, source, record)))
        found.append(Means("letter", "unknown", with_letters(pipeline, source, record)))
        if not is_streamed:
            found.append(Means("word", "unknown", with_another_word(pipeline, source, record)))
    return found


def _second_try(pipeline: Pipeline, source: SourceLine, record: Record, remedy: Remedy) -> Work[Record | None]:
    if remedy is not Remedy.MINIMUM_LENGTH:
        return (yield from _translated(pipeline, source, remedy))
    # Without a minimum, a translation would be one word. It gets half of its source's length.
    of_source = len(pipeline.conventions.source.tokens_of(source.input.text)) // 2 if source.input.is_translated else 0
    return (yield from _translated(pipeline, source, least=max(record.tokens_written + 1, of_source)))


def _with_number(pipeline: Pipeline, source: SourceLine, record: Record) -> Work[Record | None]:
    """The output is forced up to the right number, and the model goes on from there."""
    found = mistyped_number(source.input.text, record.text)
    forced = found and pipeline.beginning_with(source, record.text[: found[0]] + found[1])
    return (yield from _translated(pipeline, forced)) if forced else None


def _checked(pipeline: Pipeline, source: SourceLine, record: Record, always: bool = False) -> Work[Record]:
    """With its warnings. Only a rather short output is aligned, to find a stretch of the source that it leaves out."""
    judged, settings, omitted = source.input, pipeline.settings, omissions(record.warnings)
    if not checks_outputs(settings):
        return record
    if settings.by_default.finds_omissions and judged.is_translated and not judged.is_truncated:
        ours, theirs = (_LENGTHS.get(language or "", _USUAL_LENGTH) for language in pipeline.languages(source))
        if always or size(judged.text) - size(record.text) * ours / theirs >= _LEAST_SHORTFALL:
            alignment = yield Align(source, record.text, record.nbest[0].token_ids)
            span = alignment.omission() if alignment and record.text.strip() else None
            omitted = [omission_fault(judged.text[slice(*span)])] if span else []
    return replace(record, warnings=[*faults(judged, record.text, record.trace), *omitted])


def checks_outputs(settings: DecodeSettings) -> bool:
    """Where a search is only measured, the time for that would count as the search's."""
    return settings.by_default.apply or settings.output.retry_loops
