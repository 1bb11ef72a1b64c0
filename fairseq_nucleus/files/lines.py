"""One line of input, from a file or from Python."""

from __future__ import annotations

import json
import math
import re
import reprlib
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ..backports import removeprefix, removesuffix
from ..conventions import Message, text_in
from ..errors import InputError
from .line_breaks import KeptFields

MAX_LINE_BYTES = 1_000_000  # as UTF-8
MAX_DRAFT_CHARACTERS = 20_000  # The rest of a draft is not read.
MAX_ACCENTS = 500  # in a row. The time to compose them grows with the square of their number.
BYTE_ORDER_MARK = "\ufeff"
NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_ROLES = ("system", "user", "assistant")
_KEYS_OF_A_PART = {"type", "text", "source_lang_code", "target_lang_code"}
_MOST_LISTED = 20


@dataclass
class Line:
    """A line's text, with whatever else is known of it."""

    text: str = ""
    id: int | None = None  # its number in the whole input, from 0
    place: str = ""  # for errors
    record: dict[str, Any] | None = None  # its object in JSON Lines, or a source's cells by their numbers from 1
    messages: list[Message] | None = None  # its conversation, if it is the last user's message of one
    hypotheses: list[str] | None = None  # all of them, if it is the first of an n-best list
    kept: KeptFields | None = None  # for --keep-fields
    fault: str = ""  # why it is skipped
    draft: str = ""  # a guess at its output, from Python
    has_fields: bool = False  # whether --prompt-template may read its record
    header: Sequence[str] = ()  # the names of its table's columns

    @property
    def beginning(self) -> str | None:
        """What its output is to go on from, if its conversation ends with an assistant's message."""
        return text_in(self.messages[-1]) if self.messages and self.messages[-1]["role"] == "assistant" else None

    def field_text(self, key: str) -> str | None:
        """For --prompt-template. A null is empty, and any other value that is no string is written as JSON."""
        if self.record is None or not self.has_fields:
            return None
        value = self.value_of(key, "--prompt-template")
        if not (value is None or isinstance(value, str)):
            value = json.dumps(value, ensure_ascii=False, default=str)
        return clean(value or "", f"{self.place}, key {key!r}")

    def value_of(self, key: str, flag: str) -> Any:
        """Unless its record has that very key, dots lead into nested objects."""
        value: Any = self.record or {}
        if self.header and key not in value:
            return value[str(column_named(key, self.header, flag, f"the header above {self.place}") + 1)]
        for part in [key] if key in value else key.split("."):
            if not (isinstance(value, dict) and part in value):
                others = f", only {listed(value)}" if isinstance(value, dict) else ""
                raise InputError(f"{self.place} has no key {key!r} for {flag}{others}")
            value = value[part]
        return value

    def take_text(self, field: str, flag: str, read: Callable[[object, str, bool], Line], keeps_spaces: bool) -> None:
        """From this key of its record."""
        found = read(self.value_of(field, flag), f"{self.place}, key {field!r}", keeps_spaces)
        self.text, self.messages, self.hypotheses = found.text, found.messages, found.hypotheses


def columns_named(key: str, header: Sequence[str]) -> list[int]:
    """Their places. Case matters only between names that differ in nothing else."""
    alike = [place for place, name in enumerate(header) if name.casefold() == key.casefold()]
    return [place for place in alike if header[place] == key] or alike


def column_named(key: str, header: Sequence[str], flag: str, where: str) -> int:
    if len(places := columns_named(key, header)) != 1:
        raise InputError(f"{flag} {key} must name one column in {where}, which has {listed(header)}")
    return places[0]


def listed(names: Iterable[str]) -> str:
    """For a message: only the first of many, and only the ends of a long one."""
    shortener = reprlib.Repr()
    shortener.maxlist = _MOST_LISTED
    return shortener.repr(list(names))


def clean_line(value: object, place: str, keeps_spaces: bool = False) -> Line:
    return Line(clean(value, place, keeps_spaces))


