"""Reads text files as people save them."""

from __future__ import annotations

import codecs
import gzip
import io
import unicodedata
import zlib
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

from ..errors import InputError

MAX_LINE_CHARACTERS = 1_000_000
_UNDECODABLE = "\udcff"  # a lone surrogate, which no decoder gives
_BYTE_ORDER_MARKS = {  # UTF-32's begins with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}

codecs.register_error("fairseq_nucleus.mark", lambda error: (_UNDECODABLE, getattr(error, "end", 0)))


def read_lines(path: Path, encoding: str = "utf-8") -> Iterator[str]:
    """The lines of a plain or gzipped file, composed (NFC) and stripped. Only a newline ends a line.

    A byte order mark overrules `encoding`.
    """
    try:
        with open(path, "rb") as file:
            stream: Any = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            head = stream.peek(4)
            encoding = next((name for mark, name in _BYTE_ORDER_MARKS.items() if head.startswith(mark)), encoding)
            with io.TextIOWrapper(stream, encoding, errors="fairseq_nucleus.mark", newline="\n") as text:
                for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS + 2), ""), 1):
                    yield _clean(line, f"{path}, line {number:,}", encoding)
    except LookupError:
        raise InputError(f"--encoding must name a text encoding, got {encoding!r}") from None
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def read_pairs(source: Path, target: Path, encoding: str = "utf-8") -> Iterator[tuple[str, str]]:
    counts = [0, 0]
    for left, right in zip_longest(read_lines(source, encoding), read_lines(target, encoding)):
        counts = [counts[0] + (left is not None), counts[1] + (right is not None)]
        if left is not None and right is not None:
            yield left, right
    if counts[0] != counts[1]:
        raise InputError(f"{source} has {counts[0]:,} lines, but {target} has {counts[1]:,}")


def _clean(line: str, place: str, encoding: str) -> str:
    if _UNDECODABLE in line or "\0" in line:
        raise InputError(f"{place} is not {encoding} text: name the file's encoding with --encoding")
    if len(line.rstrip("\r\n")) > MAX_LINE_CHARACTERS:
        raise InputError(f"{place} is longer than the limit of {MAX_LINE_CHARACTERS:,} characters")
    if not line.endswith("\n") and "\r" in line.strip():
        raise InputError(f"{place} holds carriage returns and no newline: save the file with LF or CRLF line ends")
    # Files that were joined with `cat` have byte order marks at the start of later lines too.
    return unicodedata.normalize("NFC", line.lstrip("\ufeff").strip())
