"""The settings that say how lines are read, and how they become sources."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

from .group import Settings
from .model import of_inputs
from .option import TEXT, Option


@dataclass(frozen=True)
class ReadingSettings(Settings):
    title = "input"

    encoding: Annotated[str, of_inputs("of files without a byte order mark")] = "utf-8"
    field: Annotated[str | None, of_inputs("the input is JSON Lines, and this key holds the text")] = None


@dataclass(frozen=True)
class SourceSettings(Settings):
    title = "input"

    source_prefix: Annotated[str, Option("put before each source line, such as T5's task", metavar=TEXT)] = ""
    truncate: Annotated[bool, of_inputs("cut sources that are too long, and count them")] = False
    max_source_tokens: Annotated[int | None, of_inputs("a lower limit than the model's own", at_least=1)] = None
