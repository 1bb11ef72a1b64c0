"""Which outputs are decoded again, and when a chat's answer is given up as a loop."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from enum import Enum
from typing import NamedTuple

from ..metrics.suspects import Input, is_cut, loop_in
from ..metrics.writing_systems import words_of_letters
from ..prefix import Prefix
from ..rules.protocol import End
from ..settings.decode import DecodeSettings
from .records import Record

_PHRASE = 4  # words
_STALE_PHRASES, _TIMES = 100, 3
_STEPS_BETWEEN_CHECKS = 64


class Remedy(Enum):
    """Each has its name in a record, and the kind of fault that it mends."""

    PENALTY = "penalty", "loop"
    MINIMUM_LENGTH = "length", "empty"
    HIGHER_LIMIT = "limit", "cut"


def remedy_for(
    record: Record, source: Input, settings: DecodeSettings, continues: bool, is_streamed: bool
) -> Remedy | None:
    text, is_asked = record.text, settings.output.retry_loops
    if not (is_asked or settings.by_default.retries):
        return None
    if not text.strip():
        return Remedy.MINIMUM_LENGTH
    if is_streamed and not is_asked:  # The caller has the text already.
        return None
    was_cut = is_cut(record.trace or {})
    if loop_in(text, source):
        # A language model that comes to an end by itself may have repeated for a reason, as in code or a table.
        return Remedy.PENALTY if is_asked or not continues or was_cut or is_stuck(text) else None
    return Remedy.HIGHER_LIMIT if was_cut and source.is_translated and settings.by_default.raises_limit else None


def is_stuck(text: str) -> bool:
    """Whether its last hundred words only repeat phrases that it has three times. A list's numbers do not count."""
    words = [word for word in words_of_letters(text) if not word.isdigit()]
    phrases = [tuple(words[start : start + _PHRASE]) for start in range(len(words) - _PHRASE)]  # The last may be cut.
    counts = Counter(phrases)
    return len(phrases) >= _STALE_PHRASES and all(counts[one] >= _TIMES for one in phrases[-_STALE_PHRASES:])


class EndsWhenStuck(NamedTuple):
    """Without this rule, an answer that loops would take thousands of steps to reach its limit."""

    source: Input
    text_of: Callable[[Sequence[int]], str]

    @property
    def reason(self) -> str:
        return "its loop"

    def __call__(self, prefix: Prefix) -> End | None:
        if prefix.length % _STEPS_BETWEEN_CHECKS:
            return None
        text = self.text_of(prefix.output)
        return End() if is_stuck(text) and loop_in(text, self.source) else None
