"""Input lines as a model reads them."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..conventions import Conventions, Message
from ..errors import InputError, SettingsError
from ..metrics.suspects import TRANSLATION_TASK, Input
from ..settings.decode import DecodeSettings
from ..settings.option import exclude
from ..settings.text import SourceSettings
from .control import Control, Demands
from .unknown_words import WhyUnknown, explain_unknowns, unknown_parts

logger = logging.getLogger("fairseq_nucleus")

_EXPLAINED_LINES, _EXPLAINED_CHARACTERS = 30, 2000
_LEADING_TAG = re.compile(r">>\w+<<\s*")


class SourceLine(NamedTuple):
    id: int  # from 0: the line's number, or the sentence's among all
    symbols: list[str]
    tokens: list[int]  # with the special symbols around them
    is_blank: bool
    given: Input = Input("")
    line: int | None = None  # where a line's sentences have ids of their own
    demands: Demands = Demands()

    @property
    def line_id(self) -> int:
        return self.id if self.line is None else self.line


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
    ) -> None:
        """A prompt that is truncated leaves room for `output_tokens`."""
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
        self.counts = SourceCounts()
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
        self.log_likely_mistakes()

    def log_likely_mistakes(self) -> None:
        if self._control is not None:
            self._control.log_absent()
        self.log_missing_chat()
        if self.counts.tokens and not self._any_prefixed:
            known = ", ".join(map(repr, self._model.prefixes))
            logger.warning(
                f"no line begins with a task, and there is no --source-prefix: the model's config has {known}"
            )

    def log_missing_chat(self) -> None:
        if self._model.can_chat and not self._is_chat:
            logger.warning("this is a chat model, and it was given plain text to continue: for answers, add --chat")

    @property
    def _is_chat(self) -> bool:
        return self._model.template is not None and self._model.template.is_chat

    @property
    def why_unknown(self) -> WhyUnknown:
        return explain_unknowns(self._model.source, self._unknown_lines)

    def __call__(self, text: str) -> SourceLine:
        self._count_line(text)
        return self._encode(text, text)

    def sentences_of(self, text: str, split: Callable[[str], list[str]]) -> list[SourceLine]:
        """A task at the line's start goes before each sentence."""
        self._count_line(text)
        task = self._task_of(text)
        parts = [task + part for part in split(text[len(task) :])] or [text]
        line = self.counts.lines - 1
        return [self._encode(part, text, not place)._replace(line=line) for place, part in enumerate(parts)]

    def _count_line(self, line: str) -> None:
        self.counts.lines += 1
        if self._control is not None:
            self._control.see_line(line)

    def _task_of(self, text: str) -> str:
        """One of the model's prefixes, or the tag of a target language."""
        tag = _LEADING_TAG.match(text)
        return next((prefix for prefix in self._model.prefixes if text.startswith(prefix)), tag[0] if tag else "")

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
            raise InputError(
                f"source line {self.counts.lines:,} leaves no room for its last message: drop earlier ones"
            )
        return self._symbols(text[:fits], earlier)

    def _encode(self, text: str, line: str, is_first: bool = True) -> SourceLine:
        """`text` is the whole `line`, or one of its sentences."""
        counts, given, demands = self.counts, self.as_input(text), Demands()
        if self._control is not None:
            read, given, demands = self._control(line, given, is_first)
            text = self._task_of(text) + read
        earlier = getattr(line, "earlier", None)
        if earlier is not None and not self._is_chat:
            raise InputError(f"source line {counts.lines:,} is a list of messages, which needs --chat")
        try:
            symbols = self._symbols(text, earlier or ())
        except InputError as error:
            raise InputError(f"for source line {counts.lines:,}, {error}") from None
        # Also a line of characters that the tokenizer drops.
        is_blank = symbols == self._nothing or not text.strip(" \t")
        self._any_prefixed |= text.startswith(self._model.prefixes)
        tokens = self._model.source.index(symbols)
        if (excess := len(tokens) - self._limit) > 0:
            if not self._truncate:
                raise InputError(
                    f"source line {counts.lines:,} has {len(tokens):,} tokens, above the limit of {self._limit:,}: "
                    "add --truncate to cut it"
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
    return SourceEncoder(model, settings.sources, settings.suspects.translates, control, output_tokens)
