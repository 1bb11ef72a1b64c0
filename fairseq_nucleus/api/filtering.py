"""A corpus in, its sound pairs out. `fairseq-nucleus filter` is this, with flags for keywords."""

from __future__ import annotations

import logging
import math
import os
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from typing import Any

import numpy as np

from ..backports import get_args, zip
from ..errors import InputError, SettingsError
from ..files.arrivals import in_groups
from ..files.candidates import Candidate
from ..files.line_breaks import json_line
from ..files.lines import Line, bare
from ..files.output_file import OutputFile, output_file, refuse_overwriting
from ..files.progress_bar import progress_bar
from ..files.text import STANDARD_STREAM, TextFile, line_pairs
from ..metrics.suspects import Input, faults
from ..settings.rerank import FilterSettings, PairFault
from ..text.reranking import Reranker, flaws
from .quiet import quietly
from .rerank import stored_weights, with_names
from .run import FileName

logger = logging.getLogger("fairseq_nucleus")

_WINDOW = 2000


def filter_pairs(
    source: FileName, target: FileName, output: FileName | Sequence[FileName], **settings: Any
) -> dict[str, int]:
    """Write the lines of the pairs that are kept. Returns how many those are, and how many each reason dropped.

    If one file has both sides, there is one `output`. Otherwise there are two, and the source's comes first.
    """
    given = settings.pop("weights") if isinstance(settings.get("weights"), dict) else None
    values, functions = with_names(settings)
    asked = FilterSettings.read(values)
    sides = [
        TextFile.of_role(role, path, asked.encoding, asked).streamed()
        for role, path in (("source", source), ("target", target))
    ]
    for side in sides:
        side.skips_bad_lines = asked.on_bad_line == "skip"
    names = [str(name) for name in ([output] if isinstance(output, (str, os.PathLike)) else output)]
    files = _files_to_copy(sides, names, asked.report)
    with quietly(asked.scoring.quiet), ExitStack() as stack:
        reranker = Reranker(asked.scoring, stored_weights(given, asked.scoring.weights), functions)
        refuse_overwriting([*names, asked.report], [source, target, asked.scoring.weights, *reranker.protected])
        outputs = [stack.enter_context(output_file(name)) for name in names]
        report = stack.enter_context(output_file(asked.report)) if asked.report else None
        counts: Counter[str] = Counter()
        totals = array("d")  # That of a pair with a fault is minus infinity.
        for records in _judged(sides, reranker, asked):
            totals.extend(-math.inf if record["faults"] else record["total"] for record in records)
            counts.update(record["faults"][0] for record in records if record["faults"])
            if report is not None:
                report.write(map(json_line, records))
        is_kept = _kept(np.array(totals), asked)
        for file, copy in zip(files, outputs, strict=True):
            _copy(file, is_kept, copy)
        kept = int(is_kept.sum())
        dropped = +Counter({**counts, "score": len(totals) - kept - sum(counts.values())})
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in dropped.most_common())
        logger.info(f"kept {kept:,} of {len(totals):,} pairs" + (f"; dropped for {reasons}" if reasons else ""))
        if kept and dropped["score"]:
            logger.info(f"the lowest total that was kept is {np.array(totals)[is_kept].min():.4g}")
        reranker.log_counts()
    return {"kept": kept, **dropped}


def _files_to_copy(sides: list[TextFile], outputs: list[str], report: str | None) -> list[TextFile]:
    for side in sides:
        if not side.can_reread:
            raise InputError(f"filter reads {side.name} twice, so it must be a file and no pipe")
    files = sides[:1] if os.path.samestat(sides[0].status, sides[1].status) else sides
    if len(files) == 1 and (sides[0].field, sides[0].column) == (sides[1].field, sides[1].column):
        raise SettingsError("one file has both sides: give --source-field and --target-field, or their columns")
    if len(outputs) != len(files):
        raise SettingsError(f"-o needs as many files as the input has, which is {len(files)}, got {len(outputs)}")
    written = [name if name == STANDARD_STREAM else os.path.realpath(name) for name in filter(None, [*outputs, report])]
    if len(set(written)) < len(written):
        raise SettingsError("the outputs and --report must be different files")
    return files


def _judged(sides: list[TextFile], reranker: Reranker, settings: FilterSettings) -> Iterator[list[dict[str, Any]]]:
    """Each pair's record for the report. A pair that is suspect is not scored."""
    kinds, weights = set(get_args(PairFault)) - set(settings.allow), reranker.weights()
    count = sum(1 for _ in line_pairs(sides[0], sides[1]))  # A bad line or unequal lengths show before any work.
    with progress_bar(settings.scoring.quiet, total=count, unit=" pairs") as bar:
        for window in in_groups(line_pairs(sides[0], sides[1]), _WINDOW, may_pause=False):
            records: list[dict[str, Any]] = [
                {"id": source.id, "faults": _faults(source, target, kinds)} for source, target in window
            ]
            sound = [place for place, record in enumerate(records) if not record["faults"]]
            lists = [[Candidate(window[place][1].text)] for place in sound]
            reranker.score([window[place][0].text for place in sound], lists)
            for place, candidates in zip(sound, lists, strict=True):
                (pair,) = reranker.ranked(candidates, window[place][1].place)
                is_unscored = flaws(pair, weights)[1] > 0
                records[place].update(faults=["unscored"] if is_unscored else [], scores=pair.scores, total=pair.total)
            bar.update(len(window))
            yield records


def _faults(source: Line, target: Line, kinds: set[str]) -> list[str]:
    """Either side may be the one that a model wrote, so each is judged against the other."""
    if source.fault or target.fault:
        return ["unreadable"]
    sides = (source.text, target.text), (target.text, source.text)
    found = (fault["kind"] for given, text in sides for fault in faults(Input(given, is_translated=True), text, {}))
    return [kind for kind in dict.fromkeys(found) if kind in kinds]


def _kept(totals: np.ndarray, settings: FilterSettings) -> np.ndarray:
    """A mask. Under --keep-share, the earlier of two equal pairs stays."""
    is_kept = np.isfinite(totals)
    if settings.min_score is not None:
        is_kept &= totals >= settings.min_score
    if settings.keep_share is not None:
        is_kept[np.argsort(-totals, kind="stable")[round(settings.keep_share * len(totals)) :]] = False
    return is_kept


def _copy(file: TextFile, is_kept: np.ndarray, output: OutputFile) -> None:
    """The kept lines or rows as they were written, after any title and header of a table."""
    first = next(file.entries(), None)
    output.write(map(bare, islice(file.lines(), first and first.line_number - 1)))
    for group in in_groups(file.entries(), _WINDOW, may_pause=False):
        file.check_unchanged()
        output.write(bare(entry.text) for entry in group if is_kept[entry.id])
