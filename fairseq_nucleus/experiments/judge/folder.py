"""The folder with the answers, the sheets' keys and the results. docs/formats.md describes the format."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import DamagedError, InputError
from ...files.digests import digest
from ...files.output_file import read_manifest, write_lines
from ...files.scratch import LOCK, SUFFIX, locked
from .pairs import Comparison, Pair
from .questions import Question
from .tally import Agreement, Judgement, WinCounts

IN_A_SWEEP = "judge"  # the folder's name there
FORMAT = 1
_MANIFEST = "judge.json"


class SheetKey(NamedTuple):
    """What each row of a sheet asks."""

    comparisons: list[Comparison]
    questions: list[Question]  # in the order of the rows

    @property
    def name(self) -> str:
        return f"s{digest(self)[:8]}"  # With this letter, no spreadsheet takes it for a number.


@dataclass
class JudgeResult:
    judgements: list[Judgement]  # a model's, or each rater's and then that of all raters
    by_people: bool = False
    agreement: Agreement | None = None

    @classmethod
    def of_record(cls, record: dict[str, Any]) -> JudgeResult:
        def tally(figures: dict[str, Any]) -> WinCounts:
            return WinCounts(**{one.name: figures[one.name] for one in fields(WinCounts) if one.init})

        judgements = [
            Judgement(one["judge"], list(map(tally, one["tallies"])), tally(one["controls"]))
            for one in record["judgements"]
        ]
        return cls(judgements, record["by_people"], record["agreement"] and Agreement(**record["agreement"]))


class JudgeFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.answers = path, path / "answers.jsonl"
        self.exists = bool(read_manifest(path, _MANIFEST, FORMAT))

    @contextmanager
    def writing(self) -> Iterator[None]:
        if self.path.exists() and not (self.exists or self._is_blank()):
            raise InputError(f"--out must be a new folder or that of an earlier judge, got {self.path}")
        with locked(self.path, self.path):
            write_lines(self.path / _MANIFEST, [json.dumps({"format": FORMAT})])
            yield

    def _is_blank(self) -> bool:
        return self.path.is_dir() and all(file.name == LOCK or file.suffix == SUFFIX for file in self.path.iterdir())

    def add_key(self, key: SheetKey) -> Path:
        path = self.path / "keys" / f"{key.name}.json"
        write_lines(path, [json.dumps(key._asdict())])
        return path

    def key(self, name: str) -> SheetKey | None:
        path = self.path / "keys" / f"{name}.json"
        if not path.is_file():
            return None
        with _reading(path, "write the sheet again under another name, with the same flags") as stored:
            comparisons = [Comparison(a, b, [Pair(*one) for one in pairs]) for a, b, pairs in stored["comparisons"]]
            return SheetKey(comparisons, [Question(*question) for question in stored["questions"]])

    def add_result(self, result: JudgeResult, *identity: object) -> None:
        """It replaces an earlier one with the same `identity`."""
        write_lines(self.path / "results" / f"{digest(*identity)}.json", [json.dumps(asdict(result))])

    def results(self) -> Iterator[JudgeResult]:
        for path in sorted(self.path.glob("results/*.json")):
            with _reading(path, "delete it, and run judge again") as stored:
                yield JudgeResult.of_record(stored)


@contextmanager
def _reading(path: Path, remedy: str) -> Iterator[Any]:
    try:
        yield json.loads(path.read_bytes())
    except (ValueError, LookupError, TypeError):
        raise DamagedError(f"{path} is damaged: {remedy}") from None
