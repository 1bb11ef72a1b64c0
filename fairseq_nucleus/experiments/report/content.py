"""What a report holds, and that of a sweep with references. It leads with the cheapest cell as good as beam 5."""

from __future__ import annotations

import math
import shlex
from pathlib import Path
from typing import Any, NamedTuple

from ...metrics.choice import OVERLAP
from ...metrics.mismatches import mismatches
from ...metrics.scorers import is_function_name
from ...metrics.scores import as_records, direction
from ...settings.option import as_words
from ..sweep.cell_folder import decimals_of, rows_of, seconds_of
from ..sweep.grid import is_plain_beam
from ..sweep.manifest import DEVELOPMENT, Manifest
from . import tables
from .findings import BASELINE, Dispute, Finding, Findings, disputes, is_as_good, texts_of
from .judgements import judgement_tables
from .plots import Plot, plots, quality_plot
from .tables import ReportTable, search_errors

LEAST_LINES = 100  # On fewer, two searches may agree by chance, and the interval is then empty.
_MOST_LINES = 100_000  # A larger estimate only shows that a difference lies almost on the margin.
_WORTH_SAVING = 0.1  # of a plain beam's rows. For less, another search is not worth the change.

_BARS = (
    "Under each output, a bar shows how many prefixes were live when that token was chosen, on a logarithmic scale. "
    "Point at one for the number. ∎ is the end of the sentence."
)


class Answer(NamedTuple):
    text: str
    cell: str | None = None  # the one that is recommended
    flags: str = ""
    candidate: str | None = None  # or else the one that more lines are likeliest to confirm
    lines_needed: int | None = None


def answer(findings: Findings, margin: float | None) -> Answer | None:
    """There is no answer unless the first metric measures quality and has a `margin`, and beam 5 has a rival."""
    metric, lines = findings.titles[0], len(findings.sweep.examples)
    rivals = [found for found in findings.by_name.values() if findings.is_whole(found) and not found.is_baseline]
    first = findings.sweep.metrics.names[0]
    if not rivals or margin is None or not (first in OVERLAP or is_function_name(first)):
        return None
    if lines < LEAST_LINES:
        return Answer(
            f"This sample is too small to tell which search is as good as {BASELINE}: it has {lines:,} lines. "
            f"Sweep at least {LEAST_LINES}."
        )
    loss, cheaper = f"more than {margin:g} {metric}", [found for found in rivals if found.cost < 1]
    if not cheaper:
        return Answer(f"Keep {BASELINE}: no cell costs less, on {lines:,} lines.")
    if sound := [found for found in cheaper if is_as_good(found.gain_interval, margin)]:
        return _recommendation(findings, sound, loss)
    unsettled = [found for found in cheaper if found.gain_interval[1] >= -margin]
    if not unsettled:
        return Answer(f"Keep {BASELINE}: every cell that costs less loses {loss}, on {lines:,} lines.")
    hopeful = [found for found in unsettled if found.gain > -margin]
    best = min(hopeful, key=lambda found: _growth(found, margin)) if hopeful else max(unsettled, key=lambda f: f.gain)
    needed = _rounded_up(lines * _growth(best, margin))
    outlook = "confirm it" if hopeful else f"show that it loses {loss}"
    # A difference may land on the margin by chance, which says nothing of where more lines would put it.
    prospect = "That difference is so near the margin that this sample cannot tell how many lines would settle it."
    if needed:
        prospect = f"If that difference holds, about {needed:,} lines would {outlook}."
    text = f"No cell is shown to lose no {loss} against {BASELINE}. The best candidate is {best.cell.name}."
    return Answer(f"{text} {_figures(best, metric)} {prospect}", candidate=best.cell.name, lines_needed=needed)


def _recommendation(findings: Findings, sound: list[Finding], loss: str) -> Answer:
    """The cheapest of the `sound` cells, unless a plain beam that is sound too costs about the same."""
    ranked, metric = sorted(sound, key=lambda found: (found.cost, -found.gain)), findings.titles[0]
    best, plain = ranked[0], next((found for found in ranked if is_plain_beam(found.cell.settings)), None)
    shown = f"is shown to lose no {loss} against {BASELINE}"
    saving = 1 - best.cost / (plain.cost if plain else 1)
    text = f"The cheapest cell that {shown} is {best.cell.name}. {_figures(best, metric)}"
    if best is plain:
        text = f"A plain beam is enough. {text}"
    elif saving < _WORTH_SAVING:
        near = f"The cheapest cell that {shown}, {best.cell.name}, saves only {saving:.0%} of its rows."
        if plain is None:
            return Answer(f"A plain beam is enough: keep {BASELINE}. {near}")
        best, text = plain, f"A plain beam is enough: {plain.cell.name} {shown}. {_figures(plain, metric)} {near}"
    elif plain is not None:
        text += f" The cheapest plain beam that is shown to do so, {plain.cell.name}, takes {plain.cost:.0%}."
    elif any(is_plain_beam(found.cell.settings) and found.cost < 1 for found in findings.by_name.values()):
        text += " No narrower plain beam is shown to do so."
    return Answer(text, best.cell.name, _flags(findings, best))


