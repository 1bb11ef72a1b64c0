"""Parts of a source that must come through unchanged. The model reads a short stand-in for each, and copies that."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..metrics.phrases import Text
from ..metrics.writing_systems import SPACED_LETTER, compiled, is_spaced_word

_EMOJI = r"(?:\p{Emoji_Presentation}|\p{Extended_Pictographic}\ufe0f)[\ufe0f\p{Emoji_Modifier}\U000e0020-\U000e007f]*"
# URLs, braces, printf's formats, tags, flags and keycaps, and other emoji with what is joined to them.
_USUAL = "|".join(
    [
        r"(?:https?://|www\.)(?:[^\s<>\"()\u3000-\u303f\uff00-\uff65]|\([^\s()]*\))+(?<![.,;:!?'])",
        r"\{\{[^{}]*\}\}|[$%]?\{[^{}\s]*\}",
        r"(?<!\d)%(?:\d+\$|\(\w+\))?[-+#0]*\d*(?:\.\d+)?l{0,2}[sdifuxXeEgcr@]",
        r"</?[A-Za-z][\w:.-]*(?:\s[^<>]*)?/?>|</?\d+/?>",
        r"\p{Regional_Indicator}{2}|[\d#*]\ufe0f\u20e3",
        rf"{_EMOJI}(?:\u200d\p{{Extended_Pictographic}}\ufe0f?\p{{Emoji_Modifier}}?)*",
    ]
)
_STAND_INS = ("X{}", "Z{}", "{}")  # The first that the model can read and write is used.
_ANY_STAND_IN = rf"(?i)( ?)(?<!{SPACED_LETTER})([XZQ]?\d+)(?!{SPACED_LETTER})( ?)"
_MOST_NUMBERS = 1000


class Placeholder(NamedTuple):
    text: str
    stand_in: str
    # Whether the source has no space before it, and after it. The stand-in needs one, to be a word of its own.
    joins_left: bool
    joins_right: bool


class Placeholders:
    def __init__(self, patterns: Sequence[str], with_usual: bool, can_copy: Callable[[str], bool]) -> None:
        self._patterns = [*map(re.compile, patterns), *([compiled(_USUAL)] if with_usual else [])]
        self._can_copy = can_copy

    def hide(self, source: str) -> tuple[str, list[Placeholder]]:
        """The source with stand-ins, and what they stand for."""
        parts, hidden, done = [], [], 0
        spans, stand_ins = self._spans(source), self._stand_ins(source)
        for start, stop in spans:
            joins_left, joins_right = is_spaced_word(source[start - 1 : start]), is_spaced_word(source[stop : stop + 1])
            hidden.append(Placeholder(source[start:stop], next(stand_ins), joins_left, joins_right))
            parts += [source[done:start], " " * joins_left, hidden[-1].stand_in, " " * joins_right]
            done = stop
        return "".join([*parts, source[done:]]), hidden

    def _spans(self, source: str) -> list[list[int]]:
        """Matches that overlap or touch become one."""
        spans: list[list[int]] = []
        for start, stop in sorted(found.span() for pattern in self._patterns for found in pattern.finditer(source)):
            if spans and start <= spans[-1][1]:
                spans[-1][1] = max(spans[-1][1], stop)
            elif start < stop:
                spans.append([start, stop])
        return spans

    def _stand_ins(self, source: str) -> Iterator[str]:
        """Words that the source does not have. Once the model knows no more of them, any will do, and is reported."""
        taken = set(Text.of(source).folded)
        usable = (shape.format(number) for shape in _STAND_INS for number in range(1, _MOST_NUMBERS))
        yield from (word for word in usable if word.casefold() not in taken and self._can_copy(word))
        yield from (f"Q{number}" for number in range(len(source)))


def restore(output: str, hidden: Sequence[Placeholder]) -> str:
    if not hidden:
        return output
    by_stand_in = {placeholder.stand_in.casefold(): placeholder for placeholder in hidden}

    def restored(found: re.Match[str]) -> str:
        left, word, right = found.groups()
        if (placeholder := by_stand_in.get(word.casefold())) is None:
            return found[0]
        return ("" if placeholder.joins_left else left) + placeholder.text + ("" if placeholder.joins_right else right)

    return compiled(_ANY_STAND_IN).sub(restored, output)
