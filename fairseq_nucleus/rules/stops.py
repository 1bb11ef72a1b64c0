"""Texts before which an output ends."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..prefix import Prefix
from .protocol import End

_MARGIN = 4  # The end of an output may begin within a character, whose bytes then count as up to this many.


class Stops(NamedTuple):
    texts: Sequence[str] = ()
    start: int = 0  # This many characters are the forced beginning, where no stop counts.

    @property
    def _readings(self) -> list[str]:
        r"""A shell passes \n on as two characters, so such a stop is looked for both as typed and as meant."""
        meant = (stop.replace(r"\n", "\n").replace(r"\r", "\r").replace(r"\t", "\t") for stop in self.texts)
        return [*self.texts, *meant]

    @property
    def longest(self) -> int:
        return max(map(len, self.texts), default=0)

    def cut(self, text: str, offset: int = 0) -> str:
        """The text may be the end of an output, with `offset` characters before it."""
        places = (text.find(stop, max(0, self.start - offset)) for stop in self._readings)
        return text[: min((place for place in places if place >= 0), default=None)]

    def settled(self, text: str) -> str:
        """What `cut` begins with, however the text goes on."""
        if (before := self.cut(text)) != text:
            return before.rstrip()
        begun = (size for stop in self._readings for size in range(1, len(stop)) if text.endswith(stop[:size]))
        return text[: len(text) - max(begun, default=0)].rstrip()


NO_STOPS = Stops()


class EndsAtStop(NamedTuple):
    stops: Stops
    text_of: Callable[[Sequence[int]], str]

    @property
    def reason(self) -> str:
        return "--stop"

    def __call__(self, prefix: Prefix) -> End | None:
        """A stop can only have come with the newest token, so the whole text is read only if its end has one."""
        output, size = prefix.output, self.stops.longest + 2 * _MARGIN
        while size < len(output) and len(self.text_of(output[-size:-1])) < self.stops.longest + _MARGIN:
            size *= 2
        ending = self.text_of(output[-size:])
        if self.stops.cut(ending, self.stops.start) == ending:
            return None
        text = self.text_of(output)
        return End() if self.stops.cut(text) != text else None
