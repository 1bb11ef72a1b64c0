"""A model's conventions as data. They are built where it is loaded, and no other code asks which family it has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Callable, Dict, NamedTuple, Optional, Protocol

from .backports import removeprefix, removesuffix
from .errors import SettingsError

BOS, PAD, EOS = 0, 1, 2  # in every fairseq dictionary
SPECIAL_SYMBOLS = 4  # Those three and <unk> come before all text.
_ATTRIBUTE = "nucleus_tokens"
UNNAMED_LANGUAGES = ("source", "target")  # in the file names of a model that names none

MARK = "\0"  # No input holds it, so a tokenizer can have it before the tokens that input must not spell.

Message = Dict[str, Any]  # of a chat: its "role", and its "content", which is a string or a list of text parts
FieldReader = Callable[[str], Optional[str]]  # from a key to its text in a line's record, or None without a record


def text_in(message: Message) -> str:
    content = message["content"]
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


class ReasoningTags(NamedTuple):
    """As the tokenizer reads them: one that is a token has `MARK` before it."""

    start: str
    end: str
    answer_start: str = ""  # Most models have no tags around the answer.
    answer_end: str = ""


@dataclass(frozen=True)
class StoredRules:
    """What an imported model's generation config says of single tokens, and of the last token of a sequence."""

    banned: tuple[tuple[int, ...], ...] = ()
    banned_first: tuple[int, ...] = ()
    first_step: int = 0  # at which those are banned
    biases: tuple[tuple[tuple[int, ...], float], ...] = ()
    repetition_penalty: float = 1.0
    start: int | None = None  # the original's start token, which its rules see

    def __bool__(self) -> bool:
        return bool(self.banned or self.banned_first or self.biases or self.repetition_penalty != 1)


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
    rules: StoredRules = StoredRules()
    missing: str = ""  # why the tags are not known, if the model needs some
    markers: tuple[int, ...] = ()  # of a prompt's template, with the ends. The penalty leaves them alone.
    sources_are_prompts: bool = False  # in the data that fairseq's commands read

    def check(self) -> None:
        if self.missing:
            raise SettingsError(self.missing)

    @property
    def source_room(self) -> int:
        """The positions that the tags add to a source."""
        return len(self.before_source) + len(self.after_source) - self.drops_source_end

    @property
    def end(self) -> int:
        return self.ends[0] if self.ends else EOS

    @property
    def start_symbol(self) -> int:
        return self.end if self.start is None else self.start

    def decoder_input(self, prompt: Sequence[int]) -> list[int]:
        """What the decoder reads before it writes. The start symbol also stands for an empty prompt."""
        return [self.start_symbol, *prompt] if self.reads_start or not prompt else list(prompt)

    def tagged(self, source: list[int]) -> list[int]:
        """The source with its language tags, unless it has some already."""
        if self.before_source and source[0] not in self.source_tags:
            source = [*self.before_source, *source]
        if self.after_source and source[-1] not in self.source_tags:
            source = [*source[: len(source) - self.drops_source_end], *self.after_source]
        return source

    def forced(self, tokens: Sequence[int], force_bos: bool) -> list[int]:
        """The target's tag, then <s> if it is asked for, then `tokens`, which may begin with those already."""
        for first in (BOS if force_bos else None, self.tag):
            if first is not None and first not in tokens[:1]:
                tokens = [first, *tokens]
        return list(tokens)

    @classmethod
    def of(cls, model: Any) -> SpecialTokens:
        return getattr(model, _ATTRIBUTE, cls())

    def attach_to(self, model: Any) -> None:
        setattr(model, _ATTRIBUTE, self)


class SideTokenizer(Protocol):
    @property
    def reads_specials(self) -> bool: ...

    @property
    def spells(self) -> bool:
        """Whether it splits words."""

    def encode(self, text: str) -> list[str]: ...

    def decode(self, symbols: str) -> str: ...

    def decode_unfinished(self, symbols: str) -> str:
        """The beginning of their text that no further symbol can change."""

    def alternatives(self, dictionary: Any) -> Mapping[str, SideTokenizer]: ...


