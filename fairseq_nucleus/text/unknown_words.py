"""Why text became unknown: an example, and the flag that would most likely mend it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..conventions import Side

_NAMED = 8
_ENOUGH = 0.7  # a remedy leaves at most this share of the unknown tokens


@dataclass(frozen=True)
class WhyUnknown:
    """As a string, it is the end of a sentence."""

    word: str | None
    remedy: str | None

    def __str__(self) -> str:
        return (f", such as {self.word[:40]!r}" if self.word else "") + (f": try {self.remedy}" if self.remedy else "")


def unknown_parts(side: Side, text: str) -> list[str]:
    """The first few characters that the model cannot read, or whole words where no character is to blame."""

    def is_unknown(part: str) -> bool:
        return side.dictionary.unk() in side.encode(part)

    parts: dict[str, None] = {}
    for word in filter(is_unknown, dict.fromkeys(text.split())):
        characters = list(filter(is_unknown, dict.fromkeys(word)))
        # In a vocabulary of whole words, any letter alone is unknown.
        is_spelling = side.tokenizer.spells and 0 < len(characters) <= _NAMED
        parts.update(dict.fromkeys(characters if is_spelling else [word]))
        if len(parts) >= _NAMED:
            break
    return list(parts)[:_NAMED] or [text]


def explain_unknowns(side: Side, lines: Sequence[str]) -> WhyUnknown:
    """`lines` are some of those that have unknown tokens."""

    def count(side: Side, texts: Sequence[str]) -> int:
        return sum(side.encode(text).count(side.dictionary.unk()) for text in texts)

    others = {
        flag: replace(side, tokenizer=other) for flag, other in side.tokenizer.alternatives(side.dictionary).items()
    }
    left = {flag: count(other, lines) for flag, other in others.items()}
    best = min(left, key=left.__getitem__)
    unknown = count(side, lines)
    helps = unknown > 0 and left[best] <= _ENOUGH * unknown
    words = [word for line in lines for word in line.split() if count(side, [word])]
    mended = [word for word in words if helps and count(others[best], [word]) < count(side, [word])]
    return WhyUnknown(next(iter(mended or words), None), best if helps else None)
