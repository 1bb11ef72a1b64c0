"""Which outputs a model may have spoiled, judged from each line alone."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from itertools import product
from typing import Any, Dict, NamedTuple

from ..backports import zip
from ..prefix import common_prefix
from .phrases import Term
from .writing_systems import has_unspaced, sentences, size, words, words_of_letters

_SPACES = " \u00a0\u202f\u2009'\u2019"  # and the Swiss apostrophe, which groups digits too
_NUMBER = re.compile(rf"\d{{1,3}}(?:[{_SPACES}]\d{{3}})+(?!\d)(?:[.,]\d+)?|\d+(?:[.,:]\d+)*")
_SCALE = re.compile(
    r"[\s-]*(?:[\u5343\u4e07\u842c\u4ebf\u5104\ucc9c\ub9cc\uc5b5]|(?:k|m|mn|bn|tr?n|mi?o|mr?ds?)\b"
    r"|[mb]il|trill|thous|taus|lakh|crore|\u0442\u044b\u0441|\u043c\u043b|\u043c\u0438\u043b)",
    re.IGNORECASE,
)
_CLOCK = re.compile(r"\s*(?:[ap]\.?\s?m\b|h(?![^\W\d])|o'clock|heure|uhr|[\u70b9\u65f6\u6642])", re.IGNORECASE)
_TIME = re.compile(r"(\d{1,2})[:.]?(\d\d)")
_FRENCH_TIME = re.compile(r"\b(\d{1,2})\s?h\s?(\d\d)\b")
_CONVERTED = re.compile(
    r"[\s-]*(?:miles?|mph|feet|foot|ft|inch|yards?|acres?|pounds?|lbs?|gallons?|ounces?|oz|degrees|\u00b0|square|k(?:m|g|ilo))",
    re.IGNORECASE,
)
_MOST_DIGITS, _MOST_COMPARED = 40, 10

KINDS = ("loop", "cut", "empty", "short", "unknown", "truncated", "term", "number", "copied")
UNKNOWN = "<unk>"
TRANSLATION_TASK = re.compile(r"\s*translate\b[^:]*:", re.IGNORECASE)  # as T5 is told it

_PHRASE = 4  # words
_LEAST_TIMES = 3  # that a looping phrase occurs, and that it outnumbers the source's
_LEAST_SHARE_REPEATED = 0.25  # of a looping text's phrases
_STUTTER = re.compile(r"(\S{1,12}?)\1{11,}")  # within a word
_LEAST_SIZE, _SHORT, _SHORT_AND_MERGED = 20, 0.5, 0.85  # letters of the source, and the output's share of them
_LEAST_SENTENCES = 3
_LEAST_COPIED_WORDS, _LEAST_SHARE_COPIED = 3, 0.8
_EMPTY_ELEMENT = re.compile(r"<([\w:.-]+)(?:\s[^<>]*)?>\s*</\1>")
_QUOTED = 40

Fault = Dict[str, Any]  # its kind, and a detail in words


class _Number(NamedTuple):
    text: str
    start: int
    values: set[Decimal]  # all that it may mean, in some language
    is_scaled: bool  # It has a word such as "million" after it, so another language may move its point.

    @property
    def digits(self) -> str:
        return "".join(str(int(digit)) for digit in self.text if digit.isdecimal()).strip("0")


def changed_number(source: str, text: str) -> str:
    """One must be lost and another new. Either alone may be a number in words, as "12" is in "douze"."""
    lost, new = _lost_and_new(source, text)
    return f"{lost[0].text!r} became {new[0].text!r}" if lost and new else ""


def mistyped_number(source: str, text: str) -> tuple[int, str] | None:
    """Where the text has a number of the source with one digit wrong, lost or added, and what should stand there.

    A number that may have been converted, as miles are to kilometres, is left alone.
    """
    lost, new = _lost_and_new(source, text)
    for right, wrong in product(lost[:_MOST_COMPARED], new[:_MOST_COMPARED]):
        ours, theirs = (re.sub(r"\D", "", number.text) for number in (right, wrong))
        alike = len(common_prefix([ours, theirs])) + len(common_prefix([ours[::-1], theirs[::-1]]))
        is_slip = len(ours) >= 3 and abs(len(ours) - len(theirs)) <= 1 and alike >= max(len(ours), len(theirs)) - 1
        if not is_slip or right.is_scaled != wrong.is_scaled or _CONVERTED.match(source, right.start + len(right.text)):
            continue
        if len(ours) == len(theirs):  # It keeps the separators that the model chose for its language.
            digits = iter(ours)
            return wrong.start, "".join(next(digits) if one.isdecimal() else one for one in wrong.text)
        if not right.is_scaled and re.fullmatch(r"\d+|\d{1,3}(\D\d{3})+", right.text) and Decimal(ours) in right.values:
            return wrong.start, ours
    return None


def _lost_and_new(source: str, text: str) -> tuple[list[_Number], list[_Number]]:
    before, after = _numbers(source), _numbers(text)
    return _unmatched(before, after), _unmatched(after, before)


def _unmatched(numbers: list[_Number], others: list[_Number]) -> list[_Number]:
    values = {value for other in others for value in other.values}
    digits, scaled = {other.digits for other in others}, {other.digits for other in others if other.is_scaled}
    return [one for one in numbers if not (one.values & values or one.digits in (digits if one.is_scaled else scaled))]


def _numbers(text: str) -> list[_Number]:
    text = _FRENCH_TIME.sub(lambda time: f"{time[1]}:{time[2]}".ljust(len(time[0])), text)
    return [
        _Number(
            found[0],
            found.start(),
            _values(found[0][:_MOST_DIGITS], bool(_CLOCK.match(text, found.end()))),
            bool(_SCALE.match(text, found.end())),
        )
        for found in _NUMBER.finditer(text)
    ]


def _values(written: str, is_clock: bool) -> set[Decimal]:
    bare, values = re.sub(f"[{_SPACES}]", "", written), set()
    for groups, point in (",.", ".,"):
        if re.fullmatch(rf"(\d+|[1-9]\d{{0,2}}([{groups}]\d{{2,3}})*[{groups}]\d{{3}})([{point}]\d+)?", bare):
            with suppress(InvalidOperation):
                values.add(Decimal(bare.replace(groups, "").replace(point, ".")))
    parts = [Decimal(part) for part in re.findall(r"\d+", written)]
    if (is_clock or ":" in written) and (time := _TIME.fullmatch(written)):
        parts = [Decimal(time[1]), Decimal(time[2])]
        values.add(parts[0] + parts[1] / 100)  # as in "at 6.30"
    if is_clock or ":" in written:  # 5.30 pm is 17 h 30.
        values |= {*parts, (parts[0] + 12) % 24}
    elif not values:  # It is a date, or a list.
        values.update(parts)
    if re.fullmatch(r"(19|20)\d\d", written):  # The 1980s are the '80s.
        values.add(parts[0] % 100)
    return values


class Input(NamedTuple):
    """What an output is judged against."""

    text: str
    is_translated: bool = False
    unknown: Sequence[str] = ()  # the characters or words that the model cannot read
    is_truncated: bool = False
    terms: Sequence[Term] = ()
    unspellable: Sequence[str] = ()  # those of them whose forms the model cannot write
    kept: Sequence[str] = ()  # the placeholders


def faults(source: Input, text: str, trace: dict[str, Any] | None) -> list[Fault]:
    """What is suspect about an output. A sound line has no faults, nor has a blank one, which lacks a `trace`."""
    if trace is None:
        return []
    details = {
        "loop": loop_in(text, source),
        "cut": is_cut(trace) and f"it was ended by the limit of {trace['limit']:,} tokens",
        "empty": not text.strip() and "it has no text",
        "short": source.is_translated and text.strip() and _shortfall(source.text, text),
        "unknown": _unknowns(source, text),
        "truncated": source.is_truncated and "the model read only a part of its source",
        "term": _unmet(source, text),
        "number": source.is_translated and changed_number(source.text, text),
        "copied": source.is_translated and _is_copy(source, text) and "it is its source, untranslated",
    }
    return [{"kind": kind, "detail": details[kind]} for kind in KINDS if details[kind]]


def omission_fault(stretch: str) -> Fault:
    """Only the model's alignment can tell this one, so `faults` does not."""
    return {"kind": "omitted", "detail": f"nothing translates {_quoted(stretch)}"}


