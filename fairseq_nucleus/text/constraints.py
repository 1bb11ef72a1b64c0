"""What each source's output must contain and begin with, and which parts of the source are hidden from the model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ..backports import zip
from ..conventions import SPECIAL_SYMBOLS, Conventions
from ..engine.summary import Notes
from ..errors import InputError
from ..files.lines import Line, clean
from ..languages import languages_of
from ..metrics.phrases import Glossary, Text
from ..metrics.suspects import Input
from ..metrics.writing_systems import compiled
from ..rules.requirements import Required, Requirements, Speller
from ..rules.word_lists import line_terms_of, load_bans, load_glossary, terms_of
from ..settings.decode import DecodeSettings
from ..settings.search import check_prefix_length, compiled_keep
from .markup import Markup
from .placeholders import (
    AT_END,
    AT_START,
    TAG,
    WHOLE,
    Alphabet,
    Placeholder,
    Span,
    hide,
    inside_edges,
    masked,
    stand_ins_for,
    usual_spans,
)

MAX_CHARACTERS = 100_000  # of a source
MAX_HIDDEN = 1000  # A source with more spans is read as it is.
MAX_FORCED = 12  # With more, none is forced, and those that the model drops are only named.
MAX_KEEP_SECONDS = 2  # for one --keep pattern on one source
_NOTED_SHARE = 0.25  # of a source's letters. If more stay untranslated, other than in names, the line is suspect.
_FOREIGN_SHARE = 0.5  # Above this share of unreadable letters, only Latin ones count as words left to translate.
_NAMED = 8  # A warning names this many of the characters that the model lacks.


class Constraints(NamedTuple):
    """What the output for one source must contain and begin with. Stored digests cover these fields, in this order."""

    required: Sequence[Required] = ()
    placeholders: Sequence[Placeholder] = ()
    beginning: str = ""
    forced: Sequence[int] = ()  # the beginning's tokens


class ConstraintFinder:
    """It works from the settings and from each line's own fields."""

    def __init__(self, model: Conventions, settings: DecodeSettings) -> None:
        self._model, self._settings, lists = model, settings.control, settings.searching.rules
        prefix = settings.sources.source_prefix or settings.model.prompt_template or ""
        languages = languages_of(prefix, model.source.language, model.target.language)
        self._glossary, self._bans = load_glossary(lists.glossary, languages), load_bans(lists.ban)
        self._spell = Speller(model.target.tokens_of, self._text_of, model.target.dictionary)
        self._alphabet, self._patterns = Alphabet(model.source), list(map(compiled_keep, settings.control.keep))
        self._keeps_usual, self._is_default = settings.control.keep_placeholders, settings.by_default.protects
        self._prefix = settings.sources.source_prefix
        self._most_tokens = settings.sources.max_source_tokens or model.max_source_tokens

    def note_terms(self, line: Line, notes: Notes) -> None:
        """Note whether the glossary is of any use, and which of the line's own terms its source does not have."""
        if self._glossary.forms and not notes.has_term:
            notes.has_term = bool(self._glossary.terms_in(line.text))
        for term, forms in line_terms_of(line, self._settings.terms_field).items():
            if not Glossary({term: forms}).terms_in(line.text):
                notes.add(Notes(absent_terms=1, first_absent=f"{term!r} in {line.place}"))

    def markup_in(self, source: Input, paired: frozenset[str] | None) -> Markup | None:
        """Only a translation's tags are taken out, and not those that the model was trained with."""
        if paired is None or not (self._keeps_usual and source.is_translated) or len(source.text) > MAX_CHARACTERS:
            return None
        markup = Markup.of(source.text, paired)
        if markup is None or not any(map(str.isalpha, masked(markup.plain))):
            return None
        return None if any(map(self._is_own_tag, markup.tags)) else markup

    def __call__(
        self, line: Line, source: Input, is_first: bool, is_markup: bool = False
    ) -> tuple[str, Input, Constraints]:
        """For the whole `line` or a sentence of it: the text that the model reads, and what its output is held to."""
        beginning, forced = self._beginning_of(line) if is_first else ("", ())
        field = self._settings.terms_field
        of_terms = {
            unit for term in terms_of(line, source.text, self._glossary, field) for unit in Text.of(term.source).folded
        }

        def is_spared(word: str) -> bool:
            """A term or a ban has the say over its words, even if the model cannot read them."""
            is_term = of_terms and of_terms.issuperset(Text.of(word).folded)
            return bool(is_term or (self._bans and self._bans.first_in(word)))

        read, source, constraints = self._protect(source, is_spared, beginning, is_markup)
        terms = terms_of(line, read, self._glossary, field)
        required = [Required.of(term, self._spell) for term in terms]
        source = source._replace(terms=terms, unspellable=[one.name for one in required if not one.spellings])
        constraints = Constraints([*required, *constraints.required], constraints.placeholders, beginning, forced)
        return self._alphabet.made_plain(read) if self._keeps_usual else read, source, constraints

    def beginning_with(self, text: str) -> tuple[str, list[int]]:
        """The text as the model writes it, and its tokens. It raises InputError if an output cannot begin so."""
        return self._beginning(text, "the beginning")

    def _beginning_of(self, line: Line) -> tuple[str, list[int]]:
        field, found = self._settings.target_prefix_field, self._common_beginning
        if field is not None and line.record is not None:
            found = self._beginning(line.value_of(field, "--target-prefix-field"), f"{line.place}, key {field!r}")
        if not line.beginning:
            return found
        place = f"the last message of {line.place or 'a conversation'}"
        if found[0]:
            raise InputError(f"{place} is a beginning, which does not go with a target prefix")
        return self._beginning(line.beginning.lstrip(), place, keeps_breaks=True)

    @cached_property
    def _common_beginning(self) -> tuple[str, list[int]]:
        return self._beginning(self._settings.target_prefix, "--target-prefix")

    def _beginning(self, value: object, place: str, keeps_breaks: bool = False) -> tuple[str, list[int]]:
        # A space belongs to the word after it, so one at the end would leave the model no usual way on.
        text = clean("" if value is None else value, place, keeps_breaks or self._model.is_open_ended).rstrip(" ")
        check_prefix_length(text, place)
        tokens = self._spell.beginning(text, self._model.gap) if text else []
        if tokens is None:
            written = self._text_of(self._model.target.tokens_of(text))
            raise InputError(f"the model cannot write {place}, {text[:80]!r}: it would be {written[:80]!r}")
        if fault := Requirements([], self._bans).judge((), text, is_whole=False).fault:
            raise InputError(f"{place} goes against --ban: {fault}")
        return self._text_of(tokens), tokens

    def _text_of(self, tokens: Sequence[int]) -> str:
        return self._model.text_of(self._model.target.dictionary.string(tokens))

    def _protect(
        self, source: Input, is_spared: Callable[[str], bool], start: str, is_markup: bool
    ) -> tuple[str, Input, Constraints]:
        """Hide spans behind stand-ins, but no unreadable word that `is_spared`, nor one in the output's `start`."""
        text = source.text
        if not (self._keeps_usual or self._patterns):
            return text, source, Constraints()
        if len(text) > MAX_CHARACTERS:
            raise InputError(
                f"the source {text[:40]!r}... has {len(text):,} characters, "
                f"above the limit of {MAX_CHARACTERS:,} for keeping placeholders"
            )
        placeholders, wanted, words = self._found(source, is_spared, is_markup)
        kept = [text[slice(*span)] for span in wanted]
        spans = [span for span in _merged([*placeholders, *_runs(text, words)]) if text[slice(*span)] not in start]
        if not spans:
            return text, source, Constraints()
        prose = _outside(text, placeholders)
        foreign = sum(_letters(text[first:last]) for first, last in words if not text[first].isupper())
        share = foreign / max(1, _letters(prose))
        unknown = self._alphabet.lacking(prose)[:_NAMED] if share > _NOTED_SHARE else []
        # A model may know a few letters of a script that it lacks, and so a few of its words.
        has_words = compiled("[A-Za-z]" if share > _FOREIGN_SHARE else r"\p{L}").search(_outside(text, spans))
        may_move = source.is_translated and self._keeps_usual and not start
        if may_move and not has_words and (stand_ins := stand_ins_for("", 1, self._can_copy)):
            whole = Constraints(placeholders=[Placeholder(text, WHOLE)])
            return stand_ins[0], source._replace(kept=[text], unknown=unknown), whole
        edges = inside_edges(text) if may_move and has_words else (0, len(text))
        if (found := self._hidden(text, spans, *edges)) is None:
            return text, source._replace(kept=kept), Constraints()
        read, hidden = found
        needed = [one for one in hidden if one.stand_in not in (AT_START, AT_END)]
        if not source.is_translated:  # A summary or an answer need not repeat a word just because it is unreadable.
            needed = [one for one in needed if any(span in one.text for span in kept)]
        forced = needed if len(needed) <= MAX_FORCED else []
        required = [Required(one.text, [one.stand_in], self._spell([one.stand_in]), True) for one in forced]
        return read, source._replace(kept=[one.text for one in needed], unknown=unknown), Constraints(required, hidden)

    def _found(
        self, source: Input, is_spared: Callable[[str], bool], is_markup: bool
    ) -> tuple[list[Span], list[Span], list[Span]]:
        """The placeholders, those of them that the output must have, and the unreadable words.

        Unless the user asks, only a translation must repeat the usual ones, and elsewhere the model reads all it can.
        """
        text, alphabet = source.text, self._alphabet
        asked = _merged(span for pattern in self._patterns for span in _matches(pattern, text))
        if not self._keeps_usual:
            return asked, asked, []
        words = [span for span in alphabet.unreadable(masked(text)) if not is_spared(text[slice(*span)])]
        usual = [span for span in usual_spans(text, is_markup) if not self._is_own_tag(text[slice(*span)])]
        if self._is_default and not source.is_translated:
            return _merged([*asked, *(span for span in usual if alphabet.lacking(text[slice(*span)]))]), asked, words
        placeholders = _merged([*asked, *usual])
        return placeholders, placeholders, words

    def _hidden(self, text: str, spans: list[Span], start: int, stop: int) -> tuple[str, list[Placeholder]] | None:
        """What the model reads, from `start` to `stop`. None if it has too few stand-ins, or no room for them."""
        inner = [
            (max(first, start) - start, min(last, stop) - start)
            for first, last in spans
            if start < last and first < stop
        ]
        stand_ins = stand_ins_for(text, len(inner), self._can_copy) if len(inner) <= MAX_HIDDEN else []
        if len(stand_ins) < len(inner):
            return None
        read, hidden = hide(text[start:stop], inner, stand_ins)
        edges = [Placeholder(text[:start], AT_START), Placeholder(text[stop:], AT_END)]
        fits = len(self._model.source.encode(self._prefix + read)) <= self._most_tokens
        return (read, [*hidden, *(edge for edge in edges if edge.text)]) if fits else None

    def _is_own_tag(self, span: str) -> bool:
        """The model was trained with a tag that it has as one symbol, such as <sep>."""
        words = self._model.source.dictionary
        tokens = self._model.source.tokens_of(span) if compiled(TAG).fullmatch(span) else []
        return any(token >= SPECIAL_SYMBOLS and words[token].endswith(span) for token in tokens)

    def _can_copy(self, word: str) -> bool:
        return self._alphabet.can_read(word) and bool(self._spell([word]))


def _matches(pattern: Any, text: str) -> list[Span]:
    try:
        return [found.span() for found in pattern.finditer(text, timeout=MAX_KEEP_SECONDS) if found[0]]
    except TimeoutError:
        raise InputError(
            f"--keep {pattern.pattern!r} takes over the limit of {MAX_KEEP_SECONDS} seconds on {text[:40]!r}: "
            "write it without a repeat inside a repeat"
        ) from None


def _merged(spans: Iterable[Span]) -> list[Span]:
    """Spans that overlap or touch become one."""
    merged: list[Span] = []
    for start, stop in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], stop)
        else:
            merged.append((start, stop))
    return merged


def _runs(text: str, words: list[Span]) -> list[Span]:
    """The words, and the spaces between neighbours among them, so that a foreign phrase gets one stand-in."""
    gaps = ((stop, start) for (_, stop), (start, _) in zip(words, words[1:], strict=False))
    return [*words, *((start, stop) for start, stop in gaps if text[start:stop].isspace())]


def _outside(text: str, spans: list[Span]) -> str:
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    return " ".join(text[start:stop] for start, stop in zip(edges[::2], edges[1::2], strict=True))


def _letters(text: str) -> int:
    return sum(map(str.isalpha, text))
