"""Whether an input is a document, and of which kind. This needs none of the kinds' libraries."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..backports import removesuffix
from ..errors import InputError, SettingsError
from ..settings.text import WHOLE_LINE, DocumentSettings

_EXTENSIONS = {
    "srt": ".srt",
    "vtt": ".vtt",
    "po": ".po .pot",
    "xliff": ".xlf .xliff .sdlxliff .mqxliff .mxliff",
    "json": ".json .arb",
    "markdown": ".md .markdown",
    "html": ".html .htm .xhtml",
    "paragraphs": ".txt",
    "table": ".csv .tsv",
}
_KINDS = {extension: kind for kind, extensions in _EXTENSIONS.items() for extension in extensions.split()}
_ONLY_IF_ASKED = ("paragraphs", "table")
_OTHERS = ".docx .odt .rtf .pdf .pptx .odp .xlsx .ods .epub .idml .yaml .yml .properties .strings .resx .tex .ttml .ass"


def _extension(name: object) -> str:
    return os.path.splitext(removesuffix(str(name).lower(), ".gz"))[1]


def asks_for_lines(flags: Mapping[str, Any]) -> bool:
    return bool(flags.get("field") or flags.get("keep_fields")) or flags.get("column") == WHOLE_LINE


def kind_of(input: object, output: object, asked: DocumentSettings, is_for_lines: bool) -> str:
    """The kind of a file, "folder", or "lines". If the run `is_for_lines`, a name does not count."""
    if not isinstance(input, (str, os.PathLike)):
        if asked.input_format not in (None, "lines") or len(asked.columns) > 1:
            raise SettingsError("--input-format and --column need a file as the input")
        return "lines"
    named, written = _KINDS.get(_extension(input), "lines"), _KINDS.get(_extension(output))
    if os.path.isdir(input) and asked.input_format != "lines":
        return "folder"
    if asked.input_format:
        kind: str = asked.input_format
    elif len(asked.columns) > 1 or (asked.columns and named == written == "table" and not is_for_lines):
        kind = "table"
    elif is_for_lines or asked.columns:
        kind = "lines"
    elif _extension(input) in _OTHERS.split():
        raise InputError(
            f"{input} is a kind of file that decode cannot write back. Extract XLIFF from it, as Okapi's "
            "`tikal -x` does, decode that, and merge it with `tikal -m`; save a PDF as DOCX first. "
            "If it is plain text, add --input-format lines"
        )
    else:
        kind = "lines" if named in _ONLY_IF_ASKED else named
    if len(asked.columns) > 1 and kind == "lines":
        raise SettingsError("--input-format lines takes one --column")
    if kind != "lines" and written not in (None, kind, "paragraphs") and named != written:
        raise SettingsError(f"{output} must be of the same kind as the input, which is read as {kind}")
    return kind


def documents_in(folder: Path, output: Path, asked: DocumentSettings) -> list[tuple[Path, str]]:
    """Each file with its kind. Hidden files and folders are passed over, and so is the `output` folder."""
    kinds = {asked.input_format} if asked.input_format else {"table"} if asked.columns else None
    found = []
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(one for one in folders if one[0] != "." and Path(parent, one).resolve() != output.resolve())
        for name in sorted(files):
            kind = _KINDS.get(_extension(name), "")
            if kind and name[0] != "." and (kind in kinds if kinds else kind not in _ONLY_IF_ASKED):
                found.append((Path(parent, name), kind))
    if not found:
        extensions = [one for one, kind in _KINDS.items() if (kind in kinds if kinds else kind not in _ONLY_IF_ASKED)]
        raise InputError(f"the folder {folder} has no file whose name ends in {', '.join(extensions)}")
    return found