def omissions(found: list[Fault]) -> list[Fault]:
    return [fault for fault in found if fault["kind"] == "omitted"]


def is_cut(trace: dict[str, Any]) -> bool:
    return "limit" in trace and trace["length"] >= trace["limit"]  # older traces have neither


def loop_in(text: str, source: Input) -> str:
    """What repeats far more than in the source, if anything does."""
    for split in (_plain_words, words):  # the second also sees punctuation alone
        ours = _phrases(split(text))
        for phrase, times in ours.most_common(1):
            if times < _LEAST_TIMES or 1 - len(ours) / sum(ours.values()) < _LEAST_SHARE_REPEATED:
                continue
            theirs = _phrases(split(source.text))
            if times >= _LEAST_TIMES * (max(theirs.values(), default=0) if source.is_translated else theirs[phrase]):
                return f"{_quoted(' '.join(phrase))} occurs {times:,} times"
    times, part = _longest_stutter(text)
    if times and times >= _LEAST_TIMES * _longest_stutter(source.text)[0]:
        return f"{_quoted(part)} occurs {times:,} times in a row"
    return ""


def _plain_words(text: str) -> list[str]:
    return words_of_letters(text.casefold())


def _phrases(units: list[str]) -> Counter[tuple[str, ...]]:
    return Counter(tuple(units[start : start + _PHRASE]) for start in range(len(units) - _PHRASE + 1))


