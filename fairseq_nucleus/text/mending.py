"""An output with a fault is decoded again, by the means that fits. The new text stays only if it is better."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Callable, NamedTuple

from ..metrics.suspects import UNKNOWN, faults, mistyped_number, omission_fault
from ..metrics.writing_systems import size
from .in_parts import in_parts
from .pipeline import Pipeline
from .records import Record, Retry
from .second_tries import Remedy, remedy_for
from .sources import SourceLine
from .unknown_tokens import with_another_word, with_letters, with_source_words
from .work import Align, FailedTry, Work

Translate = Callable[..., Work[Record]]  # from a source, and any `remedy` and `least` of its `Decode`

# A translation has about this many letters for each of an English text's. Other languages count as `_USUAL_LENGTH`.
_LENGTHS, _USUAL_LENGTH = {"en": 1.0, "fr": 1.14, "de": 1.2}, 1.07
_MENDED_IN_PARTS = ("loop", "omitted", "short", "copied")
_LEAST_SHORTFALL = 6  # letters. Aligning every output would take a quarter as long as decoding it.


class Means(NamedTuple):
    name: str
    fault: str  # the kind that it mends
    work: Work[Record | None]


def mended(pipeline: Pipeline, source: SourceLine, translate: Translate, is_streamed: bool) -> Work[Record]:
    """The first output, or a better one. Its warnings hold any omission, which only the model can tell."""
    first = best = yield from _checked(pipeline, source, (yield from translate(source)))
    tried: set[str] = set()
    retry = None
    while left := [one for one in _means(pipeline, source, best, translate, is_streamed) if one.name not in tried]:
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
    judged = source.input._replace(unknown=())
    return {fault["kind"] for fault in [*faults(judged, record.text, record.trace), *record.warnings]}


def _means(
    pipeline: Pipeline, source: SourceLine, record: Record, translate: Translate, is_streamed: bool
) -> list[Means]:
    """In the order in which to try them. A stream has given text away, so it gets only those that add to that."""
    settings, found = pipeline.settings_for(source.task), []
    remedy = remedy_for(record, source.input, settings, pipeline.conventions.continues, is_streamed)
    if remedy is not None:
        found.append(Means(*remedy.value, _second_try(pipeline, source, record, remedy, translate)))
    if not (settings.by_default.mends and record.text.strip()):
        return found
    kinds = _kinds(source, record) if source.input.is_translated or UNKNOWN in record.text else set()
    if not is_streamed and source.input.is_translated:
        of_parts = [kind for kind in _MENDED_IN_PARTS if kind in kinds]
        if of_parts and settings.may_split and (settings.by_default.retries or "loop" not in kinds):
            found.append(Means("parts", of_parts[0], in_parts(pipeline, source, record, translate)))
        if "number" in kinds:
            found.append(Means("number", "number", _with_number(pipeline, source, record, translate)))
    if "unknown" in kinds:
        if not is_streamed:
            found.append(Means("source", "unknown", with_source_words(pipeline, source, record)))
        found.append(Means("letter", "unknown", with_letters(pipeline, source, record)))
        if not is_streamed:
            found.append(Means("word", "unknown", with_another_word(pipeline, source, record)))
    return found


def _second_try(
    pipeline: Pipeline, source: SourceLine, record: Record, remedy: Remedy, translate: Translate
) -> Work[Record | None]:
    if remedy is not Remedy.MINIMUM_LENGTH:
        return (yield from translate(source, remedy))
    # Without a minimum, a translation would be one word. It gets half of its source's length.
    of_source = len(pipeline.conventions.source.tokens_of(source.input.text)) // 2 if source.input.is_translated else 0
    return (yield from translate(source, least=max(record.tokens_written + 1, of_source)))


def _with_number(pipeline: Pipeline, source: SourceLine, record: Record, translate: Translate) -> Work[Record | None]:
    """The output is forced up to the right number, and the model goes on from there."""
    found = mistyped_number(source.input.text, record.text)
    forced = found and pipeline.beginning_with(source, record.text[: found[0]] + found[1])
    return (yield from translate(forced)) if forced else None


def _checked(pipeline: Pipeline, source: SourceLine, record: Record, always: bool = False) -> Work[Record]:
    """With a warning, if a stretch of the source is not translated. Only a rather short output is aligned for that."""
    judged = source.input
    if not (pipeline.settings.by_default.finds_omissions and judged.is_translated) or judged.is_truncated:
        return record
    ours, theirs = (_LENGTHS.get(language or "", _USUAL_LENGTH) for language in pipeline.languages(source))
    if size(judged.text) - size(record.text) * ours / theirs < _LEAST_SHORTFALL and not always:
        return record
    alignment = yield Align(source, record.text, record.nbest[0].token_ids)
    span = alignment.omission() if alignment and record.text.strip() else None
    return replace(record, warnings=[omission_fault(judged.text[slice(*span)])] if span else [])
