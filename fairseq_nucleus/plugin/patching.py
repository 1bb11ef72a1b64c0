"""The one way in which this package replaces a function of fairseq's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Make `owner.name(...)` call `wrapper(original, ...)`."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    wrapped.__dict__["nucleus_wrapper"] = wrapper
    setattr(owner, name, wrapped)


def wrap_once(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """As `wrap`, unless `owner` already has, or inherits, that wrapper."""
    if getattr(getattr(owner, name), "nucleus_wrapper", None) is not wrapper:
        wrap(owner, name, wrapper)
