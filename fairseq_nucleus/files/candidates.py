"""Each line's candidates, from `decode`'s JSON Lines, from what `fairseq-generate` printed, or from plain lines."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

from ..errors import InputError
from ..settings.text import WHOLE_LINE, ReadingSettings
from .hypotheses import in_order, is_logged, is_printed, printed_lists
from .input_file import refuse_structured
from .lines import Line, clean
from .tables import is_csv
from .text import TextFile
from .weights import is_number

OWN_SCORES = ("score", "model_score")  # as the search ranked it, and the sum of its tokens' log-probabilities
INPUT_RANK = "input_rank"
_LINES_WATCHED = 100


@dataclass
class Candidate:
    text: str
    scores: dict[str, float | None] = field(default_factory=dict)  # None stands for one that could not be computed
    entry: dict[str, Any] = field(default_factory=dict)  # the JSON object that it came as
    total: float = 0.0  # the weighted sum

    def to_json(self) -> dict[str, Any]:
        return {**self.entry, "text": self.text, "scores": self.scores, "total": self.total}


def candidates_in(value: Any, place: str) -> list[Candidate]:
    """From a record of `decode` or `rerank`, from a list of strings or of such a record's entries, or from a string."""
    if isinstance(value, dict) and "nbest" in value:
        sentences = value["sentences"] if isinstance(value.get("sentences"), list) else []
        if any(isinstance(one, dict) and len(one.get("nbest") or ()) > 1 for one in sentences):
            raise InputError(f"{place} has candidates for each of its sentences: decode --rerank chooses among those")
        value = value["nbest"]
    entries = value if isinstance(value, (list, tuple)) else [value]
    found = [_candidate(entry if isinstance(entry, dict) else {"text": entry}, place) for entry in entries]
    # A list that `rerank` wrote gets its first order back, since that is what a gain is measured against.
    was_reranked = all(isinstance(one.entry.get(INPUT_RANK), int) for one in found)
    return sorted(found, key=lambda one: one.entry[INPUT_RANK]) if was_reranked else found


def _candidate(entry: dict[str, Any], place: str) -> Candidate:
    text, stored = clean(entry.get("text"), f"{place}: a candidate's text", keeps_spaces=True), entry.get("scores", {})
    if not isinstance(stored, dict):
        raise InputError(f'{place}: a candidate\'s "scores" must be an object, with a number for each name')
    scores = {**stored, **{name: entry[name] for name in OWN_SCORES if name in entry}}
    for name, value in scores.items():
        if value == -float("inf"):
            scores[name] = None
        elif not (value is None or is_number(value)):
            raise InputError(f"{place}: a candidate's {name!r} must be a number, got {str(value)[:40]!r}")
    return Candidate(text, scores, entry)


class CandidateFile:
    """Its kind shows in its first lines."""

    def __init__(self, path: Any, reading: ReadingSettings) -> None:
        is_read_whole = reading.column is None and not is_csv(str(path))  # A table without --column is refused.
        self._file = TextFile(path, reading.encoding, column=WHOLE_LINE if is_read_whole else reading.column)
        self._file, self._reading = self._file.watched().streamed(), reading
        self.name, self.can_reread = self._file.name, self._file.can_reread

    def __iter__(self) -> Iterator[list[Candidate]]:
        rest = self._file.parsed()
        head = list(islice(rest, _LINES_WATCHED))
        lines, texts = chain(head, rest), [line.text for line in head]
        if self._reading.column is None:
            if self._reading.field is not None or "nbest" in _parsed(next(filter(None, texts), "")):
                return map(self._of_record, lines)
            if is_printed(texts) or is_logged(texts):
                return self._of_printed(lines)
            refuse_structured(texts, self.name, "--field", "--column", may_be_printed=False)
            if self.name.endswith((".json", ".jsonl", ".jsonl.gz")):
                return map(self._of_record, lines)
        return ([Candidate(line.text)] for line in lines)

    def _of_record(self, line: Line) -> list[Candidate]:
        if not line.text:
            return []
        line.record = _parsed(line.text)
        if not line.record:
            raise InputError(f"{line.place} is not a JSON object, which JSON Lines needs on each line")
        if self._reading.field is not None:
            return candidates_in(line.value_of(self._reading.field, "--field"), line.place)
        line.value_of("nbest", "its candidates")
        return candidates_in(line.record, line.place)

    def _of_printed(self, lines: Iterable[Line]) -> Iterator[list[Candidate]]:
        for entries in in_order(printed_lists(line.text for line in lines), self.name):
            yield candidates_in(entries, self.name)


def _parsed(line: str) -> dict[str, Any]:
    """The line's JSON object. It is empty if the line is anything else."""
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) else {}
