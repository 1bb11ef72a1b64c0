"""Reads the user's glossary, ban list and terms."""

from __future__ import annotations

import csv
import logging
import re
from functools import lru_cache
from itertools import dropwhile
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files.digests import stamps
from ..files.lines import Line, clean
from ..files.text import TextFile
from ..metrics.phrases import Phrases
from ..metrics.terms import Glossary, Term

logger = logging.getLogger("fairseq_nucleus")

NO_GLOSSARY = Glossary({})
_KEPT_FILES = 8
_DELIMITERS = "\t;,"  # Spreadsheets use a semicolon where the comma is the decimal mark.
_HEADING = re.compile(
    r"(source|target|src|tgt|term|translation|form|english|french|german|spanish|italian|portuguese|dutch|russian"
    r"|arabic|chinese|japanese|korean|en|fr|de|es|it|pt|nl|ru|ar|zh|ja|ko)s?([ _-]+(term|form|text|\w\w|\d)s?)*",
    re.IGNORECASE,
)


def load_glossary(path: str | None) -> Glossary:
    """The file is read again only if it has changed."""
    return NO_GLOSSARY if path is None else _read_glossary(path, *stamps([Path(path).absolute()]).items())


def load_bans(path: str | None) -> Phrases | None:
    return None if path is None else _read_bans(path, *stamps([Path(path).absolute()]).items())


def terms_of(line: str, source: str, glossary: Glossary, field: str | None) -> list[Term]:
    """Those that the `source` has, of the glossary's and of those in the `field` of its `line`."""
    if own := own_terms(line, field):
        glossary = glossary.with_own(own, source)
    return glossary.terms_in(source) if glossary.forms else []


def own_terms(line: str, field: str | None) -> dict[str, list[str]]:
    if field is None or not isinstance(line, Line) or line.record is None:
        return {}
    stored, place = line.value_of(field, "--terms-field"), f"{line.place}, key {field!r}"
    if not isinstance(stored, (dict, type(None))):
        raise InputError(f'{place} must be an object such as {{"term": ["form"]}}, got {type(stored).__name__}')
    terms = {}
    for term, forms in (stored or {}).items():
        terms[term] = [clean(form, f"{place}: a form of {term!r}") for form in _as_list(forms)]
        if not (term.strip() and terms[term] and all(terms[term])):
            raise InputError(f"{place} has an empty term or form: {term!r}: {forms!r}")
    return terms


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


@lru_cache(_KEPT_FILES)
def _read_glossary(path: str, _stamp: Any) -> Glossary:
    lines = [line + "\n" for line in _lines(path, "--glossary")]
    text = list(dropwhile(str.isspace, lines))
    delimiter = next((mark for mark in _DELIMITERS if len(next(csv.reader(text, delimiter=mark))) > 1), "\t")
    rows = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    forms: dict[str, list[str]] = {}
    is_first = True
    try:
        for row in rows:
            term, *cells = [" ".join(cell.split()) for cell in row] or [""]
            targets = list(filter(None, cells))
            if bool(term) != bool(targets):
                raise InputError(
                    f"{path}, line {rows.line_num:,} needs a source term and a target form, "
                    f"with {delimiter!r} between them, got {delimiter.join(row)[:80]!r}"
                )
            if is_first and term and all(map(_HEADING.fullmatch, [term, targets[0]])):
                _check_heading(path, term, targets)
                logger.info(f"the first row of {path} is taken for its heading: {', '.join([term, *targets])}")
            elif term:
                forms.setdefault(term, []).extend(targets)
            is_first = is_first and not term
    except csv.Error as error:
        raise InputError(
            f"{path}, line {rows.line_num:,} is no row of CSV or TSV ({error}): check its quotes"
        ) from None
    if not forms:
        raise InputError(f"--glossary {path} has no terms")
    return Glossary(forms)


def _check_heading(path: str, first: str, others: list[str]) -> None:
    if first.lower().startswith(("target", "tgt", "translation")):
        raise InputError(f"{path} must have the source terms in its first column, and that is headed {first!r}")
    for heading in others:
        if not _HEADING.fullmatch(heading):
            raise InputError(f"{path} has a column {heading!r}, which would be read as target forms: delete it")


@lru_cache(_KEPT_FILES)
def _read_bans(path: str, _stamp: Any) -> Phrases:
    return Phrases(map(str.strip, _lines(path, "--ban")), any_case=True)


def _lines(path: str, flag: str) -> list[str]:
    if not Path(path).is_file():
        raise InputError(f"{flag} must be a file, got {path!r}")
    if path.endswith((".json", ".jsonl")):
        raise InputError(f"{flag} takes rows of text, and {path} is JSON by its name")
    file = TextFile(path, keeps_spaces=True)
    file.encoding_remedy = "save it as UTF-8"  # --encoding is for the input.
    lines = list(file)
    if not any(map(str.strip, lines)):
        raise InputError(f"{flag} {path} is empty")
    return lines
