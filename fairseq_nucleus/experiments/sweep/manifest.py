"""A sweep's folder: what `sweep` writes, and `report` reads. docs/formats.md describes the format."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ...backports import zip
from ...errors import DamagedError, InputError
from ...files.digests import digest
from ...files.line_breaks import json_line
from ...files.output_file import read_manifest, write_lines
from ...files.scratch import LOCK, SUFFIX
from ...metrics import Metrics
from ...metrics.choice import OF_WORDS
from ...metrics.suspects import KINDS, Input, faults
from ...metrics.writing_systems import has_unspaced
from .cell_folder import Result
from .grid import Point

FORMAT = 2
MANIFEST = "sweep.json"
DEVELOPMENT = "dev"  # the folder of the sweep that --tune-on adds
_OPENING = b'{"format": '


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
    examples: list[dict[str, Any]]  # the sample: id, source, given, reference, any more_references; a prompt's tokens
    cells: list[Cell]
    tables: dict[str, list[str]]  # each one's cells, by name
    tuned: dict[str, dict[str, Any]] = field(default_factory=dict)  # by method: cell, among, data, lines, scores
    continues: bool = False  # The text is open-ended: a language model has no references to match.
    flags: Point = field(default_factory=dict)  # of decoding, which hold for every cell
    references: str | None = None  # the folder of the model's scores for the first references
    is_earlier_run: bool = True  # Whether the model is read as in releases that did not store this field.

    def write(self, folder: Path) -> None:
        write_lines(
            folder / MANIFEST, [json_line({"format": FORMAT, **asdict(self), "metrics": self.metrics.as_stored()})]
        )

    @classmethod
    def read(cls, folder: Path) -> Manifest:
        try:
            stored = read_manifest(folder, MANIFEST, FORMAT)
            if not stored:
                raise InputError(f"{folder} is not the folder of a sweep: it has no {MANIFEST}")
            del stored["format"]
            stored.update(metrics=Metrics(**stored["metrics"]), cells=[Cell(**cell) for cell in stored["cells"]])
            return cls(**stored)
        except (DamagedError, KeyError, TypeError):
            raise DamagedError(f"{folder / MANIFEST} is damaged: run the sweep again, which keeps its cells") from None

    def suspects(self, results: list[Result]) -> dict[str, int]:
        """How many lines have each kind of fault. Format 1 did not store what it takes to judge some kinds."""
        inputs = {example["id"]: {"text": example["source"], **example.get("given", {})} for example in self.examples}
        counts = Counter(
            fault["kind"]
            for result in results
            for fault in faults(Input(**inputs[result["id"]]), result["text"], result["trace"])
        )
        unjudged = [] if "given" in self.examples[0] else ["short", "unknown", "truncated", "number", "copied"]
        unjudged += ["cut" for result in results if result["trace"] and "limit" not in result["trace"]]
        if not any(input.get("terms") or input.get("kept") for input in inputs.values()):
            unjudged.append("term")
        return {kind: counts[kind] for kind in KINDS if kind not in unjudged}

    def column(self, key: str, ids: Iterable[int]) -> list[Any]:
        by_id = {example["id"]: example[key] for example in self.examples}
        return [by_id[line] for line in ids]

    def scoring_key(self, cell: Cell) -> str:
        """Changes with all that a cell's scores depend on beside its results."""
        texts = (example[key] for example in self.examples for key in ("source", "reference"))
        # Format 1 had no ROUGE-Lsum, and misread other scripts.
        is_revised = self.metrics.among("rouge") or (self.metrics.among(*OF_WORDS) and any(map(has_unspaced, texts)))
        references, revisions = self.references_of(cell.ids), ["any script"] if is_revised else []
        return digest(cell.ids, references, self.metrics.as_stored(), *revisions, *self.metrics.adaptations(references))

    def references_of(self, ids: Iterable[int]) -> list[Any]:
        """Each line's one reference, or the list of them."""
        ids = list(ids)
        firsts = self.column("reference", ids)
        if "more_references" not in self.examples[0]:
            return firsts
        return [[first, *more] for first, more in zip(firsts, self.column("more_references", ids), strict=True)]


def check_ours(folder: Path) -> None:
    """Refuse to write among a user's files, or over a later release's. A sweep may have stopped at any point."""
    begun = [_has_begun(place) for place in (folder, folder / DEVELOPMENT)]
    files = (path.relative_to(folder) for path in folder.rglob("*") if not path.is_dir())
    is_blank = folder.is_dir() and all(file.name == LOCK or file.parent.name.endswith(SUFFIX) for file in files)
    if folder.exists() and not (any(begun) or is_blank):
        raise InputError(f"--out must be a new folder or that of a sweep, got {folder}")


def stored_manifests(folder: Path) -> list[dict[str, Any]]:
    """Those that are intact, of the sweep in this folder and of its development set."""
    found = []
    for place in (folder, folder / DEVELOPMENT):
        with suppress(DamagedError):
            found.append(read_manifest(place, MANIFEST, FORMAT))
    return list(filter(None, found))


def _has_begun(folder: Path) -> bool:
    try:
        has_manifest = bool(read_manifest(folder, MANIFEST, FORMAT))
    except DamagedError:
        has_manifest = _OPENING.startswith((folder / MANIFEST).read_bytes()[: len(_OPENING)])
    return has_manifest or any(folder.glob("cells/*/shards"))