class SourceTemplate(Protocol):
    is_chat: bool
    wraps: bool  # It has a --prompt-template.
    instruction: str  # what the user has it tell the model
    fields: Sequence[str]  # the keys that it reads from a record

    def __call__(self, source: str, messages: Sequence[Message] = (), read_field: FieldReader | None = None) -> str:
        """The text for the tokenizer. The source takes the place of the last user's message.

        If an assistant's message follows that, the text ends where this message's own text would begin.
        """


@dataclass(frozen=True)
class Side:
    """How the text of the source, or of the target, becomes ids."""

    language: str  # as in the names of fairseq's files
    dictionary: Any
    tokenizer: SideTokenizer
    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()
    has_markers: bool = False  # Special symbols come from a template, and the tokenizer finds none in other text.

    def index(self, symbols: list[str]) -> list[int]:
        """The ids of `symbols`, with those that the model expects around them. Tags are added later."""
        words = self.dictionary
        # Text that spells a special symbol is not that symbol. Padding in a source would be taken for none of it.
        barred = (words.pad(),) if self.tokenizer.reads_specials or self.has_markers else range(words.nspecial)
        ids = (words.unk() if i in barred else i for i in map(words.index, symbols))
        return [*self.before, *ids, *self.after]

    def piece(self, token: int) -> str:
        """A token for people: its symbol, or its text where the symbols are only numbers."""
        symbol = self.dictionary[token]
        return self.tokenizer.decode(symbol) if symbol.isdecimal() else symbol

    def encode(self, text: str) -> list[int]:
        return self.index(self.tokenizer.encode(text))

    def tokens_of(self, text: str) -> list[int]:
        """The ids of `text`, without those that stand around a whole text."""
        tokens = self.encode(text)
        return tokens[len(self.before) : len(tokens) - len(self.after)]


@dataclass(frozen=True)
class Conventions:
    source: Side
    target: Side
    tokens: SpecialTokens
    continues: bool  # it is a language model, and its sources are prompts
    max_source_tokens: int  # without tags
    defaults: Mapping[str, Any]  # its own decoding settings, by the names of their flags
    sampling: Mapping[str, Any] = field(default_factory=dict)  # its settings for sampling, if it samples
    prefixes: tuple[str, ...] = ()  # with which it was trained to be told its task
    translates: bool = False  # as far as its languages say
    written_in: str | None = None  # the sources' language, if it names one
    task_settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # settings by a task's prefix
    can_chat: bool = False  # It has a chat template, which it should be given.
    template: SourceTemplate | None = None
    around_source: tuple[str, str] = ("", "")  # the template's text before it and after it
    gap: str = ""  # between a template's end and the output's first word
    reasoning: ReasoningTags | None = None  # if it may reason before it answers

    @property
    def is_open_ended(self) -> bool:
        """Whether an output goes on with the user's own text. With a template, it answers the text instead."""
        return self.continues and self.template is None

    def output_ids(self, text: str) -> list[int]:
        closing = f"\n{self.reasoning.answer_end}" if self.reasoning and self.reasoning.answer_end else ""
        return self.target.encode((self.gap + text if text else text) + closing)

    def decoder_input(self, source: Sequence[int]) -> list[int]:
        """What the decoder reads before it writes the output for this source or prompt."""
        return self.tokens.decoder_input(source if self.continues else ())

    def text_of(self, symbols: str) -> str:
        """A continuation keeps its outer spaces, which say how it joins its prompt."""
        text = self.target.tokenizer.decode(symbols)
        return text if self.is_open_ended else removesuffix(text.strip(), self._answer_end).rstrip()

    def settled_text_of(self, symbols: str) -> str:
        """What `text_of` begins with, whatever symbols follow these."""
        text = self.target.tokenizer.decode_unfinished(symbols).rstrip()
        tag = self._answer_end
        begun = max(size for size in range(len(tag) + 1) if text.endswith(tag[:size]))
        return text if self.is_open_ended else text[: len(text) - begun].strip()

    @property
    def _answer_end(self) -> str:
        return removeprefix(self.reasoning.answer_end, MARK) if self.reasoning else ""
