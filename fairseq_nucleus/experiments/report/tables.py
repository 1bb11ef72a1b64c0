"""The report's tables, before they are written in any format."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from ...backports import zip
from ...metrics.scores import direction
from ...metrics.significance import RESAMPLES
from ...metrics.suspects import KINDS
from ..sweep.cell_folder import ReferenceFolder, Result, decimals_of, seconds_of, signature_of
from ..sweep.grid import BASELINE_BEAM, PAPER_TABLES, PAPERS_P, SMALL
from ..sweep.manifest import MANIFEST, Manifest
from .findings import Finding, Findings, scored_of, texts_of
from .published import RANK_SPLIT, published_scores

logger = logging.getLogger("fairseq_nucleus")

NEAR = 0.2
SIGNIFICANT = 0.05
HEADINGS = {
    SMALL: "Narrow beams and nucleus searches",
    "plain": "Plain: no reranking",
    "cap5": "Capped at 5, no reranking",
    "reranked": "Reranked by length",
    "tuned": "Each search's best setting",
}
LEGEND = (
    f"The best score is bold, and those within {NEAR} of it are underlined, among the cells that have the whole "
    "sample. A score in parentheses is on fewer lines, and compares only through the next column. That gives the "
    f"difference from beam {BASELINE_BEAM} on the same lines and with the same reranking, and its p-value by paired "
    f"bootstrap with {RESAMPLES:,} resamples. * marks p < {SIGNIFICANT}, not corrected for the number of cells. "
    f"Cost is decoder rows over beam {BASELINE_BEAM}'s, and the length ratio is words over the references'."
)
_SUSPECTS = (
    "Lines that loop, were cut by the length limit, are empty, are far shorter than a translation should be, hold "
    "unknown text, or had their source truncated."
)

_ROUNDING = 1e-3  # nats
# Cells that differ in these have scores of different things.
_OF_THE_MODEL = ("temperature", "lm_weight", "force_bos", "no_force_bos", "int8")
_NOTE = (
    "Shares of a cell's lines, by the model's summed log-probability without reranking. The first is a lower bound on "
    "its search errors. Where the reference scores higher, a better search could have helped; elsewhere only a better "
    "model can. A reference is inside the nucleus if each of its tokens is in its own step's nucleus at the cell's p."
)


class TableEntry(NamedTuple):
    text: str
    mark: str = ""  # "best", "near", "label" for text that is no figure, or nothing


class ReportTable(NamedTuple):
    heading: str
    note: str
    columns: list[str]
    rows: list[list[TableEntry]]


def table_of(heading: str, note: str, rows: Sequence[Mapping[str, TableEntry | str]]) -> ReportTable:
    """A column that is empty throughout is left out."""
    filled = [{title: v if isinstance(v, TableEntry) else TableEntry(v) for title, v in row.items()} for row in rows]
    columns = [title for title in filled[0] if any(row[title].text for row in filled)]
    return ReportTable(heading, note, columns, [[row[title] for title in columns] for row in filled])


def _marked(score: float | None, rivals: Sequence[float], sign: int = 1, digits: int = 1) -> TableEntry:
    """Mark the best score and those near it, by the figures as printed, so that a reader can check the marks."""
    if score is None:
        return TableEntry("")
    behind = round(max(sign * round(rival, digits) for rival in rivals) - sign * round(score, digits), digits)
    return TableEntry(
        f"{score:.{digits}f}", "best" if behind == 0 else "near" if digits == 1 and behind <= NEAR else ""
    )


def score_tables(findings: Findings, task: str | None) -> Iterator[ReportTable]:
    for title in findings.sweep.tables:
        if cells := findings.table(title):
            rows = _labels(cells, title)
            papers = [published_scores(task, title, found.cell.settings) for found in cells]
            for metric in findings.titles:
                ours = [found.scores[metric] for found in cells if findings.is_whole(found)]
                theirs = [paper[metric] for paper in papers if metric in paper]
                for row, found, paper in zip(rows, cells, papers, strict=True):
                    score, bounds = found.scores[metric], found.scores.intervals.get(metric, ())
                    is_whole, digits = findings.is_whole(found), decimals_of(metric)
                    row[metric] = (
                        _marked(score, ours, direction(metric), digits) if is_whole else f"({score:.{digits}f})"
                    )
                    row[f"{metric}, 95%"] = " to ".join(f"{bound:.{digits}f}" for bound in bounds)
                    row[f"Δ {metric}"] = _difference(found, metric)
                    row[f"paper's {metric}"] = _marked(paper.get(metric), theirs)
            rows = [{**row, **_behaviour(found)} for row, found in zip(rows, cells, strict=True)]
            yield table_of(HEADINGS.get(title, title), _note(findings, title, cells), rows)


def _labels(cells: list[Finding], table: str) -> list[dict[str, TableEntry | str]]:
    """A named table gives each cell's search and its beam or p, unless a flag for all cells makes two alike."""
    short = [(found.search, str(found.cell.settings.get("search_p", found.cell.settings["beam"]))) for found in cells]
    labels: list[dict[str, TableEntry | str]] = [{"cell": TableEntry(found.cell.name, "label")} for found in cells]
    if table in (SMALL, *PAPER_TABLES) and len(set(short)) == len(short):
        labels = [{"search": TableEntry(search, "label"), "beam or p": setting} for search, setting in short]
    return [{**label, "lines": f"{len(found.results):,}"} for label, found in zip(labels, cells, strict=True)]


