"""Parts of a source that must come through unchanged: placeholders, and whatever the model cannot read.

The model reads a short stand-in for each, and copies that.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from ..alignment.spans import Span
from ..backports import removeprefix, removesuffix, zip
from ..conventions import Side
from ..metrics.writing_systems import SPACED_LETTER, compiled, is_spaced_word

TAG = r"</?(?P<name>[A-Za-z][\w:.-]*+)(?:\s[^<>=]*+=[^<>]*+|\s++[\w-]++\s*+/?|\s*+/?)>|</?(?P<name>\d++)/?>"
ENTITY = r"&(?:[A-Za-z][\w.-]{0,30}+|#\d{1,7}|#[xX][\da-fA-F]{1,6});"
# Elements of HTML, DITA and XLIFF whose content must not change. One may hold others of its own name.
_CODE_TAG = (
    r"<(?P<code>code|codeph|codeblock|filepath|kbd|pre|samp|script|style|tt|var|varname)(?:\s[^<>]*+)?(?<!/)>"
    r"|<(?P<code>ph|bpt|ept|it)\s(?=[^<>]*\bid=)[^<>]*+(?<!/)>"
    r"""|<(?P<code>[\w:.-]++)\s(?=[^<>]*(?:\btranslate=["']?no\b|\bnotranslate\b))[^<>]*+(?<!/)>"""
)
_CODE = rf"(?:{_CODE_TAG})(?:<(?P=code)\b[^<]*+</(?P=code)>|[^<]++|<(?!/?(?P=code)\b))*+</(?P=code)>"
_EMOJI = r"(?:\p{Emoji_Presentation}|\p{Extended_Pictographic}\ufe0f)[\ufe0f\p{Emoji_Modifier}\U000e0020-\U000e007f]*"
_PICTURE = (
    r"\p{Regional_Indicator}{2}|[\d#*]\ufe0f\u20e3"  # flags and keycaps, and other emoji with what is joined to them
    rf"|{_EMOJI}(?:\u200d\p{{Extended_Pictographic}}\ufe0f?\p{{Emoji_Modifier}}?)*"
)
_USUAL = "|".join(
    [
        _CODE,
        TAG,
        r"(?<![\w`])(?P<ticks>`{1,3})[^`\s][^`\n]*+(?P=ticks)(?![\w`])",  # `code`
        r"(?:https?://|www\.)(?:[^\s<>\"()\u3000-\u303f\uff00-\uff65]|\([^\s()]*+\))+(?<![.,;:!?'])",
        r"(?<![A-Za-z0-9_.+-])[A-Za-z0-9_.+-]++@[A-Za-z0-9-]++(?:\.[A-Za-z0-9-]++)+",  # an email address
        r"(?:\b[A-Z]:|(?<!\S)\\)\\[^\s<>\"]+(?<![.,;:!?')])",  # a Windows path
        r"\\[nrt]",  # an escaped line break or tab
        r"\{\{[^{}]*+\}\}|\{%[^{}%]*+%\}|[$%#]?\{[^{}\s]*+\}",
        r"(?<![A-Za-z0-9$])\$(?![A-Z]{1,3}\d)[A-Za-z_][A-Za-z0-9_]*+\$?",  # $order, but not US$ or $US5
        r"(?<!\d)%(?:[A-Z_]{2,}+%|(?:\d+\$|\(\w+\))[-+#0]*+[\d.]*+l{0,2}[a-zA-Z@])",  # %PATH%, %1$s, %(user)s
        r"(?<!\d)%[-+#0]*+\d*+(?:\.\d+)?l{0,2}[sdifuxXeEgcr@](?![a-z]{3})",  # printf's other formats
        rf"(?P<picture>{_PICTURE})",
    ]
)
_SIGN_OF_USUAL = r"[<`@\\{$%\u231a-\U0010ffff]|://|www\."  # Prose seldom has one, and this search is far quicker.
# A word, with the symbols and separators of its numbers, or else one character with its accents.
_WORD_OR_CHARACTER = rf"(?:{SPACED_LETTER}|(?<=\d)(?:\p{{S}}|[.,](?=\d))|\p{{S}}(?=\d))++|\S\p{{M}}*+"
# The plain characters that say the same as others, where Unicode's own normalization does not give them.
_PLAINER = {
    **dict.fromkeys("\u2018\u2019\u201a\u201b\u2039\u203a\u02bc\u00b4", "'"),
    **dict.fromkeys("\u201c\u201d\u201e\u201f\u00ab\u00bb", '"'),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-"),
    **dict.fromkeys("\u2014\u2015", " - "),
    **dict.fromkeys("\u00ad\u200b\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2060\ufeff", ""),  # These are invisible.
}
_KEPT_CHARACTERS = 20_000

# The letters of stand-ins, each with those that a model may write for it: X is also Cyrillic and Greek.
_LETTERS = {"X": "X\u0425\u03a7\uff38", "Z": "Z", "Q": "Q"}
# In place of a stand-in: the model does not see the text, which is put before its output, after it, or in its place.
AT_START, AT_END, WHOLE = "start", "end", "whole"
MARKER = "marker"  # The model reads a list marker, which is put back only if the output lacks it.
TAGGED = "tagged"  # The text is the sentence with its tags. They are taken out, and `markup.py` puts them back.
_UNSEEN = (AT_START, AT_END, WHOLE, MARKER, TAGGED)


def usual_spans(text: str, with_entities: bool = False) -> list[Span]:
    if with_entities:
        return [found.span() for found in compiled(f"{_USUAL}|{ENTITY}").finditer(text)]
    return [found.span() for found in compiled(_USUAL).finditer(text)] if compiled(_SIGN_OF_USUAL).search(text) else []


def word_spans(text: str) -> list[Span]:
    """Its words, numbers and marks. A placeholder is one word, and so is a word with <unk> in it."""
    word = rf"(?:{SPACED_LETTER}|<unk>|(?<=\d)[.,](?=\d))++|\S\p{{M}}*+"
    if compiled(f"{_SIGN_OF_USUAL}|&").search(text):
        word = f"(?!<unk>)(?:{_USUAL}|{ENTITY})|{word}"
    return [found.span() for found in compiled(word).finditer(text) if not found[0].isspace()]


def masked(text: str, letter: str = " ") -> str:
    """The text at its own length, with spaces for its tags, and the `letter` for its other usual placeholders."""
    parts, done = [], 0
    for start, stop in usual_spans(text):
        parts += [text[done:start], (" " if compiled(TAG).fullmatch(text, start, stop) else letter) * (stop - start)]
        done = stop
    return "".join([*parts, text[done:]])


def inside_edges(text: str) -> Span:
    """What lies between the emoji and paired tags at the text's two ends, which belong there in any language."""
    closed = set(compiled(r"</([\w:.-]++)>").findall(text))
    edges = [
        found.span()
        for found in compiled(rf"{_USUAL}|(?P<space>\s++)").finditer(text)
        if found["space"] or found["picture"] or found["name"] in closed
    ]
    start, stop = 0, len(text)
    for first, last in edges:
        start = last if first == start else start
    for first, last in reversed(edges):
        stop = first if last == stop else stop
    return start, stop


class Alphabet:
    """The characters that a model can read. A vocabulary of whole words is taken to lack none."""

    def __init__(self, side: Side) -> None:
        self._side = side
        self._lacks: Callable[[str], bool] = lru_cache(_KEPT_CHARACTERS)(self._lacks_character)

    def can_read(self, text: str) -> bool:
        return self._side.dictionary.unk() not in self._side.tokens_of(text)

    def lacking(self, text: str) -> list[str]:
        return list(filter(self._lacks, dict.fromkeys(text)))

    def made_plain(self, text: str) -> str:
        """With a readable equivalent for each lacking character that has one, such as a typographic quotation mark."""
        equivalents = {ord(character): _equivalent(character) for character in self.lacking(text)}
        return text.translate({code: plain for code, plain in equivalents.items() if not self.lacking(plain)})

    def unreadable(self, text: str) -> Iterator[Span]:
        """The whole words, and the other characters, that hold a lacking character with no readable equivalent."""
        lacking = set(self.lacking(self.made_plain(text)))
        if not lacking:
            return
        for found in compiled(_WORD_OR_CHARACTER).finditer(text):
            if not lacking.isdisjoint(found[0]) and not self.can_read(self.made_plain(found[0])):
                yield found.span()

    def _lacks_character(self, character: str) -> bool:
        return self._side.tokenizer.spells and not character.isspace() and not self.can_read(character)


def _equivalent(character: str) -> str:
    """A ligature or a full-width letter has one. A superscript or a fraction would lose its meaning."""
    if character in _PLAINER:
        return _PLAINER[character]
    is_variant = unicodedata.decomposition(character).startswith(("<compat>", "<wide>", "<narrow>"))
    return unicodedata.normalize("NFKC", character) if is_variant else character


class Placeholder(NamedTuple):
    text: str
    stand_in: str
    # Whether the source has no space before it, and after it. The stand-in needs one, to be a word of its own.
    joins_left: bool = False
    joins_right: bool = False


def stand_ins_for(source: str, count: int, can_copy: Callable[[str], bool]) -> list[str]:
    """Words such as X1, with a letter that begins nothing like them in the source. There are all of them, or none."""
    for letter in _LETTERS:
        words = [f"{letter}{number}" for number in range(1, count + 1)]
        if not _any_stand_in(letter).search(source) and all(map(can_copy, words)):
            return words
    return []


def hide(source: str, spans: Sequence[Span], stand_ins: Sequence[str]) -> tuple[str, list[Placeholder]]:
    """The source with a stand-in for each span, and what they stand for."""
    parts, hidden, done = [], [], 0
    for (start, stop), stand_in in zip(spans, stand_ins, strict=True):
        joins_left, joins_right = is_spaced_word(source[start - 1 : start]), is_spaced_word(source[stop : stop + 1])
        hidden.append(Placeholder(source[start:stop], stand_in, joins_left, joins_right))
        parts += [source[done:start], " " if joins_left else "", stand_in, " " if joins_right else ""]
        done = stop
    return "".join([*parts, source[done:]]), hidden


def restore(output: str, hidden: Sequence[Placeholder]) -> str:
    unseen = {one.stand_in: one.text for one in hidden if one.stand_in in _UNSEEN}
    if seen := [one for one in hidden if one.stand_in not in unseen]:
        output = _without_stand_ins(output, seen)
    if MARKER in unseen and output and not _has_marker(output, unseen[MARKER]):
        output = unseen[MARKER] + output
    return unseen.get(AT_START, "") + unseen.get(WHOLE, output) + unseen.get(AT_END, "")


def stand_ins_of(hidden: Sequence[Placeholder]) -> dict[str, str]:
    return {one.stand_in: one.text for one in hidden if one.stand_in not in _UNSEEN}


def with_stand_ins(output: str, hidden: Sequence[Placeholder]) -> str:
    """An output, or its beginning, as the model would have written it."""
    for one in sorted(hidden, key=lambda one: -len(one.text)):
        if one.stand_in in (AT_START, AT_END):
            output = (removeprefix if one.stand_in == AT_START else removesuffix)(output, one.text)
        elif one.stand_in not in _UNSEEN:
            output = output.replace(one.text, one.stand_in, 1)
    return output


def _has_marker(output: str, marker: str) -> bool:
    """Whether the output begins with the marker in any style: a model may write "2)" for "(2)", or another dash."""
    if number := compiled(r"\d+").search(marker):
        found = compiled(r"\p{Ps}?(\d{1,3})(?!\d)").match(output)
        return bool(found) and int(found[1]) == int(number[0])
    return bool(compiled(r"[\p{Pd}*+#>\u00b7\u2022\u25e6]|\p{Ps}?\p{L}\p{Pe}").match(output))


def _without_stand_ins(output: str, hidden: Sequence[Placeholder]) -> str:
    """Put each stand-in's text back. One that the model has made up is dropped, as is a garbled second copy."""
    by_number = {placeholder.stand_in[1:]: placeholder for placeholder in hidden}
    found = list(_any_stand_in(hidden[0].stand_in[0]).finditer(output))
    sound = {match["number"] for match in found if match["sound"]}
    chosen = [by_number.get(m["number"]) if m["sound"] or m["number"] not in sound else None for m in found]
    parts, done = [], 0
    for match, placeholder in zip(found, _with_nested_tags(chosen, hidden), strict=True):
        before, done = output[done : match.start()], match.end()
        if placeholder is None:
            parts.append(before.rstrip(" "))
            continue
        parts += [before.rstrip(" ") if placeholder.joins_left else before, placeholder.text]
        if placeholder.joins_right and output.startswith(" ", done):
            done += 1
    return "".join([*parts, output[done:]]).strip(" ")


def _any_stand_in(letter: str) -> Any:
    """A stand-in is `sound` as a word of its own. A model may also join it to a word, break it up, or end in it."""
    start, capital = f"(?<!{SPACED_LETTER})", f"[{_LETTERS[letter]}]"
    sound = rf"(?P<sound>{start}[{letter}{letter.lower()}](?P<number>\d++)(?!{SPACED_LETTER}))"
    garbled = rf"(?:{capital}|{start}(?:{letter.lower()}|{capital}[ -]))(?P<number>\d++)"
    return compiled(rf"{sound}|{garbled}|{start}{capital}\Z")


def _with_nested_tags(chosen: list[Placeholder | None], hidden: Sequence[Placeholder]) -> list[Placeholder | None]:
    """If the output's order of the tags is no sound markup, they take the same places in the source's order."""
    tags = [one for one in chosen if one is not None and compiled(TAG).search(one.text)]
    if _is_nested("".join(tag.text for tag in tags)):
        return chosen
    in_order = iter(sorted(tags, key=hidden.index))
    return [next(in_order) if one in tags else one for one in chosen]


def _is_nested(markup: str) -> bool:
    tags = compiled(r"<(/?)([\w:.-]++)[^<>]*+(?<!/)>").findall(markup)
    paired, opened = {name for slash, name in tags if slash}, []
    for slash, name in tags:
        if name in paired and not slash:
            opened.append(name)
        elif slash and (not opened or opened.pop() != name):
            return False
    return True
