"""The settings that say how lines are read, and how they become sources."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Optional, Tuple

from ..backports import Annotated
from .model import of_inputs
from .option import COLUMN, TEXT, Changes, Option, Setting, Settings, refuse_with

WHOLE_LINE = "all"  # as a column: the file is plain text, whatever it looks like


def column_of(subject: str) -> Option:
    return of_inputs(
        f"{subject} CSV or TSV, and the column of this number or header holds the text; "
        f"{WHOLE_LINE} takes each line whole, whatever it looks like",
        metavar=COLUMN,
    )


def role_flags(role: str) -> list[tuple[str, Setting]]:
    """For a command that reads more files than its input: --ROLE-field and --ROLE-column, as in `sections`."""
    options = {
        "field": Option(f"the {role}s are JSON Lines, and this key holds the text"),
        "column": column_of(f"the {role}s are"),
    }
    return [("input", Setting(f"{role}_{kind}", kind, str, (), None, option)) for kind, option in options.items()]


@dataclass(frozen=True)
class ReadingSettings(Settings):
    title = "input"

    encoding: Annotated[str, of_inputs("the encoding of files without a byte order mark")] = "utf-8"
    field: Annotated[Optional[str], of_inputs("the input is JSON Lines, and this key holds the text")] = None
    column: Annotated[Optional[str], column_of("the input is")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.column is not None:
            refuse_with("column", self.explicit("field"))


@dataclass(frozen=True)
class DocumentSettings(Settings):
    """They decide only which lines the model gets, so neither a pipeline nor a worker needs them."""

    title = "input"

    input_format: Annotated[
        Optional[Literal["lines", "paragraphs", "srt", "vtt", "po", "xliff", "json", "markdown", "html", "table"]],
        Option("all but lines are documents, which are written back in their kind; by default as the input is named"),
    ] = None
    columns: Tuple[str, ...] = ()  # each --column, where `ReadingSettings` has the first

    @classmethod
    def split_off(cls, values: Mapping[str, Any]) -> tuple[DocumentSettings, dict[str, Any]]:
        """These settings, and the other `values`."""
        others, given = {name: value for name, value in values.items() if name != "input_format"}, values.get("column")
        each = given if isinstance(given, (list, tuple)) else [given]
        columns = tuple(dict.fromkeys(filter(None, (ReadingSettings.read({"column": one}).column for one in each))))
        if given is not None:
            others["column"] = next(iter(columns), None)
        return replace(cls.pick(values), columns=columns), others


@dataclass(frozen=True)
class SourceSettings(Settings):
    title = "input"

    source_prefix: Annotated[str, Option("put before each source line, such as T5's task", metavar=TEXT)] = ""
    truncate: Annotated[bool, of_inputs("cut sources that are too long, and count them")] = False
    max_source_tokens: Annotated[Optional[int], of_inputs("a lower limit than the model's own", at_least=1)] = None


@dataclass(frozen=True)
class SuspectSettings(Settings):
    title = "input"

    translates: Annotated[
        Optional[Literal["yes", "no"]],
        Option(
            "whether an output far shorter than its source is suspect; by default as the languages or the prefix say",
            changes=Changes.NOTHING,
        ),
    ] = None
