"""Systems' outputs, as plain lines or as `fairseq-generate` printed them, and the files that go with them."""

from __future__ import annotations

import json
import math
import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, TypeVar

from ..backports import zip
from ..errors import InputError
from ..settings.limits import MAX_COUNT
from ..settings.text import ReadingSettings
from .lines import Line
from .text import TextFile, line_pairs

# The reader strips a line, so one with an empty text has lost its last tab.
_TAGGED = re.compile(r"([A-Z])-(\d+)(?:\t|$)(.*)", re.DOTALL)
_HYPOTHESIS = re.compile(r"[HD]-\d+\t-?(\d|inf|nan)")
_LOGGED = re.compile(r"[\d-]{10} [\d:]{8} \| [A-Z]+ \| ")

Item = TypeVar("Item")


def is_printed(lines: Iterable[str]) -> bool:
    return any(_HYPOTHESIS.match(line) for line in lines)


def is_logged(lines: Iterable[str]) -> bool:
    """Whether they have fairseq's log, which may be long before its first hypothesis."""
    return any(_LOGGED.match(line) and "| fairseq" in line for line in lines)


def printed_lists(lines: Iterable[str]) -> Iterator[tuple[int, list[dict[str, Any]]]]:
    """Each sentence's id and `D-` lines, in the order in which they were printed.

    A line becomes an entry as `decode` writes it: its `text` and `score`, and from any `P-` line its `model_score`.
    """
    sentence, is_open, is_new = -1, False, True
    entries: list[dict[str, Any]] = []
    for line in lines:
        tagged = _TAGGED.fullmatch(line)
        if tagged is None:
            if is_open and not _LOGGED.match(line):  # It is a line break inside the text.
                entries[-1]["text"] = f"{entries[-1]['text']} {line}".strip()
            continue
        kind, number, rest = tagged[1], int(tagged[2]), tagged[3]
        is_open, is_new = kind == "D", is_new or kind == "S"
        if kind == "D":
            if is_new or number != sentence:
                if entries:
                    yield sentence, entries
                sentence, entries, is_new = number, [], False
            score, _, text = rest.partition("\t")
            entries.append({"text": text.strip(), "score": _in_nats(score)})
        elif kind == "P" and number == sentence:
            entries[-1]["model_score"] = _in_nats(rest)
    if entries:
        yield sentence, entries


def _in_nats(bits: str) -> float | None:
    """The sum of these logarithms, which fairseq prints in base 2."""
    try:
        total = math.log(2) * sum(map(float, bits.split()))
    except ValueError:
        return None
    return total if math.isfinite(total) else None


def printed_hypotheses(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each sentence's id and best text."""
    return ((sentence, entries[0]["text"]) for sentence, entries in printed_lists(lines))


def in_order(printed: Iterable[tuple[int, Item]], name: str) -> Iterator[Item]:
    """What was printed for each sentence, in the order of their ids, of which none may be missing.

    They are sorted on disk, and checked before the first is given.
    """
    with closing(sqlite3.connect("", check_same_thread=False)) as table:  # A pipe's reader has a thread of its own.
        table.execute("create table printed (id integer primary key, item)")
        for sentence, item in printed:
            try:
                table.execute("insert into printed values (?, ?)", (min(sentence, MAX_COUNT), json.dumps(item)))
            except sqlite3.IntegrityError:
                raise InputError(
                    f"{name} holds sentence {sentence} twice: is it the output of two runs? "
                    "Without --search, fairseq-generate ignores --num-shards"
                ) from None
        count = 0
        for (sentence,) in table.execute("select id from printed order by id"):
            if sentence != count:
                raise InputError(
                    f"{name} has no line D-{count}: does it lack a shard, all of which `merge` joins, "
                    "or were long inputs skipped?"
                )
            count += 1
        if not count:
            raise InputError(f"{name} has H- lines, which may still be tokenized, and no D- lines: keep those instead")
        yield from (json.loads(item) for (item,) in table.execute("select item from printed order by id"))


def read_hypotheses(lines: Sequence[str], name: str) -> list[str]:
    """Plain lines as they are, or the best texts of `fairseq-generate` in the order of their ids."""
    return list(in_order(printed_hypotheses(lines), name) if is_printed(lines) else lines)


class Systems:
    """The `flags` are an object with the values of --field, --ROLE-field and the like."""

    def __init__(self, paths: Sequence[str], flags: Any, keeps_spaces: bool) -> None:
        self._flags, self._reading = flags, ReadingSettings.pick(vars(flags))
        encoding, field, column = self._reading.encoding, self._reading.field, self._reading.column
        self._files = [
            TextFile(path, encoding, field, keeps_spaces=keeps_spaces, column=column).watched(is_printed=True)
            for path in paths
        ]
        self.names = [file.name for file in self._files]
        self.outputs = [read_hypotheses(list(file), file.name) for file in self._files]

    def beside(self, path: str, role: str, keeps_spaces: bool) -> list[str]:
        """A file with a line for each output, such as a "reference"."""
        return [line.text for line in self.lines_beside(path, role, keeps_spaces)]

    def lines_beside(self, path: str, role: str, keeps_spaces: bool) -> list[Line]:
        file = TextFile.of_role(role, path, self._reading.encoding, self._flags, keeps_spaces)
        return [line for _, line in line_pairs(self._files[0], file, map(Line, self.outputs[0]))]

    def check_lengths(self, verb: str) -> None:
        for name, texts in zip(self.names, self.outputs, strict=True):
            if not texts:
                raise InputError(f"cannot {verb} {name}, which has no lines")
            if len(texts) != len(self.outputs[0]):
                raise InputError(f"{name} has {len(texts):,} lines, but {self.names[0]} has {len(self.outputs[0]):,}")
