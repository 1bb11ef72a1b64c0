"""JSON locale files: each string value is replaced where it stands, so that all else keeps its bytes."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from ..errors import InputError
from .document import Document
from .segments import MAX_DEPTH
from .strings import translated_string

_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')


def rewrite(document: Document) -> str:
    text = document.text
    try:
        values = json.loads(text, object_pairs_hook=tuple, parse_int=float)  # Pairs keep a key that occurs twice.
        keys = list(_keys(values, ()))
    except json.JSONDecodeError as error:
        advice = ". For JSON Lines, give --field" if error.msg == "Extra data" else ""
        raise InputError(f"{document.place(error.lineno)} is no valid JSON: {error.msg}{advice}") from None
    except RecursionError:
        raise InputError(f"{document.name} has values within each other beyond the limit of {MAX_DEPTH}") from None
    pieces, done, line = [], 0, 1
    for found, key in zip(_STRING.finditer(text), keys):
        line += text.count("\n", done, found.start())
        value = json.loads(found[0])
        new = translated_string(document, value, line, key) if key else value
        written = found[0] if new == value else json.dumps(new, ensure_ascii=False)
        pieces += [text[done : found.start()], written.encode(errors="backslashreplace").decode()]
        done = found.end()
    return "".join([*pieces, text[done:]])


def _keys(value: Any, path: tuple[str, ...]) -> Iterator[str]:
    """For each string of the file in its order: the path of a value that is text, or else nothing."""
    if len(path) > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, str):  # Flutter's notes begin with @, and a browser extension's placeholders are no text.
        is_note = any(key.startswith(("@", "$schema")) for key in path) or path[-3::2] == ("placeholders", "content")
        yield "" if is_note else ".".join(key[:60] for key in path) or "the string"
    elif isinstance(value, (tuple, list)):
        for key, inner in value if isinstance(value, tuple) else enumerate(value):
            if isinstance(value, tuple):  # The key is a string of the file too.
                yield ""
            yield from _keys(inner, (*path, str(key)))
