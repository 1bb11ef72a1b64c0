"""Settings as command-line flags."""

from __future__ import annotations

import argparse
import logging
from collections.abc import Iterable
from typing import Any

from ..errors import SettingsError
from .option import REQUIRED, Setting, flag

logger = logging.getLogger("fairseq_nucleus")

_METAVARS: dict[type, str] = {int: "N", float: "X", bool: "true|false"}


class _Last(argparse.Action):
    """Keeps a repeated flag's last value, as argparse does, but names the one that it drops."""

    _earlier: tuple[Any, Any] = (None, None)  # a namespace and its value
    _said: frozenset[str] = frozenset()  # fairseq parses twice

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        if self._earlier[0] is namespace and self._earlier[1] != values:
            dropped, kept = (" ".join(map(str, v)) if isinstance(v, list) else v for v in (self._earlier[1], values))
            message = f"{option_string} is given more than once: {kept} is used, and {dropped} is not"
            if message not in self._said:
                logger.warning(message)
            self._said |= {message}
        self._earlier = namespace, values
        setattr(namespace, self.dest, values)


def warn_of_repeats(parser: argparse.ArgumentParser) -> None:
    """Make each flag that `parser` gets from now on warn if it is repeated."""
    parser.register("action", None, _Last)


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


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a fairseq model folder, or a Hugging Face name or folder")


def used_flags(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """The values of the named flags that are set and not empty, as `refuse_without` and `refuse_with` take them."""
    return {name: value for name in names if (value := getattr(args, name))}


def parsed(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """The values of those of these flags that were given, before any check."""
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}


def help_of(setting: Setting) -> str:
    notes = [setting.rule] if setting.choices or setting.option.range else []
    has_default = setting.default is not False and setting.default not in (None, REQUIRED, "", ())
    if has_default and "default" not in setting.option.help:
        notes.append(f"default: {setting.default}")
    return f"{setting.option.help} ({'; '.join(notes)})".strip() if notes else setting.option.help


def _parsing(setting: Setting) -> dict[str, Any]:
    if setting.kind is bool and setting.default is False:
        return {"action": "store_true", "default": None}
    metavar = setting.option.metavar or _METAVARS.get(setting.kind) or setting.name.split("_")[-1].upper()
    if setting.option.takes_several:
        return {"type": setting.parse, "metavar": metavar, "action": "extend", "nargs": "+"}
    if setting.option.repeats:
        return {"type": setting.parse, "metavar": metavar, "action": "append"}
    bare = True if setting.kind is bool else setting.option.bare
    optional = {} if bare is None else {"nargs": "?", "const": bare}
    return {"type": setting.parse, "metavar": metavar, "action": _Last, **optional}
