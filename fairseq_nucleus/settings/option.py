"""How settings are declared: an annotated field with the check that follows from it, and groups of such fields."""

from __future__ import annotations

import difflib
import inspect
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from enum import Enum, auto
from numbers import Integral, Real
from typing import Any, ClassVar, FrozenSet, Literal, TypeVar

from ..backports import Annotated, cache, get_args, get_origin, get_type_hints, removeprefix
from ..errors import SettingsError
from .limits import MAX_COUNT

FILE, TEXT = "FILE", "TEXT"  # metavars: a file's name, and a string that may be empty
COLUMN = "N|NAME"  # the metavar of a name that may also be given as a whole number
REQUIRED: Any = inspect.Parameter.empty  # the default of a keyword that has none

Group = TypeVar("Group", bound="Settings")


class Changes(Enum):
    """What a setting can change, which decides whether a run may resume under another value."""

    RESULTS = auto()
    ROUNDING = auto()  # results, but only under --fp16 or --int8
    INPUTS = auto()  # results, but only through files, tokens or settings that are compared themselves
    NOTHING = auto()


@dataclass(frozen=True)
class Option:
    """What a keyword's type and default do not say, as in `margin: Annotated[float, Option("...", above=0)] = 2.0`.

    Args:
        help: for --help, which adds the default.
        at_least, above, at_most, below: the range of a number.
        limit: the largest whole number that is taken, whatever its range.
        flag: in place of the flag that the keyword's name gives.
        bare: what the flag means without a value, if it may have none.
        label: its name in the signature, in place of the flag's.
        is_fairseqs: fairseq's commands have this flag already.
        repeats: the flag may be given several times, and the keyword is a tuple.
        takes_several: a flag that repeats also takes several values at once, such as a shell's pattern gives.
    """

    help: str = ""
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None
    changes: Changes = Changes.RESULTS
    flag: str | None = None
    short_flag: str | None = None
    metavar: str | None = None
    bare: Any = None
    label: str | None = None
    is_fairseqs: bool = False
    repeats: bool = False
    limit: int = MAX_COUNT
    takes_several: bool = False

    @property
    def range(self) -> str:
        """The range of allowed numbers in words, or "" if there is none."""
        if self.at_least is not None:
            opening, words = f"[{self.at_least}", f"at least {self.at_least}"
        elif self.above is not None:
            opening, words = f"({self.above}", f"above {self.above}"
        else:
            opening, words = "", ""
        if self.at_most is not None:
            return f"in {opening}, {self.at_most}]" if opening else f"at most {self.at_most}"
        if self.below is not None:
            return f"in {opening}, {self.below})" if opening else f"below {self.below}"
        return words

    def holds(self, number: float) -> bool:
        return (
            (self.at_least is None or number >= self.at_least)
            and (self.above is None or number > self.above)
            and (self.at_most is None or number <= self.at_most)
            and (self.below is None or number < self.below)
        )


