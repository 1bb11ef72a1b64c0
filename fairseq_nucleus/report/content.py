"""What a report holds, and the report of a sweep with references: the nucleus search paper's."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from ..sweep.store import Manifest
from . import tables
from .disputes import Dispute, disputes
from .findings import Findings
from .plots import Plot, plots
from .tables import Table

_BARS = (
    "Under each output, a bar shows how many prefixes were live when that token was chosen, on a logarithmic scale. "
    "Point at one for the number. ∎ is the end of the sentence."
)


class Content(NamedTuple):
    metrics: list[str]  # their titles
    legend: str
    tables: list[Table]
    plots: list[Plot]
    examples_heading: str
    examples_note: str
    examples: list[Dispute]
    signatures: Table


def searches_content(folder: Path, sweep: Manifest, task: str | None) -> Content:
    findings = Findings(folder, sweep)
    cells, disputed = list(findings.by_name.values()), disputes(findings)
    return Content(
        findings.titles,
        tables.LEGEND,
        [
            *tables.unfinished(findings.missing),
            *tables.score_tables(findings, task),
            *tables.rank_split(findings, task),
        ],
        list(plots(findings)),
        "Where the searches disagree most",
        _BARS if disputed else "The compared cells agree on every line.",
        disputed,
        tables.signatures([found.results for found in cells], cells[0].scores.signature),
    )
