"""What values a setting takes, and how a table of settings becomes flags or checks Python keywords."""

from __future__ import annotations

import argparse
import difflib
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from .errors import SettingsError


@dataclass(frozen=True)
class Rule:
    kind: type
    text: str
    holds: Callable[[Any], bool] = lambda _: True
    bare: Any = None  # what the flag means without a value, if it may have none

    def check(self, name: str, value: Any) -> Any:
        """Return `value`, or raise an error that names the flag, the rule and the value."""
        if self.kind in (int, float):
            number = isinstance(value, Integral if self.kind is int else Real) and not isinstance(value, bool)
            of_kind = number and math.isfinite(value)
        else:
            of_kind = isinstance(value, self.kind)
        if not (of_kind and self.holds(value)):
            raise SettingsError(f"{flag(name)} must be {self.text}, got {value!r}")
        return value


Table = dict[str, tuple[Rule, str]]  # each setting's rule and help

SWITCH = Rule(bool, "true or false")
NUMBER = Rule(float, "a finite number")
NAME = Rule(str, "a name", bool)
FILE = Rule(str, "a file name", bool)


def one_of(*choices: str, bare: str | None = None) -> Rule:
    return Rule(str, f"one of {', '.join(choices)}", lambda value: value in choices, bare)


def whole_from(least: int) -> Rule:
    return Rule(int, f"a whole number of at least {least}", lambda value: value >= least)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def shown(name: str, value: Any) -> str:
    return flag(name) if value is True else f"{flag(name)} {value}"


def as_words(settings: Mapping[str, Any]) -> list[str]:
    """For a command line."""
    return [word for name, value in settings.items() for word in (flag(name), str(value))[: 1 + (value is not True)]]


def need(requirement: str, stray: Mapping[str, Any]) -> None:
    """Refuse the settings in `stray`, which would have no effect."""
    for name, value in stray.items():
        raise SettingsError(f"{shown(name, value)} needs {requirement}")


def given(config: Any, names: Any) -> dict[str, Any]:
    """Those of `names` that `config` sets. Our flags have no stored default, so that a stray one shows."""
    values = {name: getattr(config, name, None) for name in names}
    return {name: value for name, value in values.items() if value is not None and value is not False}


def add_flags(parser: Any, title: str, table: Table, aliases: Mapping[str, str] | None = None) -> None:
    group = parser.add_argument_group(title)
    for name, (rule, text) in table.items():
        names = [flag(name), *([aliases[name]] if aliases and name in aliases else [])]
        if rule.kind is bool:
            group.add_argument(*names, action="store_true", help=text)
        else:
            optional = {} if rule.bare is None else {"nargs": "?", "const": rule.bare}
            metavar = "FILE" if rule is FILE else {int: "N", float: "X"}.get(rule.kind, name.split("_")[-1].upper())
            group.add_argument(*names, type=lenient(rule.kind), metavar=metavar, help=text, **optional)


def lenient(kind: type) -> Callable[[str], Any]:
    """Leaves a malformed value for the setting's own check, whose message gives the rule."""

    def convert(text: str) -> Any:
        try:
            return kind(text)
        except ValueError:
            return text

    return convert


def read_keywords(keywords: Mapping[str, Any], table: Table) -> argparse.Namespace:
    """Every setting of `table`, checked; None where it is not given."""
    values = dict.fromkeys(table)
    for name, value in keywords.items():
        if name not in table:
            near = difflib.get_close_matches(name, table, n=1)
            raise SettingsError(f"unknown setting {name}" + (f": did you mean {near[0]}?" if near else ""))
        rule = table[name][0]
        if isinstance(value, bool) and (rule.kind is bool or rule.bare is not None):
            values[name] = (True if rule.kind is bool else rule.bare) if value else None
        elif value is not None:
            values[name] = rule.check(name, os.fspath(value) if isinstance(value, os.PathLike) else value)
    return argparse.Namespace(**values)
