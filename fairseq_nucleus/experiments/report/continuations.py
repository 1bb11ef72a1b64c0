"""The report of a language model's sweep: the penalty paper's tables and plots."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ...backports import zip
from ...errors import InputError
from ...metrics import Scores
from ...metrics.open_ended import TOP_SIZES
from ...metrics.scores import as_records
from ..sweep import penalty_paper
from ..sweep.cell_folder import CellFolder, Result, decimals_of, rows_of
from ..sweep.grid import even_sample
from ..sweep.manifest import DEVELOPMENT, Cell, Manifest
from . import tables
from .content import Content
from .findings import CellText, Dispute
from .judgements import judgement_tables
from .plots import GRID_COLOUR, Plot, figure_of, looks_of
from .published import published_methods
from .tables import ReportTable, TableEntry

HEADINGS = {
    penalty_paper.METHODS: "Methods",
    penalty_paper.TOP_50: "The samplers after a top-k of 50, as in the authors' code",
    "alpha": "Ablation: alpha",
    "window": "Ablation: the window",
    "eos": "Ablation: the EOS penalty",
    penalty_paper.SPACE: "Ablation: the penalty's space",
    "tuned": "Each method's best setting",
}

_CUSTOM = "Your settings"  # All of a user's own grids share this table, so that their cells can be compared.
_LEGEND = (
    "Diversity is the product of the shares of distinct word 2-, 3- and 4-grams. Coherence is the scorer's mean "
    "log-probability of a token, which repetition raises too. The greedy ratio is the share of tokens that were the "
    "model's first choice, and length is in words. SR-n is the share of n-grams that repeat with a higher "
    "probability than before, and SR-top-k the share of steps at which the running mean of the top-k mass rises. "
    "MAUVE's authors use 5,000 texts: on fewer it is noisy, and samples of different sizes do not compare."
)
_EXAMPLES = 3


class ScoredCell(NamedTuple):
    cell: Cell
    scores: Scores
    results: list[Result]


def _methods_plot(sweep: Manifest, rows: dict[str, ScoredCell]) -> Iterator[Plot]:
    """Most methods cost the same, and would hide each other in a scatter plot. So each gets a line."""
    names = [name for name in ("MAUVE", "diversity") if any(row.scores.get(name) for row in rows.values())]
    if not names:
        return
    figure, looks = figure_of(4.5 + 3.2 * len(names), 0.9 + 0.26 * len(rows)), looks_of(sweep)
    *panels, costs = figure.subplots(1, len(names) + 1, sharey=True, width_ratios=[*(3 for _ in names), 2])
    for place, row in enumerate(rows.values()):
        look = looks[row.cell.settings["search"]]
        costs.barh(place, _cost(row), height=0.5, color=look["color"])
        for axes, name in zip(panels, names, strict=True):
            score, spread = row.scores[name], row.scores.get(f"{name} sd", 0)
            bounds = row.scores.intervals.get(name, (score - spread, score + spread))
            axes.hlines(place, *bounds, color=look["color"], linewidth=1.2, alpha=0.5)
            axes.plot(score, place, markersize=4.5, **look)
            axes.set(xlabel=name, xlim=(0, 103))
    costs.set(xlabel="decoder rows for a token", ylim=(len(rows) - 0.5, -0.5))
    panels[0].set_yticks(range(len(rows)), list(rows))
    for axes in figure.axes:
        axes.grid(color=GRID_COLOUR)
        axes.set_axisbelow(True)
    caption = (
        "The line through a mark is MAUVE's standard deviation under --mauve-seeds, or diversity's 95% interval "
        "under --confidence."
    )
    yield Plot("quality", "Quality against cost", caption, figure)


def _cost(row: ScoredCell) -> float:
    """The end of a text takes a step too."""
    return rows_of(row.results) / max(1, sum(len(result["tokens"]) + 1 for result in row.results if result["trace"]))


def top_mass_plot(rows: dict[str, ScoredCell]) -> Iterator[Plot]:
    if not next(iter(rows.values())).scores.curves:
        return
    figure = figure_of(10, 3.6)
    for axes, k in zip(figure.subplots(1, 2, sharey=True), (TOP_SIZES[0], TOP_SIZES[-1]), strict=True):
        for label, row in rows.items():
            curve, is_ours = row.scores.curves[f"top-{k} mass"], row.cell.settings["search"] == "penalty"
            axes.plot(range(1, len(curve) + 1), curve, linewidth=2 if is_ours else 1, label=label)
        axes.set(xlabel="token of the continuation", title=f"the {k} likeliest tokens", ylim=(0, 1.02))
        axes.grid(color=GRID_COLOUR)
    figure.axes[0].set_ylabel("probability mass")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    caption = "The unpenalized model's, averaged over the texts that reach each token. It climbs as a text loops."
    yield Plot("mass", "Top-k mass along the text", caption, figure)


def ablations_plot(by_table: dict[str, dict[str, ScoredCell]]) -> Iterator[Plot]:
    drawn = {title: by_table[title] for title in penalty_paper.ABLATIONS if title in by_table}
    first = next((row for rows in drawn.values() for row in rows.values()), None)
    names = [name for name in ("diversity", "MAUVE", "greedy ratio", "length") if first and name in first.scores]
    if first is None or not names:
        return
    figure = figure_of(1.5 + 3 * len(drawn), 3.2)
    for axes, (title, rows) in zip(
        figure.subplots(1, len(drawn), sharey=True, squeeze=False)[0], drawn.items(), strict=True
    ):
        for name in names:
            axes.plot(list(rows), [row.scores[name] for row in rows.values()], marker="o", markersize=4, label=name)
        axes.set_title(HEADINGS[title], fontsize=10)
        axes.grid(color=GRID_COLOUR)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    caption = f"Penalty decoding on {len(first.results):,} prompts, with one setting changed at a time."
    yield Plot("ablations", "Ablations", caption, figure)


def _read_cells(folder: Path, sweep: Manifest) -> tuple[dict[str, ScoredCell], dict[str, str]]:
    """The cells that are finished, and why the others are not."""
    finished, missing = {}, {}
    for cell in sweep.cells:
        stored = CellFolder(folder / cell.folder)
        if (scores := stored.scores(sweep.scoring_key(cell))) and (results := stored.complete(cell.ids)):
            finished[cell.name] = ScoredCell(cell, scores, results)
        else:
            missing[cell.name] = stored.error or "not finished"
    if not finished:
        raise InputError(f"the sweep in {folder} has no finished cell yet")
    return finished, missing


def _by_table(sweep: Manifest, finished: dict[str, ScoredCell]) -> dict[str, dict[str, ScoredCell]]:
    """Each table's rows, by their labels."""
    by_table: dict[str, dict[str, ScoredCell]] = {}
    for title, names in sweep.tables.items():
        labels = penalty_paper.TABLES.get(title, names)
        if rows := {label: finished[name] for label, name in zip(labels, names, strict=True) if name in finished}:
            by_table.setdefault(title if title in HEADINGS else _CUSTOM, {}).update(rows)
    return by_table


