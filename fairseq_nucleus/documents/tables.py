"""CSV and TSV: the cells of the chosen columns are translated where they stand, or added by --keep-fields."""

from __future__ import annotations

from ..errors import InputError, SettingsError
from ..files.line_breaks import as_text, quoted, written_cell
from ..files.lines import bare
from ..files.tables import Column
from .document import Document
from .segments import Syntax, joined, plain
from .strings import PATTERN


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
    header = table.delimiter.join([bare(table.header), *(written_cell(name, table.delimiter) for name in added)])
    pieces, line = (
        [table.title, table.header and header + table.header[len(bare(table.header)) :]],
        table.first_line_number,
    )
    for row in rows:
        if row.strip():
            body = row.rstrip("\r\n")
            cells, at = [], 0  # as they are written
            for cell in table.cells(row, place := document.place(line)):
                cells.append(quoted(cell) if body.startswith(quoted(cell), at) else cell)
                at += len(cells[-1]) + 1
            cells += [""] * (table.width - len(cells)) if added else []
            for key, column in zip(document.columns, columns):
                old = column.text_in(row, place)
                new = joined(document.translate([plain(old)], Syntax(pattern=PATTERN), line, key))
                safe = new if as_text(old, table.delimiter) != old else as_text(new, table.delimiter)
                if added:
                    cells.append(written_cell(safe, table.delimiter))
                elif new != old:
                    was_quoted = cells[column.place] == quoted(old)
                    cells[column.place] = quoted(safe) if was_quoted else written_cell(safe, table.delimiter)
        pieces.append(table.delimiter.join(cells) + row[len(body) :] if row.strip() else row)
        line += row.count("\n")
    return "".join(pieces)
