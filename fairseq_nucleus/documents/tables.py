"""CSV and TSV: the cells of the chosen columns are translated where they stand, or added by --keep-fields."""

from __future__ import annotations

from ..errors import InputError, SettingsError
from ..files.line_breaks import as_text, quoted, written_cell
from ..files.lines import bare
from ..files.tables import Column, TableReader
from .document import Document
from .segments import joined, plain
from .strings import SYNTAX


def rewrite(document: Document) -> str:
    if not document.columns:
        raise SettingsError(f"{document.name} is a table: give --column for each column of text")
    columns, output = [Column(document, key, "--column") for key in document.columns], document.settings.output
    rows, *_ = [column.rows() for column in columns]
    table = columns[0].table
    if any(column.table.header != table.header for column in columns):
        raise InputError(f"give each --column of {document.name} by its name in the header, or each by its number")
    added = [f"{key}_{output.output_field}" for key in document.columns] if output.keep_fields else []
    if table.header and (taken := set(added).intersection(table.first_cells)):
        raise InputError(f"{document.name} has a column {min(taken)!r} already: name another with --output-field")
    pieces, line = [table.title], table.first_line_number
    if table.header:
        pieces.append(
            _row(table.header, [bare(table.header), *(written_cell(one, table.delimiter) for one in added)], table)
        )
    for row in rows:
        pieces.append(_row(row, _cells(document, row, line, columns), table) if row.strip() else row)
        line += row.count("\n")
    return "".join(pieces)


def _row(old: str, cells: list[str], table: TableReader) -> str:
    return table.delimiter.join(cells) + old[len(old.rstrip("\r\n")) :]


def _cells(document: Document, row: str, line: int, columns: list[Column]) -> list[str]:
    """The row's cells as they are to be written. One that was quoted stays so."""
    table, place, adds = columns[0].table, document.place(line), document.settings.output.keep_fields
    cells, start = [], 0
    for cell in table.cells(row, place):
        cells.append(quoted(cell) if row.startswith(quoted(cell), start) else cell)
        start += len(cells[-1]) + 1
    if adds:
        cells += [""] * (table.width - len(cells))
    for key, column in zip(document.columns, columns):
        old = column.text_in(row, place)
        new = joined(document.translate([plain(old)], SYNTAX, line, key))
        if as_text(old, table.delimiter) == old:  # The model may not turn a text into a formula.
            new = as_text(new, table.delimiter)
        if adds:
            cells.append(written_cell(new, table.delimiter))
        elif new != old:
            cells[column.place] = (
                quoted(new) if cells[column.place] == quoted(old) else written_cell(new, table.delimiter)
            )
    return cells