def clean_source(value: object, place: str, keeps_spaces: bool = False) -> Line:
    """From a string, or from a list of messages."""
    if not (isinstance(value, list) and value and all(isinstance(message, dict) for message in value)):
        return clean_line(value, place, keeps_spaces)
    messages = []
    for number, message in enumerate(value, 1):
        where = f"{place}, message {number}"
        if message.keys() != {"role", "content"} or message["role"] not in _ROLES:
            raise InputError(f"{where} must have a content and a role ({', '.join(_ROLES)}), and nothing else")
        messages.append({**message, "content": _clean_content(message["content"], f"{where}'s content")})
    asking = messages[:-1] if messages[-1]["role"] == "assistant" else messages
    if not asking or asking[-1]["role"] != "user":
        raise InputError(f"{place} must end with a user's message, or with that and the beginning of its answer")
    return Line(within_limit(text_in(asking[-1]), place), messages=messages)


def _clean_content(content: object, place: str) -> Any:
    if not (isinstance(content, list) and content):
        return clean(content, place, keeps_spaces=True)
    parts = []
    for part in content:
        # A table of messages, such as a Hugging Face data set, gives each part the others' keys, as nulls.
        part = {key: value for key, value in part.items() if value is not None} if isinstance(part, dict) else {}
        if part.get("type") != "text" or not {"text"} <= part.keys() <= _KEYS_OF_A_PART:
            raise InputError(f'{place} must be a string, or a list of parts such as {{"type": "text", "text": "Hi"}}')
        parts.append({key: clean(value, f"{place}, key {key!r}", keeps_spaces=True) for key, value in part.items()})
    return parts


def clean_target(value: object, place: str, keeps_spaces: bool = False) -> Line:
    """From a string, or from an n-best list, as `decode` writes it or of plain strings."""
    if not isinstance(value, list):
        return clean_line(value, place, keeps_spaces)
    texts = [clean(one.get("text") if isinstance(one, dict) else one, place, keeps_spaces) for one in value]
    return Line(texts[0] if texts else "", hypotheses=texts)


def clean_draft(value: object, place: str) -> str:
    """A draft changes no result, so no string is refused as one."""
    if isinstance(value, str):
        return normalized(NOT_TEXT.sub("", value[:MAX_DRAFT_CHARACTERS]), keeps_spaces=True)
    is_missing = value is None or (isinstance(value, float) and math.isnan(value))  # NaN is pandas' empty cell.
    return "" if is_missing else clean(value, place)


def clean(text: object, place: str, keeps_spaces: bool = False) -> str:
    """A string from JSON or from Python, as if it were a file's line."""
    if not isinstance(text, str):
        keys = f": name one of its keys after a dot, from {listed(text)}" if isinstance(text, dict) else ""
        raise InputError(f"{place} must be a string, got {type(text).__name__}{keys}")
    if found := NOT_TEXT.search(text):
        raise InputError(f"{place} holds U+{ord(found[0]):04X}, which is not text")
    return normalized(within_limit(text, place), keeps_spaces)


def within_limit(text: str, place: str) -> str:
    if len(text.encode()) > MAX_LINE_BYTES:
        raise InputError(f"{place} is longer than the limit of {MAX_LINE_BYTES:,} bytes")
    if len(text) > MAX_ACCENTS and not text.isascii() and _has_too_many_accents(text):
        raise InputError(f"{place} has more combining accents in a row than the limit of {MAX_ACCENTS}")
    return text


def _has_too_many_accents(text: str) -> bool:
    import regex  # on use, since every command loads this module

    # Japanese's half-width sound marks become accents when terms are matched.
    return any(len(run) > MAX_ACCENTS for run in regex.findall(r"[\p{M}\uff9e\uff9f]{9,}", text))


def normalized(text: str, keeps_spaces: bool) -> str:
    text = text.lstrip(BYTE_ORDER_MARK)
    return unicodedata.normalize("NFC", text if keeps_spaces else text.strip())


def bare(line: str) -> str:
    """Without its end. Files that were joined with `cat` have byte order marks at the start of later lines too."""
    return removesuffix(removesuffix(removeprefix(line, BYTE_ORDER_MARK), "\n"), "\r")


def has_returns(line: str) -> bool:
    return "\r" in line.strip() and not NOT_TEXT.search(line)
