"""One cell's files: its shards, and what is merged from them. docs/formats.md describes the format."""

from __future__ import annotations

import json
import logging
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Dict

from ...corpus.store import ChunkStore
from ...errors import writing
from ...files.arrivals import in_groups
from ...files.digests import digest
from ...files.line_breaks import json_line, text_line
from ...files.output_file import CHUNKS, encoded, write_lines
from ...files.scratch import SUFFIX
from ...metrics import Scores
from ...metrics.scorers import is_function_name
from .grid import Point

logger = logging.getLogger("fairseq_nucleus")

_FORMAT = 1
_SUMMARY = "cell.json"
_OF_A_TRACE = {"rows": int, "widths": list, "max_rank": int, "exact": (bool, type(None))}
_NUMBER_OR_NONE = (int, float, type(None))

Result = Dict[str, Any]  # of one line: id, text, pieces, trace, seconds, signature; a language model's tokens


def _has(record: Result, kinds: dict[str, Any]) -> bool:
    return all(isinstance(record[key], kind) for key, kind in kinds.items())


@dataclass(frozen=True)
class CellFolder:
    """Shards are only ever added, so workers never write the same one."""

    path: Path
    # A shard's name says which lines it has, and it is only ever replaced whole, so each is parsed once.
    _parsed: dict[Path, list[Result]] = field(default_factory=dict, compare=False, repr=False)

    @property
    def store(self) -> ChunkStore:
        """It has the batches of the shards that are not finished, until the cell is merged."""
        return ChunkStore(self.path / CHUNKS, str(self.path))

    def results(self) -> dict[int, Result]:
        found: dict[int, Result] = {}
        for shard in sorted(self.path.glob("shards/*.json")):
            if (results := self._read(shard)) is None:
                logger.warning(f"{shard} is damaged, so its lines count as not decoded")
            found.update((result["id"], result) for result in results or ())
        return found

    def _read(self, shard: Path) -> list[Result] | None:
        try:
            if (
                shard not in self._parsed
                and (results := json.loads(shard.read_bytes()))
                and all(map(self._is_whole, results))
            ):
                self._parsed[shard] = results
            return self._parsed.get(shard)
        except (ValueError, KeyError, TypeError):
            return None

    def _is_whole(self, result: Result) -> bool:
        parts = "tokens" if "tokens" in result else "pieces"
        kinds = {"id": int, "text": str, parts: list, "seconds": (int, float), "signature": str}
        return _has(result, kinds) and (result["trace"] is None or _has(result["trace"], _OF_A_TRACE))

    def complete(self, ids: Sequence[int]) -> list[Result] | None:
        done = self.results()
        return [done[line] for line in ids] if done.keys() >= set(ids) else None

    def missing_shards(self, ids: Sequence[int], size: int) -> list[list[int]]:
        """The lines that have no result yet, in groups of `size`."""
        done = self.results()
        return list(in_groups((line for line in ids if line not in done), size, may_pause=False))

    def scores(self, key: str) -> Scores | None:
        """The scores in cell.json, if they were computed under this `Manifest.scoring_key`."""
        try:
            summary = json.loads((self.path / _SUMMARY).read_bytes())
            scores = Scores(summary["scores"], summary["metrics"], summary["curves"])
            scores.intervals = summary.get("intervals", {})
            scores.scored = summary.get("scored", {})
            return scores if summary["scoring"] == key else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def shard(self, ids: Sequence[int]) -> Path:
        return self.path / "shards" / f"{ids[0]}-{digest(list(ids))}.json"

    def add(self, results: list[Result]) -> None:
        write_lines(self.shard([result["id"] for result in results]), [json_line(results)])

    @property
    def error(self) -> str | None:
        path = self.path / "error.txt"
        return path.read_text(encoding="utf-8").strip() if path.exists() else None

    def fail(self, message: str) -> None:
        with writing(self.path):  # not through write_lines, whose lock would stop a second worker that fails
            self.path.mkdir(parents=True, exist_ok=True)
            (self.path / "error.txt").write_text(message + "\n", encoding="utf-8")

    def reopen(self, ids: Sequence[int], shards: Iterable[Sequence[int]]) -> None:
        """Before the missing `shards` are decoded, remove what is damaged, half written, or no merge of `ids`."""
        with writing(self.path):
            damaged = [path for path in self.path.glob("shards/*.json") if self._read(path) is None]
            for path in (self.path / "error.txt", *damaged, *map(self.shard, shards)):
                path.unlink(missing_ok=True)
            for scratch in list(self.path.rglob(f"*{SUFFIX}")):
                shutil.rmtree(scratch)
            if (self.path / _SUMMARY).exists() and not self._is_merged(ids):
                (self.path / _SUMMARY).unlink()

    def _is_merged(self, ids: Sequence[int]) -> bool:
        results = self.complete(ids)
        return results is not None and all(
            (self.path / name).is_file() and (self.path / name).read_bytes() == encoded(lines)
            for name, lines in _merged(results).items()
        )

    def merge(self, settings: Point, results: list[Result], scores: Scores, key: str) -> None:
        """Writes the outputs and the traces in the order of the lines, and then cell.json."""
        summary = {
            "format": _FORMAT,
            "settings": settings,
            "signature": signature_of(results),
            "lines": len(results),
            "seconds": round(seconds_of(results), 3),
            "rows": rows_of(results),
            "scores": scores,
            "intervals": scores.intervals,
            "metrics": scores.signature,
            "curves": scores.curves,
            "scoring": key,
            **({"scored": scores.scored} if scores.scored else {}),
        }
        with writing(self.path):  # A summary shows that the other two files are whole, so it goes first.
            (self.path / _SUMMARY).unlink(missing_ok=True)
        for name, lines in _merged(results).items():
            write_lines(self.path / name, lines)
        shutil.rmtree(self.store.path, ignore_errors=True)
        write_lines(self.path / _SUMMARY, [json.dumps(summary, indent=2)])


class ReferenceFolder(CellFolder):
    """The model's scores for the references, in shards like a cell's."""

    def _is_whole(self, result: Result) -> bool:
        return _has(result, {"id": int, "model_score": _NUMBER_OR_NONE, "least_p": _NUMBER_OR_NONE})


def decimals_of(metric: str, usual: int = 1) -> int:
    """Our metrics are points out of 100. A user's own may lie between 0 and 1, as COMET does."""
    return 4 if is_function_name(metric) else usual


def rows_of(results: Iterable[Result]) -> int:
    return sum(result["trace"]["rows"] for result in results if result["trace"])


def seconds_of(results: Iterable[Result]) -> float:
    return sum(result["seconds"] for result in results)


def signature_of(results: Iterable[Result]) -> str:
    return next((result["signature"] for result in results if result["signature"]), "")


def _merged(results: list[Result]) -> dict[str, list[str]]:
    return {
        "output.txt": [text_line(result["text"]) for result in results],
        "trace.jsonl": [json_line(result["trace"]) for result in results if result["trace"]],
    }
