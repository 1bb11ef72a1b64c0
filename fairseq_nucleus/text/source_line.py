"""What one search reads, and what its output is held to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..files.line_breaks import KeptFields
from ..files.lines import Line
from ..metrics.suspects import Input
from .constraints import Constraints
from .markup import Markup


class SourceLine(NamedTuple):
    """A line, or one of its sentences, as one search reads it."""

    id: int  # from 0: the line's number, or the sentence's among all
    symbols: list[str]
    tokens: list[int]  # with the special symbols around them
    is_blank: bool
    input: Input = Input("")  # what its output is judged against
    line: int | None = None  # its line's number, where that may differ from its id
    constraints: Constraints = Constraints()
    place: int = 0  # among its line's sentences
    before: str = ""  # the line breaks and list marker before it in its line
    skipped: str = ""  # why a bad line is skipped
    kept: KeptFields | None = None  # its line as it was written, for --keep-fields
    task: str = ""  # its prefix, if the model stores settings for that
    salt: int = 0  # It gives a call draws of its own.
    lead: str = ""  # the task that its line begins with, as it is written there
    origin: Line | None = None  # its line
    markup: Markup | None = None  # If it has tags, all the other fields are of the sentence without them.
    encodings: dict[Any, Any] | None = None  # what the encoder made of its tokens, while it is worked on
    draft: Sequence[int] = ()  # the tokens of a guess at its line's output
    is_reasoning: bool = False  # Its search is for the model's reasoning, and not for its answer.
    # If the model may reason, this is the prompt for that. The `tokens` then have a reasoning, at first an empty one.
    open_prompt: list[int] | None = None
    most_tokens: int | None = None  # what the reasoning has left of the length limit

    def after(self, reasoning: list[int] | None) -> SourceLine:
        """With these tokens of the model's reasoning, if it wrote any before its answer."""
        if reasoning is None or self.open_prompt is None:
            return self
        return self._replace(tokens=self.open_prompt + reasoning)

    @property
    def line_text(self) -> str:
        return "" if self.origin is None else self.origin.text

    @property
    def written(self) -> str:
        return self.input.text if self.markup is None else self.markup.written

    @property
    def line_id(self) -> int:
        return self.id if self.line is None else self.line

    @property
    def seed(self) -> int:
        """Its random draws depend on no other line, so that workers can share out the lines."""
        return (self.line_id + (self.place << 40)) ^ self.salt
