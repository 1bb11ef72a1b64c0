"""Blind CSV files for people to fill in, and reading them back."""

from __future__ import annotations

import csv
import io
import logging
import os
import random
import re
from collections.abc import Sequence
from pathlib import Path

from ...backports import zip
from ...errors import InputError, SettingsError, WriteError
from ...files.output_file import encoded, visible, write_lines
from ...files.text import BYTE_ORDER_MARK, TextFile
from ...settings.judge import JudgeSettings
from .folder import JudgeFolder, JudgeResult, SheetKey
from .pairs import Outputs
from .questions import questions_of, verdict_of
from .tally import Outcomes, agreement_of, judgement_of, pooled, verdicts_of

logger = logging.getLogger("fairseq_nucleus")

ID, VERDICT = "id", "better (A/B/tie)"
_COLUMNS = {"prompt": "Prompt", "reference": "Reference", "a": "A", "b": "B"}
_ROW_ID = re.compile(r"(s[0-9a-f]{8})-([1-9]\d*)")
# Only the ids and verdicts are read, which are ASCII. So any code page in which a spreadsheet saves will do.
_ANY_CODE_PAGE = "latin-1"


def write_sheet(outputs: Outputs, settings: JudgeSettings, folder: JudgeFolder) -> tuple[int, Path]:
    """Returns the number of rows, and the key's path."""
    comparisons = outputs.comparisons(settings.pairs)
    if all(pair.is_equal for comparison in comparisons[:-1] for pair in comparison.pairs):
        raise InputError("the systems' outputs are equal on every line, so there is nothing to ask")
    questions = questions_of(comparisons, settings.pairs)
    random.Random(settings.pairs.seed).shuffle(questions)
    key, path = SheetKey(comparisons, questions), Path(str(settings.sheet))
    rows = [question.texts(comparisons) for question in questions]
    columns = {field: title for field, title in _COLUMNS.items() if field in "ab" or any(row[field] for row in rows)}
    name, text = key.name, io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([ID, *columns.values(), VERDICT])
    for number, row in enumerate(rows, 1):
        writer.writerow([f"{name}-{number}", *(_cell(title, row[field]) for field, title in columns.items()), ""])
    lines = [BYTE_ORDER_MARK + text.getvalue()[:-1]]  # Without the mark, Excel does not read UTF-8.
    with folder.writing():
        if path.is_file() and path.read_bytes() != encoded(lines):
            raise WriteError(f"{path} exists, and may have been filled in: name another file")
        place = folder.add_key(key)
        write_lines(path, lines)
    return len(questions), place


def _cell(title: str, text: str) -> str:
    """After its title, no text can pass for a formula, a number or a date."""
    return f"{title}: " + "\n".join(map(visible, text.splitlines()))


def by_people(paths: tuple[str, ...], folder: JudgeFolder) -> JudgeResult:
    if len(set(map(os.path.realpath, paths))) < len(paths):
        raise SettingsError("--filled names one file twice, which would count as two raters who agree")
    key, outcomes = _read_sheets(paths, folder)
    raters = dict(zip(paths, map(verdicts_of, outcomes), strict=True))
    agreement = None
    if len(raters) > 1:
        agreement = agreement_of(list(raters.values()), key.comparisons)
        raters["all raters"] = pooled(list(raters.values()))
    judgements = [judgement_of(name, key.comparisons, each, is_rater=True) for name, each in raters.items()]
    result = JudgeResult(judgements, by_people=True, agreement=agreement)
    with folder.writing():
        folder.add_result(result, key.name)
    return result


def _read_sheets(paths: Sequence[str], folder: JudgeFolder) -> tuple[SheetKey, list[Outcomes]]:
    """Each rater's outcomes. The rows may be in any order, and some may be blank or gone."""
    sheets = [_verdicts(path) for path in paths]
    name = next(iter(sheets[0]))[0]
    if (key := folder.key(name)) is None:
        raise InputError(f"{folder.path} has no key for {paths[0]}: give the folder with which that sheet was written")
    raters: list[Outcomes] = []
    for path, verdicts in zip(paths, sheets, strict=True):
        for sheet, number in verdicts:
            if sheet != name or number > len(key.questions):
                raise InputError(f"{path} has the row {sheet}-{number}, which the sheet {name} lacks")
        outcomes = {one: one.outcome(verdicts.get((name, n), "")) for n, one in enumerate(key.questions, 1)}
        if blank := list(outcomes.values()).count(None):
            logger.warning(f"{path} has no verdict in {blank:,} of {len(outcomes):,} rows: their pairs are invalid")
        raters.append(outcomes)
    return key, raters


def _verdicts(path: str) -> dict[tuple[str, int], str]:
    """A filled sheet's verdicts, by the sheet's name and the row's number."""
    ids, answers = (TextFile(path, _ANY_CODE_PAGE, field_flag="a sheet's field", column=name) for name in (ID, VERDICT))
    ids.encoding_remedy = "save it as CSV in UTF-8"
    if not ids.can_reread:
        raise InputError(f"{ids.name} cannot be read twice: save it as a file")
    verdicts = {}
    for line, answer in zip(ids.parsed(), answers, strict=True):
        row, place = line.text, line.place
        if not (row or answer):
            continue
        if (parts := _ROW_ID.fullmatch(row)) is None:
            raise InputError(f"{place} has the id {row[:40]!r}, which no sheet has: leave that column as it was")
        if (parts[1], int(parts[2])) in verdicts:
            raise InputError(f"{place} repeats the id {row}: give each rater's sheet as a file of its own")
        if answer and verdict_of(answer) is None:
            raise InputError(f"{place} has the verdict {answer[:40]!r}: write A, B or tie in ASCII, or leave it blank")
        verdicts[parts[1], int(parts[2])] = answer
    if not any(verdicts.values()):
        raise InputError(f"{path} has no verdicts: write A, B or tie in the column {VERDICT!r}")
    return verdicts