@dataclass(frozen=True)
class Setting:
    name: str  # its flag's, with underscores: the Python keyword, and the key in stored files
    keyword: str  # of the field or the constructor
    kind: type
    choices: tuple[Any, ...]
    default: Any
    option: Option

    @classmethod
    def declared_by(cls, keyword: str, annotation: Any, default: Any, prefix: str = "") -> Setting:
        option = Option()
        while True:
            others = [part for part in get_args(annotation) if part is not type(None)]
            if get_origin(annotation) is Annotated:
                annotation, *notes = get_args(annotation)
                option = next((note for note in notes if isinstance(note, Option)), option)
            elif option.repeats and get_origin(annotation) is tuple:
                annotation = others[0]
            elif len(others) == 1 and len(get_args(annotation)) == 2 and get_origin(annotation) is not Literal:
                annotation = others[0]  # optional
            else:
                break
        choices = get_args(annotation) if get_origin(annotation) is Literal else ()
        kind = type(choices[0]) if choices else annotation
        name = removeprefix(option.flag, "--").replace("-", "_") if option.flag else prefix + keyword
        if kind not in (bool, int, float, str):
            raise SettingsError(f"{flag(name)} must be annotated as bool, int, float, str or a Literal, got {kind}")
        return cls(name, keyword, kind, choices, default, option)

    @property
    def rule(self) -> str:
        limits = self.option.range
        if self.choices:
            return f"one of {', '.join(map(str, self.choices))}"
        if self.kind is int:
            return f"a whole number {'of ' if limits.startswith('at') else ''}{limits}".strip()
        if self.kind is float:
            return limits or "a finite number"
        if self.kind is bool:
            return "true or false"
        return {FILE: "a file name", TEXT: "text"}.get(self.option.metavar or "", "a name")

    def allows(self, value: Any) -> bool:
        if self.kind in (int, float):
            is_number = isinstance(value, Integral if self.kind is int else Real) and not isinstance(value, bool)
            fits = is_number and -math.inf < value < math.inf and self.option.holds(value)
        else:
            may_be_empty = self.option.metavar == TEXT or self.option.bare == ""
            fits = isinstance(value, self.kind) and (value != "" or may_be_empty)
        return fits and (not self.choices or value in self.choices)

    def check(self, value: Any) -> Any:
        """Return `value`, or raise an error that names the flag, the rule and the value."""
        is_default = type(value) is type(self.default) and value == self.default
        each = value if self.option.repeats and isinstance(value, tuple) else (value,)
        if not (is_default or all(map(self.allows, each))):
            raise SettingsError(f"{flag(self.name)} must be {self.rule}, got {value!r}")
        if self.kind is int and not is_default and any(abs(one) > self.option.limit for one in each):
            raise SettingsError(f"{flag(self.name)} is beyond its limit of {self.option.limit:,}, got {value!r}")
        return value

    def read(self, value: Any) -> Any:
        """A user's value, checked. None if it says that the setting is not given."""
        if isinstance(value, bool) and self.kind is not bool and self.option.bare is not None:
            return self.option.bare if value else None
        if value is None or (value is False and self.kind is bool and self.default is False):
            return None
        if self.option.metavar == COLUMN and str(value).lstrip("-").isdecimal():
            if int(value) < 1:
                raise SettingsError(f"{flag(self.name)} must be a name or a whole number of at least 1, got {value}")
            return str(value)
        given = value if self.option.repeats and isinstance(value, (list, tuple)) else (value,)
        each = tuple(os.fspath(one) if isinstance(one, os.PathLike) else one for one in given)
        return self.check(each if self.option.repeats else each[0])

    def parse(self, text: str) -> Any:
        """A malformed value is left for `check`, whose message gives the rule."""
        if self.kind is bool:
            return {"true": True, "false": False}.get(text.lower(), text)
        try:
            return self.kind(text)
        except ValueError:
            return text


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_words(values: Mapping[str, Any]) -> list[str]:
    """Settings as a command line has them."""
    words = []
    for name, value in values.items():
        for one in value if isinstance(value, (list, tuple)) else (value,):
            if one is True:
                words.append(flag(name))
            else:  # a value that begins with a dash would pass for a flag
                words += [f"{flag(name)}={one}"] if re.match(r"-(?![\d.]*$)", str(one)) else [flag(name), str(one)]
    return words


def path_word(path: str | os.PathLike[str]) -> str:
    """A path as a command line needs it, where a leading dash makes a flag."""
    name = os.fspath(path)
    return os.path.join(os.curdir, name) if name.startswith("-") else name


def shown(name: str, value: Any) -> str:
    return " ".join(as_words({name: value}))


def refuse_without(requirement: str, stray: Mapping[str, Any]) -> None:
    """Refuse the settings in `stray`, which would have no effect."""
    for name, value in stray.items():
        raise SettingsError(f"{shown(name, value)} needs {requirement}")


