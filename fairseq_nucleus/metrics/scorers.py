"""A user's functions that score text, such as a neural metric: how they are found, called and checked."""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Mapping
from importlib.metadata import EntryPoint
from numbers import Real
from typing import Any

from ..backports import zip
from ..errors import DecodingError, SettingsError
from .scores import References, Texts, each_of

BATCH_PAIRS = 64


def is_function_name(name: str) -> bool:
    return bool(re.fullmatch(r"[\w.]+:[\w.]+", name))


def function_named(name: str, flag: str) -> Any:
    """This imports the user's module, so the name must come from a command line or a call, and never from a file."""
    if not is_function_name(name):
        raise SettingsError(f"{flag} must be MODULE:FUNCTION, got {name!r}")
    try:
        function = EntryPoint(name, name, "").load()
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingsError(
            f"cannot load {flag} {name} ({error}): put it on PYTHONPATH, or in your --user-dir"
        ) from None
    if not callable(function):
        raise SettingsError(f"{flag} {name} is not a function")
    return function


def parameters(function: Any) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):  # Some compiled functions show no signature.
        return {}


class Scorer:
    """A `function(sources, candidates)` that returns a number for each pair. It may take `references` too."""

    def __init__(self, function: Any, name: str) -> None:
        self._function, self.name = function, name
        self.file: str | None = getattr(inspect.getmodule(function), "__file__", None)
        parameter = parameters(function).get("references")
        self.takes_references = parameter is not None
        self.needs_references = parameter is not None and parameter.default is parameter.empty

    def __call__(self, sources: Texts, candidates: Texts, references: References = ()) -> list[float]:
        """Each distinct pair is scored once. Of a line's references, the function gets the first."""
        columns = [sources, candidates]
        if references and self.takes_references:
            columns.append([each_of(line)[0] for line in references])
        rows = list(zip(*columns, strict=True))
        distinct = list(dict.fromkeys(rows))
        found: dict[Any, float] = {}
        for start in range(0, len(distinct), BATCH_PAIRS):
            batch = distinct[start : start + BATCH_PAIRS]
            found.update(zip(batch, self._values(*map(list, zip(*batch, strict=True))), strict=True))
        return [found[row] for row in rows]

    def _values(self, sources: list[str], candidates: list[str], references: list[str] | None = None) -> list[float]:
        values = plain(self._function(sources, candidates, **({"references": references} if references else {})))
        if not (isinstance(values, (list, tuple)) and len(values) == len(candidates)):
            raise DecodingError(
                f"{self.name} must return a number for each of {len(candidates)} candidates, got {str(values)[:80]}"
            )
        return [number(self.name, value) for value in values]


def plain(value: Any) -> Any:
    """A tensor or an array as Python's own numbers and lists."""
    return value.tolist() if hasattr(value, "tolist") else value


def number(name: str, value: Any) -> float:
    found = plain(value.reshape(()) if set(getattr(value, "shape", [0])) <= {1} else value)
    if not (isinstance(found, Real) and math.isfinite(found)):
        raise DecodingError(f"{name} must return a finite number, got {value!r}")
    return float(found)
