"""A term takes the place of the words that translated its source, and the rest of the sentence survives.

There are two means, and the model's score decides between them. The term's form is spliced into the free output in
place of the aligned words. Or it is written into the source, and the model builds its sentence around it.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from difflib import SequenceMatcher
from typing import NamedTuple

from ..alignment.links import WordAlignment
from ..alignment.spans import Span
from ..backports import zip
from ..metrics.phrases import Glossary, Phrases, Term, Text
from ..metrics.suspects import UNKNOWN, faults
from ..metrics.writing_systems import size, words_of_letters
from ..rules.stops import Stops
from .agreement import Choice, likeliest, with_fitting_articles, without_article
from .pipeline import Pipeline
from .placeholders import stand_ins_of
from .records import NbestEntry, Record
from .sources import SourceLine
from .work import Align, Decode, FailedTry, Rescore, Work

_NEARLY_SAME = 0.8  # how like a form is to the words that it replaces
_LEAST_KEPT = 0.4  # of the free output's other words, by their letters
_LEAST_LENGTH = 0.8  # of the free output's, once its words are replaced by the forms
_LEAST_SHARE = 0.35  # of a word's attention
_MOST_WORDS_MORE = 3  # that a form replaces than the source term has
_ELISION = re.compile(r"['\u2019](?!s\b)\w")
_NEXT_WORD = re.compile(r"\s*\S{1,20}")
_HIDDEN = "\N{OBJECT REPLACEMENT CHARACTER}"


class Place(NamedTuple):
    """One occurrence of a term that an output lacks."""

    term: Term
    in_source: Span
    in_output: Span | None  # the words that translate it, if any do
    form: str
    likeness: float  # of the form to those words, from 0 to 1


def with_terms(pipeline: Pipeline, guided: Decode) -> Work[Record]:
    """The source's translation. If a term cannot be put in its place, the output lacks it."""
    source = guided.source
    if not (source.input.terms and source.input.is_translated and _may_rewrite(pipeline, source)):
        return (yield guided)
    free = record = yield _without_terms(guided, source)
    if any(_lacking(source, entry.text) for entry in free.nbest):
        alignment = yield Align(source, free.text, free.nbest[0].token_ids)
        if alignment is None:
            return (yield guided)
        record = yield from _placed(pipeline, guided, free, alignment)
    trace = {"guided": False, **(record.trace or {})}
    trace["unmet"] = [*(term.source for term in _lacking(source, record.text)), *trace.get("unmet", ())]
    return replace(record, trace=trace)


def _placed(pipeline: Pipeline, guided: Decode, free: Record, alignment: WordAlignment) -> Work[Record]:
    source, results = guided.source, []
    places, tries = (yield from _places(pipeline, source, alignment)), [(source, free)]
    with suppress(FailedTry):
        if rewritten := _rewritten(pipeline, source, places):
            other = yield _without_terms(guided, rewritten)
            if _is_sound(source, other, free, places):
                tries.append((rewritten, other))
    for read, record in tries:
        texts = []
        for entry in record.nbest:
            texts.append((yield from _spliced(pipeline, read, entry, _limit(pipeline, source, record))))
        results.append((yield from _with_texts(pipeline, source, record, texts, free)))
    best = max(results, key=lambda record: (-len(_lacking(source, record.text)), record.score))
    lacking, entries = _lacking(source, best.text), {best.text: best.nbest[0]}
    others = [entry for record in (best, *results) for entry in record.nbest if _lacking(source, entry.text) == lacking]
    for entry in sorted(others, key=lambda entry: -entry.score):
        entries.setdefault(entry.text, entry)
    return replace(best, nbest=list(entries.values())[: len(free.nbest)])


def _may_rewrite(pipeline: Pipeline, source: SourceLine) -> bool:
    """Not if the output must be the search's own, token for token, or if the model is known not to align."""
    bound_to_tokens = pipeline.settings.explicit("raw", "print_alignment", "replace_unk", "match_source_len")
    if bound_to_tokens or not pipeline.settings.by_default.apply:
        return False
    return bool(pipeline.reader.aligner(source.lead).usable_probe)


