"""Lines of several sentences, for a model that reads one at a time."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable

from ..backports import zip
from ..errors import SettingsError
from ..extras import import_extra
from ..metrics.writing_systems import joined
from .journal import Record

logger = logging.getLogger("fairseq_nucleus")

_DEFAULT_LANGUAGE = "en"
_FRENCH_TITLE = re.compile(r"\bM\.\s*\Z")  # which sentencex takes for an end


def sentence_splitter(language: str | None) -> Callable[[str], list[str]]:
    """`language` may be spelt as any model does: de, deu_Latn or de_DE."""
    sentencex, langcodes = (import_extra(name, "--split-sentences") for name in ("sentencex", "langcodes"))
    if language is None:
        logger.warning("the model names no source language, so sentences are split as English: set --split-language")
    tag = re.split("[_-]", language or _DEFAULT_LANGUAGE)[0]
    if not langcodes.tag_is_valid(tag):
        raise SettingsError(f"--split-language must be a language's code, such as de or deu_Latn, got {language!r}")
    code = langcodes.Language.get(tag).prefer_macrolanguage().language

    def split(text: str) -> list[str]:
        parts: list[str] = []
        for part in filter(None, map(str.strip, sentencex.segment(code, text))):
            is_fragment = parts and not (_has_text(part) and _has_text(parts[-1]))
            if is_fragment or (parts and code == "fr" and _FRENCH_TITLE.search(parts[-1])):
                parts[-1] = joined([parts[-1], part])
            else:
                parts.append(part)
        return parts

    return split


def sentences_in(record: Record) -> list[Record]:
    """The records that a line's was joined from, or itself if it was decoded whole."""
    return record.get("sentences", [record])


def _has_text(part: str) -> bool:
    return any(map(str.isalpha, part))


def joined_record(sources: list[str], records: list[Record]) -> Record:
    """One line's, from those of its sentences."""
    decoded = [{"source": source, **record} for source, record in zip(sources, records, strict=True) if record["trace"]]
    if not decoded:
        return {**records[0], "sentences": []}
    best = {"text": joined([record["text"] for record in decoded]), "score": sum(record["score"] for record in decoded)}
    warnings = [{**fault, "sentence": place} for place, record in enumerate(decoded) for fault in record["warnings"]]
    return {**best, "nbest": [best], "trace": None, "warnings": warnings, "sentences": decoded}
