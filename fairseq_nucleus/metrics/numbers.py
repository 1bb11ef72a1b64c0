"""Whether a translation has changed a number of its source."""

from __future__ import annotations

import re
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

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
_MOST_DIGITS = 40


class _Number(NamedTuple):
    text: str
    values: set[Decimal]  # all that it may mean, in some language
    is_scaled: bool  # It has a word such as "million" after it, so another language may move its point.

    @property
    def digits(self) -> str:
        return "".join(str(int(digit)) for digit in self.text if digit.isdecimal()).strip("0")


def changed_number(source: str, text: str) -> str:
    """One must be lost and another new. Either alone may be a number in words, as "12" is in "douze"."""
    before, after = _numbers(source), _numbers(text)
    lost, new = _unmatched(before, after), _unmatched(after, before)
    return f"{lost[0]!r} became {new[0]!r}" if lost and new else ""


def _unmatched(numbers: list[_Number], others: list[_Number]) -> list[str]:
    values = {value for other in others for value in other.values}
    digits, scaled = {other.digits for other in others}, {other.digits for other in others if other.is_scaled}
    return [
        one.text for one in numbers if not (one.values & values or one.digits in (digits if one.is_scaled else scaled))
    ]


def _numbers(text: str) -> list[_Number]:
    text = _FRENCH_TIME.sub(r"\1:\2", text)
    return [
        _Number(
            found[0],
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