def _without_terms(guided: Decode, read: SourceLine) -> Decode:
    """The model reads `read`. The output must still have its stand-ins, and begin as it was to."""
    stand_ins = [one for one in read.constraints.required if one.is_unique]
    constraints = guided.source.constraints._replace(required=stand_ins, placeholders=read.constraints.placeholders)
    return guided._replace(source=read._replace(constraints=constraints))


def _lacking(source: SourceLine, output: str) -> list[Term]:
    terms = source.input.terms
    found = {match.phrase for match in Phrases(form for term in terms for form in term.forms).find(Text.of(output))}
    return [term for term in terms if found.isdisjoint(term.forms)]


def _places(pipeline: Pipeline, source: SourceLine, alignment: WordAlignment) -> Work[list[Place]]:
    """The model chooses among a term's forms. If nothing translates the term, the first is used."""
    output, bans, found, choices = alignment.output.text, pipeline.bans, [], []
    lacking = set(_lacking(source, output))
    for term, span in Glossary(dict(source.input.terms)).occurrences_in(_masked(source, source.input.text)):
        forms = [form for form in term.forms if not (bans and bans.first_in(form))]
        if term in lacking and forms:
            found.append((term, span, words := _words_for(alignment, span)))
            following = _NEXT_WORD.match(output, words[1] if words else 0)
            choices.append(Choice(words or (0, 0), forms if words else forms[:1], following[0] if following else ""))
    forms = yield from likeliest(pipeline, source, output, choices)
    return [
        Place(*one, form, SequenceMatcher(None, output[slice(*choice.span)].casefold(), form.casefold()).ratio())
        for one, choice, form in zip(found, choices, forms, strict=True)
    ]


def _words_for(alignment: WordAlignment, span: Span) -> Span | None:
    """Where the attention is too spread out for any run of words, one word must at least look mostly at the span."""
    found, is_inside = alignment.translation_of(span), alignment.source.words_in(span)
    if found is None:
        shares = alignment.links[:, is_inside].sum(1) * is_inside[alignment.links.argmax(1)]
        if not (shares >= _LEAST_SHARE).any():
            return None
        found = alignment.output.words[shares.argmax()]
    text, words = alignment.output.text, [word for word in alignment.output.words if found[0] <= word[0] < found[1]]
    # Marks at its edges stay, and so does the "d" of "d'eau".
    kept = [word for word in words if text[word[0]].isalnum() or text.startswith(UNKNOWN, word[0])]
    if kept[1:] and _ELISION.match(text, kept[-1][1]):
        kept.pop()
    return (kept[0][0], kept[-1][1]) if kept else None


def _masked(source: SourceLine, text: str) -> str:
    """At its own length, with marks in place of the placeholders, which no term may change."""
    for hidden in sorted(stand_ins_of(source.constraints.placeholders).values(), key=len, reverse=True):
        text = text.replace(hidden, _HIDDEN * len(hidden), 1)
    return text


def _replaced(text: str, replacements: Iterable[tuple[Span, str]]) -> tuple[str, list[Span]]:
    """The new text, and where the forms are in it. Of spans that overlap, the first is replaced."""
    new, spans, done = "", [], 0
    for (start, stop), form in sorted(replacements):
        if start >= done:
            new, done = new + text[done:start], stop
            has_capital = text[start].isupper() and not any(map(str.isalnum, new)) and form[1:2].islower()
            spans.append((len(new), len(new) + len(form)))
            new += form[0].upper() + form[1:] if has_capital else form
    return new + text[done:], spans


def _rewritten(pipeline: Pipeline, source: SourceLine, places: list[Place]) -> SourceLine | None:
    """With forms in place of its terms. A form that differs only in its spelling or ending would be changed back."""
    places = [place for place in places if place.likeness < _NEARLY_SAME]
    text, _ = _replaced(source.input.text, ((place.in_source, place.form) for place in places))
    if text == source.input.text:
        return None
    new, forms = pipeline.reworded(source, text), {place.term: place.form for place in places}
    terms = [Term(forms.get(term, term.source), term.forms) for term in source.input.terms]
    return new._replace(input=new.input._replace(terms=terms))


