"""Words and sentences in any script."""

from __future__ import annotations

import regex

from .scores import Texts

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_CHARACTER = rf"[{_UNSPACED}]\p{{M}}*"  # which counts as a word there
_BETWEEN_SPACES = regex.compile(rf"{_CHARACTER}|[^\s{_UNSPACED}]+")
_OF_LETTERS = regex.compile(rf"{_CHARACTER}|[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+", regex.V1)
_ANY_UNSPACED, _LETTER, _ASCII_LETTER = map(regex.compile, (f"[{_UNSPACED}]", r"\p{L}", "[A-Za-z]"))
# A period after an initial or a short title, as in "U.S." and "Mrs.", ends no sentence.
_SENTENCE_END = regex.compile(
    r"""(?<=(?:(?<!\b\p{Lu}\p{Ll}{0,2})\.|[!?\u0964\u061f])["'\u201d\u2019)]*)\s+|(?<=[\u3002\uff01\uff1f])"""
)


def words(text: str) -> list[str]:
    """What lies between spaces."""
    return _BETWEEN_SPACES.findall(text) if has_unspaced(text) else text.split()


def words_of_letters(text: str) -> list[str]:
    return _OF_LETTERS.findall(text)


def sentences(text: str) -> list[str]:
    """Line breaks, if it has any, and Pegasus's mark for one, say where they end."""
    lines = text.replace("<n>", "\n").strip().split("\n")
    return lines if len(lines) > 1 else _SENTENCE_END.split(text)


def has_unspaced(text: str) -> bool:
    return bool(_ANY_UNSPACED.search(text))


def unspaced_share(texts: Texts) -> float:
    """Of their letters."""
    text = "".join(texts)
    return len(_ANY_UNSPACED.findall(text)) / max(1, len(_LETTER.findall(text)))


def non_ascii_share(texts: Texts) -> float:
    text = "".join(texts)
    letters = len(_LETTER.findall(text))
    return 1 - len(_ASCII_LETTER.findall(text)) / letters if letters else 0.0
