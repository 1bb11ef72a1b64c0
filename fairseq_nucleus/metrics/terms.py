"""Terminology: which terms a source has, and whether an output has their translations."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, Sequence

from ..backports import zip
from ..errors import InputError
from .phrases import Phrases, Text
from .scores import Scores, Texts, ratios


class Term(NamedTuple):
    source: str
    forms: Sequence[str]  # The output needs one of these.

    def is_met_by(self, output: str) -> bool:
        return Phrases(self.forms).first_in(output) is not None


Terms = Sequence[Sequence[Term]]  # for each line


class Glossary:
    def __init__(self, forms: Mapping[str, Sequence[str]]) -> None:
        self.forms, self._sources = forms, Phrases(forms)

    def terms_in(self, source: str) -> list[Term]:
        """Each one once. Entries that match the same words, such as "Fever" and "fever", pool their forms."""
        at_place: dict[int, list[str]] = {}
        for match in self._sources.longest(Text.of(source)):
            at_place.setdefault(match.start, []).append(match.phrase)
        terms = (
            Term(entries[0], tuple(dict.fromkeys(form for entry in entries for form in self.forms[entry])))
            for entries in at_place.values()
        )
        return list(dict.fromkeys(terms))

    def with_own(self, own: Mapping[str, Sequence[str]], source: str) -> Glossary:
        """The glossary for one source, whose `own` terms overrule these."""
        overruled = {Text.of(entry).folded for entry in own}
        entries = (match.phrase for match in self._sources.find(Text.of(source)))
        return Glossary({**{e: self.forms[e] for e in entries if Text.of(e).folded not in overruled}, **own})


def share_met(outputs: Texts, terms: Terms) -> Scores:
    """The percentage of all the lines' terms that their outputs have."""
    if not any(terms):
        raise InputError("--metrics terms has nothing to count, since no source has any of the terms")
    counts = [
        (100 * sum(term.is_met_by(output) for term in own), len(own))
        for output, own in zip(outputs, terms, strict=True)
    ]
    return ratios({"terms": counts}, f"terms:{sum(total for _, total in counts)}|match:whole-words")
