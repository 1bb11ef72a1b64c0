"""The report's files. Text from the model, the data and the user is escaped in both."""

from __future__ import annotations

import base64
import re
from pathlib import Path

from ...errors import SettingsError
from ...extras import import_extra
from ...pipeline.output_folder import output_folder
from . import tables
from .disputes import disputes
from .findings import Findings
from .plots import COLOURS, Plot, plots
from .published import TASKS
from .tables import Entry, Table

_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~$#]")
_MARKS = {"best": "**{}**", "near": "<ins>{}</ins>"}


def write_report(sweep: Path, destination: Path, task: str | None = None, note: str = "") -> None:
    """`task` names the published figures to show."""
    jinja = import_extra("jinja2", "the report")
    findings = Findings(sweep)
    manifest = findings.sweep
    title = f"{manifest.model} on {manifest.data}"
    opening = [f"{len(manifest.examples):,} of {manifest.lines:,} lines.", note]
    if task is not None:
        if not TASKS[task].keys() & set(findings.titles):
            raise SettingsError(f"--published {task} has {', '.join(TASKS[task])}, which this sweep did not score")
        opening.append(
            f"The paper's figures are those of Shaham and Levy (arXiv 2107.09729) for {task}, with their own model "
            "on its whole test set. With another model or sample, compare the trends and not the levels."
        )
    paragraphs = [" ".join(filter(None, opening)), tables.LEGEND]
    main = [*tables.unfinished(findings), *tables.score_tables(findings, task), *tables.rank_split(findings, task)]
    drawn, signatures = list(plots(findings)), tables.signatures(findings)

    environment = jinja.Environment(autoescape=True, undefined=jinja.StrictUndefined, trim_blocks=True)
    environment.filters["base64"] = lambda text: base64.b64encode(text.encode()).decode()
    page = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8")).render(
        title=title,
        paragraphs=paragraphs,
        tables=main,
        plots=drawn,
        disputes=disputes(findings),
        signatures=signatures,
        colours=COLOURS,
    )
    blocks = [f"# {_escaped(title)}", *map(_escaped, paragraphs), *map(_table, main), *map(_plot, drawn)]
    files = {"report.html": page, "report.md": "\n\n".join([*blocks, _table(signatures)]) + "\n"}
    with output_folder(destination, {"kind": "report"}) as folder:
        for name, text in (files | {f"{plot.name}.svg": plot.svg for plot in drawn}).items():
            (folder / name).write_text(text, encoding="utf-8")


def _escaped(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))


def _entry(entry: Entry) -> str:
    return _MARKS.get(entry.mark, "{}").format(_escaped(entry.text))


def _table(table: Table) -> str:
    rule = ["---" if entry.mark == "label" else "--:" for entry in table.rows[0]]
    lines = [map(_escaped, table.columns), rule, *(map(_entry, row) for row in table.rows)]
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return "\n\n".join(filter(None, [f"## {_escaped(table.heading)}", _escaped(table.note), body]))


def _plot(plot: Plot) -> str:
    return f"## {plot.heading}\n\n![{plot.heading}]({plot.name}.svg)\n\n{_escaped(plot.caption)}"
