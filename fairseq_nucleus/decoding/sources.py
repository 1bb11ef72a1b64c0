"""Input lines as a model reads them."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import NamedTuple

from ..conventions import Conventions
from ..errors import InputError, SettingsError
from ..settings.text import SourceSettings

logger = logging.getLogger("fairseq_nucleus")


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

    def log_counts(self) -> None:
        counts, of_all = self.counts, f"of {self.counts.lines:,} lines"
        if self._truncate:
            level = logging.WARNING if counts.truncated else logging.INFO
            logger.log(level, f"truncated {counts.truncated:,} {of_all}")
        if counts.with_unknowns:
            logger.warning(f"{counts.with_unknowns:,} {of_all} hold text that the model's vocabulary lacks")

    def __call__(self, text: str) -> SourceLine:
        counts = self.counts
        counts.lines += 1
        symbols = self._model.source.tokenizer.encode(self._prefix + text)
        is_blank = symbols == self._nothing  # also a line of characters that the tokenizer drops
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
        counts.with_unknowns += self._model.source.dictionary.unk() in tokens
        return SourceLine(counts.lines - 1, symbols, tokens, is_blank)
