"""Tables as Markdown, LaTeX and CSV. In each, whatever a user or a model wrote stays text."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

from ...files.line_breaks import as_text
from ...files.output_file import visible
from ...files.text import BYTE_ORDER_MARK
from .tables import ReportTable, TableEntry

_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~$#]")
_MARKDOWN_MARKS = {"best": "**%s**", "near": "<ins>%s</ins>"}
_LATEX_MARKS = {"best": r"\textbf{%s}", "near": r"\underline{%s}"}
_AS_LATEX = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        **{character: "{" + character + "}" for character in "[]*"},  # After a row they would be its options.
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r'\texttt{"}',  # The default text font has no straight quotation mark.
        "Δ": r"$\Delta$",
    }
)
_LIGATURE = re.compile(r"(?<=-)(?=-)|(?<=')(?=')|(?<=,)(?=,)")
_LATEX_TABLE = r"""\begin{table*}
\centering\small
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%%
\begin{tabular}{%s}
\toprule
%s
\midrule
%s
\bottomrule
\end{tabular}}
\caption{%s}
\end{table*}
"""


def _one_line(text: str) -> str:
    return visible(" ".join(text.split()))


def markdown_text(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", _one_line(text))


def markdown_table(table: ReportTable) -> str:
    rule = ["---" if entry.mark == "label" else "--:" for entry in table.rows[0]]
    rows = ([_MARKDOWN_MARKS.get(mark, "%s") % markdown_text(text) for text, mark in row] for row in table.rows)
    body = "\n".join(f"| {' | '.join(line)} |" for line in (map(markdown_text, table.columns), rule, *rows))
    return "\n\n".join(filter(None, [f"## {markdown_text(table.heading)}", markdown_text(table.note), body]))


def _latex_text(text: str) -> str:
    return _LIGATURE.sub("{}", _one_line(text).translate(_AS_LATEX))


def _latex_entry(entry: TableEntry) -> str:
    text = _latex_text(entry.text)
    return text if entry.mark == "label" else _LATEX_MARKS.get(entry.mark, "%s") % text.replace("-", "$-$")


def latex_tables(title: str, tables: Sequence[ReportTable], legend: str) -> str:
    """For a paper to input. A table that is wider than the page is scaled down, and the first has the `legend`."""
    blocks = [f"% {_one_line(title)}\n% This needs \\usepackage{{booktabs,graphicx}}.\n"]
    for table in tables:
        alignment = "".join("l" if entry.mark == "label" else "r" for entry in table.rows[0])
        head = " & ".join(map(_latex_text, table.columns)) + r" \\"
        body = "\n".join(" & ".join(map(_latex_entry, row)) + r" \\" for row in table.rows)
        caption = _latex_text(f"{table.heading}. {table.note} {legend if table is tables[0] else ''}")
        blocks.append(_LATEX_TABLE % (alignment, head, body, caption))
    return "\n".join(blocks)


def csv_table(rows: Sequence[dict[str, Any]]) -> str:
    """Figures stay numbers, so that a spreadsheet can compute with them. A row may lack some of the columns."""

    def written(value: Any) -> Any:
        return as_text(_one_line(value), ",") if isinstance(value, str) else value and round(value, 4)

    columns, text = list(dict.fromkeys(title for row in rows for title in row)), io.StringIO()
    lines: list[list[Any]] = [columns, *([row.get(title) for title in columns] for row in rows)]
    csv.writer(text, lineterminator="\n").writerows(map(written, line) for line in lines)
    return BYTE_ORDER_MARK + text.getvalue()  # Without the mark, Excel does not read UTF-8.
