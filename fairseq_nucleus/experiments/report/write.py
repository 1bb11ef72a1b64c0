"""The report's files. Text from the model, the data and the user is escaped in each."""

from __future__ import annotations

import base64
import json
import logging
import re
from pathlib import Path

import jinja2

from ...errors import SettingsError
from ...extras import import_extra
from ...files.output_file import output_folder, visible
from ..sweep.manifest import Manifest
from .content import Answer, searches_content
from .continuations import continuations_content
from .formats import csv_table, latex_tables, markdown_table, markdown_text
from .plots import STYLE, Plot, looks_of
from .published import TASKS, WEBTEXT

logger = logging.getLogger("fairseq_nucleus")


def write_report(
    sweep: Path, manifest: Manifest, destination: Path, task: str | None, note: str, margin: float | None
) -> Answer | None:
    """`task` names the published figures to show. `margin` is the largest loss that the answer accepts."""
    if task is not None and manifest.continues != (task == WEBTEXT):
        raise SettingsError(f"--published {task} is for another kind of model than this sweep's")
    with import_extra("matplotlib", "the report").rc_context(STYLE):
        if manifest.continues:
            content = continuations_content(sweep, manifest, task)
        else:
            content = searches_content(sweep, manifest, task, margin)
        drawings = {f"{plot.name}.svg": plot.as_file("svg") for plot in content.plots}
        drawings.update((f"{plot.name}.pdf", plot.as_file("pdf")) for plot in content.plots if plot.name == "quality")
    title = f"{manifest.model} on {manifest.data}"
    sentences = [f"{len(manifest.examples):,} of {manifest.lines:,} lines.", note]
    for problem in content.mismatches:
        logger.warning(problem)
        sentences.append(f"These scores do not compare with published ones, since {problem}.")
    if task is not None:
        authors, metrics = TASKS[task]
        if not set(metrics) & set(content.metrics):
            raise SettingsError(f"--published {task} has {', '.join(metrics)}, which this sweep did not score")
        if any("paper" in column for table in content.tables for column in table.columns):
            sentences.append(
                f"The paper's figures are those of {authors} for {task}, with their own model and test set. With "
                "another model or sample, compare the trends and not the levels."
            )
        else:
            logger.warning(f"--published {task} adds nothing, since this sweep has none of the paper's tables")
    opening = " ".join(filter(None, sentences))

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, finalize=_shown
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    page = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8")).render(
        title=title, opening=opening, content=content, drawings=drawings, looks=looks_of(manifest)
    )
    answer = content.answer
    lead = [] if answer is None else [f"**{markdown_text(answer.text)}**", f"    {visible(answer.flags)}"]
    blocks = [
        f"# {markdown_text(title)}",
        *filter(str.strip, lead),
        markdown_text(opening),
        markdown_text(content.legend),
        *map(markdown_table, content.tables),
    ]
    blocks += [*map(_plot, content.plots), markdown_table(content.signatures)]
    texts = {
        "report.html": page,
        "report.md": "\n\n".join(blocks) + "\n",
        "report.json": json.dumps({"answer": answer and answer._asdict(), "cells": content.figures}, indent=2) + "\n",
        "table.tex": latex_tables(title, content.score_tables, content.legend),
        "table.csv": csv_table(content.rows),
    }
    with output_folder(destination, {"kind": "report"}) as folder:
        for name, data in {**drawings, **{name: text.encode() for name, text in texts.items()}}.items():
            (folder / name).write_bytes(data)
    return answer


def _shown(value: object) -> object:
    """A subclass of `str` is the template's own markup."""
    return visible(re.sub(r"[\t\n]", " ", value)) if type(value) is str else value


def _plot(plot: Plot) -> str:
    return f"## {plot.heading}\n\n![{plot.heading}]({plot.name}.svg)\n\n{markdown_text(plot.caption)}"
