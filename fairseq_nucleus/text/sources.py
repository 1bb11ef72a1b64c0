"""Input lines as a model reads them."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache

from ..conventions import Conventions
from ..engine.summary import Notes, Summary
from ..errors import InputError, SettingsError
from ..files.lines import Line, clean_draft
from ..metrics.suspects import TRANSLATION_TASK, Input
from ..settings.decode import DecodeSettings
from ..settings.option import as_words, refuse_with, refuse_without
from .constraints import ConstraintFinder, Constraints
from .markup import paired_names
from .placeholders import MARKER, TAGGED, Placeholder
from .reasoning_tags import ReasoningReader
from .source_line import SourceLine
from .splitting import Sentence, SentenceSplitter
from .tasks import ASKS_TO_TRANSLATE, Tasks, languages_for, task_with_settings
from .unknown_words import explain_unknowns, unknown_parts

_EXPLAINED_LINES, _EXPLAINED_CHARACTERS = 30, 2000
_USUAL = {"beam", "max_len_b"}  # Setting only these does not show that a user knows of a task's own settings.

_SIGNED_NUMBER = re.compile(r"[-+>\u2013]\s+\d")  # The sign of "> 5 mm" is no marker: it may become a word.

_splitter_for = lru_cache(32)(SentenceSplitter)


def new_summary(settings: DecodeSettings, shard: tuple[int, int] = (0, 1)) -> Summary:
    return Summary(settings.searching.generator, settings.sources.truncate, settings.may_split, shard)


class SourceEncoder:
    """Numbers, tokenizes and counts the lines of one input. If it `needs_task`, T5 and its like must be told one."""

    def __init__(self, model: Conventions, settings: DecodeSettings, needs_task: bool = False) -> None:
        self._model, self._settings, self._tasks = model, settings, Tasks(model)
        self._prefix, template = settings.sources.source_prefix, model.template
        self._is_chat = template is not None and template.is_chat
        if template is not None and template.wraps:
            refuse_with("prompt_template", settings.explicit("source_prefix"))
        if not settings.explicit("field", "column"):
            refuse_without("records or rows, with --field or --column", settings.explicit("draft_field"))
        self._reasoning = ReasoningReader(model) if model.reasoning else None
        self._nothing = self._symbols("")
        self._limit = self._token_limit()
        self._finder = ConstraintFinder(model, settings) if settings.controls() else None
        self._protecting = None  # It takes the place of `_finder`, unless a source is then past a limit.
        if settings.by_default.protects:
            keeping = replace(settings.control, keep_placeholders=True)
            self._protecting = ConstraintFinder(model, replace(settings, control=keeping))
        self.sources = self.blank = self.tokens = self._line_id = 0  # The tokens are those of sources with text.
        self._unknown_lines: list[str] = []
        has_task = bool(settings.sources.explicit("source_prefix") or template) or not model.prefixes
        self._needs_task = needs_task and not has_task
        self.summary = new_summary(settings)
        self._notes = self.summary.notes
        self._notes.has_task, self._notes.glossary = has_task, settings.searching.rules.glossary or ""
        # Where the defaults for text apply, a chat template is left out only on purpose.
        self._notes.lacks_chat = model.can_chat and not (self._is_chat or settings.by_default.apply)

    def _token_limit(self) -> int:
        """A prompt that is truncated leaves room for the output."""
        model, asked = self._model, self._settings.sources
        least, most, room = len(model.source.index(self._nothing)) + 1, model.max_source_tokens, 0
        if least > most:
            cause = "--source-prefix" if model.template is None else "the template"
            raise SettingsError(f"{cause} leaves no room within the limit of {most} tokens")
        if model.continues and asked.truncate:
            room = min(self._settings.searching.generator.max_len_b, (most - least) // 2)
        limit = asked.max_source_tokens or most - max(0, room - 1)
        if not least <= limit <= most:
            raise SettingsError(f"--max-source-tokens must be from {least} to {most}, got {limit}")
        return limit

    def notes(self) -> Notes:
        """For another `Summary`, of the lines so far. Only the absent terms are counted afresh after each call."""
        notes = replace(self.summarize().notes)
        self._notes.absent_terms = 0
        return notes

    def summarize(self) -> Summary:
        """Of the lines so far. It takes a while to explain unknown text, so that is done once."""
        if self.tokens:
            self._notes.known_tasks = ", ".join(map(repr, self._model.prefixes))
        if self._unknown_lines and not self._notes.unknown_advice:
            why = explain_unknowns(self._model.source, self._unknown_lines)
            advice = f"Mend the sources{why}" if why.remedy else "Replace such text, or use a model that knows it"
            self._notes.why_unknown, self._notes.unknown_advice = str(why), advice
        return self.summary

    def __call__(self, line: Line) -> SourceLine:
        """The whole line as one source."""
        self._count_line(line)
        return self._encode(line.text, line, self._paired_in(line.text))._replace(id=self._line_id)

    def reworded(self, source: SourceLine, text: str) -> SourceLine:
        """The same source with another text, such as a part of its own. Any tags in it get stand-ins."""
        is_markup = source.markup is not None
        new = self._encode(source.lead + text, source.origin or Line(), None, not source.place, is_markup)
        source = source._replace(symbols=new.symbols, tokens=new.tokens, input=new.input, constraints=new.constraints)
        return source._replace(markup=None, encodings={}, open_prompt=new.open_prompt)

    def tokens_for(self, text: str, line: Line | None = None) -> list[int]:
        """With any prefix and template, but whatever its length and placeholders, and without any reasoning."""
        return self._model.source.index(self._symbols(text, line))

    def plain(self, text: str, lead: str) -> SourceLine:
        """A text of no input's."""
        prompt, tokens = self._indexed(self._symbols(lead + text), Line())
        return SourceLine(0, [], tokens, False, Input(text), lead=lead, open_prompt=prompt)

    def sources_of(self, line: Line) -> list[SourceLine]:
        """The line as `decode` reads it: its sentences if it is split, or a blank if it is bad and may be skipped."""
        may_split = self._settings.may_split
        try:
            first, *later = self._sentences_of(line) if may_split else [self(line)]
            draft = self._draft_of(line)
        except InputError as error:
            if self._settings.output.on_bad_line == "stop":
                raise
            id, number = (self.sources, self._line_id) if may_split else (self._line_id, None)
            first, later, draft = SourceLine(id, [], [], True, line=number, skipped=str(error)), [], []
            self.sources += 1
        return [first._replace(kept=line.kept, draft=draft), *(one._replace(draft=draft) for one in later)]

    def _draft_of(self, line: Line) -> list[int]:
        text, key = line.draft, self._settings.output.draft_field
        if key is not None and line.record is not None and not text:
            try:
                value = line.value_of(key, "--draft-field")
            except InputError as error:
                if self._settings.reading.column is not None:  # No other row has that column either.
                    raise SettingsError(str(error)) from None
                value = None
            text = clean_draft(value, f"{line.place}, key {key!r}")
            self._notes.add(Notes(draft_field=key, has_draft=bool(text)))
        if not text.strip():
            return []
        if self._model.is_open_ended:
            return self._model.output_ids(text)
        end = [self._model.tokens.end] if self._model.continues else []  # Any other model's target has it already.
        return self._model.output_ids(text.strip()) + end

    def _sentences_of(self, line: Line) -> list[SourceLine]:
        """A task at the line's start goes before each sentence.

        Without --split-sentences, only a translation is split, and one sentence is read just as it is.
        """
        self._count_line(line)
        is_asked, asked_language = self._settings.output.split_sentences, self._settings.output.split_language
        text, task, parts = line.text, self._tasks.at_start_of(line.text), [Sentence("")]
        if text[len(task) :].strip() and (is_asked or (self.as_input(text).is_translated and not line.beginning)):
            language = asked_language or languages_for(self._model, self._settings, task)[0]
            parts = _splitter_for(language, bool(asked_language))(text[len(task) :])
        paired = self._paired_in(text)
        if not is_asked and sum(bool(part.text) for part in parts) < 2:
            return [_keeping_marker(self._encode(text, line, paired), parts[0])._replace(line=self._line_id)]
        return [
            self._encode(task + part.text if part.text or not place else "", line, paired, not place)._replace(
                line=self._line_id, place=place, before=part.before
            )
            for place, part in enumerate(parts)
        ]

    def _paired_in(self, line: str) -> frozenset[str] | None:
        """Where a search is measured, tags are placeholders like any other."""
        return paired_names(line) if self._settings.by_default.apply else None

    def _count_line(self, line: Line) -> None:
        self._line_id = self.summary.lines if line.id is None else line.id  # A worker or a shard sees only some lines.
        self.summary.lines += 1
        if line.fault:
            raise InputError(line.fault)
        if self._needs_task and line.text.strip() and not self._tasks.is_named_by(line.text):
            raise SettingsError(
                f"line {self._line_id + 1:,} names no task, which this model needs: add --source-prefix with "
                f"{', '.join(map(repr, self._model.prefixes))}, or with '' if it was trained to do without"
            )
        if self._finder is not None:
            self._finder.note_terms(line, self._notes)

    def as_input(self, text: str) -> Input:
        if self._settings.suspects.translates is not None:
            is_translated = self._settings.suspects.translates == "yes"
        else:
            is_translated = self._model.translates or bool(TRANSLATION_TASK.match(self._prefix + text))
            template = self._model.template
            is_translated |= template is not None and bool(ASKS_TO_TRANSLATE.search(template.instruction))
        return Input(text[len(self._tasks.at_start_of(text)) :], is_translated and not self._model.is_open_ended)

    def _symbols(self, text: str, line: Line | None = None) -> list[str]:
        """The `line` gives the template its messages and fields."""
        template, text = self._model.template, self._prefix + text
        if template is not None:
            text = (
                template(text, line.messages or (), line.field_text) if line and line.text.strip() else template(text)
            )
        return self._model.source.tokenizer.encode(text)

    def _truncated(self, text: str, line: Line, symbols: list[str], excess: int) -> list[str]:
        if self._model.template is None:  # A prompt loses its beginning, since the text goes on from its end.
            return symbols[excess:] if self._model.continues else symbols[:-excess]
        # The template stays whole. This finds the longest beginning of the source that fits in it.
        room, fits, too_long = len(symbols) - excess, 0, len(text)
        while too_long - fits > 1:
            middle = (fits + too_long) // 2
            fits, too_long = (middle, too_long) if len(self._symbols(text[:middle], line)) <= room else (fits, middle)
        if not fits:
            raise InputError(f"source line {self._line_id + 1:,} has no room for its last message: drop others")
        return self._symbols(text[:fits], line)

    def _encode(
        self, text: str, line: Line, paired: frozenset[str] | None, is_first: bool = True, is_markup: bool = False
    ) -> SourceLine:
        """`text` is the whole `line`, or one of its sentences. The `paired` tags are taken out of it."""
        if line.messages and line.beginning is not None and not is_first:
            line = replace(line, messages=line.messages[:-1])
        if self._protecting is not None:
            with suppress(InputError):
                return self._encode_under(self._protecting, text, line, paired, is_first, is_markup)
        finder = self.finder_of_beginnings if line.beginning else self._finder
        return self._encode_under(finder, text, line, paired, is_first, is_markup)

    @cached_property
    def finder_of_beginnings(self) -> ConstraintFinder:
        return self._finder or ConstraintFinder(self._model, self._settings)

    def _encode_under(
        self,
        finder: ConstraintFinder | None,
        text: str,
        line: Line,
        paired: frozenset[str] | None,
        is_first: bool,
        is_markup: bool,
    ) -> SourceLine:
        input, lead, constraints, markup = self.as_input(text), self._tasks.at_start_of(text), Constraints(), None
        if finder is not None:
            if markup := finder.markup_in(input, paired):
                input = input._replace(text=markup.plain)
            read, input, constraints = finder(line, input, is_first, is_markup or paired is not None)
            if markup:  # What a run has saved for the sentence then depends on its tags too.
                tagged = Placeholder(markup.written, TAGGED)
                constraints = constraints._replace(placeholders=[*constraints.placeholders, tagged])
            text = lead + read
        if line.messages is not None and not self._is_chat:
            raise InputError(f"source line {self._line_id + 1:,} is a list of messages, which needs --chat")
        try:
            symbols = self._symbols(text, line)
        except InputError as error:
            raise InputError(f"for source line {self._line_id + 1:,}, {error}") from None
        # A line is blank too if the tokenizer drops all of its characters.
        is_blank = symbols == self._nothing or not text.strip(" \t")
        self._notes.has_task = self._notes.has_task or self._tasks.is_named_by(text)
        if task := task_with_settings(self._model, self._prefix + text):
            self._advise_on(task)
        prompt, tokens = self._indexed(symbols, line)
        if (excess := len(tokens) - self._limit) > 0:
            if not self._settings.sources.truncate:
                raise InputError(
                    f"source line {self._line_id + 1:,} has {len(tokens):,} tokens, "
                    f"above the limit of {self._limit:,}: add --truncate to cut it"
                )
            symbols = self._truncated(text, line, symbols, excess)
            (prompt, tokens), input = self._indexed(symbols, line), input._replace(is_truncated=True)
            self.summary.faults["truncated"] += 1
        self.sources += 1
        self.blank += is_blank
        self.tokens += 0 if is_blank else len(tokens)
        if self._model.source.dictionary.unk() in tokens or input.unknown:
            self.summary.faults["unknown"] += 1
            input = input._replace(unknown=input.unknown or unknown_parts(self._model.source, self._prefix + text))
            if len(self._unknown_lines) < _EXPLAINED_LINES:
                self._unknown_lines.append(input.text[:_EXPLAINED_CHARACTERS])  # It has no stand-ins.
        source = SourceLine(self.sources - 1, symbols, tokens, is_blank, input, open_prompt=prompt)
        return source._replace(constraints=constraints, task=task, lead=lead, origin=line, markup=markup)

    def _indexed(self, symbols: list[str], line: Line) -> tuple[list[int] | None, list[int]]:
        """A source's `open_prompt` and its `tokens`. An answer that has begun has no reasoning to come."""
        prompt = self._model.source.index(symbols)
        tokens = self._reasoning.skipping(prompt) if self._reasoning and line.beginning is None else prompt
        return None if tokens == prompt else prompt, tokens

    def _advise_on(self, task: str) -> None:
        """Without the defaults for text, a task's stored settings apply only if the user gives them."""
        stored = self._model.task_settings[task]
        if not (self._settings.by_default.apply or self._settings.explicit(*stored.keys() - _USUAL)):
            self._notes.task_advice = f"the model has settings for {task!r}: add {' '.join(as_words(stored))}"


def _keeping_marker(source: SourceLine, sentence: Sentence) -> SourceLine:
    """A model that reads the list marker before a lone sentence may drop it. A target prefix stands in its place."""
    hidden, marker = source.constraints.placeholders, sentence.before
    if not marker or _SIGNED_NUMBER.match(marker + sentence.text):
        return source
    if source.constraints.beginning or any(marker.strip() in one.text for one in hidden):
        return source
    return source._replace(constraints=source.constraints._replace(placeholders=[*hidden, Placeholder(marker, MARKER)]))
