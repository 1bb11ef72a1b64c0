"""`register_search` and `register_rule`: from a class and its constructor to a name and its flags."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Collection
from types import SimpleNamespace
from typing import Any, TypeVar

from ..backports import get_type_hints, removeprefix
from ..errors import SettingsError
from .decode import DecodeSettings
from .generator import PenaltySettings
from .option import REQUIRED, Setting, flag
from .registry import KEYWORD_PREFIX, REGISTRY, RULE_PREFIX, RULES, Registration, SamplingRole, searches
from .sweep import SweepSettings

Kind = TypeVar("Kind", bound=type)

_COMMON = ("penalty", "prompt_len", "eos")  # These come from the run, as do the seed and sampler of one that draws.


def register_search(name: str, *, sampling: SamplingRole = "refused") -> Callable[[Kind], Kind]:
    """Make a subclass of `BeamSearch` the search of `--search NAME`.

    Each annotated keyword of its constructor becomes `--search-KEYWORD`. An `Option` in the annotation adds help
    and a range.

    Args:
        sampling: "allowed" for a search that prunes nothing, so that --sampling may draw in its place. "only"
            for a sampler that --search does not name: --sampling takes it when one of its flags is given.
    """
    _check_name("search", name)

    def register(kind: Any) -> Any:
        if not hasattr(kind, "keep_per_sentence"):
            raise SettingsError(f"the search {name} must subclass fairseq_nucleus.BeamSearch, got {kind.__name__}")
        constructors = _constructors(kind)
        settings: dict[str, Setting] = {}
        for base in reversed(constructors):
            # A sampler's own truncation takes the place of the one that it inherits.
            if base is kind or not any(base is sampler.kind for sampler in searches("only").values()):
                common = (*_COMMON, "seed", "sampler") if getattr(base, "draws", False) else _COMMON
                settings.update(_keyword_settings(base, KEYWORD_PREFIX, common))
        keywords = {keyword for base in constructors for keyword in inspect.signature(base.__init__).parameters}
        takes = (keyword in keywords for keyword in ("penalty", "top_k", "sampler"))
        _add("search", Registration(name, kind, settings, sampling, *takes), REGISTRY)
        if sampling != "only":
            kind.name = name
        kind.__init__ = _checking_and_noting(kind.__init__, settings)
        return kind

    return register


def register_rule(name: str) -> Callable[[Kind], Kind]:
    """Make a class the rule of `--rule NAME`. Its constructor takes the target dictionary, and a call takes a prefix.

    Each annotated keyword of the constructor becomes `--rule-KEYWORD`, as a search's does.
    """
    _check_name("rule", name)

    def register(kind: Any) -> Any:
        if not (isinstance(kind, type) and any("__call__" in vars(base) for base in kind.__mro__)):
            raise SettingsError(f"the rule {name} must be a class with a __call__(self, prefix), got {kind!r}")
        if not any("__init__" in vars(base) for base in kind.__mro__[:-1]):
            raise SettingsError(f"{_class_path(kind)} needs an __init__(self, tgt_dict), to be the rule {name}")
        _add("rule", Registration(name, kind, _keyword_settings(kind, RULE_PREFIX)), RULES)
        return kind

    return register


def _check_name(what: str, name: str) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[a-z0-9][a-z0-9_.-]*", name)):
        raise SettingsError(f"register_{what} needs a name of lower-case letters, digits and dashes, got {name!r}")


def _add(what: str, new: Registration, registry: dict[str, Registration]) -> None:
    """Two searches, or two rules, may share a flag of one type. A search shares the penalty's by its annotation."""
    if (other := registry.get(new.name)) is not None:
        raise SettingsError(
            f"{_class_path(new.kind)} cannot be the {what} {new.name}: that is {_class_path(other.kind)}"
        )
    penalties = PenaltySettings.declared()
    shared = {name for other in registry.values() for name in other.settings} - penalties.keys()
    taken = {*SweepSettings.declared(), *DecodeSettings.declared()} - shared
    for name, setting in new.settings.items():
        problem = f"the keyword {setting.keyword} of the {what} {new.name} would be {flag(name)}"
        if name in taken and not (name in penalties and penalties[name].option == setting.option):
            raise SettingsError(f"{problem}, which is another setting: rename it")
        for other in registry.values():
            if (theirs := other.settings.get(name, setting).kind) is not setting.kind:
                raise SettingsError(f"{problem}, which is of type {theirs.__name__} in the {what} {other.name}")
    registry[new.name] = new


def _class_path(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _keyword_settings(kind: Any, prefix: str, skipped: Collection[str] = ()) -> dict[str, Setting]:
    """A setting for each keyword of the constructor after the dictionary, by the names of their flags."""
    settings = {}
    for parameter in list(inspect.signature(kind.__init__).parameters.values())[2:]:
        place = f"the keyword {parameter.name} of {_class_path(kind)}"
        if parameter.name in skipped or parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            continue
        if parameter.annotation is parameter.empty:
            if parameter.default is REQUIRED:
                raise SettingsError(f"{place} needs an annotation, to become a flag, or a default")
            continue
        # One at a time, since the other annotations may name what only a type checker imports.
        annotated = SimpleNamespace(__annotations__={parameter.name: parameter.annotation})
        try:
            hints = get_type_hints(annotated, inspect.unwrap(kind.__init__).__globals__, include_extras=True)
            setting = Setting.declared_by(parameter.name, hints[parameter.name], parameter.default, prefix)
        except (NameError, TypeError, SettingsError) as error:
            raise SettingsError(f"{place} cannot become a flag: {error}") from None
        settings[setting.name] = setting
    return settings


def _constructors(kind: Any) -> list[Any]:
    """The classes whose constructors a keyword can reach, through each one's **common."""
    reached = []
    for base in (base for base in kind.__mro__ if "__init__" in vars(base)):
        reached.append(base)
        if all(p.kind is not p.VAR_KEYWORD for p in inspect.signature(base.__init__).parameters.values()):
            break
    return reached


def _checking_and_noting(constructor: Any, settings: dict[str, Setting]) -> Any:
    """So that a search built in Python has the checks of its flags, and shows its keywords in the signature."""
    signature = inspect.signature(constructor)
    in_penalty = PenaltySettings.declared()

    @functools.wraps(constructor)
    def construct(search: Any, *args: Any, **kwargs: Any) -> None:
        bound = signature.bind(search, *args, **kwargs)
        bound.apply_defaults()
        values = {**kwargs, **bound.arguments}
        checked = {s: s.check(values[s.keyword]) for s in settings.values() if s.keyword in values}
        constructor(search, *args, **kwargs)
        noted = {_label(s): value for s, value in checked.items() if s.name not in in_penalty}
        search._keywords = {**search._keywords, **noted}

    return construct


def _label(setting: Setting) -> str:
    return setting.option.label or removeprefix(setting.name, KEYWORD_PREFIX).replace("_", "-")
