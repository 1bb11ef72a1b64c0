"""The protocol of all kinds: a document gives its segments, and takes their translations back.

A kind's `rewrite` goes through the file twice, and hands each stretch of text to `translate`. The first time, that
only notes the segments. The second time it has their translations, and `rewrite` returns the new file.
"""

from __future__ import annotations

import io
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module

from ..errors import InputError, NucleusError
from ..files.input_file import InputFile
from ..files.lines import within_limit
from ..settings.decode import DecodeSettings
from ..text.tasks import language_code
from .segments import Part, Segment, Syntax, joined, runs

MAX_CHARACTERS = 50_000_000
_MODULES = {"srt": "subtitles", "vtt": "subtitles", "json": "locales", "html": "pages", "table": "tables"}
# What stands before the name of a file's encoding.
_DECLARATIONS = {"po": "text/plain; charset=", "html": "<meta[^<>]*charset=['\"]?", "xliff": r"\A<\?xml[^>]*encoding=."}


class Document(InputFile):
    """`language` is the code of the language that it is translated into, or empty if that is not known."""

    def __init__(
        self, path: str | os.PathLike[str], kind: str, settings: DecodeSettings, columns: Iterable[str], language: str
    ) -> None:
        super().__init__(path, settings.reading.encoding)
        self.kind, self.settings, self.columns, self.language = kind, settings, list(columns), language
        try:
            self._rewrite = import_module(f".{_MODULES.get(kind, kind)}", __package__).rewrite
        except ImportError as error:
            raise NucleusError(f"{self.name} needs {error.name}: pip install 'fairseq_nucleus[documents]'") from None
        self.text, self._newline = self.whole(MAX_CHARACTERS), "\n"
        if kind != "table" and (found := re.search("\r\n?|\n", self.text)):  # Excel's rows and cells end differently.
            self.text, self._newline = re.sub("\r\n?", "\n", self.text), found[0]
        self.places: dict[str, str] = {}  # for each segment, where it first stands
        self.untranslated: list[str] = []  # the places whose translations could not be used
        self._translations: Mapping[str, str] = {}
        self._rewrite(self)

    def written(self, translations: Mapping[str, str]) -> bytes:
        """It is UTF-8, unless a byte order mark says otherwise."""
        self._translations, self.untranslated = translations, []
        text = self._rewrite(self)
        if not text.isascii() and self.kind in _DECLARATIONS:
            text = re.sub(rf"(?i)({_DECLARATIONS[self.kind]})(?!utf-)[\w-]+", r"\1UTF-8", text, count=1)
        return text.replace("\n", self._newline).encode(self.marked_encoding or "utf-8")

    def translate(self, parts: Iterable[Part], syntax: Syntax, line: int, key: str = "") -> list[Part]:
        """The parts with their segments translated. With a `key`, their line breaks are none of the file's."""
        found: list[Part] = []
        try:
            for is_segment, run in runs(parts, syntax):
                found += self._translated(run, syntax, self.place(line, key)) if is_segment else run
                line += 0 if key else joined(run).count("\n")
        except InputError as error:
            raise InputError(f"{self.place(line, key)} {error}") from None
        return found

    def _translated(self, parts: list[Part], syntax: Syntax, place: str) -> list[Part]:
        segments = [Segment(parts, syntax)]
        if 0 < syntax.number < 10:  # The model may spell such a number out, so the count is also tried as a tag.
            segments.append(Segment(parts, syntax._replace(number=0)))
        sources = [unicodedata.normalize("NFC", within_limit(one.line, "has a segment that")) for one in segments]
        for source in sources:
            self.places.setdefault(source, place)
        for segment, source in zip(segments, sources):
            translation = self._translations.get(source, source)
            if translated := parts if translation == source else segment.parts_of(translation):
                return translated
        self.untranslated.append(place)
        return parts

    def place(self, line: int, key: str = "") -> str:
        return f"{self.name}, line {line:,}" + (f", {key[:60]!r}" if key else "")

    def check_language(self, declared: str | None) -> None:
        """A file that names its target language takes no other."""
        codes = {language_code(declared), self.language}
        if all(codes) and len(codes) > 1 and codes != {"no", "nb"}:  # Both of these name Norwegian.
            raise InputError(
                f"{self.name} is meant for the language {declared!r}, and this run translates into {self.language!r}: "
                "change one of them"
            )

    def lines(self) -> Iterator[str]:
        return io.StringIO(self.text, newline="\n")

    lines_again = lines