def _is_sound(source: SourceLine, new: Record, free: Record, places: list[Place]) -> bool:
    """A model that is thrown by foreign words in its source may end early, or copy the source."""
    judged = source.input._replace(terms=())  # The terms do not count as a fault here, so that a lost placeholder does.
    new_faults, old_faults = ({one["kind"] for one in faults(judged, each.text, each.trace)} for each in (new, free))
    rest, _ = _replaced(free.text, [(place.in_output, "") for place in places if place.in_output])
    kept = Counter(words_of_letters(rest.casefold())) & Counter(words_of_letters(new.text.casefold()))
    return (
        set(_lacking(source, new.text)) < set(_lacking(source, free.text))
        and new_faults <= old_faults
        and size(" ".join(kept.elements())) >= _LEAST_KEPT * size(rest)
        and size(new.text) >= _LEAST_LENGTH * (size(rest) + sum(size(one.form) for one in places if one.in_output))
    )


def _limit(pipeline: Pipeline, source: SourceLine, record: Record) -> int:
    """The most tokens of an output with its terms. Unless the user set a limit, only the model's positions do."""
    if not pipeline.settings_for(source.task).by_default.raises_limit:
        return (record.trace or {})["limit"]
    positions = min(network.max_decoder_positions() for network in pipeline.model.networks)
    return positions - len(pipeline.conventions.decoder_input(source.tokens)) - 2  # for a tag and <s>


def _spliced(pipeline: Pipeline, source: SourceLine, entry: NbestEntry, limit: int) -> Work[str]:
    """Its text, with each form that it lacks in place of the aligned words."""
    text, bans, language = entry.text, pipeline.bans, pipeline.languages(source)[1]
    if not (lacking := set(_lacking(source, text))):
        return text
    alignment = yield Align(source, text, entry.token_ids)
    if alignment is None:
        return text
    changeable, replacements = _changeable(source, text, lacking), []
    for term, _, span, form, _ in (yield from _places(pipeline, source, alignment)):
        words = changeable[slice(*span)] if span else ""
        is_few = len(words_of_letters(words)) <= len(words_of_letters(term.source)) + _MOST_WORDS_MORE
        if span and is_few and _HIDDEN not in words:
            brings_article = without_article(language, form, (0, len(form)))[0] > 0
            replacements.append((span if brings_article else without_article(language, text, span), form))
    new = yield from with_fitting_articles(pipeline, source, *_replaced(text, replacements))
    has_stop = Stops(pipeline.settings.control.stop, len(source.constraints.beginning)).cut(new) != new
    fits = len(pipeline.tokens_of_output(source, new)) <= limit + 1
    is_allowed = fits and not (has_stop or (bans and bans.first_in(new)))
    return new if is_allowed and set(_lacking(source, new)) < lacking else text


def _changeable(source: SourceLine, output: str, lacking: set[Term]) -> str:
    """The output with marks for what must stay: its forced beginning, placeholders, and one of each form it needs."""
    forms = Glossary({form: [form] for term in source.input.terms if term not in lacking for form in term.forms})
    characters = list(_masked(source, output))
    for start, stop in [(0, len(source.constraints.beginning)), *dict(forms.occurrences_in(output)).values()]:
        characters[start:stop] = _HIDDEN * (stop - start)
    return "".join(characters)


def _with_texts(pipeline: Pipeline, source: SourceLine, record: Record, texts: list[str], free: Record) -> Work[Record]:
    """With a text for each entry. Unless the `free` search wrote it, it is scored as an output for the real source."""
    nbest, trace = list(record.nbest), dict(record.trace or {})
    changed = [place for place, text in enumerate(texts) if record is not free or text != nbest[place].text]
    targets = [pipeline.tokens_of_output(source, texts[place]) for place in changed]
    scored = (yield Rescore(source, targets)) if changed else []
    for place, tokens, lprobs in zip(changed, targets, scored, strict=True):
        nbest[place] = pipeline.entry_of(texts[place], tokens, lprobs)
    if 0 in changed:
        trace.update(guided=True, exact=None, model_score=nbest[0].model_score)
    return replace(record, text=nbest[0].text, score=nbest[0].score, nbest=nbest, trace=trace)
