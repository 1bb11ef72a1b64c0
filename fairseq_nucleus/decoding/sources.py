"""Input lines as a model reads them."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import NamedTuple

from ..conventions import Conventions
from ..errors import InputError, SettingsError
from ..settings.text import SourceSettings
from .unknown_words import explain_unknowns

logger = logging.getLogger("fairseq_nucleus")

_EXPLAINED_LINES, _EXPLAINED_CHARACTERS = 30, 2000


class SourceLine(NamedTuple):
    id: int  # the line's number, from 0
    symbols: list[str]
    tokens: list[int]  # with the special symbols around them
    is_blank: bool


@dataclass
class SourceCounts:
    lines: int = 0
    blank: int = 0
    truncated: int = 0
    with_unknowns: int = 0
    tokens: int = 0  # of the lines that are not blank


class SourceEncoder:
    """Numbers, tokenizes and counts the lines of one input."""

    def __init__(self, model: Conventions, settings: SourceSettings) -> None:
        self._model, self._prefix, self._truncate = model, settings.source_prefix, settings.truncate
        self._nothing = model.source.tokenizer.encode(self._prefix)
        self._limit = settings.max_source_tokens or model.max_source_tokens
        least = len(model.source.index(self._nothing)) + 1
        if least > model.max_source_tokens:
            raise SettingsError(f"--source-prefix leaves no room within the limit of {model.max_source_tokens} tokens")
        if not least <= self._limit <= model.max_source_tokens:
            raise SettingsError(
                f"--max-source-tokens must be from {least} to {model.max_source_tokens}, got {self._limit}"
            )
        self.counts = SourceCounts()
        self._unknown_lines: list[str] = []
        self._any_prefixed = bool(self._prefix) or not model.prefixes

    def log_counts(self) -> None:
        counts, of_all = self.counts, f"of {self.counts.lines:,} lines"
        if self._truncate:
            level = logging.WARNING if counts.truncated else logging.INFO
            logger.log(level, f"truncated {counts.truncated:,} {of_all}")
        if counts.with_unknowns:
            logger.warning(
                f"{counts.with_unknowns:,} {of_all} hold text that the model's vocabulary lacks{self.why_unknown}"
            )
        if counts.tokens and not self._any_prefixed:
            known = ", ".join(map(repr, self._model.prefixes))
            logger.warning(
                f"no line begins with a task, and there is no --source-prefix: the model's config has {known}"
            )

    @property
    def why_unknown(self) -> str:
        return explain_unknowns(self._model.source, self._unknown_lines)

    def __call__(self, text: str) -> SourceLine:
        counts = self.counts
        counts.lines += 1
        symbols = self._model.source.tokenizer.encode(self._prefix + text)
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
            if self._model.continues:  # a text goes on from its end
                del symbols[:excess]
            else:
                del symbols[-excess:]
            tokens = self._model.source.index(symbols)
            counts.truncated += 1
        counts.blank += is_blank
        counts.tokens += 0 if is_blank else len(tokens)
        if self._model.source.dictionary.unk() in tokens:
            counts.with_unknowns += 1
            if len(self._unknown_lines) < _EXPLAINED_LINES:
                self._unknown_lines.append(text[:_EXPLAINED_CHARACTERS])
        return SourceLine(counts.lines - 1, symbols, tokens, is_blank)
