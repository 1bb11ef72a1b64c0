"""What one output must have and must not have, and the tokens that write it. An output is judged by its text."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, Tuple

from ..metrics.phrases import Phrases, Term, Text, may_grow

Tokens = Tuple[int, ...]

# A word has other tokens at the start, after a space, and where no space comes before it.
_CONTEXTS = ("", "a ", "l'", "\N{IDEOGRAPHIC FULL STOP}")
_KEPT_FORMS = 10_000
_LONGEST_SYMBOL = 64  # characters. Trying every length would take cubic time on a long word.
WORD_START, GOES_ON = "\N{LOWER ONE EIGHTH BLOCK}", "@@"  # the marks of sentencepiece and of subword-nmt

_NO_BANS = Phrases(())


class Speller:
    """A spelling counts only if `text_of` gives the text back.

    The tokenizer may be missing, or may make symbols that the dictionary lacks. Then the dictionary's own serve.
    """

    def __init__(self, encode: Callable[[str], list[int]], text_of: Callable[[Sequence[int]], str], words: Any) -> None:
        self._text_of, self._unk = text_of, words.unk()
        self._encoders: list[Callable[[str], list[int]]] = [
            encode,
            partial(_longest_symbols, words, WORD_START, ""),
            partial(_longest_symbols, words, "", GOES_ON),
        ]
        self._spellings = lru_cache(_KEPT_FORMS)(self._find)

    def __call__(self, forms: Sequence[str]) -> tuple[Tokens, ...]:
        """The usual ways to write any of the forms, at any place in a text. There are none if the model cannot."""
        return tuple(dict.fromkeys(tokens for form in forms for tokens in self._spellings(form)))

    def beginning(self, text: str, gap: str = "") -> list[int] | None:
        """The tokens with which an output begins with exactly this text, if there are any. The `gap` comes first."""
        spellings = (tokens for tokens in (encode(gap + text) for encode in self._encoders) if self._unk not in tokens)
        return next((one for one in spellings if Text.of(self._text_of(one)).units == Text.of(text).units), None)

    def _find(self, form: str) -> list[Tokens]:
        wanted, found = Phrases([form]), []
        for encode in self._encoders:
            for context in _CONTEXTS:
                head = encode(context.strip())
                for text in dict.fromkeys([form, form[:1].upper() + form[1:]]):
                    whole = encode(context + text)
                    tokens = tuple(whole[len(head) :])
                    if (
                        whole[: len(head)] == head
                        and self._unk not in tokens
                        and wanted.first_in(self._text_of(tokens))
                    ):
                        found.append(tokens)
            if found:
                break
        return found


def _longest_symbols(words: Any, word_start: str, goes_on: str, text: str) -> list[int]:
    """Splits each word from the left into the longest symbols that the dictionary has."""
    tokens = []
    for word in text.split():
        rest = word_start + word
        while rest:
            sizes = range(min(len(rest), _LONGEST_SYMBOL), 0, -1)
            pieces = ((size, rest[:size] + goes_on if size < len(rest) else rest) for size in sizes)
            size, symbol = next(((size, piece) for size, piece in pieces if piece in words), (1, words.unk_word))
            tokens.append(words.index(symbol))
            rest = rest[size:]
    return tokens


class Required(NamedTuple):
    """A term, a placeholder's stand-in, or one of fairseq's constraints."""

    name: str
    forms: Sequence[str]  # A constraint has none, and is met by its very tokens.
    spellings: Sequence[Tokens]  # There are none if the model cannot write it.
    is_unique: bool = False  # It must not occur twice.

    @classmethod
    def of(cls, term: Term, spell: Speller) -> Required:
        return cls(term.source, term.forms, spell(term.forms))


class RequirementsMet(NamedTuple):
    met: frozenset[int]  # indices of the required
    fault: str  # What the output has that it must not, in words. No further token can mend it.
    is_pending: bool  # It ends in a banned word or a second stand-in, so that word must go on.


class Requirements:
    """If `in_order`, a constraint counts only after those before it."""

    def __init__(self, required: Sequence[Required], bans: Phrases | None, in_order: bool = False) -> None:
        self.required, self._bans, self.in_order = required, bans or _NO_BANS, in_order
        self.possible = frozenset(i for i, one in enumerate(required) if one.spellings)
        self.constraints = [i for i in sorted(self.possible) if not required[i].forms]
        self._constraints_by_token: dict[int, list[int]] = {}  # by the first of each
        for index in self.constraints:
            self._constraints_by_token.setdefault(required[index].spellings[0][0], []).append(index)
        self._owners: dict[str, list[int]] = {}
        for index, one in enumerate(required):
            for form in one.forms:
                self._owners.setdefault(form, []).append(index)
        self._forms = Phrases(self._owners)
        self.most_characters = max(self._forms.longest, self._bans.longest)  # of a form or a ban, without spaces
        self.most_tokens = max((len(required[index].spellings[0]) for index in self.constraints), default=0)

    def judge(self, tokens: Tokens, text: str, is_whole: bool, before: frozenset[int] = frozenset()) -> RequirementsMet:
        """The tokens and their text may be the end of an output, whose earlier part has met those `before`."""
        # An unfinished text may end in a part of a character, which is shown as this mark.
        text = text if is_whole else text.rstrip("\N{REPLACEMENT CHARACTER}")
        units, is_open = Text.of(text), not (is_whole or text[-1:].isspace())
        met = {*before, *self._constraints_in(tokens, before)}
        forbidden = []
        for match in self._forms.find(units):
            for index in self._owners[match.phrase]:
                if index in met and self.required[index].is_unique:
                    forbidden.append((match, f"{self.required[index].name!r} would occur twice"))
                met.add(index)
        forbidden += [(match, f"{match.phrase!r} is banned") for match in self._bans.find(units)]
        fault, is_pending = "", False
        for match, reason in forbidden:
            if is_open and may_grow(match, units):
                is_pending = True
            else:
                fault = reason
        return RequirementsMet(frozenset(met), fault, is_pending)

    def banned_in(self, text: str) -> set[str]:
        return {match.phrase for match in self._bans.find(Text.of(text))}

    def _constraints_in(self, tokens: Tokens, before: frozenset[int]) -> Iterator[int]:
        """No token serves two of them. Without an order, the longest choose their places first."""
        if self.in_order:
            turns = self.constraints[len(before.intersection(self.constraints)) :]
        else:
            begun = {index for token in set(tokens) for index in self._constraints_by_token.get(token, ())}
            turns = sorted(begun - before, key=lambda index: (-len(self.required[index].spellings[0]), index))
        start = 0
        free: list[int | None] = list(tokens)
        for index in turns:
            wanted = list(self.required[index].spellings[0])
            place = next((at for at in range(start, len(free)) if free[at : at + len(wanted)] == wanted), None)
            if place is not None:
                yield index
                free[place : place + len(wanted)] = [None] * len(wanted)
                start = place if self.in_order else 0
            elif self.in_order:
                return
