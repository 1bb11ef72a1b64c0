"""A sweep's cells, each measured against beam 5 on its own lines, and the lines on which they disagree most."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from ...backports import zip
from ...errors import InputError
from ...metrics import Scores
from ...metrics.scores import direction, each_of
from ...metrics.significance import interval, resampled
from ...metrics.writing_systems import words
from ..sweep.cell_folder import CellFolder, Result, rows_of
from ..sweep.grid import BASELINE_BEAM, PAPERS_P
from ..sweep.manifest import Cell, Manifest

BASELINE = f"beam {BASELINE_BEAM}"

SHOWN = 8


@dataclass
class Finding:
    cell: Cell
    results: list[Result]
    baseline: list[Result]  # on the same lines
    references: list[Any]  # each line's one, or the list of them
    scores: Scores
    baseline_scores: Scores
    p_values: dict[str, float]
    gain_interval: tuple[float, float] = (0, 0)  # of 95%, by paired bootstrap

    @property
    def search(self) -> str:
        return self.cell.settings["search"]

    @property
    def is_baseline(self) -> bool:
        return self.cell.name == self.cell.baseline

    @property
    def traces(self) -> list[dict[str, Any]]:
        return [result["trace"] for result in self.results if result["trace"]]

    @property
    def gain(self) -> float:
        """The difference from beam 5 in the first metric, with the sign that makes higher better."""
        return self.scores.merit - self.baseline_scores.merit

    @property
    def cost(self) -> float:
        """Decoder rows, over beam 5's."""
        return rows_of(self.results) / max(1, rows_of(self.baseline))

    @property
    def width(self) -> float:
        """Live prefixes at a step, on average."""
        return fmean([width for trace in self.traces for width in trace["widths"]] or [1])

    @property
    def length_ratio(self) -> float:
        return _words(texts_of(self.results)) / max(1, _words([each_of(line)[0] for line in self.references]))

    @property
    def relative_length(self) -> float:
        """Words over beam 5's. Unlike the length ratio, this compares across samples."""
        return _words(texts_of(self.results)) / max(1, _words(texts_of(self.baseline)))

    @property
    def empty_share(self) -> float:
        return fmean([not result["text"] for result in self.results if result["trace"]] or [0])

    @property
    def exact_share(self) -> float | None:
        proofs = [trace["exact"] for trace in self.traces if trace["exact"] is not None]
        return fmean(proofs) if proofs else None


def merit_draws(scores: Scores, lines: int) -> np.ndarray:
    """The `merit` on each resample. Those are the same for every system, so a difference of two is paired."""
    metric = next(iter(scores))
    return direction(metric) * resampled(scores, lines)[metric]


def is_as_good(gain_interval: tuple[float, float], margin: float) -> bool:
    """The interval has to rule out a loss beyond the margin. A loss that is merely not significant does not count."""
    return gain_interval[0] >= -margin


def texts_of(results: list[Result]) -> list[str]:
    return [result["text"] for result in results]


def scored_of(results: list[Result]) -> dict[str, list[float]]:
    """What the user's scorers gave these lines."""
    return {name: [result["scored"][name] for result in results] for name in results[0].get("scored", ())}


def _results(folder: CellFolder, sweep: Manifest, cell: Cell) -> dict[int, Result]:
    """A report runs no code that a sweep's files name, so it takes the values of the user's scorers from the sweep."""
    results = folder.results()
    if not sweep.metrics.of_users:
        return results
    scores = folder.scores(sweep.scoring_key(cell))
    return {
        line: {**results[line], "scored": {name: values[place] for name, values in scores.scored.items()}}
        for place, line in enumerate(cell.ids)
        if scores and line in results
    }


def _words(texts: list[str]) -> int:
    return sum(len(words(text)) for text in texts)