def _difference(found: Finding, metric: str) -> str:
    if found.is_baseline:
        return ""
    digits = decimals_of(metric)
    difference = f"{round(found.scores[metric] - found.baseline_scores[metric], digits) + 0.0:+.{digits}f}"
    p = found.p_values.get(metric)
    return difference if p is None else f"{difference}{'*' if p < SIGNIFICANT else ''} (p={p:.3f})"


def _behaviour(found: Finding) -> dict[str, TableEntry | str]:
    return {
        "cost": f"{found.cost:.2f}",
        "length ratio": f"{found.length_ratio:.2f}",
        "empty": f"{found.empty_share:.1%}",
        "exact": "" if found.exact_share is None else f"{found.exact_share:.1%}",
    }


def _note(findings: Findings, title: str, cells: list[Finding]) -> str:
    if title in (SMALL, *PAPER_TABLES):
        return f"The cap is {max(found.cell.settings['beam'] for found in cells)}."
    return tuning_note(findings.sweep)


def tuning_note(sweep: Manifest) -> str:
    return " ".join(
        f"Of {choice['among']} cells of {method}, the best on {choice['lines']:,} lines of {choice['data']} was "
        f"{choice['cell']}, with {score:.{decimals_of(metric)}f} {metric} there."
        for method, choice in sweep.tuned.items()
        for metric, score in list(choice["scores"].items())[:1]
    )


def development_sweep(folder: Path) -> Manifest | None:
    if (folder / MANIFEST).exists():
        return Manifest.read(folder)
    logger.warning(f"{folder} is gone, so the report lacks the cells that lost in --tune-on")
    return None


def of_development(table: ReportTable, sweep: Manifest) -> ReportTable:
    note = f"--tune-on chose among these cells, on {sweep.data}. {table.note}".strip()
    return table._replace(heading=f"On the development set: {table.heading}", note=note)


def rank_split(findings: Findings, task: str | None) -> Iterator[ReportTable]:
    """Whether low-ranked prefixes help dynamic beam: at the paper's p, or else in any cell with a cap above 5."""
    wide = [
        found
        for found in findings.by_name.values()
        if found.search == "dynamic-beam" and found.cell.settings["beam"] > BASELINE_BEAM
    ]
    metric, rows = findings.titles[0], []
    for found in [found for found in wide if found.cell.settings["search_p"] == PAPERS_P] or wide:
        is_papers = found.cell.name in findings.sweep.tables.get("plain", ()) and metric == "BLEU"
        for went_below in (False, True):
            places = [
                place
                for place, result in enumerate(found.results)
                if result["trace"] and (result["trace"]["max_rank"] > BASELINE_BEAM) == went_below
            ]
            row: dict[str, TableEntry | str] = {
                "cell": TableEntry(found.cell.name, "label"),
                f"a prefix ranked below {BASELINE_BEAM}": "yes" if went_below else "no",
                "lines": f"{len(places):,}",
            }
            for name, results in ((f"beam {BASELINE_BEAM}", found.baseline), ("dynamic beam", found.results)):
                part, references = [results[place] for place in places], [found.references[place] for place in places]
                scores = part and findings.sweep.metrics.score(texts_of(part), references, scored=scored_of(part))
                row[name] = f"{scores.first:.{decimals_of(metric)}f}" if scores else ""
            paper = RANK_SPLIT[task][went_below] if is_papers and task in RANK_SPLIT else None
            row["in the paper"] = "{:,} lines: {}, {}".format(*paper) if paper else ""
            rows.append(row)
    if rows:
        note = f"{metric}, split by whether dynamic beam's result went through a prefix that a cap of 5 would cut."
        yield table_of("Does a low-ranked prefix help?", note, rows)


