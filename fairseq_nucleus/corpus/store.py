"""The saved work of a run, a shard or a sweep's cell, from which any process goes on. docs/formats.md has the format.

The input is cut into chunks of lines. Whoever decodes a batch appends it to a file of its chunk. A worker then replaces
that file with the finished chunk, which the command can join without tokenizing its lines.
"""

from __future__ import annotations

import gzip
import hashlib
import json
import shutil
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from ..backports import zip
from ..errors import writing
from ..files.output_file import write_lines
from ..settings.jobs import CPU_CHUNK_LINES
from ..text.records import Record
from ..text.sources import SourceLine

MANIFEST, FORMAT, LOGS = "run.json", 2, "logs"
_DAMAGE = (EOFError, gzip.BadGzipFile, zlib.error, ValueError, TypeError, KeyError)


class SavedSource(NamedTuple):
    """A line that has been decoded, or one of its sentences."""

    line: int
    place: int  # among its line's sentences
    digest: str  # of the source
    record: Record
    seconds: float = 0  # its share of its batch's time. A finished chunk does not keep it.


@dataclass
class ChunkHeader:
    """The first line of a finished chunk. The second has a record for each input line."""

    input: str  # the digest of its lines, as the file has them
    lines: int
    tokens: int  # that the model wrote
    share_read: float  # of the input file, at the chunk's end
    notes: dict[str, Any]  # the fields of its `Notes`, for the closing log
    log: list[tuple[int, str]]  # what its worker logged meanwhile, with the levels
    cells: str = ""  # the digest of what was taken from a table's rows, which depends on its header too
    sources: list[tuple[int, int, str]] = field(default_factory=list)  # the fingerprint of each that is not blank


@dataclass
class ChunkStore:
    path: Path
    output: str = ""  # the name of the run's output, for messages
    size: int = CPU_CHUNK_LINES  # of a chunk, in lines
    shards: int = 1  # A shard's chunk has `size` of that shard's own lines.
    by_id: bool = False  # Whether sentences are filed under their ids in place of their lines, as format 1 had them.

    def fingerprint(self, source: SourceLine) -> tuple[int, int, str]:
        """The first three fields of its `SavedSource`."""
        content = [source.symbols, source.constraints] if any(source.constraints) else source.symbols
        line, place = (source.id, 0) if self.by_id else (source.line_id, source.place)
        return line, place, hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]

    def number_of(self, line: int) -> int:
        """Of the chunk that has this line."""
        return line // self.shards // self.size

    def _finished_file(self, number: int) -> Path:
        return self.path / f"{number}.json.gz"

    @property
    def _batches(self) -> Path:
        return self.path / f"batches-{self.size}"

    def is_finished(self, number: int) -> bool:
        return self._finished_file(number).exists()

    def has_finished_chunks(self) -> bool:
        return any(self.path.glob("*.json.gz"))

    def is_empty(self) -> bool:
        return not (
            self.has_finished_chunks() or any(any(intact_lines(file)) for file in self.path.glob("batches-*/*"))
        )

    def numbers(self) -> list[int]:
        """Of the chunks that are finished or begun."""
        files = [*self.path.glob("*.json.gz"), *self._batches.glob("*")]
        return sorted({int(name) for file in files if (name := file.name.split(".")[0]).isdigit()})

    def add(self, sources: Iterable[SavedSource]) -> None:
        by_chunk = defaultdict(list)
        for source in sources:
            by_chunk[self.number_of(source.line)].append(source)
        with writing(self.output):
            self._batches.mkdir(parents=True, exist_ok=True)
            for number, batch in by_chunk.items():
                body = json.dumps([[*one[:3], one.record.to_json(), one.seconds] for one in batch]).encode()
                with (self._batches / str(number)).open("ab") as file:
                    file.write(b"\n%08x %s" % (zlib.crc32(body), body))  # The newline ends any line that was cut short.

    def saved(self, numbers: Iterable[int]) -> Iterator[SavedSource]:
        """What these chunks have, finished or not, in the input's order. Only one chunk is held at a time."""
        for number in numbers:
            rows = (row for batch in intact_lines(self._batches / str(number)) for row in batch)
            found = {(row[0], row[1]): SavedSource(*row)._replace(record=Record.from_json(row[3])) for row in rows}
            if chunk := self.read(number):
                header, records = chunk
                searches = (one for record in records for one in records_of_sources(record))
                for (line, place, digest), record in zip(header.sources, searches, strict=True):
                    found[line, place] = SavedSource(line, place, digest, record)
            yield from (found[key] for key in sorted(found))

    def finish(self, number: int, header: ChunkHeader, records: list[Record]) -> None:
        write_lines(
            self._finished_file(number), [json.dumps(vars(header)), json.dumps([one.to_json() for one in records])]
        )
        (self._batches / str(number)).unlink(missing_ok=True)

    def header(self, number: int) -> ChunkHeader | None:
        with suppress(FileNotFoundError, *_DAMAGE), gzip.open(self._finished_file(number)) as file:
            return ChunkHeader(**json.loads(file.readline()))
        return None

    def read(self, number: int) -> tuple[ChunkHeader, list[Record]] | None:
        """A finished chunk. A damaged one is removed, so that it is decoded again."""
        try:
            header, records = map(json.loads, gzip.decompress(self._finished_file(number).read_bytes()).splitlines())
            return ChunkHeader(**header), list(map(Record.from_json, records))
        except FileNotFoundError:
            return None
        except _DAMAGE:
            self._finished_file(number).unlink(missing_ok=True)
            return None

    def begin(self, identity: dict[str, Any], size: int) -> None:
        """Writes the manifest, while no chunk is finished. If the size changes, the saved batches move."""
        before, self.size = replace(self), size
        if size != before.size:
            for number in before.numbers():
                self.add(before.saved([number]))
        manifest = {"format": FORMAT, **identity, "chunk_size": size, "by_id": self.by_id}
        write_lines(self.path / MANIFEST, [json.dumps(manifest)])
        if size != before.size:
            shutil.rmtree(before._batches, ignore_errors=True)


def records_of_sources(line: Record) -> list[Record]:
    """A line's record, taken apart again. Its first source gets any words of the whole line, with that line's text."""
    records = [replace(one, source=None, kept=None) for one in line.searches]
    if records and line.words is not None:
        records[0] = replace(records[0], source=line.source, words=line.words, tokens=line.tokens)
    return records


def intact_lines(path: Path) -> Iterator[Any]:
    """The values in a file whose lines are a CRC-32 and JSON, without those that are damaged."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            checksum, _, body = line.rstrip(b"\n").partition(b" ")
            if checksum == b"%08x" % zlib.crc32(body):
                yield json.loads(body)
