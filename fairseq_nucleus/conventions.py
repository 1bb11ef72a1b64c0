"""A model's conventions as data. They are built where it is loaded, and no other code asks which family it has."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

_ATTRIBUTE = "nucleus_tokens"


@dataclass(frozen=True)
class SpecialTokens:
    """The ids with which an output starts and ends. This part travels with the loaded model, for the generator."""

    start: int | None = None  # what the decoder reads first; by default the end token, as in fairseq
    reads_start: bool = True  # a language model's prompt follows it
    absent: tuple[int, ...] = ()  # fairseq's symbols that the original lacks; their probability is zero

    @classmethod
    def of(cls, model: Any) -> SpecialTokens:
        return getattr(model, _ATTRIBUTE, cls())

    def attach_to(self, model: Any) -> None:
        setattr(model, _ATTRIBUTE, self)


class Splitter(Protocol):
    def encode(self, text: str) -> list[str]: ...

    def decode(self, symbols: str) -> str: ...


@dataclass(frozen=True)
class Side:
    """How the text of the source, or of the target, becomes ids."""

    language: str  # as in the names of fairseq's files
    dictionary: Any
    tokenizer: Splitter
    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()

    def index(self, symbols: list[str]) -> list[int]:
        """The ids of `symbols`, with those that the model expects around them."""
        words = self.dictionary
        # Text that spells a special symbol is not that symbol.
        ids = (i if i >= words.nspecial else words.unk() for i in map(words.index, symbols))
        return [*self.before, *ids, *self.after]

    def encode(self, text: str) -> list[int]:
        return self.index(self.tokenizer.encode(text))


@dataclass(frozen=True)
class Conventions:
    source: Side
    target: Side
    tokens: SpecialTokens
    continues: bool  # it is a language model, and its sources are prompts
    max_source_tokens: int
    defaults: Mapping[str, Any]  # its own decoding settings, by the names of their flags

    @property
    def start(self) -> int:
        return self.target.dictionary.eos() if self.tokens.start is None else self.tokens.start

    def text_of(self, symbols: str) -> str:
        """A continuation keeps its outer spaces, which say how it joins its prompt."""
        text = self.target.tokenizer.decode(symbols)
        return text if self.continues else text.strip()
