"""Reads the user's glossary, ban list and terms."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files.digests import stamps
from ..files.glossaries import read_glossary
from ..files.lines import Line, clean
from ..files.text import TextFile
from ..languages import Pair
from ..metrics.phrases import Glossary, Phrases, Term
from ..settings.search import ListInMemory

NO_GLOSSARY = Glossary({})
_KEPT_LISTS = 8
_BETWEEN_ITEMS = re.compile(r"(?<!\d),|,(?!\d)|[;\uff0c\uff1b\u3001\u060c]")  # also in Chinese, Japanese and Arabic
_QUOTED = re.compile(r'("[^"]*")+')


def load_glossary(path: str | None, languages: Pair = (None, None)) -> Glossary:
    """The run's `languages` choose among columns that are headed by theirs. A file is read again only if it changes."""
    if isinstance(path, ListInMemory):
        return _glossary_in_memory(path)
    return NO_GLOSSARY if path is None else _read_glossary(path, languages, *stamps([Path(path).absolute()]).items())


def unused_glossary(path: str) -> str:
    return f"no term of {path} occurs in any line: are its terms in the sources' language, and in the right column?"


def load_bans(path: str | None) -> Phrases | None:
    if isinstance(path, ListInMemory):
        return _bans_in_memory(path)
    return None if path is None else _read_bans(path, *stamps([Path(path).absolute()]).items())


def terms_of(line: Line, source: str, glossary: Glossary, field: str | None) -> list[Term]:
    """The terms that occur in `source`, from the glossary and from the `field` of its JSON `line`."""
    if line_terms := line_terms_of(line, field):
        glossary = glossary.with_line_terms(line_terms, source)
    return glossary.terms_in(source) if glossary.forms else []


def line_terms_of(line: Line, field: str | None) -> dict[str, list[str]]:
    if field is None or line.record is None:
        return {}
    stored, place = line.value_of(field, "--terms-field"), f"{line.place}, key {field!r}"
    if not isinstance(stored, (dict, type(None))):
        raise InputError(f'{place} must be an object such as {{"term": ["form"]}}, got {type(stored).__name__}')
    return _forms_by_term((stored or {}).items(), place)


def _forms_by_term(entries: Iterable[tuple[Any, Any]], place: str) -> dict[str, list[str]]:
    """Each entry is a term with one form, or with a list of them."""
    terms: dict[str, list[str]] = {}
    for term, forms in entries:
        each = forms if isinstance(forms, (list, tuple)) else [forms]
        cleaned = [clean(form, f"{place}: a form of {term!r}") for form in each]
        if not (clean(term, f"{place}: a term") and cleaned and all(cleaned)):
            raise InputError(f"{place} has an empty term or form: {term!r}: {forms!r}")
        terms.setdefault(term, []).extend(cleaned)
    return terms


@lru_cache(_KEPT_LISTS)
def _glossary_in_memory(glossary: ListInMemory) -> Glossary:
    for entry in glossary.entries:
        if not (isinstance(entry, tuple) and len(entry) == 2):
            raise InputError(f"a glossary's entry must be a pair of a term and its forms, got {repr(entry)[:80]}")
    return Glossary(_forms_by_term(glossary.entries, "the glossary"))


@lru_cache(_KEPT_LISTS)
def _bans_in_memory(bans: ListInMemory) -> Phrases:
    return Phrases((clean(ban, "each ban") for ban in bans.entries), any_case=True)


@lru_cache(_KEPT_LISTS)
def _read_glossary(path: str, languages: Pair, _stamp: Any) -> Glossary:
    forms = read_glossary(_file(path, "--glossary"), languages)
    if not forms:
        raise InputError(f"--glossary {path} has no terms")
    return Glossary(forms)


@lru_cache(_KEPT_LISTS)
def _read_bans(path: str, _stamp: Any) -> Phrases:
    """A spreadsheet quotes a phrase that has a comma, and may put empty cells after each."""
    lines = {number: line.rstrip(",;\t") or line for number, line in enumerate(_file(path, "--ban"), 1) if line}
    marks = {
        number: len(_BETWEEN_ITEMS.findall(line, 1)) for number, line in lines.items() if not _QUOTED.fullmatch(line)
    }
    is_each_a_list = len(marks) == len(lines) and all(marks.values())
    for number, count in marks.items():
        if count > 1 or is_each_a_list or "\t" in lines[number]:
            raise InputError(
                f"{path}, line {number:,} is a list, {lines[number][:80]!r}: give each ban a line of its own, "
                "or put the line in quotation marks if it is one phrase"
            )
    phrases = (line[1:-1].replace('""', '"') if _QUOTED.fullmatch(line) else line for line in lines.values())
    return Phrases(phrases, any_case=True)


def _file(path: str, flag: str) -> TextFile:
    if not Path(path).is_file():
        raise InputError(f"{flag} must be a file, got {path!r}")
    if path.endswith((".json", ".jsonl")):
        raise InputError(f"{flag} takes rows of text, and {path} is JSON by its name")
    file = TextFile(path)
    file.encoding_remedy = "save it as UTF-8"  # --encoding is for the input.
    if not any(map(str.strip, file.lines())):
        raise InputError(f"{flag} {path} is empty")
    return file