def suspects(cells: Mapping[str, list[Result]], counted: Mapping[str, dict[str, int]]) -> ReportTable:
    rows: list[dict[str, TableEntry | str]] = []
    # These apply to few sweeps, so they get a column only if some line has them.
    hidden = [kind for kind in ("number", "copied") if not any(counts.get(kind) for counts in counted.values())]
    for name, results in cells.items():
        counts = counted[name]
        shown = (kind for kind in KINDS if kind not in hidden and (kind != "term" or kind in counts))
        kinds = {kind: f"{counts[kind]:,}" if kind in counts else "" for kind in shown}
        rows.append({"cell": TableEntry(name, "label"), "lines": f"{len(results):,}", **kinds})
    return table_of("Suspect lines", _SUSPECTS, rows)


def unfinished(missing: dict[str, str]) -> Iterator[ReportTable]:
    if missing:
        rows = [{"cell": TableEntry(name, "label"), "why": TableEntry(why, "label")} for name, why in missing.items()]
        yield table_of("Cells without a result", "The tables and plots leave these out.", rows)


def signatures(cells: Sequence[list[Result]], metrics: str) -> ReportTable:
    rows: list[dict[str, TableEntry | str]] = [
        {
            "signature": TableEntry(signature_of(results), "label"),
            "lines": f"{len(results):,}",
            "seconds": f"{seconds_of(results):.1f}",
        }
        for results in cells
    ]
    return table_of("Signatures", f"Metrics: {metrics}. Seconds are for decoding, on whatever ran the cell.", rows)


def search_errors(findings: Findings, folder: Path) -> Iterator[ReportTable]:
    cells = list(findings.by_name.values())
    best: dict[tuple[Any, int], float] = {}
    for found in cells:
        for line, score in _scores(found).items():
            best[_kind(found), line] = max(score, best.get((_kind(found), line), score))
    stored = ReferenceFolder(folder / findings.sweep.references).results() if findings.sweep.references else {}
    references = {line: result for line, result in stored.items() if result["model_score"] is not None}
    rows: list[dict[str, TableEntry | str]] = []
    for found in cells:
        scores, p = _scores(found), found.cell.settings.get("search_p", found.cell.settings.get("sampling_topp"))
        has_rival = sum(_kind(other) == _kind(found) for other in cells) > 1
        compared = {} if _kind(found) else {line: references[line] for line in scores if line in references}
        rows.append(
            {
                "cell": TableEntry(found.cell.name, "label"),
                "lines": f"{len(scores):,}",
                "another cell scores higher": _share(
                    best[_kind(found), i] > s + _ROUNDING for i, s in scores.items() if has_rival
                ),
                "the reference scores higher": _share(
                    r["model_score"] > scores[i] + _ROUNDING for i, r in compared.items()
                ),
                "reference inside the nucleus": _share(p == 1 or r["least_p"] < p for r in compared.values() if p),
            }
        )
    yield table_of("Search errors", _NOTE, rows)


def _kind(found: Finding) -> tuple[Any, ...]:
    return tuple((name, value) for name, value in found.cell.settings.items() if name in _OF_THE_MODEL)


def _scores(found: Finding) -> dict[int, float]:
    return {trace["id"]: trace["model_score"] for trace in found.traces}


def _share(flags: Iterable[bool]) -> str:
    flags = list(flags)
    return f"{fmean(flags):.1%}" if flags else ""
