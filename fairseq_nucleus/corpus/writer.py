"""Where a run's records go, in the input's order: to its output, its trace and its closing counts."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..files.line_breaks import escaped_line, json_line, text_line
from ..files.output_file import OutputFile
from ..settings.decode import DecodeSettings
from ..text.records import Record
from ..text.sources import new_summary

# All of the settings that a `Writer` reads.
WRITING = ("output_format", "output_field", "split_sentences", "retry_loops", "truncate", "nbest", "min_len")
# A line of the input, or a run of them. After a comma, it would be a line of the file that is named there.
_LINES = re.compile(r"(?<!, )\b(?:source )?lines? (\d+(?:,\d{3})*)(?: to (\d+(?:,\d{3})*))?")


def with_places(message: str, places: list[str]) -> str:
    """If the input's lines are a document's segments, the `places` of those take the place of their numbers."""

    def named(found: re.Match[str]) -> str:
        first, last = (min(int((number or found[1]).replace(",", "")), len(places)) for number in found.groups())
        return f"the segments from {places[first - 1]} to {places[last - 1]}" if found[2] else places[first - 1]

    return _LINES.sub(named, message) if places else message


class Writer:
    """Without a `file`, it collects `results`. One of several shards writes its records whole, for `merge`."""

    def __init__(
        self,
        settings: DecodeSettings,
        file: OutputFile | None,
        trace: OutputFile | None,
        shard: tuple[int, int] = (0, 1),
    ) -> None:
        self._settings, self._file, self._trace, self._is_part = settings.output, file, trace, shard[1] > 1
        self.summary, self._sentences = new_summary(settings, shard), 0
        self.results: list[Any] = []
        self._as_line: Callable[[str], str] = escaped_line if settings.by_default.escapes_breaks else text_line
        if file is not None and settings.by_default.escapes_breaks and file.stream.isatty():
            self.keep_line_breaks()

    def keep_line_breaks(self) -> None:
        """For an output whose lines no program will count: a terminal, or the answer to a single prompt."""
        self._as_line = str

    def add(self, records: list[Record]) -> None:
        for record in records:
            record.add_to(self.summary)
            if self._settings.split_sentences:
                self._number_sentences(record)
        if self._trace is not None:
            each = records
            if self._settings.split_sentences:
                each = [sentence for record in records for sentence in record.searches]
            self._trace.write(json_line(record.trace) for record in each if record.trace)
        if self._file is None:
            self.results += (self._line(record) if record.kept else self._result(record) for record in records)
        else:
            self._file.write(json_line(one.to_json()) if self._is_part else self._line(one) for one in records)

    def _number_sentences(self, record: Record) -> None:
        """Sentences get their ids here, since a worker cannot know how many came before. A blank line takes one."""
        for id, sentence in enumerate(record.searches, self._sentences):
            sentence.trace = {**(sentence.trace or {}), "id": id}
        self._sentences += len(record.searches) or 1

    def _result(self, record: Record) -> Any:
        return record.to_json() if self._settings.output_format == "jsonl" else record.text

    def _line(self, record: Record) -> str:
        if record.kept is not None:
            return record.kept.with_result(self._settings.output_field, self._result(replace(record, kept=None)))
        return json_line(record.to_json()) if self._settings.output_format == "jsonl" else self._as_line(record.text)
