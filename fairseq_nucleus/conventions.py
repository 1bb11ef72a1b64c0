"""A model's conventions as data. They are built where it is loaded, and no other code asks which family it has."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from .errors import SettingsError

_ATTRIBUTE = "nucleus_tokens"
UNNAMED_LANGUAGES = ("source", "target")  # in the file names of a model that names none


@dataclass(frozen=True)
class SpecialTokens:
    """The ids with which an output starts and ends, and the language tags. This part travels with the loaded model."""

    start: int | None = None  # what the decoder reads first; by default the end token, as in fairseq
    reads_start: bool = True  # a language model's prompt follows it
    absent: tuple[int, ...] = ()  # fairseq's symbols that the original lacks; their probability is zero
    ends: tuple[int, ...] = ()  # by default </s> alone. The length limit forces the first.
    hidden: tuple[int, ...] = ()  # no part of an output's text
    tag: int | None = None  # the forced first token
    before_source: tuple[int, ...] = ()
    after_source: tuple[int, ...] = ()
    drops_source_end: bool = False
    source_tags: tuple[int, ...] = ()  # a source that has one of these in a tag's place keeps its own
    missing: str = ""  # why the tags are not known, if the model needs some

    def check(self) -> None:
        if self.missing:
            raise SettingsError(self.missing)

    @property
    def source_room(self) -> int:
        """The positions that the tags add to a source."""
        return len(self.before_source) + len(self.after_source) - self.drops_source_end

    @classmethod
    def of(cls, model: Any) -> SpecialTokens:
        return getattr(model, _ATTRIBUTE, cls())

    def attach_to(self, model: Any) -> None:
        setattr(model, _ATTRIBUTE, self)


class Splitter(Protocol):
    @property
    def reads_specials(self) -> bool: ...

    @property
    def spells(self) -> bool:
        """Whether it splits words."""

    def encode(self, text: str) -> list[str]: ...

    def decode(self, symbols: str) -> str: ...

    def alternatives(self, dictionary: Any) -> Mapping[str, Splitter]: ...


@dataclass(frozen=True)
class Side:
    """How the text of the source, or of the target, becomes ids."""

    language: str  # as in the names of fairseq's files
    dictionary: Any
    tokenizer: Splitter
    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()

    def index(self, symbols: list[str]) -> list[int]:
        """The ids of `symbols`, with those that the model expects around them. Tags wait for the batch."""
        words = self.dictionary
        # Text that spells a special symbol is not that symbol. Padding in a source would be taken for none of it.
        barred = (words.pad(),) if self.tokenizer.reads_specials else range(words.nspecial)
        ids = (words.unk() if i in barred else i for i in map(words.index, symbols))
        return [*self.before, *ids, *self.after]

    def piece(self, token: int) -> str:
        """A token for people: its symbol, or its text where the symbols are only numbers."""
        symbol = self.dictionary[token]
        return self.tokenizer.decode(symbol) if symbol.isdecimal() else symbol

    def encode(self, text: str) -> list[int]:
        return self.index(self.tokenizer.encode(text))


@dataclass(frozen=True)
class Conventions:
    source: Side
    target: Side
    tokens: SpecialTokens
    continues: bool  # it is a language model, and its sources are prompts
    max_source_tokens: int  # without tags
    defaults: Mapping[str, Any]  # its own decoding settings, by the names of their flags
    prefixes: tuple[str, ...] = ()  # with which it was trained to be told its task
    translates: bool = False  # as far as its languages say
    written_in: str | None = None  # the sources' language, if it names one

    @property
    def start(self) -> int:
        return self.target.dictionary.eos() if self.tokens.start is None else self.tokens.start

    def text_of(self, symbols: str) -> str:
        """A continuation keeps its outer spaces, which say how it joins its prompt."""
        text = self.target.tokenizer.decode(symbols)
        return text if self.continues else text.strip()