def _longest_stutter(text: str) -> tuple[int, str]:
    return max(((len(found[0]) // len(found[1]), found[1]) for found in _STUTTER.finditer(text)), default=(0, ""))


def _shortfall(source: str, text: str) -> str:
    if size(source) < _LEAST_SIZE:
        return ""
    share, before, after = size(text) / size(source), *(sum(map(bool, sentences(one))) for one in (source, text))
    if share < _SHORT:
        return f"it is {share:.0%} as long as its source"
    # Scripts without spaces join sentences freely, or mark no ends.
    if before >= max(_LEAST_SENTENCES, 2 * after) and (share < _SHORT_AND_MERGED or not has_unspaced(text)):
        return f"it has {after} for its source's {before} sentences"
    return ""


def _is_copy(source: Input, text: str) -> bool:
    """Names, numbers and placeholders stay as they are in any translation, so it takes some other words."""
    original = source.text
    for kept in set(source.kept):
        original, text = original.replace(kept, " "), text.replace(kept, " ")
    plain = (word for word in words(text) if word.strip(".,;:!?").isalpha() and not word[0].isupper())
    if sum(1 for _ in plain) < _LEAST_COPIED_WORDS:
        return False
    theirs, ours = (set(zip(each, each[1:], strict=False)) for each in map(_plain_words, (original, text)))
    return len(ours & theirs) >= _LEAST_SHARE_COPIED * max(len(ours), 1)


def _unknowns(source: Input, text: str) -> str:
    parts = [f"the model cannot read {' '.join(map(_quoted, source.unknown))}"] if source.unknown else []
    if UNKNOWN in text and UNKNOWN not in source.text:
        parts.append(f"it wrote {_quoted(next(word for word in text.split() if UNKNOWN in word))}")
    return ", and ".join(parts)


def _unmet(source: Input, text: str) -> str:
    parts = []
    for term in map(Term._make, source.terms):  # A sweep's stored inputs have each term as a list.
        if not term.is_met_by(text):
            verb = "the model cannot spell" if term.source in source.unspellable else "it lacks"
            parts.append(f"{verb} {' or '.join(map(_quoted, term.forms))}, for {_quoted(term.source)}")
    lost = [kept for kept, times in Counter(source.kept).items() if text.count(kept) < times]
    parts += [f"it lacks {_quoted(kept)}" for kept in lost]
    if source.kept and len(empty := _EMPTY_ELEMENT.findall(text)) > len(_EMPTY_ELEMENT.findall(source.text)):
        parts.append(f"it has no text between the tags of {_quoted(f'<{empty[0]}>')}")
    return "; ".join(parts)


def _quoted(text: str) -> str:
    start = max(0, text.find(UNKNOWN) - _QUOTED // 2)
    return repr(text[start : start + _QUOTED])
