"""Lets the model choose among a few wordings, such as the articles before a noun that has been replaced."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from ..alignment.spans import Span
from ..backports import zip
from ..conventions import EOS
from .pipeline import Pipeline
from .sources import SourceLine
from .work import Rescore, Work

_CONTEXT_WORDS = 6
# Those of one group differ only by what follows them.
_GROUPS = {
    "de": "der,die,das,den,dem;ein,eine,einen,einem,einer;im,in der;am,an der;zum,zur;vom,von der;"
    "dieser,diese,dieses,diesen,diesem;sein,seine,seinen,seinem,seiner;ihr,ihre,ihren,ihrem,ihrer",
    "en": "a,an;the",
    "fr": "le,la,l';du,de la,de l';au,à la,à l';un,une;ce,cet,cette;mon,ma;ton,ta;son,sa;les;des",
}
_BEFORE_VOWELS = ("an", "l'", "de l'", "à l'")
_VOWEL = re.compile("(?!eu|one)[aeioâéèêîôœ]")  # The model decides for "a euro", "an hour" and "l'usine".


class Choice(NamedTuple):
    span: Span  # of an output
    options: Sequence[str]  # for that span
    following: str  # The options are judged together with this text after them.


def scores_of_phrases(pipeline: Pipeline, source: SourceLine, phrases: Sequence[str]) -> Work[list[float]]:
    """The log-probability of each as the beginning of an output, so without an end."""
    whole = (pipeline.tokens_of_output(source, phrase) for phrase in phrases)
    targets = [[token for token in tokens[:-1] if token != EOS] for tokens in whole]  # mBART-25 writes two ends.
    return list(map(sum, (yield Rescore(source, targets)))) if targets else []


def likeliest(pipeline: Pipeline, source: SourceLine, output: str, choices: Sequence[Choice]) -> Work[list[str]]:
    """The model's pick for each choice. It reads only the nearest words, so the time is linear in their number."""
    phrases = [
        " ".join(output[: span[0]].split(" ")[-_CONTEXT_WORDS:]) + option + following
        for span, options, following in choices
        for option in options
        if len(options) > 1
    ]
    scores = iter((yield from scores_of_phrases(pipeline, source, phrases)))
    return [max(options, key=lambda _: next(scores)) if len(options) > 1 else options[0] for _, options, _ in choices]


def without_article(language: str | None, text: str, span: Span) -> Span:
    """An alignment may count the article as a part of the noun."""
    found = re.compile(rf"{_any_article(language)}(?=\w)", re.IGNORECASE).match(text, *span)
    return (found.end(), span[1]) if found else span


def with_fitting_articles(pipeline: Pipeline, source: SourceLine, text: str, nouns: Sequence[Span]) -> Work[str]:
    language = pipeline.languages(source)[1]
    articles = {found.end(): found for found in re.finditer(_any_article(language), text, re.IGNORECASE)}
    choices = [
        Choice(found.span(), _alternatives(language, found[0], text[start:stop]), text[start:stop])
        for start, stop in nouns
        if (found := articles.get(start)) and found.start() >= len(source.constraints.beginning)
    ]
    best = yield from likeliest(pipeline, source, text, choices)
    for choice, article in reversed(list(zip(choices, best, strict=True))):
        text = text[: choice.span[0]] + article + text[choice.span[1] :]
    return text


def _any_article(language: str | None) -> str:
    """With the space after it. For a language that is not listed, it matches nothing."""
    articles = re.split("[,;]", _GROUPS.get(language or "", "(?!)"))
    return rf"\b(?:{'|'.join(map(_spaced, articles))})".replace("'", "['\u2019]")


def _alternatives(language: str | None, written: str, noun: str) -> list[str]:
    """Each with the capital and the apostrophe of the one that is `written`."""
    article = written.strip().lower().replace("\u2019", "'")
    group = next(group.split(",") for group in _GROUPS[language or ""].split(";") if article in group.split(","))
    if _VOWEL.match(noun) and language != "de":
        group = [one for one in group if one in _BEFORE_VOWELS] or group
    cased = (one.capitalize() if written[0].isupper() else one for one in group)
    return [_spaced(one).replace("'", "\u2019" if "\u2019" in written else "'") for one in cased]


def _spaced(article: str) -> str:
    return article if article.endswith("'") else f"{article} "