def _growth(found: Finding, margin: float) -> float:
    """How many times the lines would take its interval off the margin. It narrows with their square root."""
    (low, high), distance = found.gain_interval, found.gain + margin
    reach = found.gain - low if distance > 0 else high - found.gain
    return (reach / distance) ** 2 if distance else math.inf


def _rounded_up(lines: float) -> int | None:
    return None if lines > _MOST_LINES else 100 * math.ceil(lines / 100)


def _interval(found: Finding, metric: str) -> list[float]:
    """Of the difference in the first metric. Adding zero turns -0.0 into 0.0."""
    return sorted(direction(metric) * bound + 0.0 for bound in found.gain_interval)


def _figures(found: Finding, metric: str) -> str:
    (low, high), form = _interval(found, metric), f"+.{decimals_of(metric, 2)}f"
    return (
        f"On {len(found.results):,} lines it differs by {direction(metric) * found.gain + 0.0:{form}} {metric} "
        f"(95% interval {low:{form}} to {high:{form}}), for {found.cost:.0%} of the decoder rows."
    )


def _flags(findings: Findings, found: Finding) -> str:
    settings = {
        **found.cell.settings,
        **findings.sweep.flags,
        "quiet": False,
    }  # It would hide fairseq-generate's output.
    # JSON has stored the values of a repeated flag as a list.
    values = {name: tuple(value) if isinstance(value, list) else value for name, value in settings.items()}
    return shlex.join(as_words({name: value for name, value in values.items() if value is not False}))


class Content(NamedTuple):
    metrics: list[str]  # their titles
    legend: str
    score_tables: list[ReportTable]  # those of the `tables` that a paper would show
    tables: list[ReportTable]
    plots: list[Plot]
    examples_heading: str
    examples_note: str
    examples: list[Dispute]
    signatures: ReportTable
    figures: list[dict[str, Any]]  # each cell's, for report.json
    rows: list[dict[str, Any]]  # and for table.csv
    answer: Answer | None = None
    mismatches: tuple[str, ...] = ()  # between the outputs and the references


def searches_content(folder: Path, sweep: Manifest, task: str | None, margin: float | None) -> Content:
    findings = Findings(folder, sweep)
    cells, disputed = list(findings.by_name.values()), disputes(findings)
    problems = mismatches(sweep.metrics, texts_of(cells[0].results), cells[0].references)
    suspects = {found.cell.name: sweep.suspects(found.results) for found in cells}
    tuning_tables, tuning_plots = _tuning(folder / DEVELOPMENT, margin) if sweep.tuned else ([], [])
    scores = list(tables.score_tables(findings, task))
    return Content(
        findings.titles,
        tables.LEGEND,
        scores,
        [
            *tables.unfinished(findings.missing),
            *scores,
            *tuning_tables,
            *judgement_tables(folder, sweep, task),
            tables.suspects({found.cell.name: found.results for found in cells}, suspects),
            *search_errors(findings, folder),
            *tables.rank_split(findings, task),
        ],
        [*plots(findings, margin), *tuning_plots],
        "Where the searches disagree most",
        _BARS if disputed else "The compared cells agree on every line.",
        disputed,
        tables.signatures([found.results for found in cells], cells[0].scores.signature),
        [
            {
                "cell": f.cell.name,
                "cost": f.cost,
                "suspects": suspects[f.cell.name],
                "figures": as_records(f.scores, None if f.is_baseline else f.p_values),
            }
            for f in cells
        ],
        [{**_row(found), **suspects[found.cell.name]} for found in cells],
        answer(findings, margin),
        tuple(problems),
    )


def _row(found: Finding) -> dict[str, Any]:
    row: dict[str, Any] = {"cell": found.cell.name, "lines": len(found.results)}
    for place, (title, score) in enumerate(found.scores.items()):
        row.update({title: score, f"{title} difference": score - found.baseline_scores[title]})
        if not place:  # Only the first metric's difference has an interval.
            row[f"{title} difference low"], row[f"{title} difference high"] = _interval(found, title)
        row[f"{title} p-value"] = None if found.is_baseline else found.p_values.get(title)
    cost = {"cost": found.cost, "rows": rows_of(found.results), "seconds": seconds_of(found.results)}
    return {**row, **cost, "length ratio": found.length_ratio}


def _tuning(folder: Path, margin: float | None) -> tuple[list[ReportTable], list[Plot]]:
    """All the cells that --tune-on chose among, as they were scored then."""
    if (sweep := tables.development_sweep(folder)) is None:
        return [], []
    findings = Findings(folder, sweep)
    plot = quality_plot(findings, margin)
    plot = plot._replace(name="tuning", heading=f"{plot.heading} on the development set")
    return [tables.of_development(table, sweep) for table in tables.score_tables(findings, None)], [plot]
