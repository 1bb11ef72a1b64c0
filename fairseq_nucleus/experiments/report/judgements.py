"""The table of a pairwise comparison, which `judge` prints and a sweep's report shows."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import astuple
from pathlib import Path

from ...errors import NucleusError
from ...files.digests import digest
from ..judge.folder import IN_A_SWEEP, JudgeFolder, JudgeResult
from ..judge.pairs import of_sweep
from ..judge.tally import Judgement, WinCounts
from ..sweep.manifest import Manifest
from .published import published_wins
from .tables import ReportTable, TableEntry, table_of

logger = logging.getLogger("fairseq_nucleus")

_LEGEND = (
    "The share is of wins among the valid pairs, with a tie as half. A pair whose verdict changed with the order is a "
    "tie."
)


def judgement_tables(folder: Path, sweep: Manifest, task: str | None) -> Iterator[ReportTable]:
    for result in JudgeFolder(folder / IN_A_SWEEP).results():
        if _is_current(result.judgements[0].tallies, folder, sweep):
            yield judgement_table(result, task)
        else:
            logger.warning(f"the verdicts of {result.judgements[0].judge} are on other texts, and are left out")


def _is_current(tallies: list[WinCounts], folder: Path, sweep: Manifest) -> bool:
    try:
        outputs = of_sweep(folder, sweep, [tallies[0].system, *(tally.rival for tally in tallies)])
    except NucleusError:  # The sweep no longer has one of those cells.
        return False
    for tally in tallies:
        pairs = {pair.id: pair for pair in outputs.pairs(tally.system, tally.rival)}
        if digest([pairs.get(line) for line in tally.ids]) != tally.texts:
            return False
    return True


def judgement_table(result: JudgeResult, task: str | None) -> ReportTable:
    first, rows = result.judgements[0], []
    for judgement in result.judgements:
        for tally in judgement.tallies:
            model, people = published_wins(task, tally.system, tally.rival)
            rows.append(
                {
                    "against": TableEntry(tally.rival, "label"),
                    "rater": TableEntry(judgement.judge if result.by_people else "", "label"),
                    **_figures(tally),
                    "paper's model": "" if model is None else f"{model:.1f}",
                    "paper's people": "" if people is None else f"{people:.1f}",
                }
            )
    sentences = [*map(_of_controls, result.judgements), *_of_agreement(result), _LEGEND]
    heading = f"{first.tallies[0].system}, judged by {'people' if result.by_people else first.judge}"
    return table_of(heading, " ".join(sentences), rows)


def _figures(tally: WinCounts) -> dict[str, TableEntry | str]:
    counts = {name: f"{getattr(tally, name):,}" for name in ("wins", "losses", "ties", "invalid")}
    return {
        **counts,
        "share": "" if tally.share is None else f"{tally.share:.1f}",
        "95%": " to ".join(f"{bound:.1f}" for bound in tally.interval or ()),
        "order changed": f"{tally.changed:,} of {tally.both_orders:,}" if tally.both_orders else "",
    }


def _of_controls(judgement: Judgement) -> str:
    name, controls = judgement.judge, judgement.controls
    if not controls.ids:
        return (
            f"{name} judged no control pair, which takes a text of several words, so nothing shows that it can judge."
        )
    found = f"{name} preferred a text to its shuffled words in {controls.wins} of {len(controls.ids)} control pairs"
    if judgement.can_judge:
        return f"{found}."
    if controls.wins == len(controls.ids):
        return f"{found}, which are too few to show that it can judge."
    return f"CANNOT JUDGE: {found}, so its verdicts say nothing about the systems."


def _of_agreement(result: JudgeResult) -> Iterator[str]:
    if result.agreement:
        pairs, share, alpha = astuple(result.agreement)
        chance = "undefined, since all verdicts are alike" if alpha is None else f"{alpha:.2f}"
        yield f"On {pairs:,} pairs, two raters agree in {share:.1f}% of cases. Krippendorff's alpha is {chance}."
    elif len(result.judgements) > 1:
        yield "No pair has two raters' verdicts, so their agreement is unknown."
