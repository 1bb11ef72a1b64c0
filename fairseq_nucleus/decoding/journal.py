"""The finished batches of a run, from which the same command resumes.

Each line is a checksum and a JSON object: first what the results depend on, then one batch a line. The file is
only appended to, so whatever stops a run costs its last line at most.
"""

from __future__ import annotations

import hashlib
import json
import logging
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from ..errors import InputError, WriteError
from ..files.digests import digest_files
from ..files.scratch import writing
from ..settings.decode import DecodeSettings
from ..settings.option import flag
from .sources import SourceLine

logger = logging.getLogger("fairseq_nucleus")

FORMAT = 1

Record = dict[str, Any]


class Journal:
    """Without a `path`, it keeps nothing."""

    def __init__(self, path: Path | None = None, output: str = "") -> None:
        self._path, self._output = path, output
        self.lines = self.tokens = 0  # finished
        self._batches: Iterator[Record] = iter(())
        self._next: Record | None = None

    @contextmanager
    def open(self, model_files: Iterable[Path], settings: DecodeSettings) -> Iterator[None]:
        if self._path is None:
            yield
            return
        defaults = settings.defaults()
        values = defaults | settings.explicit()
        decisive = {name: values[name] for name in settings.decisive()}
        header = {"format": FORMAT, "model": digest_files(model_files), "settings": decisive}
        with writing(self._output):
            if settings.output.restart or not self._resume(self._path, header, defaults):
                self._path.write_bytes(_sealed(header))
        try:
            yield
        except WriteError as error:
            raise WriteError(f"{error}; {self._way_back()}") if self.lines else error from None
        except KeyboardInterrupt:
            if self.lines:
                logger.warning(self._way_back())
            raise
        finally:
            if not self.lines:
                self._path.unlink()

    def _resume(self, path: Path, header: Record, defaults: Record) -> bool:
        entries = _intact(path)
        stored, end = next(entries, (header, 0))
        if stored["format"] > FORMAT:
            raise InputError(f"{path} has format {stored['format']}, and this version reads {FORMAT}: upgrade")
        count = 0
        for batch, end in entries:  # noqa: B007  (the last end is needed below)
            count, self.lines, self.tokens = count + 1, self.lines + len(batch["ids"]), self.tokens + batch["tokens"]
        if not count:
            return False
        if stored["model"] != header["model"]:
            raise self._changed("another model")
        # A setting that either run does not name was at its default.
        before, now = defaults | stored["settings"], defaults | header["settings"]
        for name in [*header["settings"], *stored["settings"]]:
            if before[name] != now.get(name):
                raise self._changed(f"{flag(name)} {_in_words(before[name])}, not {_in_words(now.get(name))}")
        with path.open("r+b") as file:
            file.truncate(end)
        self._batches = (batch for batch, _ in islice(_intact(path), 1, 1 + count))
        self._next = next(self._batches)
        return True

    def recall(self, window: list[SourceLine]) -> dict[int, Record]:
        """The results that an earlier run left for these lines, by id."""
        sources, records = {source.id: source for source in window}, {}
        while self._next is not None and self._next["ids"][0] <= window[-1].id:
            for line, digest, record in zip(*(self._next[key] for key in ("ids", "sources", "records")), strict=True):
                if line not in sources or digest != _digest(sources[line]):
                    raise self._changed(f"another input (line {line + 1:,} differs)")
                records[line] = record
            self._next = next(self._batches, None)
        missing = [source.id for source in window if not (source.is_blank or source.id in records)]
        if missing and self._next is not None:
            raise self._changed(f"another input (line {missing[0] + 1:,} differs)")
        return records

    def add(self, batch: list[SourceLine], records: list[Record]) -> None:
        if self._path is not None:
            ids, digests = [source.id for source in batch], [_digest(source) for source in batch]
            tokens = sum(len(source.tokens) for source in batch)
            with writing(self._output), self._path.open("ab") as file:
                file.write(_sealed({"ids": ids, "sources": digests, "tokens": tokens, "records": records}))
            self.lines += len(batch)

    def check_all_recalled(self) -> None:
        if self._next is not None:
            raise self._changed("a longer input")

    def _way_back(self) -> str:
        return f"the same command will resume after {self.lines:,} lines"

    def _changed(self, what: str) -> InputError:
        return InputError(
            f"the unfinished run for {self._output} had {what}: go back to that, or add --restart to discard it"
        )


def _in_words(value: Any) -> str:
    if value is None or value is False or value == "":
        return "unset"
    return "set" if value is True else str(value)


def _sealed(entry: Record) -> bytes:
    return _with_checksum(json.dumps(entry).encode())


def _with_checksum(body: bytes) -> bytes:
    return b"%08x %s\n" % (zlib.crc32(body), body)


def _intact(path: Path) -> Iterator[tuple[Record, int]]:
    """The entries before the first damaged one, each with the place where it ends."""
    if path.exists():
        with path.open("rb") as file:
            for line in file:
                body = line[9:-1]
                if line != _with_checksum(body):
                    return
                yield json.loads(body), file.tell()


def _digest(source: SourceLine) -> str:
    return hashlib.sha256(json.dumps(source.symbols).encode()).hexdigest()[:16]