class Findings:
    def __init__(self, folder: Path, sweep: Manifest) -> None:
        self.sweep = sweep
        self.by_name: dict[str, Finding] = {}
        self.missing: dict[str, str] = {}  # why
        stored = {cell.name: _results(CellFolder(folder / cell.folder), sweep, cell) for cell in self.sweep.cells}
        groups = defaultdict(list)
        for cell in self.sweep.cells:
            if not stored[cell.name].keys() >= set(cell.ids):
                self.missing[cell.name] = CellFolder(folder / cell.folder).error or "not finished"
            elif not stored[cell.baseline].keys() >= set(cell.ids):
                self.missing[cell.name] = "beam 5 is not finished"
            else:
                groups[cell.baseline, tuple(cell.ids)].append(cell)
        metrics = self.sweep.metrics
        for (name, ids), cells in groups.items():
            baseline, *systems = ([stored[n][line] for line in ids] for n in [name, *(cell.name for cell in cells)])
            references = sweep.references_of(ids)
            baseline_scores = metrics.score(texts_of(baseline), references, scored=scored_of(baseline))
            scored = list(map(scored_of, [baseline, *systems]))
            p_values = metrics.p_values(texts_of(baseline), list(map(texts_of, systems)), references, scored=scored)
            baseline_draws = merit_draws(baseline_scores, len(ids))
            for cell, results, p in zip(cells, systems, p_values, strict=True):
                scores = metrics.score(texts_of(results), references, scored=scored_of(results))
                bounds = interval(merit_draws(scores, len(ids)) - baseline_draws)
                found = Finding(cell, results, baseline, references, scores, baseline_scores, p, bounds)
                self.by_name[cell.name] = found
        if not self.by_name:
            raise InputError(f"the sweep in {folder} has no finished cell yet")
        self.titles = list(next(iter(self.by_name.values())).scores)

    def table(self, title: str) -> list[Finding]:
        """A table's finished cells, after their baselines if it lacks those."""
        cells = [self.by_name[name] for name in self.sweep.tables[title] if name in self.by_name]
        added = [found.cell.baseline for found in cells if found.cell.baseline not in self.sweep.tables[title]]
        return [self.by_name[name] for name in dict.fromkeys(added) if name in self.by_name] + cells

    def is_whole(self, found: Finding) -> bool:
        """Whether it has the sweep's whole sample, and so compares with the others directly."""
        return len(found.results) == len(self.sweep.examples)


class TokenBar(NamedTuple):
    piece: str
    width: int
    height: float  # from 0 to 1, logarithmic, on one scale for the sentence


class CellText(NamedTuple):
    cell: str
    search: str
    text: str
    steps: list[TokenBar]


class Dispute(NamedTuple):
    example: dict[str, Any]  # id, source, reference
    outputs: list[CellText]


def disputes(findings: Findings) -> list[Dispute]:
    """Ranked by the share of words that differ, over all pairs of outputs."""
    cells = _one_of_each(findings)

    def disagreement(place: int) -> float:
        pairs = combinations((words(found.results[place]["text"]) for found in cells), 2)
        return sum(1 - SequenceMatcher(None, *pair, autojunk=False).ratio() for pair in pairs)

    amounts = {place: disagreement(place) for place in range(len(findings.sweep.examples))}
    worst = sorted((place for place in amounts if amounts[place]), key=lambda place: -amounts[place])[:SHOWN]
    return [Dispute(findings.sweep.examples[place], _outputs(cells, place)) for place in worst]


def _one_of_each(findings: Findings) -> list[Finding]:
    """Of the cells with the whole sample: beam 5, and each other search at about the default p and its widest cap."""

    def preference(found: Finding) -> tuple[Any, ...]:
        settings = found.cell.settings
        off_default = round(abs(settings.get("search_p", PAPERS_P) - PAPERS_P), 6)
        return not found.is_baseline, off_default, -settings["beam"], not settings.get("unnormalized"), -found.gain

    ranked = sorted(filter(findings.is_whole, findings.by_name.values()), key=preference)
    chosen: dict[str, Finding] = {}
    for found in ranked:
        chosen.setdefault(found.search, found)
    return list(chosen.values()) if len(chosen) > 1 else ranked[:3]


def _outputs(cells: list[Finding], place: int) -> list[CellText]:
    results = [found.results[place] for found in cells]
    widest = max(width for result in results for width in result["trace"]["widths"])
    return [
        CellText(
            found.cell.name,
            found.search,
            result["text"],
            [
                TokenBar(piece, width, math.log(2 * width) / math.log(2 * widest))
                for piece, width in zip([*result["pieces"], "∎"], result["trace"]["widths"], strict=False)
            ],
        )
        for found, result in zip(cells, results, strict=True)
    ]
