"""The searches and rules that have registered themselves, and the values of their keywords."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Mapping

from ..backports import removesuffix
from .flags import help_of
from .generator import PenaltySettings
from .option import REQUIRED, Option, Setting, Settings

KEYWORD_PREFIX, RULE_PREFIX = "search_", "rule_"  # before a keyword, in the name of its setting
SamplingRole = Literal["refused", "allowed", "only"]


@dataclass(frozen=True)
class Registration:
    name: str
    kind: Any  # the class
    settings: dict[str, Setting]  # its constructor's keywords, by the names of their flags
    sampling: SamplingRole = "refused"
    takes_penalty: bool = False  # as the keyword `penalty`
    takes_top_k: bool = False  # as the keyword `top_k`
    takes_sampler: bool = False  # as the keyword `sampler`. It then draws with the one whose flag is given.

    @property
    def required(self) -> set[str]:
        """The names of its settings that have no default."""
        return {name for name, setting in self.settings.items() if setting.default is REQUIRED}

    def keywords(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The constructor's keywords, from `values` that go by the names of flags."""
        return {s.keyword: s.check(values[name]) for name, s in self.settings.items() if name in values}


REGISTRY: dict[str, Registration] = {}
RULES: dict[str, Registration] = {}


def searches(*roles: SamplingRole) -> dict[str, Registration]:
    """The searches with these `roles`, in alphabetical order. By default, those that --search can name."""
    wanted = roles or ("refused", "allowed")
    return {name: REGISTRY[name] for name in sorted(REGISTRY) if REGISTRY[name].sampling in wanted}


@dataclass(frozen=True)
class SearchKeywords(Settings):
    """A group with a setting for each keyword of any registered search. The chosen search checks the ranges."""

    values: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def registry() -> dict[str, Registration]:
        return REGISTRY

    @classmethod
    def direct_settings(cls) -> list[Setting]:
        takers: dict[str, dict[str, Setting]] = {}
        for search, registration in sorted(cls.registry().items()):
            for name in registration.settings.keys() - PenaltySettings.declared().keys():
                takers.setdefault(name, {})[search] = registration.settings[name]
        return [_for_any_of(takers[name]) for name in sorted(takers)]

    @classmethod
    def _build(cls, named: dict[Setting, Any], parts: dict[str, Any]) -> SearchKeywords:
        return cls({setting.name: value for setting, value in named.items()})

    def _value(self, setting: Setting) -> Any:
        return self.values.get(setting.name, setting.default)


@dataclass(frozen=True)
class RuleKeywords(SearchKeywords):
    """A group with a setting for each keyword of any registered rule."""

    @staticmethod
    def registry() -> dict[str, Registration]:
        return RULES


def _for_any_of(takers: dict[str, Setting]) -> Setting:
    """One flag for the searches that share a keyword. They may differ in its default, range and help."""
    by_help: dict[str, list[str]] = {}
    for search, setting in takers.items():
        by_help.setdefault(help_of(setting), []).append(search)
    first, *others = takers.values()
    text = "; ".join(removesuffix(f"for {' and '.join(names)}: {text}", ": ") for text, names in by_help.items())
    if all(other == first for other in others):
        return replace(first, option=replace(first.option, help=f"for {' and '.join(takers)}: {first.option.help}"))
    if all(replace(other, default=first.default) == first for other in others):
        defaults = ", ".join(f"{setting.default} for {search}" for search, setting in takers.items())
        return replace(
            first, default=None, option=replace(first.option, help=f"{first.option.help}; default: {defaults}")
        )
    return replace(first, choices=(), default=None, option=Option(text, metavar=first.option.metavar))