def refuse_with(name: str, others: Mapping[str, Any]) -> None:
    """Refuse the settings in `others`, which contradict the setting `name`."""
    for other, value in others.items():
        raise SettingsError(f"{flag(name)} does not go with {shown(other, value)}")


class Settings:
    """A field is a setting if it is `Annotated`, and a part if its type is another group.

    Outside this class, settings go by the names of their flags, whatever part they lie in.
    """

    title: ClassVar[str] = ""  # of its section in --help
    _named: FrozenSet[str] = frozenset()  # those that `read` was given, even at their defaults

    def __post_init__(self) -> None:
        for setting in self.direct_settings():
            setting.check(self._value(setting))

    @classmethod
    def direct_settings(cls) -> list[Setting]:
        """The settings that this group declares itself, without those of its parts."""
        return _layout(cls)[0]

    @classmethod
    def sections(cls, title: str = "") -> Iterator[tuple[str, Setting]]:
        """Each setting, with the title of the nearest group that has one."""
        title = cls.title or title
        yield from ((title, setting) for setting in cls.direct_settings())
        for part in _layout(cls)[1].values():
            yield from part.sections(title)

    @classmethod
    def declared(cls) -> dict[str, Setting]:
        return {setting.name: setting for _, setting in cls.sections()}

    @classmethod
    def read(cls: type[Group], values: Mapping[str, Any]) -> Group:
        """Check each of `values` on its own. None stands for a setting that is not given."""
        refuse_unknown(values, cls.declared())
        parts = {keyword: part.pick(values) for keyword, part in _layout(cls)[1].items()}
        named = {s: value for s in cls.direct_settings() if (value := s.read(values.get(s.name))) is not None}
        group = cls._build(named, parts)
        object.__setattr__(group, "_named", frozenset(setting.name for setting in named))
        return group

    @classmethod
    def pick(cls: type[Group], values: Mapping[str, Any]) -> Group:
        """Read this group's settings from `values`, and ignore any others there."""
        return cls.read({name: values.get(name) for name in cls.declared()})

    def explicit(self, *names: str) -> dict[str, Any]:
        """The settings that were asked for, or those of them among `names`."""
        found = {}
        for setting in self.direct_settings():
            value = self._value(setting)
            if setting.name in self._named or value != setting.default:
                found[setting.name] = value
        for keyword in _layout(type(self))[1]:
            found.update(getattr(self, keyword).explicit())
        return {name: value for name, value in found.items() if name in names or not names}

    @classmethod
    def changing(cls, *changes: Changes) -> list[str]:
        return [name for change in changes for name, s in cls.declared().items() if s.option.changes is change]

    @classmethod
    def _build(cls: type[Group], named: dict[Setting, Any], parts: dict[str, Any]) -> Group:
        return cls(**{setting.keyword: value for setting, value in named.items()}, **parts)

    def _value(self, setting: Setting) -> Any:
        return getattr(self, setting.keyword)


def refuse_unknown(names: Iterable[str], known: Iterable[str]) -> None:
    for name in names:
        if name not in known:
            near = difflib.get_close_matches(name, known, n=1)
            raise SettingsError(f"unknown setting {name}" + (f": did you mean {near[0]}?" if near else ""))


def _read_layout(group: Any) -> tuple[list[Setting], dict[str, type[Settings]]]:
    """A group's settings, and its parts by their fields' names."""
    hints = get_type_hints(group, include_extras=True)
    settings: list[Setting] = []
    parts = {}
    for field in fields(group):
        hint = hints[field.name]
        if get_origin(hint) is Annotated:
            settings.append(Setting.declared_by(field.name, hint, field.default))
        elif get_origin(hint) is None and issubclass(hint, Settings):
            parts[field.name] = hint
    return settings, parts


_layout: Callable[[Any], tuple[list[Setting], dict[str, type[Settings]]]] = cache(_read_layout)
