"""`register_search`: from a class and its constructor to a value of --search and its flags."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from ..backports import removeprefix
from ..errors import SettingsError
from ..settings.generator import PenaltySettings
from ..settings.option import Setting
from ..settings.registering import check_name, check_new_name, keyword_settings, refuse_clash
from ..settings.registry import KEYWORD_PREFIX, REGISTRY, Registration, SamplingRole, searches

Kind = TypeVar("Kind", bound=type)

_COMMON = (
    "penalty",
    "prompt_len",
    "eos",
)  # these come from the run, as do the seed and the sampler of a search that draws


def register_search(name: str, *, sampling: SamplingRole = "refused") -> Callable[[Kind], Kind]:
    """Make a subclass of `BeamSearch` the search of `--search NAME`.

    Each annotated keyword of its constructor becomes `--search-KEYWORD`. An `Option` in the annotation adds help
    and a range.

    Args:
        sampling: "allowed" for a search that prunes nothing, so that --sampling may draw in its place. "only"
            for a sampler that --search does not name: --sampling takes it when one of its flags is given.
    """
    check_name("search", name)

    def register(kind: Any) -> Any:
        if not hasattr(kind, "keep_per_sentence"):
            raise SettingsError(f"the search {name} must subclass fairseq_nucleus.BeamSearch, got {kind.__name__}")
        check_new_name("search", name, kind, REGISTRY)
        constructors = _constructors(kind)
        settings: dict[str, Setting] = {}
        for base in reversed(constructors):
            # A sampler's own truncation takes the place of the one that it inherits.
            if base is kind or not any(base is sampler.kind for sampler in searches("only").values()):
                common = (*_COMMON, "seed", "sampler") if getattr(base, "draws", False) else _COMMON
                settings.update(keyword_settings(base, KEYWORD_PREFIX, common))
        for setting in settings.values():
            refuse_clash("search", name, setting, REGISTRY)
        keywords = {keyword for base in constructors for keyword in inspect.signature(base.__init__).parameters}
        REGISTRY[name] = Registration(
            name, kind, settings, sampling, *(one in keywords for one in ("penalty", "top_k", "sampler"))
        )
        if sampling != "only":
            kind.name = name
        kind.__init__ = _checking_and_noting(kind.__init__, settings)
        return kind

    return register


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
