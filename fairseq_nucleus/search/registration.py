"""`register_search`: from a class and its constructor to a value of --search and its flags."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar

from ..backports import get_type_hints, removeprefix
from ..errors import SettingsError
from ..settings.decode import DecodeSettings
from ..settings.option import REQUIRED, Setting, flag
from ..settings.penalty import PenaltySettings
from ..settings.registry import KEYWORD_PREFIX, REGISTRY, Registration, SamplingRole, SearchKeywords, searches
from ..settings.sweep import SweepSettings

Kind = TypeVar("Kind", bound=type)

_COMMON = ("penalty", "prompt_len", "eos")  # these come from the run, as does the seed of a search that draws


def register_search(name: str, *, sampling: SamplingRole = "refused") -> Callable[[Kind], Kind]:
    """Make a subclass of `BeamSearch` the search of `--search NAME`.

    Each annotated keyword of its constructor becomes `--search-KEYWORD`. An `Option` in the annotation adds help
    and a range.

    Args:
        sampling: "allowed" for a search that prunes nothing, so that --sampling may draw in its place. "only"
            for a sampler that --search does not name: --sampling takes it when one of its flags is given.
    """
    if not (isinstance(name, str) and re.fullmatch(r"[a-z0-9][a-z0-9_.-]*", name)):
        raise SettingsError(f"register_search needs a name of lower-case letters, digits and dashes, got {name!r}")

    def register(kind: Any) -> Any:
        if not hasattr(kind, "keep_per_sentence"):
            raise SettingsError(f"the search {name} must subclass fairseq_nucleus.BeamSearch, got {kind.__name__}")
        if name in REGISTRY:
            raise SettingsError(f"{_path(kind)} cannot be the search {name}: that is {_path(REGISTRY[name].kind)}")
        constructors = _constructors(kind)
        settings: dict[str, Setting] = {}
        for base in reversed(constructors):
            # A sampler's own truncation takes the place of the one that it inherits.
            if base is kind or not any(base is sampler.kind for sampler in searches("only").values()):
                settings.update(_keywords(base))
        for setting in settings.values():
            _refuse_clash(name, setting)
        takes_penalty = any("penalty" in inspect.signature(base.__init__).parameters for base in constructors)
        REGISTRY[name] = Registration(name, kind, settings, sampling, takes_penalty)
        if sampling != "only":
            kind.name = name
        kind.__init__ = _checking_and_noting(kind.__init__, settings)
        return kind

    return register


def _path(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _constructors(kind: Any) -> list[Any]:
    """The classes whose constructors a keyword can reach, through each one's **common."""
    reached = []
    for base in (base for base in kind.__mro__ if "__init__" in vars(base)):
        reached.append(base)
        if all(p.kind is not p.VAR_KEYWORD for p in inspect.signature(base.__init__).parameters.values()):
            break
    return reached


def _keywords(kind: Any) -> dict[str, Setting]:
    _self, _dictionary, *parameters = inspect.signature(kind.__init__).parameters.values()
    settings = {}
    for parameter in parameters:
        place = f"the keyword {parameter.name} of {_path(kind)}"
        is_common = parameter.name in _COMMON or (parameter.name == "seed" and kind.draws)
        if is_common or parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            continue
        if parameter.annotation is parameter.empty:
            if parameter.default is REQUIRED:
                raise SettingsError(f"{place} needs an annotation, to become a flag, or a default")
            continue
        # One at a time, since the other annotations may name what only a type checker imports.
        annotated = SimpleNamespace(__annotations__={parameter.name: parameter.annotation})
        try:
            hints = get_type_hints(annotated, inspect.unwrap(kind.__init__).__globals__, include_extras=True)
            setting = Setting.declared_by(parameter.name, hints[parameter.name], parameter.default, KEYWORD_PREFIX)
        except (NameError, TypeError, SettingsError) as error:
            raise SettingsError(f"{place} cannot become a flag: {error}") from None
        settings[setting.name] = setting
    return settings


def _refuse_clash(search: str, setting: Setting) -> None:
    """Searches may share a flag of one type. A flag of the penalty is shared by using its very annotation."""
    problem = f"the keyword {setting.keyword} of the search {search} would be {flag(setting.name)}"
    penalty = PenaltySettings.declared().get(setting.name)
    taken = {**SweepSettings.declared(), **DecodeSettings.declared()}.keys() - SearchKeywords.declared().keys()
    if setting.name in taken and not (penalty and penalty.option == setting.option):
        raise SettingsError(f"{problem}, which is another setting: rename it")
    for other in REGISTRY.values():
        theirs = other.settings.get(setting.name, setting)
        if theirs.kind is not setting.kind:
            raise SettingsError(f"{problem}, which is of type {theirs.kind.__name__} in the search {other.name}")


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
