"""A sweep's folder: what `sweep` writes, and `report` reads. docs/sweep.md describes the format."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files.digests import digest
from ..files.output_file import json_line, output_file, text_line
from ..files.output_folder import read_manifest
from ..files.scratch import LOCK, writing
from ..metrics import Metrics, Scores
from ..metrics.choice import OF_WORDS
from ..metrics.writing_systems import has_unspaced
from .grid import Point

logger = logging.getLogger("fairseq_nucleus")

FORMAT, _CELL_FORMAT = 2, 1
MANIFEST = "sweep.json"
DEVELOPMENT = "dev"  # the folder of the sweep that --tune-on adds
_MERGED = ("output.txt", "trace.jsonl")

Result = dict[str, Any]  # of one line: id, text, pieces, trace, seconds, signature; a language model's tokens


@dataclass
class Cell:
    name: str
    folder: str  # within the sweep's. It ends in a digest of all that decides the results.
    settings: Point
    ids: list[int]  # the lines of its sample
    baseline: str


@dataclass
class Manifest:
    model: str
    data: str
    lines: int  # before sampling
    metrics: Metrics
    examples: list[dict[str, Any]]  # the sample: id, source, reference, any more_references; a prompt's tokens
    cells: list[Cell]
    tables: dict[str, list[str]]  # each one's cells, by name
    tuned: dict[str, dict[str, Any]] = field(default_factory=dict)  # by search: cell, among, data, lines, scores
    continues: bool = False  # the model is a language model
    flags: Point = field(default_factory=dict)  # of decoding, which hold for every cell
    references: str | None = None  # the folder of the model's scores for the first references

    def write(self, folder: Path) -> None:
        write_lines(
            folder / MANIFEST, [json_line({"format": FORMAT, **asdict(self), "metrics": self.metrics.as_stored()})]
        )

    @classmethod
    def read(cls, folder: Path) -> Manifest:
        stored = read_manifest(folder, MANIFEST, FORMAT)
        if not stored:
            raise InputError(f"{folder} is not the folder of a sweep: it has no {MANIFEST}")
        try:
            del stored["format"]
            stored.update(metrics=Metrics(**stored["metrics"]), cells=[Cell(**cell) for cell in stored["cells"]])
            return cls(**stored)
        except (KeyError, TypeError):
            raise InputError(f"{folder / MANIFEST} is damaged: run the sweep again, which keeps its cells") from None

    def column(self, key: str, ids: Iterable[int]) -> list[Any]:
        by_id = {example["id"]: example[key] for example in self.examples}
        return [by_id[line] for line in ids]

    def scoring_key(self, cell: Cell) -> str:
        """Changes with all that a cell's scores depend on beside its results."""
        texts = (example[key] for example in self.examples for key in ("source", "reference"))
        # Format 1 had no ROUGE-Lsum, and misread other scripts.
        is_revised = self.metrics.among("rouge") or (self.metrics.among(*OF_WORDS) and any(map(has_unspaced, texts)))
        return digest(
            cell.ids, self.references_of(cell.ids), self.metrics.as_stored(), *["any script"] * bool(is_revised)
        )

    def references_of(self, ids: Iterable[int]) -> list[Any]:
        """Each line's one reference, or the list of them."""
        ids = list(ids)
        firsts = self.column("reference", ids)
        if "more_references" not in self.examples[0]:
            return firsts
        return [[first, *more] for first, more in zip(firsts, self.column("more_references", ids), strict=True)]


def check_ours(folder: Path) -> None:
    """Refuse to write among a user's files, or over a later release's."""
    manifests = [place / MANIFEST for place in (folder, folder / DEVELOPMENT) if (place / MANIFEST).is_file()]
    for path in manifests:
        read_manifest(path.parent, MANIFEST, FORMAT)
    is_empty = folder.is_dir() and all(path.name == LOCK for path in folder.iterdir())
    if folder.exists() and not (manifests or is_empty):
        raise InputError(f"--out must be a new folder or that of a sweep, got {folder}")


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with output_file(str(path)) as file:
        file.write(lines)


@dataclass(frozen=True)
class CellFolder:
    """Shards are only ever added, so workers never share a file, and a killed one loses a shard at most."""

    path: Path

    def results(self) -> dict[int, Result]:
        found: dict[int, Result] = {}
        for shard in sorted(self.path.glob("shards/*.json")):
            try:
                found |= {result["id"]: result for result in json.loads(shard.read_bytes())}
            except (ValueError, KeyError, TypeError):
                logger.warning(f"{shard} is damaged, so its lines count as not decoded")
        return found

    def complete(self, ids: Sequence[int]) -> list[Result] | None:
        done = self.results()
        return [done[line] for line in ids] if done.keys() >= set(ids) else None

    def scores(self, key: str) -> Scores | None:
        """Those of the last merge, if it had this key."""
        try:
            summary = json.loads((self.path / "cell.json").read_bytes())
            is_current = summary["scoring"] == key and all((self.path / name).exists() for name in _MERGED)
            scores = Scores(summary["scores"], summary["metrics"], summary["curves"])
            scores.intervals = summary.get("intervals", {})
            return scores if is_current else None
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

    def reopen(self, shards: Iterable[Sequence[int]]) -> None:
        """Before `shards` are decoded. A file that has one's name already is a damaged one."""
        with writing(self.path):
            for path in (self.path / "error.txt", *map(self.shard, shards)):
                path.unlink(missing_ok=True)

    def merge(self, cell: Cell, results: list[Result], scores: Scores, key: str) -> None:
        """The files for people, in the order of the lines."""
        summary = {
            "format": _CELL_FORMAT,
            "settings": cell.settings,
            "signature": signature_of(results),
            "lines": len(results),
            "seconds": round(seconds_of(results), 3),
            "rows": rows_of(results),
            "scores": scores,
            "intervals": scores.intervals,
            "metrics": scores.signature,
            "curves": scores.curves,
            "scoring": key,
        }
        output, trace = (self.path / name for name in _MERGED)
        with writing(self.path):  # it vouches for the other two
            (self.path / "cell.json").unlink(missing_ok=True)
        write_lines(output, (text_line(result["text"]) for result in results))
        write_lines(trace, (json_line(result["trace"]) for result in results if result["trace"]))
        write_lines(self.path / "cell.json", [json.dumps(summary, indent=2)])


def rows_of(results: Iterable[Result]) -> int:
    return sum(result["trace"]["rows"] for result in results if result["trace"])


def seconds_of(results: Iterable[Result]) -> float:
    return sum(result["seconds"] for result in results)


def signature_of(results: Iterable[Result]) -> str:
    return next((result["signature"] for result in results if result["signature"]), "")
