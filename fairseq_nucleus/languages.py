"""Which languages a model takes, and where it wants their tags."""

from __future__ import annotations

import difflib
import re
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Optional, Tuple

from .backports import zip
from .conventions import UNNAMED_LANGUAGES, SpecialTokens
from .errors import InputError, SettingsError

Role = Literal["source", "target"]
Pair = Tuple[Optional[str], Optional[str]]
_LISTED = 8
_NAMED_LANGUAGES = re.compile(r"translate\s+(?:(?:from\s+)?(\w+)\s+|[^:]{0,60}?\b)(?:in)?to\s+(\w+)", re.IGNORECASE)


@dataclass(frozen=True)
class Languages:
    """`sources` and `targets` give each language's tag, as a symbol of the dictionary."""

    sources: dict[str, str] = field(default_factory=dict)
    targets: dict[str, str] = field(default_factory=dict)
    before_source: tuple[Role, ...] = ()  # whose tags stand there
    after_source: tuple[Role, ...] = ()  # after its </s>
    drops_source_end: bool = False
    in_target: Literal["nowhere", "first", "start", "start and end"] = "nowhere"
    default_source: str | None = None
    default_target: str | None = None

    def choose(self, asked: Pair) -> Pair:
        """The two languages, or None for one that is not given. An unknown one is an error."""
        source, target = asked
        return self._choose("source", source, self.default_source), self._choose("target", target, self.default_target)

    def missing(self, pair: Pair) -> str:
        """What to tell a user whose `pair` lacks a language that has a tag."""
        tagged = {*self.before_source, *self.after_source, *(["target"] if self.in_target != "nowhere" else [])}
        lacking = [
            role for role, language in zip(UNNAMED_LANGUAGES, pair, strict=True) if role in tagged and not language
        ]
        if not lacking:
            return ""
        flags = " and ".join(f"--{role}-lang" for role in lacking)
        return f"this model needs {flags}: it has {_listing(self._of(lacking[-1]), ['en', 'fr', 'de'])}"

    def tagging(self, tokens: SpecialTokens, pair: Pair, source_words: Any, target_words: Any) -> SpecialTokens:
        """`tokens`, with the tags for `pair`."""
        if missing := self.missing(pair):
            return replace(tokens, missing=missing)
        tags = {"source": self.sources.get(pair[0] or ""), "target": self.targets.get(pair[1] or "")}
        in_source = [tag for role in {*self.before_source, *self.after_source} for tag in self._of(role).values()]
        target = None if self.in_target == "nowhere" else _index(target_words, tags["target"])
        every = {*self.sources.values(), *self.targets.values()}
        return replace(
            tokens,
            before_source=tuple(_index(source_words, tags[role]) for role in self.before_source),
            after_source=tuple(_index(source_words, tags[role]) for role in self.after_source),
            drops_source_end=self.drops_source_end,
            source_tags=_known(source_words, in_source),
            tag=target if self.in_target == "first" else None,
            start=target if self.in_target.startswith("start") else tokens.start,
            ends=(target,) if target is not None and self.in_target.endswith("end") else tokens.ends,
            hidden=(*tokens.hidden, *_known(target_words, every)),
        )

    def example(self) -> Pair:
        """A pair of its languages, for a command that is printed as an example."""
        sources, targets = (_nearest(names, [like]) for names, like in ((self.sources, "en"), (self.targets, "fr")))
        source = self.default_source or next(iter(sources), None)
        return source, self.default_target or next((name for name in targets if name != source), None)

    def _of(self, role: str) -> dict[str, str]:
        return self.sources if role == "source" else self.targets

    def _choose(self, role: Role, language: str | None, default: str | None) -> str | None:
        known = self._of(role)
        if language is None or language == role:
            return default
        if language in known:
            return language
        if not known:
            raise SettingsError(f"this model takes no --{role}-lang, got {language!r}")
        raise SettingsError(f"this model has no --{role}-lang {language!r}: it has {_listing(known, [language])}")


def is_translation(pair: Pair, languages: Languages | None) -> bool:
    if all(pair):
        return pair[0] != pair[1] and all(map(_is_code, pair))
    return bool(languages and languages.targets)


def source_language(pair: Pair, languages: Languages | None) -> str | None:
    known = [pair[0]] if pair[0] else list(languages.sources if languages else ())
    return known[0] if len(known) == 1 and _is_code(known[0]) else None


def languages_of(prefix: str, source: str | None, target: str | None) -> Pair:
    """The languages that a task such as T5's names, or else the model's."""
    named = _NAMED_LANGUAGES.search(prefix)
    return (named[1] or source, named[2]) if named else (source, target)


def are_different(one: str | None, other: str | None) -> bool:
    """Whether both are codes, and of two languages. Codes for one language begin alike."""
    return _is_code(one) and _is_code(other) and str(one)[:2] != str(other)[:2]


def _is_code(name: str | None) -> bool:
    """Whether it is a language's code, such as de, deu_Latn or de_DE, and not a side's name, such as src."""
    return bool(re.fullmatch(r"(?!src|tgt|trg|doc|sum)[a-z]{2,3}([_-][A-Za-z]+)*", name or ""))


def _index(words: Any, tag: str | None) -> int:
    if tag not in words.indices:
        raise InputError(f"the dictionary lacks the model's language tag {tag}: use that of its model folder")
    return words.index(tag)


def _known(words: Any, tags: Any) -> tuple[int, ...]:
    return tuple(sorted(words.index(tag) for tag in tags if tag in words.indices))


def _nearest(names: Any, likes: list[str]) -> list[str]:
    """All of `names`, with the nearest to any of `likes` first. Codes for one language begin alike."""

    def nearness(name: str) -> tuple[bool, float]:
        pairs = [(name.lower(), like.lower().strip("_<>[]")) for like in likes]
        return max(
            (ours[:2] == theirs[:2], difflib.SequenceMatcher(None, ours, theirs).ratio()) for ours, theirs in pairs
        )

    return sorted(sorted(names), key=nearness, reverse=True)


def _listing(names: Any, likes: list[str]) -> str:
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(_nearest(names, likes)[:_LISTED]) + more
