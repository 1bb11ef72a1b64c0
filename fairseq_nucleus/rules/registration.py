"""`register_rule`: from a class and its constructor to a value of --rule and its flags."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from ..errors import SettingsError
from ..settings.registering import check_name, check_new_name, class_path, keyword_settings, refuse_clash
from ..settings.registry import RULE_PREFIX, RULES, Registration

Kind = TypeVar("Kind", bound=type)


def register_rule(name: str) -> Callable[[Kind], Kind]:
    """Make a class the rule of `--rule NAME`. Its constructor takes the target dictionary, and a call takes a prefix.

    Each annotated keyword of the constructor becomes `--rule-KEYWORD`, as a search's does.
    """
    check_name("rule", name)

    def register(kind: Any) -> Any:
        if not (isinstance(kind, type) and any("__call__" in vars(base) for base in kind.__mro__)):
            raise SettingsError(f"the rule {name} must be a class with a __call__(self, prefix), got {kind!r}")
        check_new_name("rule", name, kind, RULES)
        if not any("__init__" in vars(base) for base in kind.__mro__[:-1]):
            raise SettingsError(f"{class_path(kind)} needs an __init__(self, tgt_dict), to be the rule {name}")
        settings = keyword_settings(kind, RULE_PREFIX)
        for setting in settings.values():
            refuse_clash("rule", name, setting, RULES)
        RULES[name] = Registration(name, kind, settings, "refused", False)
        return kind

    return register
