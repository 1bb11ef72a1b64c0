"""What `rerank` reads, line by line: the candidates of all systems, beside their source and references."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Iterator
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

from ..backports import zip
from ..errors import InputError
from ..files.candidates import Candidate, CandidateFile, candidates_in
from ..files.lines import clean
from ..files.text import STANDARD_STREAM, TextFile
from ..metrics.mismatches import joined, subword_kind
from ..settings.limits import MAX_HELD_LINES
from ..settings.rerank import RerankSettings

logger = logging.getLogger("fairseq_nucleus")

_LINES_WATCHED = 100  # These show whether a file's text is in subwords.


class CandidateLine(NamedTuple):
    candidates: list[Candidate]  # There is at least one, which may be blank.
    source: str
    references: list[str]


class _Listed(list):
    """A program's own list, with what messages need of a file."""

    can_reread = True

    def __init__(self, name: str, items: Iterable[Any]) -> None:
        super().__init__(items)
        self.name = name


def _is_path(value: Any) -> bool:
    return isinstance(value, (str, os.PathLike))


class CandidateLines:
    """The arguments are those of `rerank`. Files are read as the lines are needed."""

    def __init__(self, candidates: Any, source: Any, reference: Any, settings: RerankSettings) -> None:
        self._settings = settings
        self._held: list[CandidateLine] | None = None
        self.paths: list[Any] = []
        items = [candidates] if _is_path(candidates) else list(candidates)
        self._systems: list[Any] = []
        if items and all(map(_is_path, items)):
            self._systems += (CandidateFile(path, settings.reading) for path in items)
            self.paths += items
        else:
            lists = (candidates_in(item, f"line {number:,}") for number, item in enumerate(items, 1))
            self._systems.append(_Listed("the list of candidates", lists))
        self._sources = [] if source is None else [self._texts("source", source, settings)]
        references = () if reference is None else reference if isinstance(reference, tuple) else (reference,)
        self._references = [self._texts("reference", one, settings.tuning) for one in references]
        if self.paths.count(STANDARD_STREAM) > 1:
            raise InputError("only one of the inputs can be standard input")
        self.can_reread = all(one.can_reread for one in (*self._systems, *self._sources, *self._references))

    def _texts(self, role: str, value: Any, flags: Any) -> Any:
        """A prompt's outer spaces matter to a language model, so the sources keep theirs."""
        if _is_path(value):
            self.paths.append(value)
            return TextFile.of_role(role, value, self._settings.reading.encoding, flags, role == "source").streamed()
        texts = (clean(text, f"{role} {number:,}", role == "source") for number, text in enumerate(value, 1))
        return _Listed(f"the list of {role}s", texts)

    def count(self) -> int | None:
        """None for a pipe. Files are read through, so that a bad line or unequal lengths show before any work."""
        if self._held is not None:
            return len(self._held)
        return sum(1 for _ in self._rows()) if self.can_reread else None

    def held(self) -> list[CandidateLine]:
        """All lines. From now on, iterating gives these very objects."""
        lines = list(islice(self, MAX_HELD_LINES + 1))
        if len(lines) > MAX_HELD_LINES:
            raise InputError(f"tuning holds its lines, and takes at most {MAX_HELD_LINES:,}")
        self._held = lines
        return lines

    def __iter__(self) -> Iterator[CandidateLine]:
        return iter(self._held) if self._held is not None else map(self._line, self._rows(joins=True))

    def _rows(self, joins: bool = False) -> Iterator[tuple[Any, ...]]:
        """One item of each system, source and reference."""
        inputs = [*self._systems, *self._sources, *self._references]
        readers = list(map(iter, inputs))
        if joins and not self._settings.as_is:
            readers = [_joining(reader, one.name) for reader, one in zip(readers, inputs, strict=True)]
        for number, row in enumerate(zip_longest(*readers)):
            if None in row:
                counts = [
                    number + (item is not None) + sum(1 for _ in reader)
                    for item, reader in zip(row, readers, strict=True)
                ]
                other = next(place for place, count in enumerate(counts) if count != counts[0])
                raise InputError(
                    f"{inputs[0].name} has {counts[0]:,} lines, but {inputs[other].name} has {counts[other]:,}"
                )
            yield row

    def _line(self, row: tuple[Any, ...]) -> CandidateLine:
        """With several systems, each has a score that is 1 for its own candidates, so that tuning can prefer one."""
        lists, texts = row[: len(self._systems)], row[len(self._systems) :]
        if len(lists) > 1:
            for own, candidates in enumerate(lists):
                for candidate in candidates:
                    candidate.scores.update({f"system{n + 1}": float(n == own) for n in range(len(lists))})
        source = texts[0] if self._sources else ""
        return CandidateLine(list(chain(*lists)) or [Candidate("")], source, list(texts[len(self._sources) :]))


def _joining(items: Iterator[Any], name: str) -> Iterator[Any]:
    """The texts or lists of candidates of one input, with any subwords joined, as `score` joins them."""
    head = list(islice(items, _LINES_WATCHED))
    kind = subword_kind([item if isinstance(item, str) else item[0].text for item in head if item])
    if kind is not None:
        logger.info(f"{name} is in {kind} subwords, which are joined")
    for item in chain(head, items):
        if kind is not None and isinstance(item, str):
            item = joined(item, kind)
        elif kind is not None:
            for candidate in item:
                candidate.text = joined(candidate.text, kind)
        yield item