def continuations_content(folder: Path, sweep: Manifest, task: str | None) -> Content:
    finished, missing = _read_cells(folder, sweep)
    by_table = _by_table(sweep, finished)
    first, scores = next(iter(by_table.values())), next(iter(finished.values())).scores
    suspects = {name: sweep.suspects(row.results) for name, row in finished.items()}
    score_tables = [table for title, rows in by_table.items() for table in _tables(sweep, title, rows, task)]
    return Content(
        list(scores),
        _LEGEND,
        score_tables,
        [
            *tables.unfinished(missing),
            *score_tables,
            *(_tuning(folder / DEVELOPMENT) if sweep.tuned else ()),
            *judgement_tables(folder, sweep, task),
            tables.suspects({name: row.results for name, row in finished.items()}, suspects),
        ],
        [
            *_methods_plot(sweep, {**first, **by_table.get(penalty_paper.TOP_50, {})}),
            *top_mass_plot(first),
            *ablations_plot(by_table),
        ],
        "Some continuations",
        "An even sample of the prompts.",
        _examples(sweep, first),
        tables.signatures([row.results for row in finished.values()], scores.signature),
        [
            {"cell": name, "suspects": suspects[name], "figures": as_records(row.scores)}
            for name, row in finished.items()
        ],
        [
            {"cell": name, "lines": len(row.results), **row.scores, "rows a token": _cost(row), **suspects[name]}
            for name, row in finished.items()
        ],
    )


def _tables(sweep: Manifest, title: str, rows: dict[str, ScoredCell], task: str | None) -> Iterator[ReportTable]:
    titles = list(next(iter(rows.values())).scores)
    published = published_methods(task, title)
    rates = [name for name in titles if name.startswith("SR-")]
    parts = {HEADINGS.get(title, title): [name for name in titles if name not in rates]}
    if title not in penalty_paper.ABLATIONS:
        of_table = "" if title == penalty_paper.METHODS else f": {HEADINGS.get(title, title)}"
        parts[f"Self-reinforcement{of_table}"] = rates
    for heading, columns in parts.items():
        lines = []
        for label, row in rows.items():
            line: dict[str, TableEntry | str] = {
                "setting": TableEntry(label, "label"),
                "prompts": f"{len(row.results):,}",
            }
            for name in columns:
                digits, paper = 2 if name == "coherence" else decimals_of(name), published.get(label, {}).get(name)
                line[name] = f"{row.scores[name]:.{digits}f}"
                line[f"paper's {name}"] = "" if paper is None else f"{paper:.{digits}f}"
            lines.append(line)
        if columns:
            yield tables.table_of(heading, tables.tuning_note(sweep), lines)


def _tuning(folder: Path) -> Iterator[ReportTable]:
    """All the cells that --tune-on chose among."""
    if (sweep := tables.development_sweep(folder)) is not None:
        for title, rows in _by_table(sweep, _read_cells(folder, sweep)[0]).items():
            yield tables.of_development(next(_tables(sweep, title, rows, None)), sweep)


def _examples(sweep: Manifest, rows: dict[str, ScoredCell]) -> list[Dispute]:
    texts = {label: {result["id"]: result["text"] for result in row.results} for label, row in rows.items()}
    shared = [example for example in sweep.examples if all(example["id"] in by_id for by_id in texts.values())]
    return [
        Dispute(
            example,
            [
                CellText(label, row.cell.settings["search"], texts[label][example["id"]], [])
                for label, row in rows.items()
            ],
        )
        for example in even_sample(shared, _EXAMPLES)
    ]
