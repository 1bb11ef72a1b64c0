"""Input lines as a model reads them."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..conventions import Conventions, Message
from ..errors import InputError, SettingsError
from ..files.kept_fields import Kept
from ..metrics.suspects import TRANSLATION_TASK, Input
from ..settings.decode import DecodeSettings
from ..settings.option import as_words, exclude
from ..settings.text import SourceSettings
from .control import Control, Demands
from .notes import Notes
from .splitting import Sentence, Splitter
from .unknown_words import WhyUnknown, explain_unknowns, unknown_parts

logger = logging.getLogger("fairseq_nucleus")

_EXPLAINED_LINES, _EXPLAINED_CHARACTERS = 30, 2000
_USUAL = {"beam", "max_len_b"}  # Setting only these does not show that a user knows of a task's own settings.
_LEADING_TAG = r">>\w+<<"
_ANY_TRANSLATION = r"translate(?:\s+[\w-]+){0,3}\s+(?:in)?to(?:\s+[\w-]+){1,2}\s*:"


class SourceLine(NamedTuple):
    id: int  # from 0: the line's number, or the sentence's among all
    symbols: list[str]
    tokens: list[int]  # with the special symbols around them
    is_blank: bool
    given: Input = Input("")
    line: int | None = None  # where a line's sentences have ids of their own
    demands: Demands = Demands()
    place: int = 0  # among its line's sentences
    before: str = ""  # the line breaks and list marker before it there
    skipped: str = ""  # why, if it is a bad line
    kept: Kept | None = None

    @property
    def line_id(self) -> int:
        return self.id if self.line is None else self.line

    @property
    def seed(self) -> int:
        """Its random draws depend on no other line, so that workers can share out the lines."""
        return self.line_id + (self.place << 40)


@dataclass
class SourceCounts:
    lines: int = 0
    sources: int = 0  # lines, or their sentences
    blank: int = 0
    truncated: int = 0
    with_unknowns: int = 0
    tokens: int = 0  # of the lines that are not blank


class SourceEncoder:
    """Numbers, tokenizes and counts the lines of one input."""

    def __init__(
        self,
        model: Conventions,
        settings: SourceSettings,
        translates: str | None = None,
        control: Control | None = None,
        output_tokens: int = 0,
        suited: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        """A prompt that is truncated leaves room for `output_tokens`.

        If a line has one of the tasks in `suited`, the closing log advises that task's settings.
        """
        self._model, self._prefix, self._truncate = model, settings.source_prefix, settings.truncate
        template = model.template
        if template is not None and template.wraps:
            exclude("prompt_template", settings.explicit("source_prefix"))
        self._nothing = self._symbols("")
        least, most = len(model.source.index(self._nothing)) + 1, model.max_source_tokens
        room = min(output_tokens, (most - least) // 2) if model.continues and self._truncate else 0
        self._limit = settings.max_source_tokens or most - max(0, room - 1)
        if least > most:
            cause = "--source-prefix" if template is None else "the template"
            raise SettingsError(f"{cause} leaves no room within the limit of {most} tokens")
        if not least <= self._limit <= model.max_source_tokens:
            raise SettingsError(
                f"--max-source-tokens must be from {least} to {model.max_source_tokens}, got {self._limit}"
            )
        self._translates, self._control = translates, control
        tasks = [r"\s*".join(map(re.escape, re.findall(r"\w+|\S", prefix))) for prefix in model.prefixes]
        tasks += [_ANY_TRANSLATION] * (not (model.translates or model.continues))
        self._tasks = re.compile(rf"(?:{'|'.join([*tasks, _LEADING_TAG])})\s*", re.IGNORECASE)
        self._suited, self._task_advice = suited or {}, ""
        self.counts, self._line_id = SourceCounts(), 0
        self._unknown_lines: list[str] = []
        self._any_prefixed = bool(self._prefix or template) or not model.prefixes

    def log_counts(self) -> None:
        counts, of_all = self.counts, f"of {self.counts.lines:,} lines"
        if self._truncate:
            level = logging.WARNING if counts.truncated else logging.INFO
            logger.log(level, f"truncated {counts.truncated:,} {of_all}")
        if counts.with_unknowns:
            logger.warning(
                f"{counts.with_unknowns:,} {of_all} hold text that the model's vocabulary lacks{self.why_unknown}"
            )
        self.notes(explains=False).log_likely_mistakes()

    def notes(self, explains: bool = True) -> Notes:
        """It takes a while to find what `explains` unknown text."""
        notes = Notes(has_task=self._any_prefixed, lacks_chat=self._model.can_chat and not self._is_chat)
        notes.task_advice = self._task_advice
        notes.known_tasks = ", ".join(map(repr, self._model.prefixes)) if self.counts.tokens else ""
        if self._control is not None:
            notes.absent_terms, notes.first_absent = self._control.absent, self._control.first_absent
        if explains and self._unknown_lines:
            why = self.why_unknown
            notes.unknown_advice = (
                f"Mend the sources{why}" if why.remedy else "Replace such text, or use a model that knows it"
            )
        return notes

    @property
    def _is_chat(self) -> bool:
        return self._model.template is not None and self._model.template.is_chat

    @property
    def why_unknown(self) -> WhyUnknown:
        return explain_unknowns(self._model.source, self._unknown_lines)

    def __call__(self, text: str) -> SourceLine:
        self._count_line(text)
        return self._encode(text, text)._replace(id=self._line_id)

    def skipped(self, cause: str, is_split: bool) -> SourceLine:
        """In place of the line that was counted last."""
        self.counts.sources += 1
        self.counts.blank += 1
        ids = (self.counts.sources - 1, self._line_id) if is_split else (self._line_id, None)
        return SourceLine(ids[0], [], [], True, line=ids[1], skipped=cause)

    def sentences_of(self, text: str, split: Splitter) -> list[SourceLine]:
        """A task at the line's start goes before each sentence."""
        self._count_line(text)
        task = self._task_of(text)
        parts = split(text[len(task) :]) if text[len(task) :].strip() else [Sentence("")]
        return [
            self._encode(task + part.text, text, not place)._replace(
                line=self._line_id, place=place, before=part.before
            )
            for place, part in enumerate(parts)
        ]

    def _count_line(self, line: str) -> None:
        own_id = getattr(line, "id", None)  # A worker or a shard sees only some of the lines.
        self._line_id = self.counts.lines if own_id is None else own_id
        self.counts.lines += 1
        if fault := getattr(line, "fault", ""):
            raise InputError(fault)
        if self._control is not None:
            self._control.see_line(line)

    def _task_of(self, text: str) -> str:
        """One of the model's prefixes however it is spelt, another translation, or the tag of a target language."""
        found = self._tasks.match(text)
        return found[0] if found else ""

    def as_input(self, text: str) -> Input:
        if self._translates is not None:
            is_translated = self._translates == "yes"
        else:
            is_translated = self._model.translates or bool(TRANSLATION_TASK.match(self._prefix + text))
            template = self._model.template
            is_translated |= template is not None and "translat" in template.instruction.lower()
        return Input(str(text)[len(self._task_of(text)) :], is_translated and not self._model.is_open_ended)

    def _symbols(self, text: str, earlier: Sequence[Message] = ()) -> list[str]:
        template, text = self._model.template, self._prefix + text
        return self._model.source.tokenizer.encode(text if template is None else template(text, earlier))

    def _truncated(self, text: str, earlier: Sequence[Message], symbols: list[str], excess: int) -> list[str]:
        if self._model.template is None:  # A prompt loses its beginning, since the text goes on from its end.
            return symbols[excess:] if self._model.continues else symbols[:-excess]
        # The template stays whole. This finds the longest beginning of the source that fits in it.
        room, fits, too_long = len(symbols) - excess, 0, len(text)
        while too_long - fits > 1:
            middle = (fits + too_long) // 2
            fits, too_long = (
                (middle, too_long) if len(self._symbols(text[:middle], earlier)) <= room else (fits, middle)
            )
        if not fits:
            raise InputError(f"source line {self._line_id + 1:,} has no room for its last message: drop others")
        return self._symbols(text[:fits], earlier)

    def _encode(self, text: str, line: str, is_first: bool = True) -> SourceLine:
        """`text` is the whole `line`, or one of its sentences."""
        counts, given, demands = self.counts, self.as_input(text), Demands()
        if self._control is not None:
            read, given, demands = self._control(line, given, is_first)
            text = self._task_of(text) + read
        earlier = getattr(line, "earlier", None)
        if earlier is not None and not self._is_chat:
            raise InputError(f"source line {self._line_id + 1:,} is a list of messages, which needs --chat")
        try:
            symbols = self._symbols(text, earlier or ())
        except InputError as error:
            raise InputError(f"for source line {self._line_id + 1:,}, {error}") from None
        # Also a line of characters that the tokenizer drops.
        is_blank = symbols == self._nothing or not text.strip(" \t")
        self._any_prefixed |= bool(self._task_of(text))
        for task, flags in self._suited.items():
            if (self._prefix + text).lower().startswith(task.strip().lower()):
                self._task_advice = f"the model has settings for {task!r}: add {' '.join(as_words(flags))}"
        tokens = self._model.source.index(symbols)
        if (excess := len(tokens) - self._limit) > 0:
            if not self._truncate:
                raise InputError(
                    f"source line {self._line_id + 1:,} has {len(tokens):,} tokens, "
                    f"above the limit of {self._limit:,}: add --truncate to cut it"
                )
            symbols = self._truncated(text, earlier or (), symbols, excess)
            tokens, given = self._model.source.index(symbols), given._replace(is_truncated=True)
            counts.truncated += 1
        counts.sources += 1
        counts.blank += is_blank
        counts.tokens += 0 if is_blank else len(tokens)
        if self._model.source.dictionary.unk() in tokens:
            counts.with_unknowns += 1
            given = given._replace(unknown=unknown_parts(self._model.source, self._prefix + text))
            if len(self._unknown_lines) < _EXPLAINED_LINES:
                self._unknown_lines.append(text[:_EXPLAINED_CHARACTERS])
        return SourceLine(counts.sources - 1, symbols, tokens, is_blank, given, demands=demands)


def encoder_for(model: Conventions, settings: DecodeSettings) -> SourceEncoder:
    control, output_tokens = Control.of(model, settings), settings.searching.generator.max_len_b
    suited = {
        task: flags for task, flags in model.task_settings.items() if not settings.explicit(*flags.keys() - _USUAL)
    }
    return SourceEncoder(model, settings.sources, settings.suspects.translates, control, output_tokens, suited)
