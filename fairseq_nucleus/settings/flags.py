"""Settings as command-line flags."""

from __future__ import annotations

import argparse
from collections.abc import Iterable
from typing import Any

from ..errors import SettingsError
from .option import REQUIRED, Setting, flag

_METAVARS: dict[type, str] = {int: "N", float: "X", bool: "true|false"}


def add_flags(parser: argparse.ArgumentParser, sections: Iterable[tuple[str, Setting]]) -> None:
    """A flag that is not given parses as None, so that a stray one shows even at its default."""
    groups: dict[str, Any] = {}
    for title, setting in sections:
        if title not in groups:
            groups[title] = parser.add_argument_group(title)
        spellings = filter(None, [flag(setting.name), setting.option.short_flag])
        try:
            groups[title].add_argument(*spellings, help=help_of(setting).replace("%", "%%"), **_parsing(setting))
        except argparse.ArgumentError:
            raise SettingsError(
                f"{flag(setting.name)} is a flag of this command already: name yours otherwise"
            ) from None


def help_of(setting: Setting) -> str:
    notes = [setting.rule] if setting.choices or setting.option.range else []
    has_default = not any(setting.default is empty for empty in (None, False, REQUIRED)) and setting.default not in (
        "",
        (),
    )
    if has_default and "default" not in setting.option.help:
        notes.append(f"default: {setting.default}")
    return f"{setting.option.help} ({'; '.join(notes)})".strip() if notes else setting.option.help


def _parsing(setting: Setting) -> dict[str, Any]:
    if setting.kind is bool and setting.default is False:
        return {"action": "store_true", "default": None}
    metavar = setting.option.metavar or _METAVARS.get(setting.kind) or setting.name.split("_")[-1].upper()
    if setting.option.repeats:
        return {"type": setting.parse, "metavar": metavar, "action": "append"}
    bare = True if setting.kind is bool else setting.option.bare
    return {"type": setting.parse, "metavar": metavar, **({} if bare is None else {"nargs": "?", "const": bare})}
