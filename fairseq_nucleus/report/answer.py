"""What a report leads with: the cheapest cell that is not significantly worse than beam 5."""

from __future__ import annotations

import shlex
from typing import NamedTuple

from ..metrics.choice import OVERLAP
from ..metrics.significance import interval, resampled
from ..settings.option import as_words
from ..sweep.grid import BASELINE_BEAM
from .findings import Finding, Findings
from .tables import SIGNIFICANT

LEAST_LINES = 100
WIDEST_MARGIN = 1.0  # of a difference's interval, either way. Beyond it, "not significantly worse" says little.


class Answer(NamedTuple):
    text: str
    cell: str | None = None
    flags: str = ""


def answer(findings: Findings) -> Answer | None:
    """None where no metric against the references comes first, or beam 5 has no rival."""
    metric, beam, lines = findings.titles[0], f"beam {BASELINE_BEAM}", len(findings.sweep.examples)
    rivals = [found for found in findings.by_name.values() if findings.is_whole(found) and not found.is_baseline]
    if not rivals or findings.sweep.metrics.names[0] not in OVERLAP:
        return None
    too_small = f"This sample is too small to tell which search is as good as {beam}:"
    if lines < LEAST_LINES:
        return Answer(f"{too_small} it has {lines:,} lines. Sweep at least {LEAST_LINES}.")
    sound = [found for found in rivals if found.gain >= 0 or found.p_values[metric] >= SIGNIFICANT]
    best = min(sound, key=lambda found: (found.cost, -found.gain), default=None)
    if best is None or best.cost >= 1:
        return Answer(f"Keep {beam}: no cell costs less without a significant loss in {metric}, on {lines:,} lines.")
    low, high = _interval_of_difference(best, metric)
    figures = (
        f"{best.scores[metric] - best.baseline_scores[metric]:+.2f} {metric} (95% interval {low:+.2f} to {high:+.2f})"
    )
    if (margin := (high - low) / 2) > WIDEST_MARGIN:
        needed = round(lines * (margin / WIDEST_MARGIN) ** 2 + 50, -2)
        return Answer(
            f"{too_small} the cheapest candidate, {best.cell.name}, differs by {figures} on {lines:,} lines. "
            f"About {needed:,.0f} lines would bring that within {WIDEST_MARGIN:g} either way."
        )
    given = {**best.cell.settings, **findings.sweep.flags, "quiet": False}  # it would hide fairseq-generate's output
    flags = {name: value for name, value in given.items() if value is not False}
    return Answer(
        f"The cheapest cell that is not significantly worse than {beam} is {best.cell.name}. On {lines:,} lines it "
        f"differs by {figures}, for {best.cost:.0%} of the decoder rows.",
        best.cell.name,
        shlex.join(as_words(flags)),
    )


def _interval_of_difference(found: Finding, metric: str) -> tuple[float, float]:
    ours, theirs = (resampled(scores, len(found.results))[metric] for scores in (found.scores, found.baseline_scores))
    return interval(ours - theirs)
